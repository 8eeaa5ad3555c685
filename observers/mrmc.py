"""Gallas's one-shot estimate of the variance of a reader-averaged AUC, in O(n log n).

The variance is Â² − M₈, where M₈ is the mean product of two successes that share no reader and no
case. It is unbiased, so it can be negative.
"""

from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import scipy
import xarray as xr
from numpy.typing import ArrayLike

from idealobs.observers.auc import roc


class OneShot(NamedTuple):
    """A reader-averaged AUC, or a difference of two, and its variance over readers and cases."""

    value: float
    variance: float

    @property
    def se(self) -> float:
        """NaN where the estimate of the variance is negative."""
        return float(np.sqrt(self.variance)) if self.variance >= 0 else np.nan


class _Reading(NamedTuple):
    """One reader's ratings. `weights` is 1/n for each of the n rated cases of a class, else 0."""

    reader: int
    ratings: np.ndarray
    weights: np.ndarray
    placements: np.ndarray
    auc: float


def one_shot(
    ratings: Iterable[Any], truth: ArrayLike, minus: Iterable[Any] | None = None
) -> OneShot:
    """`ratings` is (reader, case), with NaN where a reader did not rate a case. With `minus`, a
    second modality's ratings in the same layout, the result is for the difference.

    A modality with one reader has only the variance over cases.
    """
    truth = np.asarray(truth)
    modalities = [
        np.array([row["log_lr"] if isinstance(row, xr.Dataset) else row for row in rows], float)
        for rows in (ratings, minus)
        if rows is not None
    ]
    if any(r.shape != (len(modalities[0]), len(truth)) for r in modalities):
        raise ValueError("the ratings must be (reader, case), with the same readers and cases")
    readings = [
        [_reading(k, row, truth) for k, row in enumerate(rows) if not np.isnan(row).all()]
        for rows in modalities
    ]
    signed = list(zip((1, -1), readings, strict=False))
    value = sum(sign * np.mean([one.auc for one in readers]) for sign, readers in signed)
    unshared = 0.0
    for (sign, first), (other_sign, second) in product(signed, repeat=2):
        pairs = list(product(first, second))
        pairs = [(a, b) for a, b in pairs if a.reader != b.reader] or pairs
        total, weight = np.sum([_unshared(a, b, truth == 1) for a, b in pairs], 0)
        unshared += sign * other_sign * total / weight
    variance = float(value**2 - unshared)
    return OneShot(float(value), 0.0 if abs(variance) < 1e-15 else variance)


def _reading(reader: int, ratings: np.ndarray, truth: np.ndarray) -> _Reading:
    rated = ~np.isnan(ratings)
    curve = roc(ratings[rated], truth[rated])
    weights, placements = np.zeros((2, len(truth)))
    for label, own in enumerate(curve.placements):
        weights[rated & (truth == label)], placements[rated & (truth == label)] = 1 / len(own), own
    return _Reading(reader, ratings, weights, placements, curve.auc)


def _unshared(a: _Reading, b: _Reading, present: np.ndarray) -> tuple[float, float]:
    """The weighted sum of success_a(i, j) · success_b(i′, j′) over i ≠ i′ and j ≠ j′, and of 1."""
    both = a.weights * b.weights
    share0, share1 = both[~present].sum(), both[present].sum()
    total = a.auc * b.auc - both @ (a.placements * b.placements)
    if share0 and share1:
        # A success is (1 + sign) / 2, and the signs' products add up to Kendall's concordance.
        x, y, present = a.ratings[both > 0], b.ratings[both > 0], present[both > 0]
        pairs = float(present.sum()) * (~present).sum()
        across = _concordance(x, y) - sum(_concordance(x[k], y[k]) for k in (present, ~present))
        aucs = a.auc + b.auc
        if not np.array_equal(a.weights, b.weights):
            aucs = sum(_successes(values, present) for values in (x, y)) / pairs
        total += share0 * share1 * (2 * aucs - 1 + across / pairs) / 4
    return total, (1 - share0) * (1 - share1)


def _successes(ratings: np.ndarray, present: np.ndarray) -> float:
    absent = np.sort(ratings[~present])
    return sum(np.searchsorted(absent, ratings[present], s).sum() for s in ("left", "right")) / 2


def _concordance(a: np.ndarray, b: np.ndarray) -> float:
    """Concordant less discordant pairs."""
    ties = (np.unique_counts(values).counts.astype(float) for values in (a, b))
    untied_a, untied_b = ((len(a) ** 2 - counts @ counts) / 2 for counts in ties)
    if not (untied_a and untied_b):
        return 0.0
    return scipy.stats.kendalltau(a, b).statistic * np.sqrt(untied_a * untied_b)
