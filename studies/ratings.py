"""ROC analysis of ratings that were made elsewhere. It needs neither PyMC nor JAX."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, product
from typing import Any, Literal

import numpy as np
import pandas as pd

from idealobs.observers.statistics.estimate import Estimate
from idealobs.observers.statistics.influence import Reading
from idealobs.observers.statistics.mrmc import Moments
from idealobs.observers.statistics.reader_study import Fixed, ReaderStudy
from idealobs.observers.statistics.roc import Roc

MEAN = "(mean)"

type Method = Literal["jackknife", "delong", "one-shot"]


@dataclass(frozen=True, eq=False)
class Ratings:
    """`scores` is (modality, reader, case), with NaN where a reader did not rate a case.

    A plain table has no `readers`: each of its columns is a modality with one row of scores.
    `clusters` numbers each case's patient from 0, if cases share patients. `remarks` say what was
    made of the file.

    The readers' mean is analysed by Obuchowski and Rockette's `method`, with `jackknife` or
    `delong` covariances, or by iMRMC's `one-shot`. `fixed` may be `readers` or `cases`.
    """

    truth: np.ndarray
    scores: np.ndarray
    modalities: list[str]
    readers: list[str]
    ignored: list[str]
    clusters: np.ndarray | None = None
    remarks: list[str] = field(default_factory=list)

    @cached_property
    def _readings(self) -> list[list[Reading | None]]:
        """By reader, then modality."""
        readings = [
            [Reading.of(row, self.truth == 1, self.clusters) for row in rows]
            for rows in self.scores.swapaxes(0, 1)
        ]
        for name, own in zip(self.modalities, zip(*readings, strict=True), strict=True):
            if not any(own):
                raise ValueError(
                    f"{name}: each class needs at least two "
                    f"{'cases' if self.clusters is None else 'clusters of cases'} with ratings"
                    + " by one reader"
                    * bool(self.readers)
                )
        return readings

    @cached_property
    def curves(self) -> dict[tuple[str, str], Roc]:
        """By modality and reader."""
        return {
            (modality, reader): reading.curve
            for (m, modality), (r, reader) in product(
                enumerate(self.modalities), enumerate(self.readers or [""])
            )
            if (reading := self._readings[r][m])
        }

    @cached_property
    def _delong(self) -> ReaderStudy:
        return ReaderStudy.from_readings(self._readings, len(self.scores), "delong")

    @cached_property
    def _jackknife(self) -> ReaderStudy:
        return ReaderStudy.from_readings(self._readings, len(self.scores), "jackknife")

    @cached_property
    def _moments(self) -> Moments:
        return Moments.of(self.scores, self.truth == 1, self._readings, self._jackknife)

    def study(self, fixed: Fixed = None, method: Method = "jackknife") -> ReaderStudy:
        """The covariances behind Obuchowski and Rockette's analysis, if the options suit it."""
        if method not in ("jackknife", "delong", "one-shot"):
            raise ValueError(f"the method must be jackknife, delong or one-shot, not {method!r}")
        if len(self.readers) < 2:
            if fixed or method == "one-shot":
                raise ValueError("--fixed and --method need a study with two or more readers")
            return self._delong
        if method == "one-shot" and (fixed or self.clusters is not None):
            raise ValueError("the one-shot method needs random readers and independent cases")
        return self._delong if method == "delong" else self._jackknife

    def _mean(
        self, modalities: tuple[int, ...], fixed: Fixed, method: Method
    ) -> tuple[Estimate, dict[str, float]]:
        """The chosen analysis, and the one-shot figures that stand beside it."""
        usual = self.study(fixed, method).estimate(modalities, fixed)
        if self.clusters is not None:
            return usual, {}
        test = self._moments.test(*modalities)
        beside = {
            "one_shot_auc" if len(modalities) == 1 else "one_shot_difference": test.value,
            "one_shot_variance": self._moments.one_shot(*modalities).variance,
            "one_shot_se": test.se,
            "one_shot_df": test.df,
        } | ({"one_shot_p": test.p} if len(modalities) == 2 else {})
        return test if method == "one-shot" else usual, beside

    def aucs(self, fixed: Fixed = None, method: Method = "jackknife") -> pd.DataFrame:
        """Each reader's AUC with DeLong's variance, and their mean. `missing` counts the ratings
        that a row lacks, and `absent` and `present` the cases that it uses."""
        self.study(fixed, method)
        rows = []
        for m, modality in enumerate(self.modalities):
            own = {r: one for r, reader in enumerate(self._readings) if (one := reader[m])}
            missing = np.isnan(self.scores[m]).sum(1)
            for r, reading in own.items():
                labels = {"modality": modality, "reader": self.readers[r] if self.readers else ""}
                rows.append(labels | _auc_row(self._delong.for_reader(r, m), [reading], missing[r]))
            if len(self.readers) > 1:
                mean, beside = self._mean((m,), fixed, method)
                labels = {"modality": modality, "reader": MEAN}
                rows.append(labels | _auc_row(mean, list(own.values()), missing.sum()) | beside)
        return pd.DataFrame(rows)

    def differences(self, fixed: Fixed = None, method: Method = "jackknife") -> pd.DataFrame:
        """First less second, for every two modalities: by each reader who rated both, and for the
        readers' mean. Where `df` is finite, `z` is Student's t."""
        self.study(fixed, method)
        names = ["first", "second", "reader", "difference", "se", "z", "p", "variance", "df"]
        names, rows = [*names, "low", "high"], []
        for (a, first), (b, second) in combinations(enumerate(self.modalities), 2):
            tests: list[tuple[str, Estimate, dict[str, float]]] = [
                (name, self._delong.for_reader(r, a, b), {})
                for r, name in enumerate(self.readers or [""])
                if self._readings[r][a] and self._readings[r][b]
            ]
            if len(self.readers) > 1:
                tests.append((MEAN, *self._mean((a, b), fixed, method)))
            for reader, test, beside in tests:
                numbers = test.value, test.se, test.t, test.p, test.variance, test.df
                row = first, second, reader, *numbers, *test.interval()
                rows.append(dict(zip(names, row, strict=True)) | beside)
        return pd.DataFrame(rows) if rows else pd.DataFrame(columns=names)

    def power(
        self,
        sizes: Iterable[tuple[int, int]],
        effect: float = 0.05,
        fixed: Fixed = None,
        method: Method = "jackknife",
    ) -> pd.DataFrame:
        """With these ratings as the pilot, the chance of finding a true difference of `effect` at
        the 5% level, for each (readers, cases) and every two modalities. A cluster is a case."""
        if len(self.readers) < 2 or len(self.modalities) < 2:
            raise ValueError("power needs a pilot with two or more readers and modalities")
        study, pairs = self.study(fixed, method), combinations(enumerate(self.modalities), 2)
        rows = [
            (first, second, *size, effect, study.power(*size, effect, (a, b), fixed))
            for ((a, first), (b, second)), size in product(pairs, sizes)
        ]
        return pd.DataFrame(
            rows, columns=["first", "second", "readers", "cases", "effect", "power"]
        )


def _auc_row(auc: Estimate, readings: list[Reading], missing: int) -> dict[str, Any]:
    absent, present = np.any([one.rated for one in readings], 0).sum(1)
    low, high = auc.auc_interval(int(max(one.independent for one in readings)))
    sizes = {"absent": absent, "present": present}
    numbers = {"auc": auc.value, "se": auc.se, "variance": auc.variance, "low": low, "high": high}
    return sizes | numbers | {"df": auc.df, "missing": missing}
