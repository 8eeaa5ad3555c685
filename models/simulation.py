"""Simulated cases, drawn from the PyMC graphs.

Random streams are keyed by seed, purpose, class and a fixed block of cases, so a case is the same
however many others are drawn, and in whatever order. Every system sees the same objects and the
same noise quantiles, which makes comparisons paired.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from idealobs.models._core.parts import has_own_code, renewed
from idealobs.models._core.random_streams import sampler, stream
from idealobs.models.measuring import Measurer
from idealobs.models.patients.slices import slice_sites
from idealobs.models.scan.scan import Scanner
from idealobs.models.scan.sinograms import simulated_scans
from idealobs.models.space import PIXELS, as_complex
from idealobs.models.systems.base import System
from idealobs.models.task import Task

BLOCK = 1024
BLOCK_PIXELS = 2**20  # a block of images has fewer cases
MAX_CASES = 20_000_000
MAX_VALUES = 1_000_000_000  # that `simulate` returns at once
PARTS = {"": "testing", "validation": "validation"}
_DRAWING = RLock()  # simulators share their samplers, which hold their own work


@dataclass(frozen=True)
class Cases:
    """Simulated cases, in arrays with the cases along their first axis.

    Parameters
    ----------
    truth
        Each case's class, 0 or 1.
    x
        The objects.
    background
        The objects without their signal, for the observers that are told it.
    signal
        The numbers of each case's signal, or zeros.
    y
        The system's measurements. They are complex if the system's are.
    """

    truth: np.ndarray
    x: np.ndarray
    background: np.ndarray
    signal: np.ndarray
    y: np.ndarray


class Batch(NamedTuple):
    """Cases of one class, with each system's measurements of them."""

    x: np.ndarray
    background: np.ndarray
    signal: np.ndarray
    y: list[np.ndarray]


class _Source(NamedTuple):
    task: Task
    owner: object
    part: str


class Simulator:
    """Draws any range of a class's cases. Each `purpose` has cases of its own.

    A finite population keeps some of its objects for the cases without a purpose, which are those
    that are scored, and some for "validation". Every other purpose draws from the rest.
    """

    def __init__(self, task: Task, systems: Sequence[System], seed: int, purpose: str = "") -> None:
        self.task, self.seed, self.purpose, self.block = task, seed, purpose, block_size(task)
        self._systems = [Measurer(task, system) for system in systems]
        # The user's code may draw other objects later, so simulators share nothing of its tasks.
        part = PARTS.get(purpose, "training") if task.finite else ""
        self._source = _Source(task, object() if has_own_code(task) else None, part)

    def draw(self, truth: int, start: int, stop: int) -> Batch:
        noise = partial(stream, self.seed, f"{self.purpose}noise", truth)
        blocks = [
            [
                *(array[wanted] for array in drawn[:3]),
                *(measure(drawn[0], noise(block), wanted) for measure in self._systems),
            ]
            for block, drawn, wanted in self._blocks(truth, start, stop)
        ]
        x, background, signal, *y = map(np.concatenate, zip(*blocks, strict=True))
        return Batch(x, background, signal, y)

    def prepare(self, truth: int) -> None:
        """Build that class's graph now, so that another thread may draw from it."""
        _object_sampler(self._source, truth)

    def groups(self, truth: int, start: int, stop: int) -> np.ndarray:
        """For a finite task, a number that the cases of one object or patient share, or −1."""
        blocks = self._blocks(truth, start, stop)
        return np.concatenate([drawn[3][wanted] for _, drawn, wanted in blocks])

    def _blocks(self, truth: int, start: int, stop: int) -> Iterator[tuple[int, Any, slice]]:
        # A sweep or a search asks for the same objects at every point, but images are too large.
        objects = _block_of_objects if self.task.h0.space.kind == PIXELS else _remembered_objects
        for block in range(start // self.block, (stop - 1) // self.block + 1):
            wanted = slice(max(start - block * self.block, 0), stop - block * self.block)
            yield block, objects(self._source, self.seed, self.purpose, truth, block), wanted


def object_values(task: Task) -> int:
    """The numbers in one object."""
    return int(np.prod(task.h1.space.shape))


def block_size(task: Task) -> int:
    return min(BLOCK, BLOCK_PIXELS // int(np.prod(task.h0.space.field_of_view or 1)))


def _block_of_objects(source: _Source, seed: int, purpose: str, truth: int, block: int) -> Any:
    with _DRAWING:
        return _object_sampler(source, truth)(stream(seed, f"{purpose}objects", truth, block))


_remembered_objects = lru_cache(32)(_block_of_objects)


@lru_cache(8)
def _object_sampler(source: _Source, truth: int) -> Callable[[np.random.Generator], Any]:
    task = source.task.only(source.part) if source.part else source.task

    def add(dims: tuple[str, ...]) -> list[TensorVariable]:
        x, named = task.populations[truth].add("x", dims), pm.modelcontext(None).named_vars
        nothing = pt.zeros((*[block_size(task)] * len(dims), len(task.signal_variables)))
        drawn = [x, named.get("x_background", x), named.get("x_signal", nothing)]
        if not source.part:
            return drawn
        alone = pt.full(nothing.shape[:-1], -1)
        return [*drawn, named.get("x_background_group", named.get("x_group", alone))]

    return sampler(add, block_size(task))


def simulate(task: Task, system: System, n: int, seed: int = 0) -> Cases:
    """`n` cases of H0, then `n` independent cases of H1.

    Parameters
    ----------
    task
        What the objects are drawn from.
    system
        What measures them. Systems share the objects and the noise of a seed.
    n
        The number of cases in each class.
    seed
        The seed of all the draws.
    """
    task, system = renewed((task, system), {})
    shape = (bound := task.bind(system)).shape
    if (whole := slice_sites(task)) and (scanner := bound.structure(Scanner)):
        scans = simulated_scans(whole, scanner, n, seed)
        return Cases(np.repeat([0, 1], int(n)), *scans)
    most = min(MAX_CASES, MAX_VALUES // (2 * max(int(np.prod(shape)), object_values(task))))
    if not (1 <= n <= most and n == int(n)):
        raise ValueError(f"the number of cases a class must be from 1 to {most:,}, not {n:,}")
    n = int(n)
    simulator, y = Simulator(task, [system], seed), np.empty((2, n, *shape))
    objects, backgrounds, signals = [], [], []
    for truth in 0, 1:
        for start in range(0, n, simulator.block):
            batch = simulator.draw(truth, start, min(start + simulator.block, n))
            y[truth, start : start + simulator.block] = batch.y[0]
            objects.append(batch.x)
            backgrounds.append(batch.background)
            signals.append(batch.signal)
    x, background = _stacked(objects), _stacked(backgrounds)
    y = y.reshape(-1, *shape)
    y = as_complex(y) if bound.is_complex else y
    return Cases(np.repeat([0, 1], n), x, background, np.concatenate(signals), y)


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
