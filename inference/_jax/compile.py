"""PyMC graphs as JAX functions.

A compiled graph is a `Partial`: JAX treats its code as static and its `pm.Data` values as run-time
inputs. Equal graphs share their code, so a new spectrum or dose compiles nothing.
"""

import warnings
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import jax
import pymc as pm
import pytensor.tensor as pt
from jax.tree_util import Partial
from pytensor.compile import SharedVariable, get_mode
from pytensor.graph import FunctionGraph, clone_replace, graph_inputs
from pytensor.graph.basic import equal_computations
from pytensor.tensor import TensorVariable

from idealobs.models._core.floats import in_float64
from idealobs.models._core.jax_precision import jax_doubles, jax_funcify, on_device
from idealobs.models._core.recent import for_same_objects
from idealobs.models.objects.base import ObjectModel
from idealobs.models.systems.base import System
from idealobs.models.systems.shared_graphs import Values, for_form
from idealobs.models.xray.integrated import NoGradient

jax_funcify.register(NoGradient, lambda op, **options: jax.lax.stop_gradient)

type Variables = list[TensorVariable]

_compiled: deque[tuple[Variables, Variables, Callable[..., Any]]] = deque(maxlen=64)


@in_float64
def to_jax(inputs: Sequence[TensorVariable], output: TensorVariable | Variables) -> Partial:
    """The function from `inputs` to `output`. Any of the inputs may be a `pm.Data`."""
    code, data = _translated(inputs, output)
    return Partial(code, [on_device(v.get_value()) for v in data])


def _translated(
    inputs: Sequence[TensorVariable], output: TensorVariable | Variables
) -> tuple[Callable[..., Any], list[SharedVariable]]:
    """The code, and the `pm.Data` whose values it takes first."""
    outputs = output if isinstance(output, list) else [output]
    shared = [v for v in graph_inputs(outputs, blockers=inputs) if isinstance(v, SharedVariable)]
    shared = [v for v in shared if v not in inputs]
    # Integers can set shapes, which JAX must know while it compiles.
    data = [v for v in shared if v.dtype.startswith("float")]
    fresh = {v: v.type() for v in [*data, *inputs]}
    fixed = {v: pt.constant(v.get_value(), dtype=v.dtype) for v in shared if v not in fresh}
    graph = clone_replace(outputs, fresh | fixed, rebuild_strict=False)
    return _code(list(fresh.values()), graph, single=outputs is not output), data


@jax_doubles
def _code(inputs: Variables, outputs: Variables, single: bool) -> Callable[..., Any]:
    for known_inputs, known_outputs, known in _compiled:
        alike = [v.type for v in known_inputs + known_outputs] == [v.type for v in inputs + outputs]
        alike &= len(known_inputs) == len(inputs)
        if alike and equal_computations(known_outputs, outputs, known_inputs, inputs):
            return known
    graph = FunctionGraph(inputs, outputs, clone=True)
    get_mode("JAX").including("local_check_parameter_to_ninf_switch").optimizer.rewrite(graph)
    with warnings.catch_warnings():  # JAX checks shapes by itself
        warnings.filterwarnings("ignore", "Skipping Assert.*Could not broadcast")
        translated = jax_funcify(graph)

    def code(data: list[jax.Array], *arguments: jax.Array) -> Any:
        results = translated(*data, *arguments)
        return results[0] if single else results

    _compiled.appendleft((inputs, outputs, code))
    return code


@for_same_objects
@in_float64
def log_likelihood(system: System) -> Partial:
    """(x, y) → log p(y | x), for one case."""

    def translate(values: Values) -> tuple[Callable[..., Any], list[SharedVariable]]:
        x, y = pt.vector("x"), pt.tensor("y", shape=system.shape)
        with pm.Model(model=None):
            measured = system.add(x)
        return _translated([x, y], pm.logp(measured, y).sum())

    (code, data), values = for_form(system, "log likelihood", translate)
    return Partial(code, on_device([values.get(v.name, v.get_value()) for v in data]))


@in_float64
def log_density(population: ObjectModel) -> Partial:
    """x → log p(x), for one object."""
    x = pt.vector("x", shape=(len(population.variables),))
    if (log_p := population.log_p(x)) is None:
        raise ValueError(f"{type(population).__name__} has no density of its own to evaluate")
    return to_jax([x], log_p)
