"""Training cases from a task and a system, a block at a time, and never from the scored cases."""

from collections.abc import Callable, Iterator
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy.special import expit

from idealobs.inference.known_background import known_background
from idealobs.models._core.random_streams import NUMPY, stream
from idealobs.models.measuring import Measurer, object_batch
from idealobs.models.processing.system import processing_of
from idealobs.models.signals.spots import MAX_SPOTS
from idealobs.models.simulation import Simulator
from idealobs.models.space import Space
from idealobs.models.systems.structures import Imaging
from idealobs.observers.linear.sample_moments import blocks
from idealobs.observers.sources import Simulation

TRAINING, VALIDATION = "training", "validation"
VALUES = 2**26  # of the data that a part trains on, at the usual effort
FEWEST_CASES, MOST_CASES, VALIDATION_PAIRS = 256, 16_384, 2048
SAMPLE_VALUES, SAMPLE_CASES = 2**22, 512
SPOT_CASES = 256  # that are measured over all the signals, to find what each adds


class Block(NamedTuple):
    """Cases of H0 and then as many of H1. Those of one object or patient share a group."""

    data: np.ndarray
    truth: np.ndarray
    targets: np.ndarray
    groups: np.ndarray


def imaging_of(source: Simulation) -> Imaging | None:
    """The linear operator behind the raw data, unless they are already an image of the object."""
    processed, field = processing_of(source.system), source.task.h0.space.field_of_view
    raw = processed.raw if processed else source.system
    if not field or (raw.shape == tuple(field) and [*raw.coords] == ["row", "column"]):
        return None
    if source.task.h0.space.field:  # blobs, which the same system would also take as pixels
        try:
            raw = raw.on(Space.pixels(field)).given(source.task.h0)
        except ValueError:
            return None
    return raw.structure(Imaging)


class Simulated:
    """A part trains on `count` cases, `validating` pairs judge it, and `sampled` cases set it up.
    There are fewer of each where a case is large."""

    def __init__(self, source: Simulation, effort: float) -> None:
        self.task, self.seed = source.task, source.seed
        self.processed, self.imaging = processing_of(source.system), imaging_of(source)
        self.raw = self.processed.raw if self.processed else source.system
        self.adjoint = self.imaging.adjoint if self.imaging else None
        self.measure = Measurer(self.task, self.raw)
        self.size = max(map(prod, (self.raw.shape, source.shape, self.task.h0.space.shape)))
        usual = np.clip(VALUES // self.size, FEWEST_CASES, MOST_CASES)
        self.count = int(max(usual * min(effort, effort**0.7), FEWEST_CASES))
        most = VALIDATION_PAIRS * max(effort, 1) ** 0.3
        self.validating = int(np.clip(self.count // 4, FEWEST_CASES // 2, most))
        self.sampled = int(np.clip(SAMPLE_VALUES // self.size, 32, min(SAMPLE_CASES, self.count)))

    def objects(self, purpose: str, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Of each class. A signal's two classes share their backgrounds."""
        simulator = Simulator(self.task, [], self.seed, purpose)
        for start in range(0, count, simulator.block):
            span = start, min(start + simulator.block, count)
            present = simulator.draw(1, *span)
            absent = present.background if self.task.signal else simulator.draw(0, *span).x
            for part in blocks(len(absent), 4 * self.size):
                yield absent[part], present.x[part]

    def mean_and_sd(self, objects: np.ndarray) -> list[np.ndarray]:
        """Of the raw data."""
        with np.errstate(divide="ignore"):
            found = self.measure.mean_and_sd(objects)
        return [np.broadcast_to(values, (len(objects), *self.raw.shape)) for values in found]

    @cached_property
    def _known(self) -> Callable[..., np.ndarray] | None:
        has_likelihood = self.task.known_signal and self.raw.explicit
        return known_background(self.task, self.raw) if has_likelihood else None

    def blocks(self, purpose: str, pairs: int) -> Iterator[Block]:
        """A pair shares its noise. With a likelihood, a target is the chance of H1 given the raw
        data and the background: it has the label's mean for any data, and less noise."""
        groups = self._groups(purpose, pairs)
        for number, objects in enumerate(self.objects(purpose, pairs)):
            own, groups = np.split(groups, [len(objects[0])], 1)
            noise = (stream(self.seed, f"learned {purpose}", number) for _ in objects)
            each = [
                self.measure(x, rng, slice(None)) for x, rng in zip(objects, noise, strict=True)
            ]
            raw, truth = np.concatenate(each), np.repeat([0, 1], len(objects[0]))
            targets = 1.0 * truth
            if self._known:
                with np.errstate(all="ignore"):
                    ratios = np.concatenate([self._known(y, objects[0])[:, 0] for y in each])
                targets = np.where(np.isnan(ratios), truth, expit(ratios))
            yield Block(self._shown(raw), truth, targets, own.ravel())

    def _groups(self, purpose: str, pairs: int) -> np.ndarray:
        """(class, pair). A case that shares its object with no other has a number of its own."""
        alone = -1 - np.arange(2 * pairs).reshape(2, pairs)
        if not (self.task.finite and purpose == VALIDATION):
            return alone
        simulator = Simulator(self.task, [], self.seed, purpose)
        found = np.array(
            [simulator.groups(int(h or bool(self.task.signal)), 0, pairs) for h in (0, 1)]
        )
        return np.where(found < 0, alone, found)

    def _shown(self, raw: np.ndarray) -> np.ndarray:
        return self.processed.apply(raw) if self.processed else raw

    def before_and_after(self, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Independent cases of both classes, as raw data and as the system gives them."""
        for number, (absent, present) in enumerate(self.objects("features", count)):
            rng, mixed = stream(self.seed, "learned features", number), (absent[::2], present[1::2])
            raw = np.concatenate([self.measure(x, rng, slice(None)) for x in mixed if len(x)])
            yield raw, self._shown(raw)

    def signals(
        self, reduce: Callable[[np.ndarray], np.ndarray], most: int = MAX_SPOTS
    ) -> np.ndarray:
        """What each of the task's listed signals, or up to `most` of them, adds to the raw data's
        mean, after `reduce`. Signals that cannot be listed are drawn."""
        spots, found = self.task.spots, []
        if spots is None and not self.task.known_signal:
            for absent, present in self.objects("signals", min(most, SPOT_CASES)):
                found.append(reduce(self.mean_and_sd(present)[0] - self.mean_and_sd(absent)[0]))
            return np.concatenate(found)
        spots = self.task.signal_support() if spots is None else spots
        spots = spots[np.sort(stream(self.seed, "signals").permutation(len(spots))[:most])]
        count = int(np.clip(min(SPOT_CASES // len(spots), 2**21 // self.size), 1, None))
        backgrounds = np.concatenate([absent for absent, _ in self.objects("signals", count)])
        absent = self.mean_and_sd(backgrounds)[0].mean(0)
        for part in blocks(len(spots), 4 * count * self.size):
            each = np.repeat(spots[part], count, 0)
            objects = self._combine(backgrounds[np.arange(len(each)) % count], each)
            present = self.mean_and_sd(objects)[0].reshape(-1, count, *self.raw.shape)
            found.append(reduce(present.mean(1) - absent))
        return np.concatenate(found)

    @cached_property
    def _combine(self) -> Callable[..., np.ndarray]:
        x, spots, signal = object_batch(self.task), pt.matrix("spots"), self.task.signal
        assert signal
        combined = signal.combine(x, spots, self.task.h0.space)
        return pytensor.function([x, spots], combined, mode=NUMPY, on_unused_input="ignore")
