"""Random draws from PyMC graphs, in NumPy and with keyed streams."""

import zlib
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.pytensorf import collect_default_updates
from pytensor.compile import Mode
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, FunctionGraph, clone_replace
from pytensor.graph.rewriting.basic import SequentialGraphRewriter, in2out, node_rewriter
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import CategoricalRV

from idealobs.models._core.floats import in_float64


@node_rewriter([OpFromGraph])
def _inline(fgraph: FunctionGraph, node: Apply) -> list[TensorVariable]:
    """Left whole, an inner graph would be compiled by numba, which takes seconds."""
    return node.op.fgraph.bind(node.inputs)


def drawn_by(node: Apply, draw: Callable[..., Any]) -> list[TensorVariable]:
    """A random variable's outputs, with `draw(rng, *parameters, size)` in place of its own."""
    op = copy(node.op)
    op.rng_fn = draw
    return Apply(op, node.inputs, [output.type() for output in node.outputs]).outputs


@node_rewriter([CategoricalRV])
def _choose_at_once(fgraph: FunctionGraph, node: Apply) -> list[TensorVariable]:
    """The same draws as PyTensor's, which takes a step of Python for each."""

    def draw(rng: np.random.Generator, p: np.ndarray, size: Any) -> np.ndarray:
        levels = rng.uniform(size=p.shape[:-1] if size is None else size)
        if p.size == p.shape[-1]:
            return np.searchsorted(p.cumsum(), levels)
        return (p.cumsum(-1) < levels[..., None]).sum(-1)

    return drawn_by(node, draw)


INLINE = in2out(_inline)
# Each operation covers a whole block of cases, so NumPy is fast enough and nothing needs compiling.
NUMPY = Mode("py", SequentialGraphRewriter(INLINE, in2out(_choose_at_once, ignore_newtrees=True)))


def stream(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    key = (zlib.crc32(purpose.encode()), *keys)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def case_stream(seed: int, purpose: str, *data: np.ndarray) -> np.random.Generator:
    """A stream keyed by a case's own data, so that its place among other cases does not matter."""
    return stream(seed, purpose, *(zlib.crc32(np.asarray(part).tobytes()) for part in data))


@in_float64
def drawer(
    variables: Any, inputs: Sequence[TensorVariable] = (), mode: Mode = NUMPY
) -> Callable[..., Any]:
    """The function (rng, *inputs) → a draw of the variables."""
    shared = list(collect_default_updates(variables, inputs=inputs))
    generators = [rng.type() for rng in shared]
    graph = clone_replace(variables, dict(zip(shared, generators, strict=True)))
    draw = pytensor.function([*generators, *inputs], graph, mode=mode, on_unused_input="ignore")
    return lambda rng, *values: draw(*rng.spawn(len(generators)), *values)


@in_float64
def sampler(add: Callable[[tuple[str, ...]], Any], size: int) -> Callable[..., Any]:
    """A function that draws `size` values of the variables that `add(dims)` puts in a model.

    Each of them has its own draw of any uncertain parameter.
    """
    from idealobs.models._core.prior_graphs import has_copied_priors
    from idealobs.models._core.vectorize import each_its_own

    with pm.Model(coords={"case": range(size)}, model=None) as model:
        variables = add(("case",))
    if has_copied_priors(model):
        with pm.Model(model=None):
            variables = each_its_own(add(()), size)
    return drawer(variables)
