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
    """A case's placement is the share of the other class against which it is ranked correctly."""

    auc: float
    se: float
    placements: tuple[np.ndarray, np.ndarray] = field(repr=False)
    sorted_ratings: tuple[np.ndarray, np.ndarray] = field(repr=False)

    @property
    def detectability(self) -> float:
        return detectability(self.auc)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        return interval(self.auc, self.se, min(map(len, self.placements)), level)

    def clustered(self, size: int) -> "Roc":
        """With each `size` consecutive cases of a class counted as one, since they are
        dependent."""
        absent, present = (values.reshape(-1, size).mean(1) for values in self.placements)
        return replace(self, se=_standard_error(absent, present), placements=(absent, present))

    def curve(self, points: int | None = None) -> xr.Dataset:
        """`fpf` and `tpf` at every threshold, or at about `points` of each class's quantiles."""
        step = max(1, len(self.sorted_ratings[0]) // points) if points else 1
        thresholds = np.unique(np.concatenate([r[::step] for r in self.sorted_ratings]))[::-1]
        fpf, tpf = (
            np.r_[0, 1 - np.searchsorted(ratings, thresholds) / len(ratings)]
            for ratings in self.sorted_ratings
        )
        return xr.Dataset({"fpf": ("point", fpf), "tpf": ("point", tpf)})


class Difference(NamedTuple):
    """A difference of AUCs, its standard error, and the two-sided test that it is zero."""

    difference: float
    se: float
    z: float
    p: float


def roc(ratings: ArrayLike | xr.Dataset, truth: ArrayLike) -> Roc:
    """Higher ratings speak for H1. `ratings` may be an observer's result.

    >>> roc([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]).auc
    0.75
    """
    values, present = labelled(ratings, truth)
    classes = values[~present], values[present]
    orders = [np.argsort(ratings) for ratings in classes]
    ranked = classes[0][orders[0]], classes[1][orders[1]]
    above = [np.empty(len(ratings)) for ratings in classes]
    for own, other in (0, 1), (1, 0):
        ranks = sum(np.searchsorted(ranked[other], ranked[own], side) for side in ("left", "right"))
        above[own][orders[own]] = ranks / (2 * len(ranked[other]))
    placements = 1 - above[0], above[1]
    return Roc(float(placements[1].mean()), _standard_error(*placements), placements, ranked)


def expected_auc(log_lr: ArrayLike) -> float:
    """The AUC that true log LRs imply, from equally many cases of each class, without their truth.

    Each case counts in both classes, weighted by its posterior probabilities. That is continuous in
    the ratios and far less noisy than counting, so it is what a search maximises.
    """
    ordered = np.sort(log_lr)
    present, absent = expit(ordered), expit(-ordered)
    absent_above = absent[::-1].cumsum()[::-1] - absent / 2
    return float(1 - present @ absent_above / (present.sum() * absent.sum()))


def compare(first: Roc, second: Roc) -> Difference:
    """DeLong's paired test of `first` − `second`. Both must rate the same cases, in one order."""
    if [len(p) for p in first.placements] != [len(p) for p in second.placements]:
        raise ValueError("a paired test needs both observers' ratings of the same cases")
    se = _standard_error(*(a - b for a, b in zip(first.placements, second.placements, strict=True)))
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


def _standard_error(*placements: np.ndarray) -> float:
    return float(np.sqrt(sum(values.var(ddof=1) / len(values) for values in placements)))
