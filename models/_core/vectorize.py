"""Turns a PyMC graph of one case into a graph of many."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.shape_utils import change_dist_size, rv_size_is_none
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.graph import Apply, FunctionGraph, rewrite_graph, vectorize_graph
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import ScalarFromTensor
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from idealobs.models._core.floats import in_float64
from idealobs.models._core.ops import in_rows
from idealobs.models._core.random_streams import INLINE, NUMPY, drawer, stream


def _simplified(output: TensorVariable, *rewrites: Any) -> FunctionGraph:
    """Without inner graphs, and with every shape that can be a constant made one."""
    graph = FunctionGraph(outputs=[output], clone=True, copy_inputs=False)
    for rewrite in INLINE, *rewrites:
        rewrite.rewrite(graph)
    return rewrite_graph(graph, include=("ShapeOpt", "canonicalize"))


def independent_draws(
    vector: TensorVariable, count: Any, given: dict[TensorVariable, TensorVariable] | None = None
) -> TensorVariable:
    """`count` draws of a random array of known shape, along a first axis. `given` maps its inputs
    to their batches."""
    graph, batch = _simplified(vector), dict(given or {})
    for node in graph.toposort():
        inputs = [batch.get(variable, variable) for variable in node.inputs]
        random = isinstance(node.op, RandomVariable)
        if any(isinstance(v.type, RandomType) for v in inputs) and not (
            random and inputs[1] is node.inputs[1]
        ):
            return _looped(vector, count, given or {})  # such as a rejection sampler
        if random:
            outputs = _batched_variable(node, inputs, count)
        elif inputs == node.inputs:
            continue
        elif isinstance(node.op, ScalarFromTensor):
            outputs = inputs
        else:
            outputs = getattr(new := _vectorize_node(node.op, node, *inputs), "outputs", new)
        batch.update(zip(node.outputs, outputs, strict=True))
    rows = batch.get(graph.outputs[0], graph.outputs[0])
    return rows if rows.ndim > vector.ndim else pt.broadcast_to(rows, (count, *rows.shape))


def each_its_own(variables: Any, count: int) -> Any:
    """`count` independent draws of a random array, or of a list of them."""
    parts = variables if isinstance(variables, list) else [variables]
    shapes = [np.shape(value) for value in one_draw(parts)]
    vector = pt.concatenate([part.ravel() for part in parts])
    rows = independent_draws(pt.specify_shape(vector, sum(map(prod, shapes))), count)
    batches = pieces(rows, shapes, (count,))
    return batches if parts is variables else batches[0]


def pieces(
    vector: TensorVariable, shapes: list[tuple[int, ...]], leading: tuple[int, ...] = ()
) -> list[TensorVariable]:
    """Consecutive stretches of the last axis, in those shapes."""
    ends = pairwise(accumulate(map(prod, shapes), initial=0))
    return [
        vector[..., a:b].reshape((*leading, *shape))
        for (a, b), shape in zip(ends, shapes, strict=True)
    ]


def _batched_variable(
    node: Apply, inputs: list[TensorVariable], count: Any
) -> list[TensorVariable]:
    rng, size, *given = inputs
    if given == node.inputs[2:]:
        return change_dist_size(node.outputs[1], (count,), expand=True).owner.outputs
    parameters = [
        old[None] if new is old else new for new, old in zip(given, node.inputs[2:], strict=True)
    ]
    size = size if rv_size_is_none(size) else pt.concatenate([[count], size])
    return node.op.make_node(rng, size, *parameters).outputs


def _looped(vector: TensorVariable, count: Any, given: dict[Any, Any]) -> TensorVariable:
    draw, shapes = drawer(vector, list(given)), [variable.type.shape for variable in given]

    def rows(rng: np.random.Generator, count: int, *batches: np.ndarray) -> list[np.ndarray]:
        cases = [
            b.reshape(count, *(n or -1 for n in s)) for b, s in zip(batches, shapes, strict=True)
        ]
        return [draw(rng, *(batch[k] for batch in cases)) for k in range(count)]

    flat = (batch.flatten(2) for batch in given.values())
    drawn = python_draws(rows, prod(vector.type.shape), *flat, size=(count,))
    return drawn if vector.ndim == 1 else drawn.reshape((count, *vector.type.shape))


def python_draws(
    rows: Callable[..., Any], length: int, *vectors: TensorVariable, **options: Any
) -> TensorVariable:
    """A random vector of that length, drawn by `rows(rng, count, *vectors)` with a case to a
    row."""

    def random(*arrays: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
        def call(blank: np.ndarray, *given: np.ndarray) -> Any:
            return rows(rng, len(blank), *given)

        result, batch = in_rows(
            call, list(arrays), (1,) * len(arrays), () if size is None else size
        )
        return result.reshape(*batch, length)

    signature = ",".join(["(m)", *("(q)" for _ in vectors)]) + "->(m)"
    return pm.CustomDist.dist(
        np.zeros(length), *vectors, random=random, signature=signature, **options
    )


def has_point_mass(variables: list[TensorVariable]) -> bool:
    """Whether a censored, hurdle or mixed variable takes one value with a chance above 1 in
    2,000."""
    composite = [
        v for v in variables if not isinstance(v.owner.op, RandomVariable) and v.dtype == "float64"
    ]
    if not composite:
        return False
    vector = pt.concatenate([variable.ravel() for variable in composite])
    rows = one_draw(independent_draws(pt.specify_shape(vector, one_draw(vector).size), 8192))
    ordered = np.sort(rows, 0)
    return bool(((ordered[2:] == ordered[:-2]).any(0) & (ordered[0] < ordered[-1])).any())


def check_spread(variables: list[TensorVariable], given: Any = None) -> None:
    """A continuous variable whose spread is zero has no density."""
    plain = [
        v
        for v in variables
        if v.dtype == "float64"
        and isinstance(v.owner.op, RandomVariable)
        and not isinstance(v.owner.op, CustomDistRV)
    ]
    draw = _trials(plain, given)
    for variable, first, second in zip(plain, draw(0), draw(1), strict=True):
        if np.any(first == second):
            raise ValueError(f"the variable {variable.name!r} has no spread; give it a little")


def with_even_choices(vector: TensorVariable) -> TensorVariable | None:
    """The random vector followed by its discrete choices, if it makes any, such as a mixture's
    component. One choice in each draw, on average, takes all its options equally often."""
    graph = _simplified(vector)
    nodes = [n for n in graph.toposort() if isinstance(n.op, CategoricalRV | BernoulliRV)]
    if not nodes:
        return None
    share = 1 / sum(np.size(drawn) for drawn in one_draw([node.outputs[1] for node in nodes]))
    for node in nodes:
        p = node.inputs[2]
        even = 1 / p.shape[-1] if isinstance(node.op, CategoricalRV) else 0.5
        graph.change_node_input(
            node,
            2,
            ((1 - share) * p + share * even).astype(p.dtype),
            import_missing=True,
            check=False,
        )
    choices = [node.outputs[1].ravel() for node in nodes]
    return pt.concatenate([graph.outputs[0], *choices])


def elementary(vector: TensorVariable) -> tuple[TensorVariable, list[TensorVariable]]:
    """The same random vector as a function of plain random variables, and those variables."""
    graph = _simplified(vector)
    nodes = [n for n in graph.toposort() if any(isinstance(v.type, RandomType) for v in n.inputs)]
    if not all(isinstance(node.op, RandomVariable) for node in nodes):
        raise ValueError("a variable has a point mass; build it from a pm.Bernoulli instead")
    return graph.outputs[0], [node.outputs[1] for node in nodes]


def _trials(variables: Any, given: Any) -> Callable[[int], Any]:
    draw = drawer(variables, list(given or {}))
    return lambda seed: draw(stream(seed, "trial"), *(given or {}).values())


def one_draw(variables: Any, given: dict[TensorVariable, np.ndarray] | None = None) -> Any:
    """Raises a plain error if they cannot be simulated."""
    try:
        return _trials(variables, given)(0)
    except Exception as error:
        raise ValueError(f"the model cannot be simulated: {str(error).splitlines()[0]}") from error


@in_float64
def row_function(inputs: Sequence[TensorVariable], output: TensorVariable) -> Callable[..., Any]:
    """In NumPy, with a row of each input for each result. Invalid parameters give −∞."""
    graph = _simplified(output, in2out(local_check_parameter_to_ninf_switch))
    rows = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs}
    batch = vectorize_graph(graph.outputs[0], rows)
    function = pytensor.function(list(rows.values()), batch, mode=NUMPY, on_unused_input="ignore")
    return np.errstate(all="ignore")(lambda *values: function(*values))
