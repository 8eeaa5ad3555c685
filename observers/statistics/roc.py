"""ROC curves, and the AUC with DeLong's variance, in O(n log n). Ties count one half."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import expit, logit, ndtr, ndtri

from idealobs.observers.scores import labelled


@dataclass(frozen=True, eq=False)
class Roc:
    """An empirical ROC curve, as `roc` gives it.

    Parameters
    ----------
    auc
        The area under it.
    se
        DeLong's standard error of the area.
    placements
        For each class, the share of the other against which each case is ranked correctly.
    sorted_ratings
        Each class's ratings, in rising order.
    sorted_utility
        For an EROC or LROC curve, the utilities of H1's cases in that order.
    """

    auc: float
    se: float
    placements: tuple[np.ndarray, np.ndarray] = field(repr=False)
    sorted_ratings: tuple[np.ndarray, np.ndarray] = field(repr=False)
    sorted_utility: np.ndarray | None = field(default=None, repr=False)

    @property
    def detectability(self) -> float:
        return detectability(self.auc)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        return interval(self.auc, self.se, min(map(len, self.placements)), level)

    def clustered(self, size: int) -> "Roc":
        """With each `size` consecutive cases of a class counted as one, since they are
        dependent."""
        absent, present = (values.reshape(-1, size).mean(1) for values in self.placements)
        return replace(self, se=standard_error(absent, present), placements=(absent, present))

    def curve(self, points: int | None = None) -> xr.Dataset:
        """`fpf` and `tpf` at every threshold, or at about `points` of each class's quantiles."""
        step = max(1, len(self.sorted_ratings[0]) // points) if points else 1
        thresholds = np.unique(np.concatenate([r[::step] for r in self.sorted_ratings]))[::-1]
        absent, present = (np.searchsorted(ratings, thresholds) for ratings in self.sorted_ratings)
        worth = _worth_from(len(self.sorted_ratings[1]), self.sorted_utility)
        fpf, tpf = np.r_[0, 1 - absent / len(self.sorted_ratings[0])], np.r_[0, worth[present]]
        return xr.Dataset({"fpf": ("point", fpf), "tpf": ("point", tpf)})


class Difference(NamedTuple):
    """The two-sided test that two AUCs are equal.

    Parameters
    ----------
    difference
        The first AUC less the second.
    se
        Its standard error.
    z
        The difference in standard errors.
    p
        The chance of one as large, if the true difference is zero.
    """

    difference: float
    se: float
    z: float
    p: float


def roc(ratings: ArrayLike | xr.Dataset, truth: ArrayLike, utility: ArrayLike | None = None) -> Roc:
    """The empirical ROC curve and its area.

    >>> roc([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]).auc
    0.75

    Parameters
    ----------
    ratings
        One for each case, higher for H1, or an observer's result.
    truth
        0 or 1 for each case: its class.
    utility
        How much each true positive counts, from 0 to 1. This gives the EROC curve, or the LROC
        curve if it says whether the signal was found.
    """
    values, present = labelled(ratings, truth)
    classes = values[~present], values[present]
    orders = [np.argsort(ratings) for ratings in classes]
    ranked, worth = (classes[0][orders[0]], classes[1][orders[1]]), None
    if utility is not None:
        worth = np.asarray(utility, float)[present][orders[1]]
        if not ((worth >= 0) & (worth <= 1)).all():
            raise ValueError("the utility of every H1 case must be from 0 to 1")
    above, sides = _worth_from(len(ranked[1]), worth), _places(*ranked)
    placements = np.empty(len(ranked[0])), np.empty(len(ranked[1]))
    placements[0][orders[0]] = sum(above[side] for side in sides) / 2
    # An H0 case is below every H1 case from its place on.
    arrivals = sum(np.bincount(side, minlength=len(above)) for side in sides)
    below = np.cumsum(arrivals)[:-1] / (2 * len(ranked[0]))
    placements[1][orders[1]] = below if worth is None else below * worth
    return Roc(float(placements[1].mean()), standard_error(*placements), placements, ranked, worth)


def _places(absent: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each H0 rating among the sorted H1 ratings: before any equal ones, and after them."""
    after = (before := np.searchsorted(present, absent)).copy()
    tied = present.take(before, mode="clip") == absent
    after[tied] = np.searchsorted(present, absent[tied], "right")
    return before, after


def _worth_from(count: int, sorted_utility: np.ndarray | None) -> np.ndarray:
    """For each rank among the H1 cases, and one more: the mean utility that lies there or above."""
    if sorted_utility is None:
        return np.arange(count, -1, -1) / count
    return np.r_[sorted_utility[::-1].cumsum()[::-1], 0] / count


def compare(first: Roc, second: Roc) -> Difference:
    """DeLong's paired test of `first` − `second`.

    Parameters
    ----------
    first, second
        The curves of two sets of ratings of the same cases, in one order.
    """
    if [len(p) for p in first.placements] != [len(p) for p in second.placements]:
        raise ValueError("a paired test needs both observers' ratings of the same cases")
    se = standard_error(*(a - b for a, b in zip(first.placements, second.placements, strict=True)))
    return tested(first.auc - second.auc, se)


def tested(difference: float, se: float) -> Difference:
    z = difference / se if se else float(np.copysign(np.inf, difference) if difference else 0)
    return Difference(difference, se, z, float(2 * ndtr(-abs(z))))


def detectability(auc: float) -> float:
    """d_A = √2 Φ⁻¹(AUC)."""
    return float(np.sqrt(2) * ndtri(auc))


def interval(auc: float, se: float, pairs: int, level: float = 0.95) -> tuple[float, float]:
    """Symmetric on the logit scale, so it stays within [0, 1].

    An AUC of 0 or 1 has no spread. It gets the exact binomial interval of that many independent
    `pairs` of cases.
    """
    if auc in (0, 1):
        bound = ((1 - level) / 2) ** (1 / pairs)
        return (bound, 1.0) if auc else (0.0, 1 - bound)
    reach = ndtri((1 + level) / 2) * se / (auc * (1 - auc))
    return float(expit(logit(auc) - reach)), float(expit(logit(auc) + reach))


def standard_error(*placements: np.ndarray) -> float:
    return float(np.sqrt(sum(values.var(ddof=1) / len(values) for values in placements)))
