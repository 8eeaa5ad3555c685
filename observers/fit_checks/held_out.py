"""Tests a fitted population on real objects that it was not fitted to.

For each fold, the observer of the fit to the other objects rates the fold's own, with and without
the signal and under fresh noise. A fit that describes its images gives the same AUC there as on its
own draws, and no rival trained on the same images does better: neither the sample Hotelling
observer, nor the observer of a fit with more components.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import logsumexp, stdtrit

from idealobs.models._core.random_streams import stream
from idealobs.models.measuring import Measurer
from idealobs.models.moments import spot_objects
from idealobs.models.objects.base import Fold, ObjectModel
from idealobs.models.simulation import Simulator
from idealobs.models.systems.base import System
from idealobs.models.task import Task
from idealobs.observers.base import DATA, Observer
from idealobs.observers.catalogue import choose_method, fitting_method, observer_named, prepare
from idealobs.observers.linear.hotelling import Hotelling, ScanningHotelling
from idealobs.observers.linear.moments import flat
from idealobs.observers.linear.sample_moments import SampleMoments
from idealobs.observers.sources import Simulation
from idealobs.observers.statistics.roc import roc

MARGIN = 0.01  # a gap in AUC that is let pass, besides what chance explains
CHANCE = 0.0005  # of a larger gap in one direction, if the fit is right
CASES = (400, 8000)  # in each class, for a slow method and a fast one
VALUES = 2**24  # of the images in each class, and of the Hotelling observer's training set
FEWEST_IMAGES = 20  # with fewer, a fit that is wrong by 0.1 in AUC can pass
RIVAL_TOLERANCE = 1
MOST_REPEATS = 8
PURPOSE = "held out"

type Rate = Callable[[np.ndarray], np.ndarray]


class Measured(NamedTuple):
    """An AUC, and what each independent group of cases adds to its error."""

    auc: float
    influence: np.ndarray

    @property
    def se(self) -> float:
        count = len(self.influence)
        return float(np.sqrt(np.square(self.influence).sum() * count / max(count - 1, 1)))


class Rival(NamedTuple):
    """Another observer's result on held-out images, and the fit's own on the same cases."""

    name: str
    theirs: Measured
    ours: Measured


class ImageTest(NamedTuple):
    """The fit's observer on its `own` draws and on `real` held-out images."""

    own: Measured
    real: Measured
    rivals: list[Rival]

    @property
    def fault(self) -> str:
        own, real, rivals = self
        # A few images may agree by chance, so they are taken to spread at least as the fit's draws.
        expected = own.se * np.sqrt(len(own.influence) / len(real.influence))
        reach = stdtrit(len(real.influence) - 1, 1 - CHANCE)
        if abs(own.auc - real.auc) > MARGIN + reach * np.hypot(own.se, max(real.se, expected)):
            return (
                f"their observer has an AUC of {own.auc:.3f} on the fit's own draws, but "
                f"{real.auc:.3f} on held-out images"
            )
        for name, theirs, ours in rivals:
            lead = Measured(theirs.auc - ours.auc, theirs.influence - ours.influence)
            if lead.auc > MARGIN + reach * max(lead.se, expected / 2):
                return (
                    f"on held-out images their observer has an AUC of {ours.auc:.3f}, but {name} "
                    f"reaches {theirs.auc:.3f}"
                )
        return ""


_TESTED: WeakKeyDictionary[Task, list[tuple[System, Any, ImageTest]]] = WeakKeyDictionary()


