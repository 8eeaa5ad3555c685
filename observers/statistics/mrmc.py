"""Gallas's one-shot estimate of the variance of a reader-averaged AUC, as iMRMC computes it.

The variance is Â² − M₈, where M₈ is the mean product of two successes that share no reader and no
case. It is unbiased, so it can be negative. Every rated pair of cases counts once, so a reader's
weight is that reader's number of pairs.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from idealobs.observers.statistics.estimate import Estimate
from idealobs.observers.statistics.influence import Reading
from idealobs.observers.statistics.reader_study import ReaderStudy

MAX_PAIRS = 2**21
MAX_SUCCESSES = 2**29
BLOCK = 2**18
NORMAL_DF = 50


class OneShot(NamedTuple):
    """A reader-averaged AUC, or a difference of two, and its variance over readers and cases."""

    value: float
    variance: float

    @property
    def se(self) -> float:
        """NaN where the estimate of the variance is negative; `one_shot_test` always has one."""
        return float(np.sqrt(self.variance)) if self.variance >= 0 else np.nan


class _Imrmc(Estimate):
    @property
    def _test_df(self) -> float:
        """iMRMC rounds the degrees of freedom down, and takes many for infinitely many."""
        return np.floor(self.df) if self.df <= NORMAL_DF else np.inf


def one_shot(
    ratings: Iterable[Any], truth: ArrayLike, minus: Iterable[Any] | None = None
) -> OneShot:
    """The readers' mean AUC, and the one-shot estimate of its variance over readers and cases.

    A modality with one reader has only the variance over cases.

    Parameters
    ----------
    ratings
        As (reader, case), with NaN where a reader did not rate a case.
    truth
        0 or 1 for each case: its class.
    minus
        A second modality's ratings in the same layout. The result is then for the difference.
    """
    moments = _moments(ratings, truth, minus)
    return moments.one_shot(*range(len(moments.means)))


def one_shot_test(
    ratings: Iterable[Any], truth: ArrayLike, minus: Iterable[Any] | None = None
) -> Estimate:
    """`one_shot` with iMRMC's t test. Where the variance is not positive, or with missing readers
    too large to be possible, Obuchowski and Rockette's takes its place.

    Parameters
    ----------
    ratings
        As (reader, case), with NaN where a reader did not rate a case.
    truth
        0 or 1 for each case: its class.
    minus
        A second modality's ratings in the same layout. The result is then for the difference.
    """
    moments = _moments(ratings, truth, minus)
    return moments.test(*range(len(moments.means)))


def _moments(ratings: Iterable[Any], truth: ArrayLike, minus: Iterable[Any] | None) -> "Moments":
    truth = np.asarray(truth)
    modalities = [
        np.array([row["log_lr"] if isinstance(row, xr.Dataset) else row for row in rows], float)
        for rows in (ratings, minus)
        if rows is not None
    ]
    if any(r.shape != (len(modalities[0]), len(truth)) for r in modalities):
        raise ValueError("the ratings must be (reader, case), with the same readers and cases")
    if not np.isin(truth, (0, 1)).all():
        raise ValueError("the truth must be 0 or 1")
    scores, present = np.array(modalities), truth == 1
    readings = [[Reading.of(row, present) for row in rows] for rows in scores.swapaxes(0, 1)]
    study = ReaderStudy.from_readings(readings, len(scores), "jackknife")
    return Moments.of(scores, present, readings, study)


@dataclass(frozen=True, eq=False)
class Moments:
    """For every two modalities: `covariance` of the `means`, and for the absent cases, the present
    cases and the readers, iMRMC's biased `components` of it and their `weights`."""

    means: np.ndarray
    covariance: np.ndarray
    components: np.ndarray
    weights: np.ndarray
    study: ReaderStudy

    @classmethod
    def of(
        cls,
        scores: np.ndarray,
        present: np.ndarray,
        readings: Sequence[Sequence[Reading | None]],
        study: ReaderStudy,
    ) -> "Moments":
        """`scores` is (modality, reader, case), and `readings` is by reader, then modality."""
        # Index 0 holds sums of successes, and index 1 the numbers of terms in them. A sum of
        # products is over the pairs that share (nothing asked, the absent case, the present case,
        # both), first for any two readers and then for one reader with that same reader.
        shape, classes = (2, len(scores)), (~present, present)
        sums, own = np.zeros((2, 4, *shape, len(scores)))
        totals = [np.zeros((*shape, size)) for size in (1, *(int(k.sum()) for k in classes))]
        rated = ~np.isnan(scores) & ~np.isnan(study.aucs)[..., None]
        for reader in readings:
            parts = [np.zeros_like(total) for total in totals]
            for k, reading in ((k, one) for k, one in enumerate(reader) if one):
                for label, placements in enumerate(reading.curve.placements):
                    others = len(reading.curve.placements[1 - label])
                    cases = reading.rated[label][classes[label]]
                    parts[1 + label][0, k, cases] = placements * others
                    parts[1 + label][1, k, cases] = others
            parts[0] = parts[1].sum(2, keepdims=True)
            for kind, part in enumerate(parts):
                own[kind] += part @ part.mT
                totals[kind] += part
        sums[:3] = [total @ total.mT for total in totals]
        sums[3, 0], own[3, 0] = _shared_successes(scores, present, ~np.isnan(study.aucs))
        sums[3, 1], own[3, 1] = _shared_pairs(rated, present)

        means = totals[0][0, :, 0] / totals[0][1, :, 0]
        several = (~np.isnan(study.aucs)).sum(1) > 1
        unshared = np.tensordot([1, -1, -1, 1], sums - np.outer(several, several) * own, 1)
        covariance = np.outer(means, means) - unshared[0] / unshared[1]
        successes, terms = np.array([sums[1], sums[2], own[0]]).swapaxes(0, 1)
        components = (successes / np.maximum(terms, 1) - np.outer(means, means)) * (terms > 0)
        return cls(means, covariance, components, terms / sums[0, 1], study)

    def one_shot(self, *modalities: int) -> OneShot:
        """For one modality, or the first less the second."""
        signs = np.array([1, -1])[: len(modalities)]
        block = self.covariance[np.ix_(modalities, modalities)]
        variance = float(signs @ block @ signs)
        value = float(signs @ self.means[list(modalities)])
        return OneShot(value, 0.0 if abs(variance) < 1e-15 else variance)

    def test(self, *modalities: int) -> Estimate:
        value, variance = self.one_shot(*modalities)
        chosen, signs = list(modalities), np.array([1, -1])[: len(modalities)]
        # With missing readers, the estimate may also imply a correlation below −1.
        unpaired = np.ptp(np.isnan(self.study.aucs[chosen]) * 1, 0).any()
        most = np.sqrt(self.covariance[chosen, chosen].clip(0)).sum() ** 2 if unpaired else np.inf
        if not 0 < variance <= most:
            usual = self.study.estimate(chosen)
            return Estimate(value, usual.variance, usual.df)
        noise, least = 0.0, np.inf
        for component, weight in zip(self.components, self.weights, strict=True):
            block, dfs = component[np.ix_(chosen, chosen)], (1 / weight[chosen, chosen] - 1).round()
            if not dfs.any():  # one reader
                continue
            least = min(least, dfs[dfs > 0].min())
            if weight[chosen[0], chosen[-1]] and dfs.all():
                noise += (signs @ block @ signs) ** 2 / dfs.min() ** 3
            else:
                noise += (block.diagonal()[dfs > 0] ** 2 / dfs[dfs > 0] ** 3).sum()
        return _Imrmc(value, variance, float(max(variance**2 / noise, least) if noise else np.inf))


