"""Linear observers that are trained and tested on a user's own images."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from idealobs.models.checks import refuse
from idealobs.models.entry import unknown
from idealobs.observers import linear
from idealobs.observers.auc import Roc, roc
from idealobs.observers.channels import Channels, LaguerreGaussChannels
from idealobs.observers.sample_ensemble import SampleEnsemble

OBSERVERS = ("cho", "hotelling", "npw", "npwe")
FEWEST_IMAGES = 5  # of a class, for training and again for testing
MAX_VALUES = 300_000_000
MAX_HOTELLING_RANK = 10_000
RIDGES = np.geomspace(1e-4, 1e3, 15)
FOLDS = 3
CLEAR_PEAK = 6  # standard errors, which noise alone does not reach anywhere in an image

type Template = Callable[[SampleEnsemble], np.ndarray]


class Region(NamedTuple):
    """A square of `size` pixels about the signal, which lies in pixel (`row`, `column`), from 0."""

    row: int
    column: int
    size: int


class Tested(NamedTuple):
    """An observer's ROC on the test images, its template, and what training chose for it."""

    roc: Roc
    template: np.ndarray
    settings: str


@dataclass(frozen=True, eq=False)
class Stacks:
    """Each class's images as (image, region, row, column), split into training and testing."""

    training: list[np.ndarray]
    testing: list[np.ndarray]
    centre: tuple[float, float]

    @classmethod
    def split(
        cls,
        absent: ArrayLike,
        present: ArrayLike,
        regions: Sequence[Region] = (),
        training_share: float = 0.5,
    ) -> "Stacks":
        """The first images of each stack train, and the rest test. That keeps an image's regions,
        neighbouring slices, and two classes made from one background on the same side.

        Without `regions`, the signal is where the training images show it, or else at the centre.
        """
        stacks = [_cropped(np.asarray(stack), regions) for stack in (absent, present)]
        if stacks[0].shape[1:] != stacks[1].shape[1:]:
            sizes = " and ".join(str(stack.shape[2:]) for stack in stacks)
            raise ValueError(f"the two stacks' images differ in size: {sizes}")
        cuts = (
            [int(training_share * len(stack)) for stack in stacks]
            if 0 < training_share < 1
            else [0, 0]
        )
        training = [stack[:cut] for stack, cut in zip(stacks, cuts, strict=True)]
        testing = [stack[cut:] for stack, cut in zip(stacks, cuts, strict=True)]
        if min(map(len, training + testing)) < FEWEST_IMAGES:
            raise ValueError(
                f"each class needs {FEWEST_IMAGES} images to train on and {FEWEST_IMAGES} to test; "
                f"a training share of {training_share:g} gives {cuts[0]} of {len(stacks[0])} and "
                f"{cuts[1]} of {len(stacks[1])}"
            )
        seen = {_checksum(image) for stack in training for image in stack}
        if repeats := sum(_checksum(image) in seen for stack in testing for image in stack):
            raise ValueError(f"{repeats} test image(s) are copies of training images")
        middle = (regions[0].size // 2 + 0.5,) * 2 if regions else _signal_place(*training)
        return cls(training, testing, middle)

    def test(self, observer: str = "cho", channels: Channels | None = None) -> Tested:
        """The interval is for this trained template. An image's regions count as one cluster."""
        if observer not in OBSERVERS:
            raise unknown("observer", observer, OBSERVERS)
        candidates = self._candidates(observer, channels)
        settings = self._best(candidates)
        template = candidates[settings](self._ensemble(self.training))
        ratings = [np.tensordot(stack, template, 2) for stack in self.testing]
        truth = np.repeat([0, 1], [values.size for values in ratings])
        curve = roc(np.concatenate(ratings, axis=None), truth)
        return Tested(curve.clustered(ratings[0].shape[1]), template, settings)

    def _ensemble(self, stacks: list[np.ndarray]) -> SampleEnsemble:
        absent, present = (stack.reshape(-1, *stack.shape[2:]) for stack in stacks)
        if not (np.ptp(absent, 0).any() and np.ptp(present, 0).any()):
            raise ValueError("the training images do not vary")
        return SampleEnsemble(absent, present, self.centre)

    def _candidates(self, observer: str, channels: Channels | None) -> dict[str, Template]:
        cases = sum(len(stack) for stack in self.training) * self.training[0].shape[1]
        shape = self.training[0].shape[2:]
        if observer == "hotelling":
            if min(cases, np.prod(shape)) > MAX_HOTELLING_RANK:
                raise ValueError("hotelling needs fewer training images or a smaller region")
            return {f"ridge {r:.2g}": partial(_ridge_template, ridge=r) for r in RIDGES}
        if observer != "cho":
            return {"": linear.eye_filtered_template if observer == "npwe" else lambda e: e.signal}
        choices = [channels or LaguerreGaussChannels()]
        if isinstance(choices[0], LaguerreGaussChannels):
            choices = choices[0].open_choices(min(shape), most=cases // 4)
        return {choice.describe(): partial(_channelized, channels=choice) for choice in choices}

    def _best(self, candidates: dict[str, Template]) -> str:
        """By cross-validation within the training images."""
        if len(candidates) == 1:
            return next(iter(candidates))
        merit, folds = (
            dict.fromkeys(candidates, 0.0),
            [np.arange(len(s)) * FOLDS // len(s) for s in self.training],
        )
        for fold in range(FOLDS):
            rest, held = (
                [s[(own == fold) == side] for s, own in zip(self.training, folds, strict=True)]
                for side in (False, True)
            )
            ensemble = self._ensemble(rest)
            for name, build in candidates.items():
                try:
                    template = build(ensemble)
                except ValueError:  # channels too wide or too narrow for these images
                    merit[name] = -np.inf
                    continue
                absent, present = (np.tensordot(stack, template, 2) for stack in held)
                spread = np.sqrt(absent.var() + present.var()) + 1e-300
                merit[name] += (present.mean() - absent.mean()) / spread
        return max(merit, key=merit.__getitem__)


def _ridge_template(ensemble: SampleEnsemble, ridge: float) -> np.ndarray:
    return ensemble.solve(ensemble.signal, ridge)


def _channelized(ensemble: SampleEnsemble, channels: Channels) -> np.ndarray:
    templates, cases = channels.on(ensemble), len(ensemble.absent) + len(ensemble.present)
    if cases < 2 * len(templates):
        raise ValueError(f"{cases} training images are too few for {len(templates)} channels")
    return linear.channelized_template(ensemble, templates)


def _checksum(image: np.ndarray) -> tuple[int, float]:
    return zlib.crc32(image.tobytes()), image.sum()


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
    cropped = np.stack(parts or [stack], 1, dtype=float)
    refuse(cropped, ~np.isfinite(cropped), "is not a finite number (image, region, row, column)")
    return cropped


def _signal_place(absent: np.ndarray, present: np.ndarray) -> tuple[float, float]:
    """The clearest blob in the difference of the classes, at any of a few scales."""
    absent, present, best = absent[:200, 0], present[:200, 0], CLEAR_PEAK
    place = absent.shape[1] / 2, absent.shape[2] / 2
    for scale in 1, 2, 4, 8:
        blobs = [
            np.subtract(
                *(ndimage.gaussian_filter(stack, s, axes=(1, 2)) for s in (scale, 2 * scale))
            )
            for stack in (absent, present)
        ]
        variance = np.add(*(stack.var(0) / (len(stack) - 1) for stack in blobs))
        z = abs(blobs[1].mean(0) - blobs[0].mean(0)) / np.sqrt(
            variance + variance.mean() / 10 + 1e-300
        )
        if z.max() > best:
            peak = np.unravel_index(z.argmax(), z.shape)
            labels = ndimage.label(z > 0.6 * z.max())[0]
            row, column = ndimage.center_of_mass(z, labels, labels[peak])
            best, place = z.max(), (float(row) + 0.5, float(column) + 0.5)
    return place
