"""The moments of anything that can be simulated, from training cases of their own.

Each background is measured with and without its signal and under the same noise, so neither blurs
the difference of the means. Where the noise law is known, no noise is drawn at all: the covariance
is that of the noise-free measurements, plus the law's variance. A fifth of the cases is held out,
to choose how far the covariance is trusted and to scale the ratings.
"""

from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from idealobs.models._core.random_streams import NUMPY, stream
from idealobs.models.measuring import Measurer, object_batch
from idealobs.models.moments import MAX_VALUES as MAX_SIGNAL_VALUES
from idealobs.models.simulation import Simulator
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import Blur
from idealobs.models.task import Task
from idealobs.observers.linear.moments import Moments, flat
from idealobs.observers.linear.sample_moments import SampleMoments, blocks

FEWEST_CASES, USUAL_CASES = 200, 20_000
USUAL_VALUES, MAX_VALUES = 2**26, 2**28  # of the training cases' data
FULL_PRECISION = 2**23  # more values than this are kept in float32
USUAL_RANK, NOISY_RANK = 2400, 4096  # of the matrix that is diagonalised
HELD_OUT = 0.2
RIDGES = np.geomspace(1e-12, 100, 29)
SPOT_CASES = 2048  # that are measured, over all the spots
PURPOSE = "moments"


