"""Which column of a table of ratings is which, and which of its rows belong together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from idealobs.studies.files.table import Table

PATIENT = "patient|subject|participant|person|animal|mrn|pid"
ROLES = {
    role: re.compile(rf"({names})[ _.]?(id|no|nr|number|name)?", re.I)
    for role, names in {
        "truth": r"(ground[ _]?)?truth|label|class|outcome|target|y[ _]?true|status|diagnosis",
        "reader": "reader|observer|rater|radiologist|clinician",
        "modality": "modality|treatment",
        "score": "score|rating",
        "patient": f"{PATIENT}|cluster",
        "case": "case",
        "id": "sample|id|accession",
        "image": "image",
        "row": "row|index|#|unnamed: 0|",
        "part": "lesion|nodule|slice|roi|region|side|eye|view|segment|vessel|lobe|breast",
    }.items()
}
IDS = ("patient", "case", "id", "image")  # from the coarsest
INDEPENDENT = "none"
MANY_GROUPS = 10  # more than the sites or diagnoses that a table usually has


def numbered(labels: pd.Series) -> np.ndarray:
    """From 0. Labels that differ only in letter case or spaces are the same."""
    codes, spelled = pd.factorize(labels)
    text = "".join(spelled.to_numpy())
    if text.split() == [text] and text in (text.casefold(), text.upper()):
        return codes
    keys = np.array(["".join(label.casefold().split()) for label in spelled], object)
    return pd.factorize(keys)[0][codes]


def combined(*codes: np.ndarray) -> np.ndarray:
    """A number for each combination that occurs."""
    joint = codes[0]
    for more in codes[1:]:
        joint = pd.factorize(joint.astype(np.int64) * (int(more.max()) + 1) + more)[0]
    return joint


def groups(*codes: np.ndarray) -> int:
    return int(combined(*codes).max()) + 1


@dataclass(frozen=True, eq=False)
class Columns:
    """`given` has the user's own choices, each a column's name or its number from 1."""

    table: Table
    given: dict[str, Sequence[str]]

    @cached_property
    def names(self) -> list[str]:
        return self.table.names or [f"column {k + 1}" for k in self.table.cells.columns]

    @cached_property
    def _filled(self) -> list[int]:
        return [k for k in range(len(self.names)) if any(self.table.labels(k, True))]

    @cached_property
    def chosen(self) -> dict[str, list[int]]:
        chosen = {
            role: list(map(self._place, names)) for role, names in self.given.items() if names
        }
        if self.independent:
            del chosen["cluster"]
        used = [k for role, own in chosen.items() if role != "cluster" for k in own]
        if len(set(used)) < len(used):
            raise ValueError("one column cannot have two roles")
        return chosen

    @property
    def independent(self) -> bool:
        return [name.casefold() for name in self.given["cluster"]] == [INDEPENDENT]

    def _place(self, name: str) -> int:
        labels = list(self.table.cells.columns)
        if name.isdecimal() and name not in self.names and int(name) - 1 in labels:
            return labels.index(int(name) - 1)
        if self.independent and name.casefold() == INDEPENDENT:
            return -1
        return self.table.columns([name])[0]

    def of(self, *roles: str) -> list[int]:
        """The columns that the user gave these roles, or else those that are named for them."""
        taken = {k for own in self.chosen.values() for k in own}
        free = [k for k in self._filled if k not in taken]
        return [
            k
            for role in roles
            for k in self.chosen.get(role)
            or [k for k in free if role in ROLES and ROLES[role].fullmatch(self.names[k])]
        ]

    def one(self, role: str) -> int | None:
        if len(found := self.of(role)) > 1:
            raise ValueError(f"say which column is the {role}, with --{role}: {self.listed(found)}")
        return found[0] if found else None

    def listed(self, columns: Sequence[int]) -> str:
        return ", ".join(self.names[k] for k in columns[:12]) + ", …" * (len(columns) > 12)

    def codes(self, column: int, allow_empty: bool = False) -> np.ndarray:
        return numbered(self.table.labels(column, allow_empty))

    @cached_property
    def truth(self) -> int:
        found = self.of("truth") or [
            k for k in self._unnamed(*IDS) if self.table.labels(k, True).nunique() == 2
        ]
        if len(found) != 1:
            choices = self.listed(found or range(len(self.names)))
            raise ValueError(f"say which column is the truth, with --truth: {choices}")
        return found[0]

    def _unnamed(self, *roles: str) -> list[int]:
        named = self.of("reader", "modality", "cluster", *roles)
        return [k for k in self._filled if k not in named]

    @cached_property
    def others(self) -> list[int]:
        """The scores, and whatever else has no known role."""
        return [k for k in self._unnamed("row", *IDS) if k != self.truth]

    @cached_property
    def numeric(self) -> list[int]:
        return self.chosen.get("score") or [k for k in self.others if k in self.table.numeric]

    @cached_property
    def labels(self) -> list[int]:
        """The other columns that may hold labels: text, or whole numbers beside a score."""
        scores = self.of("score") or self.numeric * (len(self.numeric) == 1)
        return [
            k
            for k in self.others
            if k not in scores
            if k not in self.numeric or self.table.labels(k, True).head(500).str.isdecimal().all()
        ]

    def factors(self, key: np.ndarray) -> list[int]:
        """The columns that tell apart the rows of one `key`, as readers or modalities would."""
        found, keys = [], groups(key)
        for k in self.labels:
            levels = groups(codes := self.codes(k, True))
            cells = np.bincount(combined(key, codes))
            if k in self.numeric and not self.of("score"):  # a design is balanced; ratings are not
                crossed = int(np.bincount(cells).max()) >= 0.75 * keys * levels
            else:
                crossed = len(cells) >= 2 * levels and (self.table.labels(k, True) != "").all()
            if crossed and len(cells) >= 1.25 * keys:
                found.append(k)
        return found

    def clusters(self, present: np.ndarray) -> int | None:
        """The column whose repeated values mark rows that are not independent."""
        if self.independent or "cluster" in self.chosen:
            return self.one("cluster")
        for k in self.of(*IDS):
            labels = self.table.labels(k, True)
            stated = labels[labels != ""]
            if groups(numbered(stated)) < len(stated) or len(stated) < 0.8 * len(labels):
                return k
            if k in self.of("patient") or len(stated) == len(labels):
                return None
        for k in self.labels:
            count = groups(codes := self.codes(k, True))
            if MANY_GROUPS <= count <= len(codes) / 1.5 and count == groups(codes, present):
                raise ValueError(
                    f"each value of the column {self.names[k]!r} recurs with one truth, as a "
                    "patient would; if it is one, name it with --cluster or --case, and if the "
                    f"rows are independent, give --cluster {INDEPENDENT}"
                )
        return None
