"""Checksums of the graphs that users' functions build.

A graph of stock operations holds every number that its function took from a file, a global or a
helper, so equal graphs are the same model. One that calls back into Python shows nothing.
"""

import sys
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Op, Type, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar import ScalarOp
from pytensor.tensor.random.type import RandomType

from idealobs.models._core.floats import in_float64
from idealobs.models._core.parts import class_path, described, has_own_code


class _Opaque(Exception):
    """Something in the graph is not settled by what can be read from it."""


def trace(part: Any) -> str | None:
    """None unless it is one of our own classes around a function that can be read in full."""
    tracer = _TRACERS.get(class_path(type(part)))
    try:
        return described(tracer(part)) if tracer else None
    except _Opaque:
        return None


@in_float64
def _pymc(part: Any, takes_object: bool) -> Any:
    inputs = [part._one] if takes_object else []
    model, results = part._graph(*inputs)
    outputs = [*results, *model.free_RVs]
    for variable in model.free_RVs:
        if transform := model.rvs_to_transforms[variable]:
            inputs.append(free := model.rvs_to_values[variable])
            steps = transform.backward, transform.log_jac_det
            outputs += [pt.as_tensor(step(free, *variable.owner.inputs)) for step in steps]
    return len(results), [v.name for v in model.free_RVs], _graph(inputs, outputs)


def _graph(inputs: list[Variable], outputs: list[Variable]) -> list[Any]:
    numbers = {variable: number for number, variable in enumerate(inputs)}
    steps: list[Any] = []

    def number(variable: Variable) -> int:
        if variable not in numbers:
            numbers[variable] = len(numbers)
            steps.append((numbers[variable], _stated(variable.type), _value(variable)))
        return numbers[variable]

    for node in toposort(outputs, blockers=inputs):
        steps.append((_stated(node.op), [number(v) for v in (*node.inputs, *node.outputs)]))
    return [[_stated(v.type) for v in inputs], [number(v) for v in outputs], steps]


def _value(variable: Variable) -> Any:
    if variable.owner or isinstance(variable.type, RandomType):  # every run has its own streams
        return None
    if isinstance(variable, SharedVariable):
        return _stated(variable.get_value(borrow=True))
    if isinstance(variable, Constant):
        return _stated(variable.data)
    raise _Opaque


def _stated(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_stated(item) for item in value]
    if isinstance(value, Mapping):
        return {repr(key): _stated(item) for key, item in value.items()}
    if isinstance(value, slice):
        return "slice", _stated((value.start, value.stop, value.step))
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, Exception)):
        return str(value)
    if not isinstance(value, Op | Type) and not is_dataclass(value):
        if has_own_code(value):
            raise _Opaque
        return value
    kind = type(value)
    stock = kind.__module__.partition(".")[0] in ("pytensor", "pymc")
    if not (stock and getattr(sys.modules[kind.__module__], kind.__name__, None) == kind):
        raise _Opaque  # a user's own, or made at run time around their functions
    if is_dataclass(value):
        return class_path(kind), _stated(asdict(value))  # type: ignore[arg-type]
    inner = getattr(value, "fgraph", None)
    if not (inner or hasattr(value, "__props__") or isinstance(value, ScalarOp | Type)):
        raise _Opaque
    if getattr(value, "pullback_overrides", None) or hasattr(value, "_random_fn"):
        raise _Opaque
    settings = {key: getattr(value, key) for key in getattr(value, "__props__", ())}
    graph = inner and _graph(list(inner.inputs), list(inner.outputs))
    return class_path(kind), _stated(settings), graph


def _generator(part: Any) -> Any:
    import jax

    def both(z: Any) -> Any:
        x, pull_back = jax.vjp(partial(part.function, **part.parameters), z)
        return x, pull_back(x)

    with jax.enable_x64(True):
        lowered = jax.jit(both).lower(jax.ShapeDtypeStruct((part.latent,), float))
    # Large constants are arguments of the program, and their values are not in its text.
    program, constants = lowered.as_text(), getattr(lowered._lowering, "const_args", ())
    arguments = program.partition("@main(")[2].partition("\n")[0].count("%arg")
    if "callback" in program or arguments != len(constants) + 1:
        raise _Opaque
    try:
        return program, [np.asarray(constant) for constant in constants]
    except TypeError:  # such as an array of random keys
        raise _Opaque from None


_TRACERS: dict[str, Any] = {
    "idealobs.models.custom.from_pymc:PymcObject": partial(_pymc, takes_object=False),
    "idealobs.models.custom.from_pymc:PymcSystem": partial(_pymc, takes_object=True),
    "idealobs.models.objects.generator:Generator": _generator,
}
