"""A reader study's rows, one for each rating, put together as (modality, reader, case)."""

import re
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np
import pandas as pd

from idealobs.studies.files.rating_columns import combined, numbered
from idealobs.studies.ratings import MEAN, Ratings

MAX_MODALITIES = 200
MAX_SERIES = 2000  # readers times modalities
MAX_CELLS = 100_000_000
FEW_ROWS = 5  # more may be a real reader with cases of their own
MAX_REMARKS = 10
SERIAL = re.compile(r"\d+|(?<=[a-z _.-])[A-Z]$")
MAX_COMPARED = 200  # names that are searched for slips


class Factor(NamedTuple):
    """The reader or the modality of each row, and their names as first spelled."""

    codes: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, labels: pd.Series) -> "Factor":
        codes = numbered(labels)
        return cls(codes, list(labels.iloc[np.unique(codes, return_index=True)[1]]))


class Rows(NamedTuple):
    """Without a column of readers, `reader` has no names. `case` counts from 0."""

    lines: np.ndarray
    modality: Factor
    reader: Factor
    case: np.ndarray
    score: np.ndarray

    def ratings(self, truth: np.ndarray, clusters: np.ndarray | None = None) -> Ratings:
        """`truth` and `clusters` are by case."""
        modality, reader = self.modality, self.reader
        shape = len(modality.names), max(len(reader.names), 1), len(truth)
        if (
            shape[0] > MAX_MODALITIES
            or np.prod(shape[:2]) > MAX_SERIES
            or np.prod(shape) > MAX_CELLS
        ):
            raise ValueError(
                f"{shape[1]:,} readers of {shape[0]:,} modalities and {shape[2]:,} cases "
                "are too many"
            )
        if MEAN in reader.names:
            raise ValueError(f"no reader may be named {MEAN}")
        again = pd.Series(combined(modality.codes, reader.codes, self.case)).duplicated()
        if again.any():
            line = self.lines[again.argmax()]
            hint = "; a column of modalities must be named modality, or given with --modality"
            raise ValueError(
                f"line {line} repeats an earlier reader, case and modality" + hint * (shape[0] == 1)
            )
        scores, listed = np.full(shape, np.nan), np.zeros(shape, bool)
        scores[modality.codes, reader.codes, self.case] = self.score
        listed[modality.codes, reader.codes, self.case] = True
        remarks = self._slips("reader", reader, listed.swapaxes(0, 1))
        remarks += self._slips("modality", modality, listed)
        return Ratings(truth, scores, modality.names, reader.names, [], clusters, remarks)

    def _slips(self, role: str, factor: Factor, listed: np.ndarray) -> list[str]:
        """A mistyped name looks like a newcomer whose rows are just those that another lacks."""
        counts, remarks = listed.sum((1, 2)), []
        listed = np.packbits(listed.reshape(len(listed), -1), 1)
        for k in np.argsort(counts[: len(factor.names)], kind="stable")[:MAX_COMPARED]:
            name, line = factor.names[k], self.lines[(factor.codes == k).argmax()]
            lacking = np.flatnonzero(~(listed & listed[k]).any(1) & (counts >= counts[k]))
            alike = {j: _likeness(name, factor.names[j]) for j in lacking[:MAX_COMPARED]}
            for j in sorted(alike, key=alike.__getitem__, reverse=True):
                other, few = factor.names[j], counts[k] <= min(counts[j] / 4, FEW_ROWS)
                if few and (alike[j] >= 0.6 or counts[j] + counts[k] == counts.max()):
                    raise ValueError(
                        f"line {line}: the {role} {name!r} has only {counts[k]} row(s), which "
                        f"{other!r} lacks; correct the name, or remove the row(s)"
                    )
                if alike[j] >= 0.75 and (counts[k], j) < (counts[j], k):
                    remarks.append(
                        f"The {role} {name!r}, from line {line}, is taken to differ from {other!r}."
                    )
                    break
            else:
                if 10 * counts[k] <= np.median(counts):
                    remarks.append(
                        f"The {role} {name!r}, from line {line}, has {counts[k]} row(s)."
                    )
        return remarks[:MAX_REMARKS]


def _likeness(*names: str) -> float:
    """From 0 to 1. Names that are counted, like r1 and r2 or ReaderA and ReaderB, are unlike."""
    numbers = [tuple(number.lstrip("0") for number in SERIAL.findall(name)) for name in names]
    if all(numbers) and numbers[0] != numbers[1]:
        return 0
    first, second = (name.casefold()[:40] for name in names)
    return SequenceMatcher(None, first, second).ratio()
