"""An estimate whose variance is itself estimated, so that its test and interval use Student's t."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from idealobs.observers.statistics.roc import interval, tested


@dataclass(frozen=True)
class Estimate:
    """An estimate with its uncertainty.

    Parameters
    ----------
    value
        An AUC, or a difference of two.
    variance
        The square of its standard error.
    df
        The degrees of freedom of that variance.
    """

    value: float
    variance: float
    df: float = np.inf

    @property
    def se(self) -> float:
        return float(np.sqrt(self.variance))

    @property
    def t(self) -> float:
        return tested(self.value, self.se).z

    @property
    def p(self) -> float:
        """Of the two-sided test that the value is zero."""
        return float(2 * stdtr(self._test_df, -abs(self.t)))

    @property
    def _test_df(self) -> float:
        return self.df

    def _reach(self, level: float) -> float:
        return float(stdtrit(self._test_df, (1 + level) / 2)) * self.se

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """For a difference: symmetric, and cut off at −1 and 1."""
        reach = self._reach(level)
        return max(self.value - reach, -1.0), min(self.value + reach, 1.0)

    def auc_interval(self, pairs: int, level: float = 0.95) -> tuple[float, float]:
        """For an AUC from so many independent `pairs` of cases: symmetric on the logit scale."""
        return interval(self.value, self._reach(level) / ndtri((1 + level) / 2), pairs, level)