def _shared_pairs(rated: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of cases that two readings share: over any two readers, and one reader's own."""
    modalities, readers, cases = rated.shape
    patterns, which = np.unique(
        np.packbits(rated, 2).reshape(modalities * readers, -1).view(f"V{-(-cases // 8)}"),
        return_inverse=True,
    )
    masks = np.unpackbits(patterns[:, None].view(np.uint8), 1, cases)
    absent_cases, present_cases = (masks[:, k].astype(np.float32) for k in (~present, present))
    shared = (absent_cases @ absent_cases.T).astype(float) * (present_cases @ present_cases.T)
    each = shared[np.ix_(which.ravel(), which.ravel())].reshape((modalities, readers) * 2)
    return each.sum((1, 3)), each.trace(axis1=1, axis2=3)


def _shared_successes(
    scores: np.ndarray, present: np.ndarray, usable: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same sums of the product of two successes on one pair of cases.

    In a large study they come from a balanced sample of the pairs, which keeps them unbiased. They
    are then about a thousandth of the variance or less, and known to a thousandth of that.
    """
    rng = np.random.default_rng(0)
    absent_cases, present_cases = (rng.permutation(np.flatnonzero(k)) for k in (~present, present))
    rows, columns = len(absent_cases), len(present_cases)
    pairs = min(rows * columns, MAX_PAIRS, MAX_SUCCESSES // usable.size)
    overall, own = np.zeros((2, len(scores), len(scores)))
    step = max(BLOCK // len(scores), 1)
    for start in range(0, pairs, step):
        shift, row = np.divmod(np.arange(start, min(start + step, pairs)), rows)
        i, j = absent_cases[row], present_cases[(row + shift) % columns]
        total = np.zeros((len(scores), len(i)))
        for reader, reads in zip(scores.swapaxes(0, 1), usable.T, strict=True):
            low, high = reader.take(i, 1), reader.take(j, 1)
            doubled = (np.add(high > low, high >= low, dtype=np.int8) * reads[:, None]).astype(
                float
            )
            own += doubled @ doubled.T
            total += doubled
        overall += total @ total.T
    scale = rows * columns / pairs / 4
    return overall * scale, own * scale
