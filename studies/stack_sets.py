"""Stacks of one phantom at several doses and reconstructions, compared insert by insert."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import ndimage

from idealobs.observers.base import Observer
from idealobs.observers.catalogue import name_of
from idealobs.observers.linear.stacks import Region, Stacks
from idealobs.observers.statistics.estimate import Estimate
from idealobs.observers.statistics.neighbours import StackRoc
from idealobs.observers.statistics.roc import detectability, standard_error
from idealobs.studies.errors import place

MEAN = "(mean)"
MAX_INSERTS = 100
DIAMETERS, SMALLEST_REGION = 3, 16  # of the square about an insert

type Pair = tuple[ArrayLike, ArrayLike]


class Condition(NamedTuple):
    """How a pair of stacks was made.

    Parameters
    ----------
    reconstruction
        Its name.
    dose
        In any unit that the conditions share.
    """

    reconstruction: str
    dose: float


def inserts_of(mask: ArrayLike, size: int | None = None) -> dict[str, Region]:
    """A square about each island in a mask or a noise-free image, from the highest value down.

    Each is named for its row and column, and how far it stands out: "(95, 160): +14".

    Parameters
    ----------
    mask
        An image in which the inserts differ from a uniform surround.
    size
        The squares' side in pixels. The default is three diameters, and at least 16.
    """
    if (mask := np.asarray(mask, float)).ndim != 2 or not np.isfinite(mask).all():
        raise ValueError("the mask must be one image of finite numbers")
    values, counts = np.unique(mask, return_counts=True)
    # The commonest value may be the air's, around a phantom that is then the only island.
    surround, islands = max(
        ((value, _islands(mask != value)) for value in values[np.argsort(-counts)[:3]]),
        key=lambda found: len(found[1]),
    )
    if not 0 < len(islands) <= MAX_INSERTS:
        raise ValueError(
            f"the mask must show from 1 to {MAX_INSERTS} inserts in a uniform surround, without "
            f"noise, and shows {len(islands)}"
        )
    found = []
    for pixels in islands:
        heights = mask[*pixels] - surround
        peak = heights[abs(heights).argmax()]
        centre = np.rint(np.average(pixels, 1, abs(heights))).astype(int)
        diameter = 2 * np.sqrt(abs(heights / peak).sum() / np.pi)
        room = 2 * min(*centre, *(mask.shape - centre))
        side = size or min(max(round(DIAMETERS * diameter), SMALLEST_REGION), room)
        name = f"({centre[0]}, {centre[1]}): {peak:+g}"
        found.append((-peak, name, Region(int(centre[0]), int(centre[1]), int(side))))
    return {name: region for _, name, region in sorted(found)}


def _islands(differs: np.ndarray) -> list[np.ndarray]:
    """The pixels of each connected part that does not reach the image's edge."""
    labels, count = ndimage.label(differs, np.ones((3, 3)))
    outer = {*labels[[0, -1]].ravel(), *labels[:, [0, -1]].ravel()}
    each = ndimage.value_indices(labels, ignore_value=0) if count else {}
    return [np.array(pixels) for label, pixels in each.items() if label not in outer]


def _combined(curves: Sequence[StackRoc], weights: np.ndarray) -> Estimate:
    """A weighted sum of AUCs, with their images paired by their order. Stacks of unequal worth
    cannot be paired, and get the largest error that any correlation could give."""
    value, df = float(weights @ [c.auc for c in curves]), min(c.df for c in curves)
    if len({tuple(map(len, c.placements)) for c in curves}) > 1:
        return Estimate(value, float(abs(weights) @ [c.se for c in curves]) ** 2, df)
    sums = (weights @ np.array([c.placements[truth] for c in curves]) for truth in (0, 1))
    return Estimate(value, standard_error(*sums) ** 2, df)


@dataclass(frozen=True, eq=False)
class StackComparison:
    """What `compare_stacks` found.

    Parameters
    ----------
    curves
        The ROC curve for each observer, condition and insert.
    """

    curves: dict[str, dict[Condition, dict[str, StackRoc]]]

    @staticmethod
    def _groups(inserts: Mapping[str, Any]) -> Iterator[tuple[str, list[str]]]:
        yield from ((name, [name]) for name in inserts)
        if len(inserts) > 1:
            yield MEAN, list(inserts)

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each observer, condition and insert, and for the mean of the inserts."""
        rows = []
        for observer, conditions in self.curves.items():
            for condition, inserts in conditions.items():
                for insert, names in self._groups(inserts):
                    curves = [inserts[name] for name in names]
                    auc = _combined(curves, np.full(len(names), 1 / len(names)))
                    ends = auc.auc_interval(min(map(len, curves[0].placements)))
                    numbers = auc.value, auc.se, *ends, auc.df, detectability(auc.value)
                    rows.append((observer, *condition, insert, *numbers))
        columns = "auc auc_se auc_low auc_high df detectability"
        return pd.DataFrame(rows, columns=f"observer reconstruction dose insert {columns}".split())

    @property
    def differences(self) -> pd.DataFrame:
        """The first less the second, for every two reconstructions at one dose, and every two
        doses of one reconstruction. `p` is two-sided, and not corrected for the number of pairs."""
        rows = []
        for observer, conditions in self.curves.items():
            for a, b in combinations(conditions, 2):
                if a.dose != b.dose and a.reconstruction != b.reconstruction:
                    continue
                a, b = (b, a) if a.dose < b.dose else (a, b)
                for insert, names in self._groups(conditions[a]):
                    curves = [conditions[one][name] for one in (a, b) for name in names]
                    test = _combined(curves, np.repeat([1, -1], len(names)) / len(names))
                    numbers = test.value, test.se, *test.interval(), test.df, test.p
                    rows.append((observer, insert, *a, *b, *numbers))
        columns = "observer insert first first_dose second second_dose difference se low high df p"
        return pd.DataFrame(rows, columns=columns.split())


def compare_stacks(
    stacks: Mapping[Condition, Pair | Callable[[], Pair]],
    inserts: Mapping[str, Region | None],
    observers: Sequence[str | Observer] | Mapping[str, str | Observer] = ("cho",),
    training_share: float | None = None,
) -> StackComparison:
    """Train and test each observer on each insert of each pair of stacks, as `Stacks` does.

    Parameters
    ----------
    stacks
        For each `Condition`, the signal-absent and signal-present images, or a function that
        reads them, so that only one pair is held at a time.
    inserts
        The regions by name, as from `inserts_of`. None stands for the whole image.
    observers
        Names or `Observer`s, or a mapping to them from the names that the tables should show.
    training_share
        As for `Stacks.split`.
    """
    named = observers if isinstance(observers, Mapping) else {name_of(o): o for o in observers}
    if not (stacks and inserts and named):
        raise ValueError("a comparison needs at least one pair of stacks, insert and observer")
    curves: dict[str, Any] = {name: {Condition(*key): {} for key in stacks} for name in named}
    for key, given in stacks.items():
        with place("{} at dose {:g}".format(*key)):
            absent, present = given() if callable(given) else given
            for insert, region in inserts.items():
                split = Stacks.split(absent, present, [region] if region else [], training_share)
                for name, observer in named.items():
                    curves[name][key][insert] = split.test(observer).roc
    return StackComparison(curves)
