"""The analysis of a user's ratings or images, as tables of text and sentences."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from idealobs.observers.statistics.reader_study import Fixed
from idealobs.studies.ratings import MEAN, Method, Ratings

if TYPE_CHECKING:
    from idealobs.observers.linear.stacks import Stacks

MAX_READERS_ROWS = 500
MAX_LISTED = 10
SCOPES = {
    None: "They hold for other readers and other cases.",
    "readers": "The readers are fixed, so they hold for these readers only.",
    "cases": "The cases are fixed, so they hold for these cases only.",
}


def _p(p: float) -> str:
    return "< 0.000001" if p < 1e-6 else f"{p:.6f}"


def _df(df: float) -> str:
    return f"{df:.6f}" if df < 1e6 else ""


def _spread(row: Any) -> dict[str, str]:
    return {"SE": f"{row.se:.6f}", "95% interval": f"{row.low:.6f} to {row.high:.6f}"}


def _table(rows: Any) -> pd.DataFrame:
    """Without the columns that are blank."""
    table = pd.DataFrame(rows)
    return table.loc[:, (table != "").any()]


def means(results: pd.DataFrame) -> pd.DataFrame:
    """The readers' means, or all the rows if there are none."""
    if "reader" not in results or not (averaged := results["reader"] == MEAN).any():
        return results
    return results[averaged]


def auc_table(aucs: pd.DataFrame) -> pd.DataFrame:
    return _table(
        {"Modality" if row.reader else "Score": row.modality, "Reader": row.reader}
        | {"AUC": f"{row.auc:.6f}", **_spread(row), "Variance": f"{row.variance:.8g}"}
        | {"df": _df(row.df), "Negative, positive cases": f"{row.absent}, {row.present}"}
        | {"Missing ratings": str(row.missing or "")}
        for row in aucs.itertuples()
    )


def difference_table(differences: pd.DataFrame) -> pd.DataFrame:
    statistic = "t" if np.isfinite(differences["df"].astype(float)).any() else "z"
    shown = means(differences) if len(differences) > MAX_READERS_ROWS else differences
    return _table(
        {"Pair": f"{row.first} - {row.second}", "Reader": getattr(row, "reader", "")}
        | {"Difference": f"{row.difference:.6f}", **_spread(row), statistic: f"{row.z:.6f}"}
        | {"df": _df(row.df), "p": _p(row.p), "Variance": f"{row.variance:.8g}"}
        for row in shown.itertuples()
    )


def one_shot_table(aucs: pd.DataFrame, differences: pd.DataFrame) -> pd.DataFrame:
    if "one_shot_auc" not in aucs:
        return pd.DataFrame()
    rows = [(row.modality, row.one_shot_auc, row, "") for row in means(aucs).itertuples()] + [
        (f"{row.first} - {row.second}", row.one_shot_difference, row, _p(row.one_shot_p))
        for row in means(differences).itertuples()
    ]
    return _table(
        {"One-shot (iMRMC)": name, "AUC or difference": f"{value:.6f}"}
        | {"SE": f"{row.one_shot_se:.6f}", "Variance": f"{row.one_shot_variance:.8g}"}
        | {"df": _df(row.one_shot_df), "p": p}
        for name, value, row, p in rows
    )


def power_table(power: pd.DataFrame) -> pd.DataFrame:
    return _table(
        {"Pair": f"{row.first} - {row.second}", "Readers": str(row.readers)}
        | {"Cases": str(row.cases), "True difference": f"{row.effect:g}"}
        | {"Power at the 5% level": f"{row.power:.6f}"}
        for row in power.itertuples()
    )


def observer_table(aucs: pd.DataFrame) -> pd.DataFrame:
    return _table(
        {"Observer": row.observer, "AUC": f"{row.auc:.6f}", **_spread(row)}
        | {"Detectability": f"{row.detectability:.3f}", "Settings": row.settings}
        for row in aucs.itertuples()
    )


