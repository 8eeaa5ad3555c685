"""A result's area under its curve: from the ratios where they are true, and otherwise counted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from idealobs.observers.statistics.estimate import Estimate
from idealobs.observers.statistics.influence import Reading
from idealobs.observers.statistics.mrmc import one_shot_test
from idealobs.observers.statistics.ratio_roc import RatioRoc, error_bias, ratio_roc
from idealobs.observers.statistics.reader_study import ReaderStudy
from idealobs.observers.statistics.roc import Roc, roc

RATIOS, COUNTED = "ratios", "counted"


@dataclass(frozen=True, eq=False)
class Area:
    """The arrays are (reader, case), with H0's cases first. With a `joint_rating` and its
    `utility`, this is the LROC or EROC area. Cases of one `group` are not independent."""

    log_lr: np.ndarray
    error: np.ndarray
    exact: bool
    joint_rating: np.ndarray | None = None
    utility: np.ndarray | None = None
    group: np.ndarray | None = None

    @classmethod
    def of(cls, data: xr.Dataset, index: Any) -> Self:
        """The AUC at a place in a run's or a sweep's results."""
        exact = "exact" in data and bool(data["exact"].values[np.ravel(index)[0]])
        group = data["group"].values[index][0] if "group" in data else None
        return cls(data["log_lr"].values[index], data["error"].values[index], exact, group=group)

    @classmethod
    def joint(cls, data: xr.Dataset, index: Any) -> Self | None:
        """None unless that result has estimates."""
        if "utility" not in data or np.isnan(ratings := data["joint_rating"].values[index]).any():
            return None
        return replace(
            cls.of(data, index), joint_rating=ratings, utility=data["utility"].values[index]
        )

    @cached_property
    def truth(self) -> np.ndarray:
        return np.repeat([False, True], self.log_lr.shape[1] // 2)

    def counted_curve(self, reader: int = 0) -> Roc:
        if self.joint_rating is None or self.utility is None:
            return roc(self.log_lr[reader], self.truth)
        return roc(self.joint_rating[reader], self.truth, self.utility[reader])

    def ratio_curve(self, reader: int = 0) -> RatioRoc:
        joint = None if self.joint_rating is None else self.joint_rating[reader]
        return ratio_roc(self.log_lr[reader], self.truth, joint)

    def reading(self, reader: int, basis: str) -> Reading:
        curve = None if reader else self._kept.get(basis)
        curve = curve or (self.ratio_curve if basis == RATIOS else self.counted_curve)(reader)
        size = len(self.truth) if self.units is None else max(map(np.max, self.units)) + 1
        return Reading(curve, (~self.truth, self.truth), self.units, size)

    @cached_property
    def units(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each class's clusters, from 0. A case whose group is negative is one by itself."""
        if self.group is None:
            return None
        own = np.where(self.group < 0, -1 - np.arange(len(self.group)), self.group)
        absent, present = np.split(np.unique_inverse(own).inverse_indices, 2)
        if not (np.ptp(absent) and np.ptp(present)):
            raise ValueError("all of a class's cases are of one object or patient; use more cases")
        return absent, present

    @property
    def pairs(self) -> int:
        """How many independent cases a class has."""
        return min(len(set(own)) for own in self.units) if self.units else len(self.truth) // 2

    @cached_property
    def bias(self) -> float:
        """What numerical errors may add to the area that the ratios imply."""
        return error_bias(self.log_lr[0], self.error[0])

    @cached_property
    def basis(self) -> str:
        """`ratios`, `counted`, or for an exact observer `counted:` and the reason."""
        if not self.exact:
            return COUNTED
        counted = _bare(self.counted_curve())
        objection = (implied := self.ratio_curve()).objection(counted)
        self._first.update({RATIOS: Estimate(implied.auc, implied.se**2)})
        self._first.update({COUNTED: Estimate(counted.auc, counted.se**2)})
        if not objection and self.bias > counted.se / 2:
            objection = "the ratios' numerical errors are too large"
        self._kept.update({COUNTED: counted} if objection else {RATIOS: _bare(implied)})
        return f"{COUNTED}: {objection}" if objection else RATIOS

    @cached_property
    def counted(self) -> Estimate:
        if len(self.log_lr) > 1 and self.joint_rating is None and not self.units:
            return one_shot_test(self.log_lr, self.truth)
        return self._mean(COUNTED)

    @cached_property
    def reported(self) -> Estimate:
        if self.basis != RATIOS:
            return self.counted
        implied = self._mean(RATIOS)
        return replace(implied, variance=implied.variance + self.bias**2)

    def columns(self, name: str) -> dict[str, Any]:
        """As the summary has them."""
        low, high = self.reported.auc_interval(self.pairs)
        values = {"": self.reported.value, "_se": self.reported.se, "_low": low, "_high": high}
        values |= {"_counted": self.counted.value, "_counted_se": self.counted.se}
        return {name + end: v for end, v in values.items()} | {f"{name}_basis": self.basis}

    @cached_property
    def _first(self) -> dict[str, Estimate]:
        """The first reader's estimates, where `basis` has come by them."""
        return {}

    @cached_property
    def _kept(self) -> dict[str, Roc]:
        """The first reader's curve on the `basis`, for paired tests."""
        return {}

    def _mean(self, basis: str) -> Estimate:
        if len(self.log_lr) == 1 and basis in self._first and not self.units:
            return self._first[basis]
        readers = ([self.reading(reader, basis)] for reader in range(len(self.log_lr)))
        return ReaderStudy.from_readings(readers, 1, "delong").mean()


def _bare(curve: Roc) -> Roc:
    """Without the sorted cases, which only a drawing needs."""
    return Roc(curve.auc, curve.se, curve.placements, (np.empty(0), np.empty(0)))


class Comparison:
    """Paired tests between areas of the same cases. A pair is compared by its ratios only if both
    have them, since the noise of counting cancels only against itself."""

    def __init__(self, areas: dict[int, Area]) -> None:
        self.areas = areas
        self._studies: dict[str, tuple[list[int], ReaderStudy]] = {}

    def basis(self, first: int, second: int) -> str:
        return RATIOS if self.areas[first].basis == self.areas[second].basis == RATIOS else COUNTED

    def value(self, row: int) -> float:
        rows, study = self._study(self.basis(row, row))
        return float(study.aucs[rows.index(row)].mean())

    def difference(self, first: int, second: int) -> Estimate:
        rows, study = self._study(basis := self.basis(first, second))
        test = study.difference(rows.index(first), rows.index(second))
        bias = self.areas[first].bias - self.areas[second].bias if basis == RATIOS else 0
        return replace(test, variance=test.variance + bias**2)

    def _study(self, basis: str) -> tuple[list[int], ReaderStudy]:
        if basis not in self._studies:
            rows = [row for row, area in self.areas.items() if basis in (COUNTED, area.basis)]
            readers = (
                (self.areas[row].reading(reader, basis) for row in rows)
                for reader in range(len(self.areas[rows[0]].log_lr))
            )
            self._studies[basis] = rows, ReaderStudy.from_readings(readers, len(rows), "delong")
        return self._studies[basis]
