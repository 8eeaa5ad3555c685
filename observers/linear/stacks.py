"""Observers that are trained and tested on a user's own images."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from idealobs.models._core.checks import BadValue
from idealobs.observers.base import Observer, Reading, Scorer
from idealobs.observers.catalogue import observer_named, required_method
from idealobs.observers.linear.channels import Channels
from idealobs.observers.linear.sample_moments import blocks
from idealobs.observers.linear.signal_place import signal_place
from idealobs.observers.scores import as_scores
from idealobs.observers.sources import Source, TrainingImages
from idealobs.observers.statistics.estimate import Estimate
from idealobs.observers.statistics.neighbours import Neighbours, StackRoc
from idealobs.observers.statistics.roc import compare, roc

USUAL_OBSERVERS = ("cho", "hotelling", "npw", "npwe")
FEWEST_IMAGES = 5  # of a class, for training and again for testing
FEW_IMAGES = 100  # a class with fewer is cross-validated
FOLDS = 5
MAX_VALUES = 300_000_000


class Region(NamedTuple):
    """A square about the signal.

    Parameters
    ----------
    row, column
        The pixel that the signal lies in, counted from 0.
    size
        The square's side, in pixels.
    """

    row: int
    column: int
    size: int


class Tested(NamedTuple):
    """An observer's ROC on the test images, its template if it is linear, and what training chose
    for it. After cross-validation, the last two come from all the images."""

    roc: StackRoc
    template: np.ndarray | None
    settings: str

    def minus(self, other: "Tested") -> Estimate:
        """The paired difference from another observer's AUC on the same stacks."""
        test = compare(self.roc, other.roc)
        return Estimate(test.difference, test.se**2, self.roc.df)


class Fold(NamedTuple):
    """For each class, the run of images that test, and the longer run that does not train."""

    testing: list[slice]
    withheld: list[slice]


