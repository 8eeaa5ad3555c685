"""The analysis of a user's ratings or images, as text."""

from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from idealobs.observers.auc import Difference, compare
from idealobs.studies.ratings import MEAN, Ratings

if TYPE_CHECKING:
    from idealobs.observers.stacks import Stacks, Tested


def _fixed(value: float) -> str:
    return "none" if np.isnan(value) else f"{value:.6f}"


def _interval(low: float, high: float) -> str:
    return "none" if np.isnan(low) else f"{low:.6f} to {high:.6f}"


def _test(test: Difference) -> dict[str, str]:
    p = "< 0.000001" if test.p < 1e-6 else _fixed(test.p)
    return {
        "Difference": _fixed(test.difference),
        "SE": _fixed(test.se),
        "z": _fixed(test.z),
        "p": p,
    }


def auc_table(aucs: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        (
            {"Modality": row.modality, "Reader": row.reader}
            if row.reader
            else {"Score": row.modality}
        )
        | {"AUC": _fixed(row.auc), "SE": _fixed(row.se), "Variance": f"{row.variance:.8g}"}
        | {"95% interval": _interval(row.low, row.high)}
        | {"Negative, positive cases": f"{row.absent}, {row.present}"}
        for row in aucs.itertuples()
    )


def difference_table(differences: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {"Pair": f"{row.first} - {row.second}"}
        | ({"Reader": row.reader} if row.reader else {})
        | _test(Difference(row.difference, row.se, row.z, row.p))
        | {"Variance": f"{row.variance:.8g}"}
        for row in differences.itertuples()
    )


def rating_notes(ratings: Ratings, aucs: pd.DataFrame, differences: pd.DataFrame) -> list[str]:
    notes = ["Errors are DeLong's, and p is two-sided and not corrected for the number of pairs."]
    if (aucs["reader"] == MEAN).any():
        notes.append(
            "A mean's error is Gallas's one-shot estimate, over both readers and cases. Its "
            "interval and p are normal ones, which are optimistic with few readers."
        )
    if ignored := [name for name in ratings.ignored if name]:
        notes.append(f"Not taken as scores: {', '.join(ignored)}.")
    if low := list(dict.fromkeys(aucs["modality"][aucs["auc"] < 0.5])):
        notes.append(
            f"An AUC below 0.5 is left as it is ({', '.join(low)}): there, higher scores speak "
            "for the negative class."
        )
    if (aucs["variance"] < 0).any() or (differences["variance"] < 0).any():
        notes.append(
            "A variance estimate is negative. The one-shot estimate is unbiased, so that happens "
            "by chance with few readers or cases; it gives no standard error, interval or test."
        )
    return notes


def observer_tables(tested: "dict[str, Tested]") -> tuple[pd.DataFrame, pd.DataFrame]:
    aucs = (
        {"Observer": name, "AUC": _fixed(curve.auc), "SE": _fixed(curve.se)}
        | {"95% interval": _interval(*curve.interval())}
        | {"Detectability": f"{curve.detectability:.3f}", "Settings": settings}
        for name, (curve, _, settings) in tested.items()
    )
    pairs = (
        {"Pair": f"{a} - {b}"} | _test(compare(tested[a].roc, tested[b].roc))
        for a, b in combinations(tested, 2)
    )
    return pd.DataFrame(aucs), pd.DataFrame(pairs)


def stack_note(stacks: "Stacks") -> str:
    counts = " + ".join(str(len(stack)) for stack in stacks.training)
    tested = " + ".join(str(run.stop - run.start) for run in stacks.folds[0].testing)
    text = (
        f"All {counts} images were tested, a fifth at a time, by observers trained on the others."
        if stacks.cross_validated
        else f"Trained on the first {counts} images and tested on the last {tested}."
    )
    text += " The intervals are for these trained observers; more images would raise the AUCs."
    if (near := stacks.neighbours).gap:
        text += (
            f" Neighbouring images correlate by {near.correlation:.2f}, so {near.span:.1f} count "
            f"as one in the intervals, and the {near.gap} next to the test images did not train."
        )
    if stacks.place:
        row, column = np.subtract(stacks.place, 0.5)
        text += f" The channels are centred on row {row:.1f}, column {column:.1f}."
    elif not stacks.has_regions:
        text += (
            " No signal stands out from the noise, so the channels are centred on the image. If "
            "you know where it is, give --roi."
        )
    return text
