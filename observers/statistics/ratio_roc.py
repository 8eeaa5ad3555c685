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
AT_ONCE = 2**14


class _Weighted(NamedTuple):
    """The cases in rising order of their rating. `gain` is p times the expected utility."""

    order: np.ndarray
    ratings: np.ndarray
    p: np.ndarray
    q: np.ndarray
    gain: np.ndarray
    tied: tuple[np.ndarray, ...]  # the cases that share a rating, and the first and last of those

    @classmethod
    def of(cls, log_lr: ArrayLike, joint: ArrayLike | None, log_odds: float = 0.0) -> "_Weighted":
        ratios = np.asarray(log_lr, float)
        order = np.argsort(np.asarray(ratios if joint is None else joint, float))
        ratings = ratios = _bounded(ratios[order])
        gain = p = expit(odds := ratios + log_odds)
        if joint is not None:
            ratings = _bounded(np.asarray(joint, float)[order])
            gain = p * np.exp(np.minimum(ratings - ratios, 0))
        return cls(order, ratings, p, expit(np.negative(odds, odds), odds), gain, _ties(ratings))

    def below(self, weights: np.ndarray) -> np.ndarray:
        """For each case, the weight of the others that are rated lower. Ties count one half."""
        sums, (own, first, last) = np.zeros(len(weights) + 1), self.tied
        np.cumsum(weights, out=sums[1:])
        sums[own] = (sums[first] + sums[last + 1] - weights[own]) / 2
        return sums[:-1]

    def area(self, beaten: np.ndarray) -> float:
        """From `below(q)`."""
        pairs = self.p.sum() * self.q.sum() - self.p @ self.q
        return min(float(self.gain @ beaten / pairs), 1.0)


def _bounded(values: np.ndarray) -> np.ndarray:
    return np.clip(values, -1e300, 1e300, out=values)


def _ties(ratings: np.ndarray) -> tuple[np.ndarray, ...]:
    same = np.r_[False, ratings[1:] == ratings[:-1], False]
    first, last = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2).T
    sizes = last - first + 1
    return np.flatnonzero(same[1:] | same[:-1]), np.repeat(first, sizes), np.repeat(last, sizes)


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
    counts = np.count_nonzero(~present), np.count_nonzero(present)
    cases = _Weighted.of(values, joint_rating, np.log(counts[1] / counts[0]))
    order, ratings, p, q, gain, _ = cases
    beaten, influence = cases.below(q), np.empty(len(p))
    area, beating = cases.area(beaten), cases.below(gain)
    all_p, all_q, all_gain = p.sum(), q.sum(), gain.sum()

    # In parts that stay in the processor's cache. Each moment is about the middle case's value.
    middle = len(p) // 2
    parts = [slice(k, k + AT_ONCE) for k in range(0, len(p), AT_ONCE)]
    origin, moments, surprises = None, np.zeros((3, 3)), np.zeros(3)
    for at in slice(middle, middle + 1), *parts:
        as_present = (gain[at] * beaten[at] / all_q - area * p[at]) / all_p
        as_absent = ((all_gain - gain[at] - beating[at]) / all_p - area) / all_q
        influence[order[at]] = as_present + q[at] * as_absent
        ratios = (ratings[at] if joint_rating is None else values[order[at]]).clip(-30, 30)
        counting = as_present / np.maximum(p[at], 1e-300) - as_absent
        if origin is None:
            origin = np.array([ratios, counting, [0]])
            continue
        effects = np.array([ratios, counting, np.ones(len(ratios))]) - origin
        moments += effects * (p[at] * q[at]) @ effects.T
        surprises += effects @ (present[order[at]] - p[at])
    del beaten, beating
    absent, found = placements = influence[~present], influence[present]
    for own in placements:
        own -= own.mean()
        own *= len(own)
        own += area

    doubtful = float(moments[2, 2])
    means = moments[2, :2] / (doubtful + 1e-300)
    ratio_sd, counting_se = np.sqrt((moments.diagonal()[:2] - means * moments[2, :2]).clip(0))
    slope = surprises[0] - means[0] * surprises[2]
    return RatioRoc(
        *(area, standard_error(absent, found), placements, (ratings, ratings)),
        weighted=cases,
        slope_z=float(slope / ratio_sd) if ratio_sd else 0.0,
        level_z=float(surprises[2] / np.sqrt(doubtful + 1e-300)),
        counting_se=float(counting_se),
        doubtful=doubtful,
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
    cases = _Weighted.of(log_lr, joint_rating)
    return cases.area(cases.below(cases.q))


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
