"""What each independent case, or cluster of cases, adds to the error of an AUC.

The dot product of two such vectors is the covariance of the two AUCs, whichever cases they share.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from idealobs.observers.statistics.roc import Roc, roc

type Covariance = Literal["jackknife", "delong"]


@dataclass(frozen=True, eq=False)
class Reading:
    """One reader's ROC curve in one modality, from the cases that are `rated`.

    `units` gives the cluster, from 0, of each rated case of each class, or is None if the cases
    are independent.
    """

    curve: Roc
    rated: tuple[np.ndarray, np.ndarray]
    units: tuple[np.ndarray, np.ndarray] | None
    size: int

    @classmethod
    def of(
        cls, ratings: np.ndarray, present: np.ndarray, clusters: np.ndarray | None = None
    ) -> "Reading | None":
        """NaN is a missing rating. Without two independent cases of each class there is none."""
        known = ~np.isnan(ratings)
        rated = known & ~present, known & present
        if min(map(np.count_nonzero, rated)) < 2:
            return None
        units = None if clusters is None else (clusters[rated[0]], clusters[rated[1]])
        if units and not all(map(np.ptp, units)):
            return None
        size = len(present) if clusters is None else clusters.max() + 1
        return cls(roc(ratings[known], present[known]), rated, units, size)

    @cached_property
    def independent(self) -> float:
        """The scarcer class's number of cases, or of equal clusters that it is worth."""
        if not self.units:
            return min(map(len, self.curve.placements))
        return min(len(own) ** 2 / np.square(np.bincount(own)).sum() for own in self.units)

    @property
    def df(self) -> float:
        return max(self.independent - 1, 1) if self.units else np.inf

    def influence(self, covariance: Covariance) -> np.ndarray:
        """For clusters, DeLong's becomes Obuchowski's (1997), with each cluster scaled for its
        share of the class, and the jackknife leaves out a cluster at a time, to first order."""
        values, used = np.zeros(self.size), np.zeros(self.size, bool)
        power = 1 if covariance == "jackknife" else 0.5
        for label, placements in enumerate(self.curve.placements):
            errors = (placements - self.curve.auc) / len(placements)
            if self.units:
                share = np.bincount(self.units[label], minlength=self.size) / len(errors)
                values += np.bincount(self.units[label], errors, self.size) / (1 - share) ** power
                used |= share > 0
            else:
                values[self.rated[label]] = errors / (1 - 1 / len(errors)) ** power
                used |= self.rated[label]
        return values * np.sqrt(1 - 1 / used.sum()) if covariance == "jackknife" else values
