"""ROC analysis of ratings that were made elsewhere. It needs neither PyMC nor JAX."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from idealobs.observers.auc import Roc, compare, interval, roc, tested
from idealobs.observers.mrmc import one_shot
from idealobs.studies.errors import place

MEAN = "(mean)"


@dataclass(frozen=True, eq=False)
class Ratings:
    """`scores` is (modality, reader, case), with NaN where a reader did not rate a case.

    A plain table has no `readers`: each of its columns is a modality with one row of scores.
    """

    truth: np.ndarray
    scores: np.ndarray
    modalities: list[str]
    readers: list[str]
    ignored: list[str]

    @cached_property
    def curves(self) -> dict[tuple[str, str], Roc]:
        """By modality and reader."""
        curves = {}
        for modality, rows in zip(self.modalities, self.scores, strict=True):
            for reader, row in zip(self.readers or [""], rows, strict=True):
                if (rated := ~np.isnan(row)).any():
                    with place(f"{modality} {reader}".strip()):
                        curves[modality, reader] = roc(row[rated], self.truth[rated])
        return curves

    def aucs(self) -> pd.DataFrame:
        """Each reader's AUC with DeLong's variance, and their mean with the one-shot variance."""
        rows = []
        for modality, scores in zip(self.modalities, self.scores, strict=True):
            own = {r: curve for (m, r), curve in self.curves.items() if m == modality}
            for reader, curve in own.items():
                sizes = tuple(map(len, curve.placements))
                rows.append(
                    (modality, reader, *sizes, curve.auc, curve.se, curve.se**2, *curve.interval())
                )
            if len(own) > 1:
                mean, rated = one_shot(scores, self.truth), self.truth[~np.isnan(scores).all(0)]
                sizes = (~rated).sum(), rated.sum()
                limits = interval(mean.value, mean.se, min(sizes))
                rows.append((modality, MEAN, *sizes, mean.value, mean.se, mean.variance, *limits))
        names = ["absent", "present", "auc", "se", "variance", "low", "high"]
        return pd.DataFrame(rows, columns=["modality", "reader", *names])

    def differences(self) -> pd.DataFrame:
        """First less second, for every two modalities: by each reader who rated the same cases in
        both, and for the readers' mean."""
        rows = []
        for (a, first), (b, second) in combinations(
            zip(self.modalities, self.scores, strict=True), 2
        ):
            paired = 0
            for reader, one, other in zip(self.readers or [""], first, second, strict=True):
                if (a, reader) in self.curves and np.array_equal(np.isnan(one), np.isnan(other)):
                    test = compare(self.curves[a, reader], self.curves[b, reader])
                    rows.append((a, b, reader, *test, test.se**2))
                    paired += 1
            if len(first) > 1 or not paired:
                mean = one_shot(first, self.truth, minus=second)
                rows.append((a, b, MEAN, *tested(mean.value, mean.se), mean.variance))
        names = ["difference", "se", "z", "p", "variance"]
        return pd.DataFrame(rows, columns=["first", "second", "reader", *names])
