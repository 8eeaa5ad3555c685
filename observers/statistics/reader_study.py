"""Obuchowski and Rockette's analysis of a reader study, with Hillis's degrees of freedom.

For R readers' AUCs, or differences of AUCs, with a sample variance s² and a mean covariance c
between two readers over the cases, the mean has the variance s²/R + max(c, 0). Its degrees of
freedom are (R − 1) (variance / (s²/R))². Nothing in that needs the readers to rate the same cases.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import fdtrc, fdtri, ncfdtr, ndtr, ndtri

from idealobs.observers.statistics.estimate import Estimate
from idealobs.observers.statistics.influence import Covariance, Reading

type Fixed = Literal["readers", "cases"] | None

ROUNDING = 1e-13  # of a difference's variance, as a share of the two AUCs' variances


@dataclass(frozen=True, eq=False)
class ReaderStudy:
    """The AUCs of several readers, and their covariances over the cases. Modalities count from 0.

    Parameters
    ----------
    aucs
        As (modality, reader), with NaN where a reader has none.
    within
        Each reader's covariances with that same reader, as (reader, modality, modality).
    overall
        The covariances summed over every two readers, as (modality, modality).
    case_df
        The cases' degrees of freedom, as (modality, reader); finite only for clusters.
    cases
        The number of cases.
    """

    aucs: np.ndarray
    within: np.ndarray
    overall: np.ndarray
    case_df: np.ndarray
    cases: int

    @classmethod
    def of(
        cls,
        ratings: ArrayLike,
        truth: ArrayLike,
        clusters: ArrayLike | None = None,
        covariance: Covariance = "jackknife",
    ) -> "ReaderStudy":
        """`ratings` is (modality, reader, case), with NaN for a missing rating. Cases with one
        label in `clusters`, such as a patient's, are not taken to be independent."""
        values, truth = np.asarray(ratings, float), np.asarray(truth)
        if values.ndim != 3 or values.shape[2:] != truth.shape or not values.size:
            raise ValueError("the ratings must be (modality, reader, case), with a truth for each")
        if not np.isin(truth, (0, 1)).all():
            raise ValueError("the truth must be 0 or 1")
        codes = None if clusters is None else np.unique_inverse(clusters).inverse_indices
        if codes is not None and codes.shape != truth.shape:
            raise ValueError("each case needs one cluster")
        readers = (
            (Reading.of(row, truth == 1, codes) for row in own) for own in values.swapaxes(0, 1)
        )
        return cls.from_readings(readers, len(values), covariance)

    @classmethod
    def from_readings(
        cls, readers: Iterable[Iterable[Reading | None]], modalities: int, covariance: Covariance
    ) -> "ReaderStudy":
        """Each reader's reading of each modality. Only one reader's are held at a time."""
        if covariance not in ("jackknife", "delong"):
            raise ValueError(f"the covariance must be jackknife or delong, not {covariance!r}")
        aucs, dfs, within, total = [], [], [], None
        for readings in readers:
            auc, df, own = np.full(modalities, np.nan), np.full(modalities, np.inf), None
            for k, reading in enumerate(readings):
                if reading:
                    own = np.zeros((modalities, reading.size)) if own is None else own
                    auc[k], df[k] = reading.curve.auc, reading.df
                    own[k] = reading.influence(covariance)
            aucs.append(auc)
            dfs.append(df)
            within.append(np.zeros((modalities,) * 2) if own is None else own @ own.T)
            if own is not None:
                total = own if total is None else np.add(total, own, out=total)
        if total is None or np.isnan(aucs).all(0).any():
            raise ValueError("each modality needs a reader with at least two cases of each class")
        overall = total @ total.T if len(within) > 1 else within[0]
        return cls(np.transpose(aucs), np.array(within), overall, np.transpose(dfs), total.shape[1])

    def mean(self, modality: int = 0, fixed: Fixed = None) -> Estimate:
        """The readers' mean AUC. It stands for other readers and cases, unless one is `fixed`."""
        return self.estimate([modality], fixed)

    def difference(self, first: int = 0, second: int = 1, fixed: Fixed = None) -> Estimate:
        """The first modality's mean less the second's."""
        return self.estimate([first, second], fixed)

    def all_equal(self, fixed: Fixed = None) -> tuple[float, float, float]:
        """The F test that every modality has the same mean AUC: F, its denominator's degrees of
        freedom, and p. Each mean square is the mean of those of the pairs of modalities."""
        pairs, others = (
            [list(p) for p in combinations(range(len(self.aucs)), 2)],
            len(self.aucs) - 1,
        )
        tests = [
            self.estimate(pair, "readers" if fixed == "readers" else "cases") for pair in pairs
        ]
        effect, spread = np.mean([(test.value**2, test.variance) for test in tests], 0)
        shared = 0 if fixed else max(np.mean([self._shared(pair) for pair in pairs]), 0)
        noise = spread**2 / min(test.df for test in tests) + shared**2 / self.case_df.min()
        df = min(others * (spread + shared) ** 2 / noise, 1e12) if noise else 1e12
        f = effect / (spread + shared) if spread + shared else np.inf if effect else 0
        return float(f), float(df if df < 1e12 else np.inf), float(fdtrc(others, df, f))

    def for_reader(self, reader: int, *modalities: int) -> Estimate:
        """One reader's AUC in a modality, or the difference between two."""
        own, first, last = self.within[reader], modalities[0], modalities[-1]
        value, variance = self.aucs[first, reader], own[first, first]
        if len(modalities) == 2:
            value, both = value - self.aucs[last, reader], variance + own[last, last]
            variance = _unrounded(value, both - 2 * own[first, last], both)
        df = min(self.case_df[first, reader], self.case_df[last, reader])
        return Estimate(float(value), float(variance), float(df))

    def estimate(self, modalities: Sequence[int], fixed: Fixed = None) -> Estimate:
        """The `mean` of one modality, or the `difference` of two."""
        if fixed not in (None, "readers", "cases"):
            raise ValueError(f"readers or cases may be fixed, not {fixed!r}")
        modalities = list(modalities)
        aucs, signs = self.aucs[modalities], np.array([1, -1])[: len(modalities)]
        counts = (~np.isnan(aucs)).sum(1)
        value = float(signs @ (np.nansum(aucs, 1) / counts))
        spread, reader_df = _reader_spread(aucs)
        if fixed == "cases":
            if self.aucs.shape[1] < 2 or (len(counts) == 2 and counts.max() < 2):
                raise ValueError("with the cases fixed, the analysis needs two or more readers")
            return Estimate(value, spread, reader_df)
        whole = self.overall[np.ix_(modalities, modalities)] / np.outer(counts, counts)
        shared, case_df = self._shared(modalities), float(self.case_df[modalities].min())
        variance = spread + max(shared, 0)
        if fixed == "readers" or variance <= ROUNDING * whole.trace():
            # Readers whose AUCs happen to agree exactly still have an error from the cases.
            variance = signs @ whole @ signs + (1 - 1 / counts.min()) * max(-shared, 0)
            return Estimate(value, _unrounded(value, variance, whole.trace()), case_df)
        noise = spread**2 / reader_df + max(shared, 0) ** 2 / case_df
        return Estimate(value, variance, variance**2 / noise if noise else np.inf)

    def _shared(self, modalities: Sequence[int]) -> float:
        """The mean covariance of two readers' results. A modality's only reader counts as fixed."""
        block, signs = np.ix_(modalities, modalities), np.array([1, -1])[: len(modalities)]
        reads = 1.0 * ~np.isnan(self.aucs[modalities])
        counts = reads.sum(1)
        several = np.outer(counts > 1, counts > 1)
        total = self.overall[block] - several * self.within[:, *block].sum(0)
        return float(
            signs @ (total / (np.outer(counts, counts) - several * (reads @ reads.T))) @ signs
        )

    def power(
        self,
        readers: int,
        cases: int,
        effect: float = 0.05,
        modalities: tuple[int, int] = (0, 1),
        fixed: Fixed = None,
        alpha: float = 0.05,
    ) -> float:
        """The chance that a study of so many readers and cases, otherwise like this pilot, finds a
        true difference of `effect`. The method is Hillis, Obuchowski and Berbaum's (2011)."""
        if readers < 2 or cases < 4 or not 0 < abs(effect) < 1:
            raise ValueError(
                "power needs 2 or more readers, 4 or more cases, and an effect below 1"
            )
        gaps = self.aucs[modalities[0]] - self.aucs[modalities[1]]
        if len(both := np.flatnonzero(~np.isnan(gaps))) < 2:
            raise ValueError("power needs a pilot in which two readers rated both modalities")
        own = np.mean([self.for_reader(int(reader), *modalities).variance for reader in both])
        shared, scale = min(max(self._shared(list(modalities)), 0), own), self.cases / cases
        interaction = 0 if fixed == "readers" else max(gaps[both].var(ddof=1) - own + shared, 0)
        spread = (interaction + scale * (own - shared)) / readers
        variance = spread + (0 if fixed == "cases" else scale * shared)
        if not variance:
            raise ValueError("the pilot's modalities never differ, so it says nothing about power")
        df = (readers - 1) * (variance / spread) ** 2 if spread and fixed != "readers" else np.inf
        z = min(abs(effect) / np.sqrt(variance), 1e3)
        if df > 1e7:
            return float(ndtr(ndtri(alpha / 2) + z) + ndtr(ndtri(alpha / 2) - z))
        return float(1 - np.nan_to_num(ncfdtr(1, df, z**2, fdtri(1, df, 1 - alpha))))


def _reader_spread(aucs: np.ndarray) -> tuple[float, float]:
    """s²/R and its degrees of freedom, for one row of AUCs or the first less the second.

    Each row is centred on its own readers, so a reader who missed a modality still counts in the
    other. Two wholly different sets of readers get Welch's degrees of freedom.
    """
    reads = ~np.isnan(aucs)
    counts = reads.sum(1, keepdims=True)
    df = np.maximum(counts - 1, 1)
    residuals = np.where(reads, aucs - np.nansum(aucs, 1, keepdims=True) / counts, 0)
    residuals /= np.sqrt(counts * df)
    spread = float(np.square(np.subtract.reduce(residuals)).sum())
    if spread < 1e-30:
        return 0.0, float(df.min())
    if reads.all(0).any() and counts.min() > 1:
        return spread, float(df.min())
    return spread, float(spread**2 / (np.square(residuals).sum(1) ** 2 @ (1 / df[:, 0])))


def _unrounded(value: float, variance: float, scale: float) -> float:
    """A variance that is lost in rounding must not make a minute difference significant."""
    floor = ROUNDING * scale
    return float(variance if variance > floor else floor if value else 0)