def training_cases(shape: tuple[int, ...], asked: int | None, noisy: bool = False) -> int:
    """As many as asked, or else as many as take some seconds. Noisy cases teach less, so there
    are more of them."""
    size, rank = prod(shape), NOISY_RANK if noisy else USUAL_RANK
    most = USUAL_CASES if size <= rank else int(rank / (1 - HELD_OUT))
    cases = asked or int(np.clip(USUAL_VALUES // size, FEWEST_CASES, most))
    if cases * size > MAX_VALUES:
        raise ValueError(
            f"{cases:,} training cases of {size:,} measurements are too many for a linear "
            f"observer; the limit is {MAX_VALUES:,} values in all"
        )
    return cases


class SimulatedMoments(SampleMoments):
    def __init__(self, task: Task, system: System, seed: int, cases: int | None = None) -> None:
        self.task, self.system, self.seed = task, system, seed
        self._measure = Measurer(task, system)
        self._simulator = Simulator(task, [], seed, PURPOSE)
        cases = training_cases(system.shape, cases, noisy=self._measure.law is None)
        cut = cases - int(HELD_OUT * cases)
        trained = self._sample(self._simulator, 0, cut)
        apart = Simulator(task, [], seed, "validation") if task.finite else self._simulator
        self._held_out = self._sample(apart, cut, cases)
        super().__init__(trained.stacks, trained.noise)
        self.signal, self.mean_background = trained.signal, trained.mean_background
        if self.noise is None:
            variance = sum(np.square(rows).sum(0) for rows in self._root())
            self.scale = np.where(variance > 0, variance, np.inf).reshape(self.shape) ** -0.5

    @property
    def held_out(self) -> Moments:
        return self._held_out

    @property
    def blur_width(self) -> float | None:
        return blur.width if (blur := self.system.structure(Blur)) else None

    def _seen(self, objects: np.ndarray, *key: int) -> tuple[np.ndarray, Any]:
        """The objects' noise-free data and the sum of their noise variances, or else their data
        under the noise that `key` names."""
        if not self._measure.independent:
            rng = stream(self.seed, f"{PURPOSE} noise", *key)
            return self._measure(objects, rng, slice(None)), 0
        shape = len(objects), *self.system.shape
        mean, sd = (np.broadcast_to(v, shape) for v in self._measure.mean_and_sd(objects))
        return mean, np.square(sd).sum(0)

    def _pairs(
        self, simulator: Simulator, start: int, stop: int
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Blocks of objects of each class, with the number of the first."""
        block = simulator.block
        for first in [start, *range((start // block + 1) * block, stop, block)]:
            span = first, min((first // block + 1) * block, stop)
            present = simulator.draw(1, *span)
            absent = present.background if self.task.signal else simulator.draw(0, *span).x
            for part in blocks(len(absent), prod(self.system.shape)):
                yield first + part.start, absent[part], present.x[part]

    def _sample(self, simulator: Simulator, start: int, stop: int) -> SampleMoments:
        """All the pairs give the means. Their members are alike, so only one gives a residual."""
        count, shape = stop - start, self.system.shape
        rows = np.empty((count, *shape), "f8" if count * prod(shape) <= FULL_PRECISION else "f4")
        sums, noise, origin = np.zeros((2, *shape)), np.zeros(shape), None
        for first, *objects in self._pairs(simulator, start, stop):
            for truth, (data, variance) in enumerate(self._seen(x, first) for x in objects):
                origin = data.mean(0) if origin is None else origin
                data, row = data - origin, first - start
                sums[truth] += data.sum(0)
                noise += variance
                skip = (truth - row) % 2
                rows[row + skip : row + len(data) : 2] = data[skip::2]
        known = noise / (2 * count) if self._measure.independent else None
        sample = SampleMoments([rows[::2], rows[1::2]], known)
        sample.mean_background, sample.signal = origin + sums[0] / count, np.diff(sums, 1, 0)[0]
        sample.signal /= count
        return sample

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """The best, on the held-out cases, of two kinds of estimate: all the modes with a ridge,
        and the strongest modes with the rest made equal."""
        variances, size = self._modes[0], self.signal.size  # they rise
        flattened = len(variances) - np.unique(np.geomspace(1, len(variances), 24).astype(int))[:-1]
        rest = np.cumsum(variances)[flattened - 1] / (size - len(variances) + flattened)
        rest = np.maximum(rest[:, None], self._ridged(RIDGES[0])[1])
        spiked = np.where(np.arange(len(variances)) < flattened[:, None], 0, variances)
        totals, floors = map(
            np.vstack, zip(self._ridged(RIDGES), (np.maximum(spiked, rest), rest), strict=True)
        )
        merit, test = np.zeros(len(floors)), self.held_out
        for part in blocks(len(floors), size // 4 + 1):
            templates = self._solve(self.signal[None], totals[part], floors[part])
            spread = np.sqrt(test.variances(templates)) + 1e-300
            merit[part] = flat(templates) @ test.signal.ravel() / spread
        if self.task.finite and self.noise is not None:
            # Few objects judge badly, so the plain estimate must lose by two standard errors.
            merit[0] *= 1 + np.sqrt(2 / len(np.unique(flat(self._held_out.stacks[0]).sum(1))))
        return totals[None, merit.argmax()], floors[None, merit.argmax()]

    def solve_each(self, images: np.ndarray) -> np.ndarray:
        return self._solve(images, *self._spectrum)

    def between(self, templates: np.ndarray) -> np.ndarray:
        """Channels that were made from the noisy cases would look quieter in them than they are."""
        overfitted = self.noise is None and self.count < 10 * self.signal.size
        if overfitted and self.held_out.count >= 20 * len(templates):
            return self.held_out.between(templates)
        return super().between(templates)

    def examples(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Each case serves in both classes, so noise does not blur their difference."""
        absent = Simulator(self.task, [self.system], seed, "channels").draw(0, 0, count).y[0]
        return absent, absent + self.signal

    @cached_property
    def _combine(self) -> Any:
        x, spot, signal = object_batch(self.task), pt.vector("spot"), self.task.signal
        assert signal
        return pytensor.function([x, spot], signal.combine(x, spot, self.task.h0.space), mode=NUMPY)

    def signals(self, spots: np.ndarray) -> np.ndarray:
        """What each spot adds to the mean data, averaged over a few backgrounds."""
        if len(spots) * self.signal.size > MAX_SIGNAL_VALUES:
            raise ValueError(f"{len(spots):,} possible signals are too many for data this large")
        least = 4 if self._measure.independent else 64  # paired noise does not always cancel
        count = max(least, min(SPOT_CASES // len(spots), int(self.count)))
        found = np.zeros((len(spots), *self.shape))
        for first, backgrounds, _ in self._pairs(self._simulator, 0, count):
            found -= self._seen(backgrounds, first)[0].sum(0)
            for total, spot in zip(found, spots, strict=True):
                total += self._seen(self._combine(backgrounds, spot), first)[0].sum(0)
        return found / count
