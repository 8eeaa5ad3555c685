"""Simulated cases, drawn from the PyMC graphs.

Random streams are keyed by seed, purpose, class and a fixed block of cases, so a case is the same
however many others are drawn, and in whatever order. Every system sees the same objects and the
same noise quantiles, which makes comparisons paired.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import collect_default_updates
from pytensor.compile import Mode
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, FunctionGraph, clone_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import NormalRV

from idealobs.models.counts import CountsRV, poisson_quantile
from idealobs.models.objects import ObjectModel
from idealobs.models.systems import System
from idealobs.models.task import Task

BLOCK = 1024
BLOCK_PIXELS = 2**20  # a block of images has fewer cases
MAX_CASES = 20_000_000
MAX_VALUES = 1_000_000_000  # that `simulate` returns at once


@node_rewriter([OpFromGraph])
def _inline(fgraph: FunctionGraph, node: Apply) -> list[TensorVariable]:
    """Left whole, an inner graph would be compiled by numba, which takes seconds."""
    return node.op.fgraph.bind(node.inputs)


# Each operation covers a whole block, so NumPy is fast enough and nothing needs compiling.
NUMPY = Mode(linker="py", optimizer=in2out(_inline))
QUANTILES: dict[type, Callable[..., np.ndarray]] = {
    NormalRV: lambda mean, sd, z: mean + sd * z,
    CountsRV: poisson_quantile,
}


@dataclass(frozen=True)
class Cases:
    """Arrays with the cases along their first axis. `truth` is 0 or 1.

    `background` holds the objects without their signal, for the observers that are told it.
    """

    truth: np.ndarray
    x: np.ndarray
    background: np.ndarray
    y: np.ndarray


class Batch(NamedTuple):
    """Cases of one class, with each system's measurements of them."""

    x: np.ndarray
    background: np.ndarray
    y: list[np.ndarray]


def stream(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    key = (zlib.crc32(purpose.encode()), *keys)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def case_stream(seed: int, purpose: str, *data: np.ndarray) -> np.random.Generator:
    """A stream keyed by a case's own data, so that its place among other cases does not matter."""
    return stream(seed, purpose, *(zlib.crc32(np.asarray(part).tobytes()) for part in data))


def sampler(
    add: Callable[[tuple[str, ...]], Any], size: int
) -> Callable[[np.random.Generator], Any]:
    """A function that draws `size` values of the variables that `add(dims)` puts in a model."""
    with pm.Model(coords={"case": range(size)}, model=None):
        variables = add(("case",))
    shared = list(collect_default_updates(variables))
    inputs = [rng.type() for rng in shared]
    graph = clone_replace(variables, dict(zip(shared, inputs, strict=True)))
    draw = pytensor.function(inputs, graph, mode=NUMPY)
    return lambda rng: draw(*rng.spawn(len(inputs)))


def object_batch(task: Task) -> TensorVariable:
    """A symbolic input for any number of the task's objects."""
    return pt.tensor("x", shape=(None,) * (1 + task.h0.space.ndim))


def mean_measurer(task: Task, system: System) -> Callable[[np.ndarray], np.ndarray]:
    """The function from objects to their noise-free measurements."""
    x = object_batch(task)
    node = task.bind(system).distribution(x).owner
    return pytensor.function([x], node.op.dist_params(node)[0], mode=NUMPY)


def _measurer(
    task: Task, system: System
) -> Callable[[np.ndarray, np.random.Generator], np.ndarray]:
    x = object_batch(task)
    node = system.distribution(x).owner
    if type(node.op) not in QUANTILES:
        raise ValueError(f"simulation supports Normal and Counts noise, not {node.op.name}")
    parameters = pytensor.function([x], list(node.op.dist_params(node)), mode=NUMPY)

    def measure(objects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # With the cases last, systems of different sizes share their first measurements' noise.
        z = np.moveaxis(rng.standard_normal((*system.shape, len(objects))), -1, 0)
        return QUANTILES[type(node.op)](*parameters(objects), np.ascontiguousarray(z))

    return measure


class Simulator:
    """Draws any range of a class's cases. Each `purpose` has cases of its own."""

    def __init__(self, task: Task, systems: Sequence[System], seed: int, purpose: str = "") -> None:
        self.seed, self.purpose = seed, purpose
        self.block = min(BLOCK, BLOCK_PIXELS // int(np.prod(task.h0.space.field_of_view or 1)))
        self._objects = [sampler(partial(_objects, p), self.block) for p in task.populations]
        self._systems = [_measurer(task, task.bind(system)) for system in systems]

    def draw(self, truth: int, start: int, stop: int) -> Batch:
        blocks, key = [], partial(stream, self.seed)
        for block in range(start // self.block, (stop - 1) // self.block + 1):
            x, background = self._objects[truth](key(f"{self.purpose}objects", truth, block))
            y = [measure(x, key(f"{self.purpose}noise", truth, block)) for measure in self._systems]
            wanted = slice(max(start - block * self.block, 0), stop - block * self.block)
            blocks.append([array[wanted] for array in (x, background, *y)])
        x, background, *y = map(np.concatenate, zip(*blocks, strict=True))
        return Batch(x, background, y)


def _objects(population: ObjectModel, dims: tuple[str, ...]) -> list[TensorVariable]:
    x = population.add("x", dims)
    return [x, pm.modelcontext(None).named_vars.get("x_background", x)]


def simulate(task: Task, system: System, n: int, seed: int = 0) -> Cases:
    """`n` cases of H0, then `n` independent cases of H1."""
    shape = task.bind(system).shape
    most = min(MAX_CASES, MAX_VALUES // (2 * int(np.prod(shape))))
    if not (1 <= n <= most and n == int(n)):
        raise ValueError(f"the number of cases a class must be from 1 to {most:,}, not {n:,}")
    n = int(n)
    simulator, y = Simulator(task, [system], seed), np.empty((2, n, *shape))
    objects, backgrounds = [], []
    for truth in 0, 1:
        for start in range(0, n, simulator.block):
            batch = simulator.draw(truth, start, min(start + simulator.block, n))
            y[truth, start : start + simulator.block] = batch.y[0]
            objects.append(batch.x)
            backgrounds.append(batch.background)
    x, background = _stacked(objects), _stacked(backgrounds)
    return Cases(np.repeat([0, 1], n), x, background, y.reshape(-1, *shape))


def _stacked(batches: list[np.ndarray]) -> np.ndarray:
    """Lists of blobs are padded to one length, with copies of their last blob at magnitude 0."""
    longest = max(batch.shape[1] for batch in batches)
    return np.concatenate(
        [
            np.concatenate(
                [batch, *[batch[:, -1:] * [1, 1, 1, 0] for _ in range(longest - batch.shape[1])]], 1
            )
            for batch in batches
        ]
    )
