"""The ROC curve that true likelihood ratios imply, with a far smaller error than counting has.

A case with log LR λ is H1 with the chance p = expit(λ + log(n₁/n₀)). Counting uses only the class
that it happened to be drawn from. Here it counts as p of an H1 case and q = 1 − p of an H0 case:

    AUC = Σ_{i≠j} p_i q_j [λ_i > λ_j] / Σ_{i≠j} p_i q_j

For an EROC or LROC curve the cases are ranked by their joint rating, and p_i in the numerator is
multiplied by the expected utility. The truth serves only for the variance, and for the checks.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import expit

from idealobs.observers.scores import labelled
from idealobs.observers.statistics.roc import Roc, standard_error

CHANCE = 3.5  # standard errors, which true ratios exceed once in 2,000 checks
FEWEST_DOUBTFUL = 5.0  # Σ p q: each case that could be either class adds up to a quarter
ERROR_SAMPLE = 20_000


class _Weighted(NamedTuple):
    """The cases in rising order of their rating. `gain` is p times the expected utility."""

    order: np.ndarray
    ratings: np.ndarray
    p: np.ndarray
    q: np.ndarray
    gain: np.ndarray

    @classmethod
    def of(cls, log_lr: ArrayLike, joint: ArrayLike | None, log_odds: float = 0.0) -> "_Weighted":
        ratios = np.asarray(log_lr, float).clip(-1e300, 1e300)
        ratings = ratios if joint is None else np.asarray(joint, float).clip(-1e300, 1e300)
        ratios, ratings = ratios[order := np.argsort(ratings)], ratings[order]
        p = expit(ratios + log_odds)
        gain = p if joint is None else p * np.exp(np.minimum(ratings - ratios, 0))
        return cls(order, ratings, p, expit(-ratios - log_odds), gain)

    def below(self, weights: np.ndarray) -> np.ndarray:
        """For each case, the weight of the others that are rated lower. Ties count one half."""
        starts = np.flatnonzero(np.r_[True, self.ratings[1:] != self.ratings[:-1]])
        tied = np.add.reduceat(weights, starts)
        sizes = np.diff(starts, append=len(weights))
        return np.repeat(tied.cumsum() - tied / 2, sizes) - weights / 2

    @property
    def area(self) -> float:
        pairs = self.p.sum() * self.q.sum() - self.p @ self.q
        return min(float(self.gain @ self.below(self.q) / pairs), 1.0)


@dataclass(frozen=True, eq=False, kw_only=True)
class RatioRoc(Roc):
    """A case's placement is the area plus its influence on it, so `compare` works as for any curve.

    `slope_z` and `level_z` are score tests, in standard errors, that the ratios are calibrated.
    """

    weighted: _Weighted = field(repr=False)
    slope_z: float
    level_z: float
    counting_se: float  # of the counted area about this one, if the ratios are true
    doubtful: float

    def curve(self, points: int | None = None) -> xr.Dataset:
        cases = self.weighted
        step = max(1, len(cases.ratings) // (2 * points)) if points else 1
        ranks = np.unique(np.searchsorted(cases.ratings, cases.ratings[::step]))[::-1]
        fpf, tpf = (
            np.r_[0, weights[::-1].cumsum()[::-1][ranks]] / total.sum()
            for weights, total in ((cases.q, cases.q), (cases.gain, cases.p))
        )
        return xr.Dataset({"fpf": ("point", fpf), "tpf": ("point", tpf)})

    def objection(self, counted: Roc) -> str:
        """Why the `counted` curve of the same cases must be used instead, if it must."""
        if self.doubtful < FEWEST_DOUBTFUL:
            return "too few cases could be of either class"
        if max(abs(self.slope_z), abs(self.level_z)) > CHANCE:
            return "the ratios are not calibrated"
        apart = (a - b for a, b in zip(counted.placements, self.placements, strict=True))
        if abs(counted.auc - self.auc) > CHANCE * max(standard_error(*apart), self.counting_se):
            return "the area that the ratios imply disagrees with it"
        return ""


def ratio_roc(
    log_lr: ArrayLike | xr.Dataset, truth: ArrayLike, joint_rating: ArrayLike | None = None
) -> RatioRoc:
    """The ROC curve that follows from the likelihood ratios themselves.

    Parameters
    ----------
    log_lr
        True log likelihood ratios of cases that were drawn at random from each class.
    truth
        0 or 1 for each case: its class.
    joint_rating
        The ideal observer's rating of detection with estimation, for the EROC or LROC curve.
    """
    values, present = labelled(log_lr, truth)
    counts = np.bincount(present)
    cases = _Weighted.of(values, joint_rating, np.log(counts[1] / counts[0]))
    (order, ratings, p, q, gain), area = cases, cases.area
    beaten, beating = cases.below(q) / q.sum(), (gain.sum() - gain - cases.below(gain)) / p.sum()
    as_present, as_absent = (gain * beaten - area * p) / p.sum(), (beating - area) / q.sum()
    influence = np.empty(len(p))
    influence[order] = as_present + q * as_absent
    absent, found = (
        area + len(own) * (own - own.mean()) for own in (influence[~present], influence[present])
    )

    surprise, doubt = present[order] - p, p * q
    weights = doubt + 1e-300

    def spread(effect: np.ndarray) -> tuple[np.ndarray, float]:
        centred = effect - np.average(effect, weights=weights)
        return centred, float(np.sqrt(doubt @ centred**2)) + 1e-300

    ratios, ratio_sd = spread(values[order].clip(-30, 30))
    return RatioRoc(
        *(area, standard_error(absent, found), (absent, found), (ratings, ratings)),
        weighted=cases,
        slope_z=float(surprise @ ratios) / ratio_sd if np.ptp(ratios) else 0.0,
        level_z=float(surprise.sum() / np.sqrt(weights.sum())),
        counting_se=spread(as_present / np.maximum(p, 1e-300) - as_absent)[1],
        doubtful=float(doubt.sum()),
    )


def expected_auc(log_lr: ArrayLike, joint_rating: ArrayLike | None = None) -> float:
    """`ratio_roc`'s area, from equally many cases of each class, without their truth.

    It is continuous in the ratios, so it is what a search maximises.

    Parameters
    ----------
    log_lr
        True log likelihood ratios.
    joint_rating
        The ideal observer's rating of detection with estimation, for the EROC or LROC curve.
    """
    return _Weighted.of(log_lr, joint_rating).area


def error_bias(log_lr: np.ndarray, error: np.ndarray) -> float:
    """About how much the ratios' own numerical errors raise their AUC, since any scatter passes for
    information. It is twice what the same errors add when they are made once more."""
    some = slice(None, None, len(log_lr) // ERROR_SAMPLE + 1)
    ratios, errors = log_lr[some].clip(-700, 700), np.minimum(error[some], 10.0)
    if not errors.max() > 0.01 * ratios.std():
        return 0.0
    again = errors * np.random.default_rng(0).standard_normal(len(errors))
    return max(
        sum(map(expected_auc, (ratios + again, ratios - again))) - 2 * expected_auc(ratios), 0
    )