@dataclass(frozen=True, eq=False)
class Stacks:
    """Two stacks of images, divided into those that train an observer and those that test it.

    Make one with `Stacks.split`, and give it to an observer with `test`.

    Parameters
    ----------
    images
        Each class's images, as (image, region, row, column).
    folds
        For each round of testing, the images that test and those that do not train.
    neighbours
        How far the images of a stack correlate.
    has_regions
        Whether they were cropped about the signal.
    """

    images: list[np.ndarray]
    folds: list[Fold]
    neighbours: Neighbours
    has_regions: bool

    @classmethod
    def split(
        cls,
        absent: ArrayLike,
        present: ArrayLike,
        regions: Sequence[Region] = (),
        training_share: float | None = None,
    ) -> "Stacks":
        """The first images of each stack train, and the rest test. That keeps an image's regions,
        and two classes made from one background, on the same side. Slices that correlate with a
        test image do not train.

        Without a `training_share`, half of the images train. With fewer than 100 in a class, each
        fifth of them is tested in turn, by an observer that was trained on the others.

        Without `regions`, the signal is where the training images show it, or else at the centre.

        Parameters
        ----------
        absent, present
            Each class's images, as (image, row, column).
        regions
            The squares that hold the signal, all of one size.
        training_share
            The fraction of each stack that trains.
        """
        images = [_cropped(np.asarray(stack), regions) for stack in (absent, present)]
        if images[0].shape[1:] != images[1].shape[1:]:
            sizes = " and ".join(str(stack.shape[2:]) for stack in images)
            raise ValueError(f"the two stacks' images differ in size: {sizes}")
        counts = [len(stack) for stack in images]
        runs = _test_runs(counts, training_share)
        neighbours = Neighbours.of(images)
        gap = neighbours.gap
        folds = [
            Fold(run, [slice(max(s.start - gap, 0), s.stop + gap) for s in run]) for run in runs
        ]
        stacks = cls(images, folds, neighbours, bool(regions))
        stacks._check_independent()
        return stacks

    def _check_independent(self) -> None:
        kind = np.result_type(*self.images)
        digests = [
            np.array([hashlib.sha1(image.astype(kind).tobytes()).digest() for image in stack])
            for stack in self.images
        ]
        for fold in self.folds:
            trained, tested = _without(digests, fold.withheld), _only(digests, fold.testing)
            if repeats := np.isin(np.concatenate(tested), np.concatenate(trained)).sum():
                raise ValueError(f"{repeats} test image(s) are copies of training images")
            worth = min(map(len, self.images)) / self.neighbours.span
            if min(map(len, trained)) < FEWEST_IMAGES - 2 or worth < 2:
                raise ValueError(
                    f"neighbouring images correlate by {self.neighbours.correlation:.2f}, and "
                    "too few are far enough apart to train and test on; more images are needed"
                )

    @property
    def cross_validated(self) -> bool:
        return len(self.folds) > 1

    @property
    def training(self) -> list[np.ndarray]:
        """The images behind the template that `test` returns."""
        return (
            self.images if self.cross_validated else _without(self.images, self.folds[0].withheld)
        )

    @cached_property
    def place(self) -> tuple[float, float] | None:
        """Where those images clearly show a signal. With regions, it is not looked for."""
        return self._place(self.training)

    @property
    def centre(self) -> tuple[float, float]:
        """Of the channels. Pixel m is centred at m + 0.5."""
        return self.place or self._middle

    @property
    def _middle(self) -> tuple[float, float]:
        rows, columns = self.images[0].shape[2:]
        return (rows // 2 + 0.5,) * 2 if self.has_regions else (rows / 2, columns / 2)

    def _place(self, training: list[np.ndarray]) -> tuple[float, float] | None:
        step = self.neighbours.gap + 1
        return None if self.has_regions else signal_place(*(s[::step, 0] for s in training))

    @cached_property
    def _centres(self) -> list[Callable[[], tuple[float, float]]]:
        """For each fold, found only if an observer asks."""

        def centre(fold: Fold) -> tuple[float, float]:
            return self._place(_without(self.images, fold.withheld)) or self._middle

        return [cache(partial(centre, fold)) for fold in self.folds]

    def test(self, observer: str | Observer = "cho", channels: Channels | None = None) -> Tested:
        """Fit an observer to the training images, and rate the others.

        The interval is for the observer as trained. An image's regions count as one cluster.

        Parameters
        ----------
        observer
            A registered observer's name, or an `Observer`, whose needs two stacks meet.
        channels
            For an observer that has channels and was given none.
        """
        own = observer_named(observer).sharing(channels=channels)
        source = TrainingImages(self.training, lambda: self.centre)
        fit = required_method(own, source).fit
        own.check(source)
        score = fit(source)
        del source
        if self.cross_validated:
            parts = map(partial(self._held_out, fit), self.folds, self._centres)
            ratings = [np.concatenate(own) for own in zip(*parts, strict=True)]
        else:
            ratings = [_rated(score, s) for s in _only(self.images, self.folds[0].testing)]
        truth = np.repeat([0, 1], [values.size for values in ratings])
        curve = roc(np.concatenate(ratings, axis=None), truth).clustered(ratings[0].shape[1])
        found = StackRoc.of(curve, self.neighbours, self.cross_validated)
        return Tested(found, getattr(score, "template", None), getattr(score, "settings", ""))

    def _held_out(self, fit: Callable[[Source], Scorer], fold: Fold, centre: Any) -> list[Any]:
        """A fold's ratings, on a scale that the folds share and that uses no test image's class."""
        score = fit(TrainingImages(_without(self.images, fold.withheld), centre))
        ratings = [_rated(score, stack) for stack in self.images]
        middle = np.mean([values.mean() for values in _without(ratings, fold.withheld)])
        scale = np.concatenate(ratings).std() or 1
        return [(values - middle) / scale for values in _only(ratings, fold.testing)]


def _rated(score: Scorer, stack: np.ndarray) -> np.ndarray:
    """(image, region)."""
    images = stack.reshape(-1, *stack.shape[2:])
    parts = (images[part].astype(float) for part in blocks(len(images), images[0].size))
    ratings = [as_scores(score(Reading(part)), len(part))["log_lr"].values for part in parts]
    return np.concatenate(ratings).reshape(stack.shape[:2])


def _only(stacks: Sequence[np.ndarray], runs: list[slice]) -> list[np.ndarray]:
    return [stack[run] for stack, run in zip(stacks, runs, strict=True)]


def _without(stacks: Sequence[np.ndarray], runs: list[slice]) -> list[np.ndarray]:
    """Without a copy, where the run is the end of the stack."""
    return [
        stack[: run.start] if run.stop >= len(stack) else np.delete(stack, run, 0)
        for stack, run in zip(stacks, runs, strict=True)
    ]


def _test_runs(counts: list[int], training_share: float | None) -> list[list[slice]]:
    if training_share is None and min(counts) < FEW_IMAGES:
        if min(counts) < FEWEST_IMAGES + 2:
            raise ValueError(
                f"each class needs {FEWEST_IMAGES + 2} images, and they have {counts[0]} and "
                f"{counts[1]}"
            )
        return [[slice(k * n // FOLDS, (k + 1) * n // FOLDS) for n in counts] for k in range(FOLDS)]
    share = 0.5 if training_share is None else training_share
    cuts = [int(share * count) if 0 < share < 1 else 0 for count in counts]
    if min(*cuts, *np.subtract(counts, cuts)) < FEWEST_IMAGES:
        raise ValueError(
            f"each class needs {FEWEST_IMAGES} images to train on and {FEWEST_IMAGES} to test; "
            f"a training share of {share:g} gives {cuts[0]} of {counts[0]} and "
            f"{cuts[1]} of {counts[1]}"
        )
    return [[slice(cut, count) for cut, count in zip(cuts, counts, strict=True)]]


def _cropped(stack: np.ndarray, regions: Sequence[Region]) -> np.ndarray:
    if stack.ndim != 3:
        raise ValueError(f"a stack must be (image, row, column), not of shape {stack.shape}")
    if len({size for _, _, size in regions}) > 1:
        raise ValueError("all regions must have one size")
    parts = []
    for row, column, size in regions:
        top, left = row - size // 2, column - size // 2
        parts.append(stack[:, max(top, 0) : top + size, max(left, 0) : left + size])
        if size < 2 or parts[-1].shape[1:] != (size, size):
            raise ValueError(
                f"a region of {size} pixels about row {row}, column {column} does not lie within "
                f"images of {stack.shape[1]} × {stack.shape[2]}"
            )
    if sum(part.size for part in parts or [stack]) > MAX_VALUES:
        raise ValueError(
            f"the limit is {MAX_VALUES:,} pixels in a class; give a region of interest"
        )
    cropped = np.stack(parts, 1) if parts else np.ascontiguousarray(stack)[:, None]
    if cropped.dtype.kind not in "iuf":
        cropped = cropped.astype(float)
    for part in blocks(len(cropped), max(cropped[:1].size, 1)):
        if len(bad := np.argwhere(~np.isfinite(cropped[part]))):
            index = (part.start + int(bad[0, 0]), *map(int, bad[0, 1:]))
            reason = "is not a finite number (image, region, row, column)"
            raise BadValue(index, f"{cropped[index]} {reason}")
    return cropped
