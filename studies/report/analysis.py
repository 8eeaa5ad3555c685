"""All that `roc` or `images` found: for the terminal, the spreadsheets and the page."""

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from idealobs.observers.statistics.reader_study import Fixed
from idealobs.studies.ratings import Method, Ratings
from idealobs.studies.report import rating_tables as text

if TYPE_CHECKING:
    from idealobs.observers.linear.stacks import Stacks, Tested


class Analysis(NamedTuple):
    """The numbers, the same as `tables` of text by their titles, and the notes on them."""

    aucs: pd.DataFrame
    differences: pd.DataFrame
    power: pd.DataFrame | None
    tables: dict[str, pd.DataFrame]
    notes: list[str]

    @property
    def files(self) -> dict[str, pd.DataFrame]:
        """An AUC's columns are named as in a study's summary."""
        names = {name: f"auc_{name}" for name in ("se", "variance", "low", "high")}
        files = {
            "summary.csv": self.aucs.rename(columns=names),
            "differences.csv": self.differences,
        }
        return files if self.power is None else files | {"power.csv": self.power}


def of_ratings(
    ratings: Ratings, fixed: Fixed, method: Method, sizes: Sequence[tuple[int, int]], effect: float
) -> Analysis:
    aucs, differences = ratings.aucs(fixed, method), ratings.differences(fixed, method)
    tables = {
        "AUCs": text.auc_table(aucs),
        "Paired differences": text.difference_table(differences),
    }
    if method != "one-shot":
        tables["The one-shot analysis"] = text.one_shot_table(aucs, differences)
    notes, power = text.rating_notes(ratings, aucs, differences, fixed, method), None
    if sizes:
        power = ratings.power(sizes, effect, fixed, method)
        tables["Power"] = text.power_table(power)
        notes.append(
            "Power is for Obuchowski and Rockette's test, with this pilot's variances and its "
            "share of positive cases. A small pilot gives those only roughly."
            + " The planned cases are counted in clusters."
            * (ratings.clusters is not None)
        )
    if not ratings.readers:
        aucs, differences = aucs.drop(columns="reader"), differences.drop(columns="reader")
    return Analysis(aucs, differences, power, tables, notes)


def of_observers(stacks: "Stacks", tested: "dict[str, Tested]") -> Analysis:
    aucs = pd.DataFrame(
        [
            (name, curve.auc, curve.se, *curve.interval(), curve.df, curve.detectability, settings)
            for name, (curve, _, settings) in tested.items()
        ],
        columns=["observer", "auc", "se", "low", "high", "df", "detectability", "settings"],
    )
    tests = {(a, b): tested[a].minus(tested[b]) for a, b in combinations(tested, 2)}
    differences = pd.DataFrame(
        [
            (*pair, t.value, t.se, t.t, t.p, t.variance, t.df, *t.interval())
            for pair, t in tests.items()
        ],
        columns=["first", "second", "difference", "se", "z", "p", "variance", "df", "low", "high"],
    )
    tables = {
        "AUCs": text.observer_table(aucs),
        "Paired differences": text.difference_table(differences),
    }
    return Analysis(aucs, differences, None, tables, [text.stack_note(stacks)])