def rating_notes(
    ratings: Ratings, aucs: pd.DataFrame, differences: pd.DataFrame, fixed: Fixed, method: Method
) -> list[str]:
    own = "DeLong's" if ratings.clusters is None else "Obuchowski's for clustered cases"
    notes = [f"Errors are {own}, and p is two-sided and not corrected for the number of pairs."]
    if len(ratings.readers) > 1:
        notes = [notes[0].replace("Errors", "A reader's errors"), *_method(ratings, fixed, method)]
    notes += ratings.remarks + _missing(ratings)
    if ignored := [name for name in ratings.ignored if name]:
        notes.append(f"Not taken as scores: {', '.join(ignored)}.")
    if low := list(dict.fromkeys(aucs["modality"][aucs["auc"] < 0.5])):
        notes.append(
            f"An AUC below 0.5 is left as it is ({', '.join(low)}): there, higher scores speak "
            "for the negative class."
        )
    if any(
        (abs(table["one_shot_se"] ** 2 - table["one_shot_variance"]) > 1e-12).any()
        for table in (aucs, differences)
        if "one_shot_se" in table
    ):
        notes.append(
            "A one-shot variance estimate is negative, or too large to fit the two AUCs' own, as "
            "an unbiased one can be by chance. Its SE and test are then Obuchowski and Rockette's."
        )
    if len(differences) > MAX_READERS_ROWS and len(ratings.readers) > 1:
        notes.append("Each reader's differences are in the differences.csv that --out writes.")
    return notes


def _method(ratings: Ratings, fixed: Fixed, method: Method) -> list[str]:
    if method == "one-shot":
        return [
            "The means' errors are Gallas's one-shot estimates, with iMRMC's weights and t test. "
            + SCOPES[None]
        ]
    details = "DeLong's covariances" if method == "delong" else "jackknife covariances"
    details += " and Hillis's degrees of freedom" * (not fixed)
    notes = [f"The means' errors are Obuchowski and Rockette's, with {details}. {SCOPES[fixed]}"]
    study = ratings.study(fixed, method)
    if (count := len(ratings.modalities)) > 2 and (np.isfinite(study.aucs).sum(1) > 1).all():
        f, df, p = study.all_equal(fixed)
        notes.append(
            f"The test that all {count} modalities are equal has F = {f:.4f} on {count - 1} and "
            f"{df:.6g} degrees of freedom; its p is {_p(p)}."
        )
    return notes


def _missing(ratings: Ratings) -> list[str]:
    rated = (~np.isnan(ratings.scores)).sum(2)
    if not (missing := ratings.scores.size - rated.sum()):
        return []
    notes = [
        f"{missing:,} of {ratings.scores.size:,} ratings are missing. Each AUC uses the cases that "
        "were rated, which is fair if they are missing by chance."
    ]
    left = [
        f"{reader} in {modality} ({rated[m, r]} rated)"
        for m, modality in enumerate(ratings.modalities)
        for r, reader in enumerate(ratings.readers)
        if (modality, reader) not in ratings.curves
    ]
    if left:
        notes.append(
            f"{len(left)} reading(s) lack two cases of each class, so they have no AUC and are not "
            f"in a mean: {', '.join(left[:MAX_LISTED])}{', …' * (len(left) > MAX_LISTED)}."
        )
    return notes


def stack_note(stacks: "Stacks") -> str:
    counts = " + ".join(str(len(stack)) for stack in stacks.training)
    tested = " + ".join(str(run.stop - run.start) for run in stacks.folds[0].testing)
    text = (
        f"All {counts} images were tested, a fifth at a time, by observers trained on the others."
        if stacks.cross_validated
        else f"Trained on the first {counts} images and tested on the last {tested}."
    )
    text += " The intervals are for these trained observers; more images would raise the AUCs."
    if (near := stacks.neighbours).span > 1:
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
