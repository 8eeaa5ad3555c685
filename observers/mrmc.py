"""Gallas's one-shot estimate of the variance of a reader-averaged AUC, in O(n log n).

The variance is Â² − M₈, where M₈ is the mean product of two successes that share no reader and no
case. It is unbiased, so it can be negative.
"""

from collections.abc import Iterable
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import kendalltau

from idealobs.observers.auc import roc
from idealobs.observers.scores import labelled


class OneShot(NamedTuple):
    """A reader-averaged AUC, or a difference of two, and its variance over readers and cases."""

    value: float
    variance: float

    @property
    def se(self) -> float:
        """NaN where the estimate of the variance is negative."""
        return float(np.sqrt(self.variance)) if self.variance >= 0 else np.nan


def one_shot(
    ratings: Iterable[Any], truth: ArrayLike, minus: Iterable[Any] | None = None
) -> OneShot:
    """`ratings` is (reader, case): every reader rates every case. With `minus`, a second modality's
    ratings by the same readers, the result is for the difference."""
    modalities = [
        np.array([labelled(reader, truth)[0] for reader in r])
        for r in (ratings, minus)
        if r is not None
    ]
    if any(len(r) < 2 or r.shape != modalities[0].shape for r in modalities):
        raise ValueError("the ratings must be (reader, case), with the same two or more readers")
    truth = np.asarray(truth)
    readings = [[(reader, roc(reader, truth).placements) for reader in r] for r in modalities]
    signed = list(zip((1, -1), readings, strict=False))
    value = sum(sign * np.mean([p[1].mean() for _, p in readers]) for sign, readers in signed)
    unshared = sum(
        sign
        * other_sign
        * np.mean(
            [_unshared(*one[i], *other[j], truth == 1) for i, j in permutations(range(len(one)), 2)]
        )
        for sign, one in signed
        for other_sign, other in signed
    )
    variance = float(value**2 - unshared)
    return OneShot(float(value), 0.0 if abs(variance) < 1e-15 else variance)


def _unshared(
    a: np.ndarray,
    a_placements: tuple[np.ndarray, ...],
    b: np.ndarray,
    b_placements: tuple[np.ndarray, ...],
    present: np.ndarray,
) -> float:
    """The mean of success_a(i, j) · success_b(i′, j′) over i ≠ i′ and j ≠ j′."""
    n0, n1 = map(len, a_placements)
    pairs, auc_a, auc_b = n0 * n1, a_placements[1].mean(), b_placements[1].mean()
    same_absent = n1**2 * (a_placements[0] @ b_placements[0])
    same_present = n0**2 * (a_placements[1] @ b_placements[1])
    # A success is (1 + sign) / 2, and the signs' products add up to Kendall's concordance.
    across = _concordance(a, b) - sum(_concordance(a[k], b[k]) for k in (present, ~present))
    same_pair = (pairs * (2 * auc_a + 2 * auc_b - 1) + across) / 4
    total = pairs**2 * auc_a * auc_b - same_absent - same_present + same_pair
    return total / (pairs * (n0 - 1) * (n1 - 1))


def _concordance(a: np.ndarray, b: np.ndarray) -> float:
    """Concordant less discordant pairs."""
    ties = (np.unique_counts(values).counts.astype(float) for values in (a, b))
    untied_a, untied_b = ((len(a) ** 2 - counts @ counts) / 2 for counts in ties)
    if not (untied_a and untied_b):
        return 0.0
    return kendalltau(a, b).statistic * np.sqrt(untied_a * untied_b)
