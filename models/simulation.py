"""Simulated cases, drawn from the PyMC graphs.

Random streams are keyed by seed, purpose, class and a fixed block of cases, so a case is the same
however many others are drawn, and in whatever order. Every system sees the same objects and the
same noise quantiles, which makes comparisons paired.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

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
MAX_CASES = 20_000_000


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
    """`truth` (case,) is 0 or 1, `x` is (case, quantity) and `y` is (case, measurement)."""

    truth: np.ndarray
    x: np.ndarray
    y: np.ndarray


def stream(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    key = (zlib.crc32(purpose.encode()), *keys)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def case_stream(seed: int, purpose: str, *data: np.ndarray) -> np.random.Generator:
    """A stream keyed by a case's own data, so that its place among other cases does not matter."""
    return stream(seed, purpose, *(zlib.crc32(np.asarray(part).tobytes()) for part in data))


def sampler(
    add: Callable[[tuple[str, ...]], TensorVariable], size: int
) -> Callable[[np.random.Generator], np.ndarray]:
    """A function that draws `size` values of the variable that `add(dims)` puts in a model."""
    with pm.Model(coords={"case": range(size)}, model=None):
        variable = add(("case",))
    shared = list(collect_default_updates([variable]))
    inputs = [rng.type() for rng in shared]
    graph = clone_replace(variable, dict(zip(shared, inputs, strict=True)))
    draw = pytensor.function(inputs, graph, mode=NUMPY)
    return lambda rng: draw(*rng.spawn(len(inputs)))


def _measurer(system: System) -> Callable[[np.ndarray, np.random.Generator], np.ndarray]:
    x = pt.matrix("x")
    with pm.Model(coords={"case": range(BLOCK)}, model=None):
        node = system.add(x, dims=("case",)).owner
    if type(node.op) not in QUANTILES:
        raise ValueError(f"simulation supports Normal and Counts noise, not {node.op.name}")
    parameters = pytensor.function([x], list(node.op.dist_params(node)), mode=NUMPY)

    def measure(objects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal((len(system.measurements), BLOCK)).T
        return QUANTILES[type(node.op)](*parameters(objects), z)

    return measure


class Simulator:
    """Draws any range of a class's cases, as seen by several systems."""

    def __init__(self, task: Task, systems: Sequence[System], seed: int) -> None:
        self.seed = seed
        self._objects = [_objects(population) for population in task.populations]
        self._systems = [_measurer(system.on(task.variables)) for system in systems]

    def draw(self, truth: int, start: int, stop: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """The objects of cases `start` to `stop`, and each system's measurements of them."""
        blocks = []
        for block in range(start // BLOCK, (stop - 1) // BLOCK + 1):
            x = self._objects[truth](stream(self.seed, "objects", truth, block))
            y = [measure(x, stream(self.seed, "noise", truth, block)) for measure in self._systems]
            blocks.append([x, *y])
        wanted = slice(start % BLOCK, start % BLOCK + stop - start)
        x, *y = (np.concatenate(arrays)[wanted] for arrays in zip(*blocks, strict=True))
        return x, y


def _objects(population: ObjectModel) -> Callable[[np.random.Generator], np.ndarray]:
    return sampler(lambda dims: population.add("x", dims), BLOCK)


def simulate(task: Task, system: System, n: int, seed: int = 0) -> Cases:
    """`n` cases of H0, then `n` independent cases of H1."""
    if not 1 <= n <= MAX_CASES:
        raise ValueError(f"the number of cases a class must be from 1 to {MAX_CASES:,}, not {n:,}")
    simulator = Simulator(task, [system], seed)
    (x0, (y0,)), (x1, (y1,)) = (simulator.draw(truth, 0, n) for truth in (0, 1))
    return Cases(np.repeat([0, 1], n), np.concatenate([x0, x1]), np.concatenate([y0, y1]))
