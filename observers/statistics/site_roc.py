"""The ROC curve of a population, from d′ at each of its sites.

The observer knows each case's site, where its log likelihood ratio is N(∓d′²/2, d′²). With one
threshold for all sites, and w their chances,

    AUC = Σ_i Σ_j w_i w_j Φ(√(d′_i² + d′_j²) / 2),

and the population's d′ is the one that has that AUC. Sampling errors are the jackknife's over
independent groups of sites, such as patients, and intervals are Student's, in log d′.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri, ndtri_exp, stdtrit

MOST_GROUPS = 50  # more are merged, in turn
MOST_VALUES = 256
LEAST_D, LEAST_P = 1e-9, 1e-16


def _pooled(log_misses: np.ndarray) -> np.ndarray:
    return np.maximum(-np.sqrt(2) * ndtri_exp(log_misses), LEAST_D)


def pooled_detectability(d: np.ndarray, weight: np.ndarray) -> float:
    return SiteRoc(d, np.zeros_like(d), weight, np.zeros(len(d), int)).detectability


@dataclass(frozen=True, eq=False)
class SiteRoc:
    """Arrays by site: d′, its numerical `error`, the site's `weight`, and its `group`."""

    d: np.ndarray
    error: np.ndarray
    weight: np.ndarray
    group: np.ndarray

    @cached_property
    def _chances(self) -> tuple[np.ndarray, np.ndarray]:
        """Some values of d′, and (group, value) their chances. Where there are many sites, each is
        shared between its two neighbours on a fine grid."""
        groups = np.unique_inverse(self.group).inverse_indices % MOST_GROUPS
        values = np.unique(d := np.maximum(self.d, LEAST_D))
        if len(values) > MOST_VALUES:
            values = np.geomspace(values[0], values[-1], MOST_VALUES)
        cell, rest = np.divmod(np.interp(d, values, np.arange(len(values))), 1)
        chances = np.zeros((groups.max() + 1, len(values) + 1))
        for step, share in enumerate((1 - rest, rest)):
            np.add.at(chances, (groups, cell.astype(int) + step), share * self.weight)
        return values, chances[:, :-1] / self.weight.sum()

    @cached_property
    def _log_misses(self) -> np.ndarray:
        """(group, group): the logarithm of their part of 1 − AUC, which keeps a large d′ exact."""
        d, chances = self._chances
        table = log_ndtr(-np.hypot(d[:, None], d) / 2)
        held = [(own > 0, np.log(own[own > 0])[:, None]) for own in chances]
        for _ in range(2):
            table = np.array([np.logaddexp.reduce(table[rows] + logs) for rows, logs in held]).T
        return table

    @cached_property
    def detectability(self) -> float:
        return float(_pooled(logsumexp(self._log_misses)))

    @property
    def auc(self) -> float:
        return float(ndtr(self.detectability / np.sqrt(2)))

    @cached_property
    def without_each(self) -> np.ndarray:
        """log d′ with each group left out in turn."""
        if len(shares := self._chances[1].sum(1)) == 1:
            return np.log([self.detectability])
        rest = [
            np.logaddexp.reduce(np.delete(np.delete(self._log_misses, k, 0), k, 1), None)
            for k in range(len(shares))
        ]
        return np.log(_pooled(rest - 2 * np.log1p(-shares)))

    @cached_property
    def numerical_error(self) -> float:
        """Of log d′, if every site errs the same way."""
        return abs(
            np.log(pooled_detectability(self.d + self.error, self.weight) / self.detectability)
        )

    @property
    def log_detectability(self) -> "Jackknifed":
        return Jackknifed(np.log(self.detectability), self.without_each, self.numerical_error)

    def log_ratio_to(self, other: "SiteRoc") -> "Jackknifed":
        """Paired, for the same sites."""
        return Jackknifed(
            np.log(self.detectability / other.detectability),
            self.without_each - other.without_each,
            np.hypot(self.numerical_error, other.numerical_error),
        )

    def curve(self, points: int = 300) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive fractions."""
        d, chances = np.maximum(self.d, LEAST_D), self.weight / self.weight.sum()
        ends = np.quantile(d, [0, 0.5, 1])[:, None]
        cuts = np.sort((ends * (np.linspace(-5, 5, points // 3) - ends / 2)).ravel())[::-1, None]
        fpf, tpf = (ndtr(sign * d / 2 - cuts / d) @ chances for sign in (-1, 1))
        return np.r_[0, fpf, 1], np.r_[0, tpf, 1]


@dataclass(frozen=True, eq=False)
class Jackknifed:
    """A value, the same with each group left out, and a numerical error beside the sampling one."""

    value: float
    without_each: np.ndarray
    numerical_error: float

    @property
    def sampling_se(self) -> float:
        return float(np.sqrt((len(self.without_each) - 1) * self.without_each.var()))

    @property
    def se(self) -> float:
        return float(np.hypot(self.sampling_se, self.numerical_error))

    @property
    def _df(self) -> int:
        return max(len(self.without_each) - 1, 1)

    def _reach(self, p: float) -> float:
        """Half the width of the interval that misses with that chance. Each error has its own
        quantile, so that a numerical error never narrows the interval of a few patients."""
        sampling = stdtrit(self._df, p / 2) * self.sampling_se
        return float(np.hypot(sampling, ndtri(p / 2) * self.numerical_error))

    @property
    def p(self) -> float:
        """That the value is 0, two-sided."""
        if abs(self.value) < 1e-12:
            return 1.0
        if self._reach(LEAST_P) < abs(self.value):
            return LEAST_P
        root = brentq(
            lambda log_p: self._reach(np.exp(log_p)) - abs(self.value), np.log(LEAST_P), 0
        )
        return float(np.exp(root))

    def interval(self) -> np.ndarray:
        """The 95% interval."""
        return self.value + self._reach(0.05) * np.array([-1, 1])