class _Trial:
    """One fold of a task, seen through a system. A class that was not fitted has no fold."""

    def __init__(self, source: Simulation, folds: Sequence[Fold | None], number: int) -> None:
        self.folds, self.number = folds, number
        self.task = _with_fits(source.task, [fold and fold.fit for fold in folds])
        self.system, self.seed = source.system, source.seed
        self.measure: Any = self.system and Measurer(self.task, self.system)
        self.simulator = Simulator(self.task, [], self.seed, f"{PURPOSE} {number}")

    def observer(
        self, name: str | Observer, task: Task | None = None, tolerance: float | None = None
    ) -> Rate:
        rate = prepare(name, Simulation(task or self.task, self.system, self.seed), tolerance)
        return lambda data: rate(data)["log_lr"].values

    def richer(self) -> Rate:
        task = _with_fits(self.task, [fold and fold.richer for fold in self.folds])
        return self.observer("ideal", task, RIVAL_TOLERANCE)

    def rated(
        self, rates: Sequence[Rate], truth: int, real: np.ndarray | None, count: int, repeats: int
    ) -> np.ndarray:
        """(observer, object, repeat), for `real` objects or else `count` of the fit's own."""
        paired, parts = self.task.signal is not None, []
        for start in range(0, count, self.simulator.block):
            stop = min(start + self.simulator.block, count)
            drawn = self.simulator.draw(1 if paired else truth, start, stop)
            x = drawn.background
            if real is not None:
                agents = [(0, 0)] * (x.ndim - 1) + [(0, len(self.task.agents))]
                x = np.pad(real[start:stop], agents)
            x = x + truth * (drawn.x - drawn.background)
            noise = stream(self.seed, PURPOSE, self.number, start, 0 if paired else truth)
            data = (
                self.measure(x, noise, slice(None)) if self.measure else x for _ in range(repeats)
            )
            parts.append(np.stack([[rate(y) for rate in rates] for y in data], -1))
        return np.concatenate(parts, 1)

    def hotelling(self) -> Rate:
        """From the training objects' sample covariance and the noise's."""
        most = max(2, min(1000, VALUES // int(np.prod(self.system.shape))))
        spots, seen, classes = self.task.spots, self.measure.mean_and_sd, []
        for truth, fold in enumerate(self.folds[: 1 if spots is not None else 2]):
            if fold and not (truth and self.task.signal):
                step = -(-sum(map(len, fold.training)) // most)
                classes.append(np.concatenate([part[::step] for part in fold.training]))
            else:
                classes.append(self.simulator.draw(truth, 0, most).x)
        mean, sd = np.broadcast_arrays(*seen((usual := classes[0].mean(0))[None]))
        moments = SampleMoments([seen(x)[0] for x in classes], sd[0] ** 2)
        signals = moments.signal[None]
        if spots is not None:
            signals = seen(usual + spot_objects(self.task, spots))[0] - mean
        rows = flat(moments.solve_each(signals))
        constants = rows @ moments.mean_background.ravel() + np.vecdot(rows, flat(signals)) / 2
        return lambda y: logsumexp(flat(y) @ rows.T - constants, 1)


def _with_fits(task: Task, fits: Sequence[ObjectModel | None]) -> Task:
    """`mapped` asks for the background, or for each class in turn."""
    turns = iter(fits)
    return task.mapped(lambda population: next(turns) or population)


def _trials(source: Simulation, folds: Sequence[Sequence[Fold]]) -> list[_Trial]:
    folds = [folds[0]] * 2 if source.task.signal else folds
    return [
        _Trial(source, [own[k % len(own)] if own else None for own in folds], k)
        for k in range(max(map(len, folds)))
    ]


def _estimates(
    trials: Sequence[_Trial], rates: Sequence[Sequence[Rate]], each: int, repeats: int, real: bool
) -> list[Measured]:
    """For each observer, from at most `each` objects of every fold and class."""
    paired, ratings, groups = trials[0].task.signal is not None, [], []
    for truth in 0, 1:
        parts, labels = [], []
        for trial, observers in zip(trials, rates, strict=True):
            objects, label = None, np.arange(each) + each * trial.number
            if real and (fold := trial.folds[truth]):
                chosen = slice(None, None, -(-len(fold.objects) // each))
                objects, label = fold.objects[chosen], fold.groups[chosen]
            parts.append(trial.rated(observers, truth, objects, len(label), repeats))
            labels.append(2 * label + (0 if paired else truth))
        ratings.append(np.concatenate(parts, 1))
        groups.append(np.repeat(np.concatenate(labels), repeats))
    truths = np.repeat([0, 1], [len(group) for group in groups])
    numbers, found = np.unique_inverse(np.concatenate(groups)).inverse_indices, []
    for absent, present in zip(*ratings, strict=True):
        curve = roc(np.r_[absent.ravel(), present.ravel()], truths)
        shares = np.concatenate([(p - curve.auc) / len(p) for p in curve.placements])
        auc = curve.auc
        if paired:  # an object must not be compared with itself
            a, b = absent[:, None], present[..., None]
            auc = (len(a) * auc - np.mean((b > a) + (b == a) / 2)) / (len(a) - 1)
        found.append(Measured(float(np.clip(auc, 0, 1)), np.bincount(numbers, shares)))
    return found


def held_out_auc(
    name: str | Observer, source: Simulation, folds: Sequence[Sequence[Fold]], cases: int
) -> Measured:
    """The named observer's, on about so many real objects. `folds` has each class's, if any."""
    trials = _trials(source, folds)
    rates = [[trial.observer(name)] for trial in trials]
    return _estimates(trials, rates, -(-cases // len(trials)), 1, real=True)[0]


def image_test(observer: Observer, source: Simulation) -> ImageTest | None:
    """None unless a population was fitted to a stack of images, and the observer depends on it.
    For any observer but an exact one, a Hotelling observer is the judge."""
    task, system = source.task, source.system
    if observer.sees != DATA or not any(p.folds() for p in task.populations):
        return None
    searching = task.spots is not None and not task.known_signal
    linear = ScanningHotelling() if searching else Hotelling()
    judge = observer_named("ideal") if observer.exact else linear
    if not fitting_method(judge, task, system):
        judge = linear
    known, key = _TESTED.setdefault(task, []), (judge, source.seed)
    for earlier, same, test in known:
        if earlier is system and same == key:
            return test
    known.append((system, key, test := _test(judge, source)))
    return test


def _test(judge: Observer, source: Simulation) -> ImageTest:
    task, folds = source.task, [population.folds() for population in source.task.populations]
    count = min(sum(len(fold.objects) for fold in own) for own in folds if own)
    if judge.exact and count < FEWEST_IMAGES:
        raise ValueError(
            f"{count} images are too few to test the fit on, so no AUC from it is called ideal; "
            f"give at least {FEWEST_IMAGES}"
        )
    trials = _trials(source, folds)
    ours = [trial.observer(judge) for trial in trials]

    def estimates(cases: int, *others: list[Rate], real: bool = True) -> list[Measured]:
        repeats = int(np.clip(cases // count, 1, MOST_REPEATS))
        each = -(-cases // repeats // len(trials))
        return _estimates(trials, list(zip(ours, *others, strict=True)), each, repeats, real)

    size = max(np.prod(source.system.shape), np.prod(task.h0.space.field_of_view or ()))
    slow = choose_method(judge, task, source.system).cases_at_once is not None
    cases, rivals = CASES[0] if slow else int(np.clip(VALUES // size, *CASES)), []
    if judge.exact and trials[0].measure.law:
        real, theirs = estimates(cases, [trial.hotelling() for trial in trials])
        rivals.append(Rival("a sample Hotelling observer", theirs, real))
    else:
        (real,) = estimates(cases)
    test = ImageTest(estimates(cases, real=False)[0], real, rivals)
    undecided = judge.exact and not test.fault and real.auc < 1 - MARGIN
    if undecided and any(own[0].richer for own in folds if own):
        same, theirs = estimates(CASES[0], [trial.richer() for trial in trials])
        rivals.append(Rival("a fit with more mixture_components", theirs, same))
    return test


def require_good_fit(observer: Observer, source: Simulation) -> None:
    if (test := image_test(observer, source)) and test.fault:
        raise ValueError(
            f"the fitted fields do not describe the images, so no AUC from them is called ideal: "
            f"{test.fault}. Align the images or crop them to one tissue, or raise "
            "mixture_components"
        )
