"""The report on sets of stacks: the AUC against dose, and the paired differences."""

from functools import partial
from importlib.metadata import version

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from idealobs.studies.report.analysis_page import MAX_ROWS, Drawing
from idealobs.studies.report.rendering import rendered, short
from idealobs.studies.stack_sets import MEAN, StackComparison
from idealobs.studies.verdict import SIGNIFICANCE, listed, with_error

MAX_PANELS, COLUMNS = 12, 3
NOTES = [
    "Each observer is trained and tested anew for every insert and pair of stacks, and never rates "
    "an image that trained it. With under 100 images a class, each fifth is tested in turn.",
    "The intervals are for the observers as trained. With few images they are wide, and the AUCs "
    "are lower than more images would give.",
    "Images are paired by their order in the stacks. That sharpens a difference where two "
    "reconstructions share their scans, and does no harm where they do not.",
    "In the table, p is two-sided and not corrected for the number of pairs.",
]


def _p(p: float) -> str:
    return "< 0.0001" if p < 1e-4 else f"{p:.4f}"


def auc_table(summary: pd.DataFrame) -> pd.DataFrame:
    """A row for each observer and condition, and a column for each insert."""
    labels = ["observer", "reconstruction", "dose"]
    return pd.DataFrame(
        {"Observer": observer, "Reconstruction": reconstruction, "Dose": f"{dose:g}"}
        | {row.insert: with_error(row.auc, row.auc_se, 3) for row in rows.itertuples()}
        for (observer, reconstruction, dose), rows in summary.groupby(labels, sort=False)
    )


def difference_table(differences: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Observer": row.observer,
            "Insert": row.insert,
            "First": f"{row.first} at {row.first_dose:g}",
            "Second": f"{row.second} at {row.second_dose:g}",
            "AUC difference ± SE": with_error(row.difference, row.se, 3),
            "95% interval": f"{row.low:.3f} to {row.high:.3f}",
            "p": _p(row.p),
        }
        for row in differences.itertuples()
    )


def _overall(table: pd.DataFrame) -> pd.DataFrame:
    """The first observer's rows for the mean of the inserts, or for the only one."""
    table = table[table["observer"].isin(table["observer"][:1])]
    return table[table["insert"] == MEAN] if (table["insert"] == MEAN).any() else table


def between_reconstructions(differences: pd.DataFrame) -> pd.DataFrame:
    return differences[differences["first"] != differences["second"]]


def headline(comparison: StackComparison) -> str:
    aucs = _overall(comparison.summary)
    best = aucs.loc[aucs["auc"].idxmax()]
    words = (
        f"The {best['observer']} AUC{', averaged over the inserts,' * (best['insert'] == MEAN)} is "
        f"highest for {best['reconstruction']} at dose {best['dose']:g}: "
        f"{with_error(best['auc'], best['auc_se'], 3)}."
    )
    if (pairs := _overall(between_reconstructions(comparison.differences))).empty:
        return words
    leads = [
        "{} beats {} at dose {:g}".format(
            *(row.first, row.second)[:: int(np.sign(row.difference))], row.first_dose
        )
        for row in pairs[pairs["p"] * len(pairs) < SIGNIFICANCE].itertuples()
    ]
    found = listed(leads) if leads else "no two reconstructions differ at any one dose"
    return f"{words} At the {SIGNIFICANCE:.0%} level, corrected for {len(pairs)} pair(s), {found}."


def _draw_against_dose(figure: Figure, rows: pd.DataFrame, inserts: list[str]) -> None:
    columns = min(len(inserts), COLUMNS)
    grid = figure.subplots(-(-len(inserts) // columns), columns, squeeze=False, sharey=True).ravel()
    nudge = 0.012 * np.ptp(rows["dose"])  # so that the bars do not hide each other
    for axes, insert in zip(grid, inserts, strict=False):
        groups, lines = rows[rows["insert"] == insert].groupby("reconstruction", sort=False), []
        for k, (_, own) in enumerate(groups):
            own = own.sort_values("dose")
            bars = abs(own[["auc_low", "auc_high"]].to_numpy().T - own["auc"].to_numpy())
            doses = own["dose"] + nudge * (k - (len(groups) - 1) / 2)
            lines.append(axes.errorbar(doses, own["auc"], bars, marker="o", elinewidth=0.8))
        axes.axhline(0.5, color="0.6", linewidth=0.8, linestyle="--")
        axes.set(title=short(insert), xlabel="dose")
    for unused in grid[len(inserts) :]:
        unused.remove()
    grid[0].set_ylabel("AUC")
    grid[0].legend(lines, [short(str(name)) for name, _ in groups], frameon=False)


def comparison_page(comparison: StackComparison) -> str:
    summary, differences, drawings = comparison.summary, comparison.differences, []
    inserts = list(dict.fromkeys(summary["insert"]))
    shown = inserts[-MAX_PANELS:]
    for observer, rows in summary.groupby("observer", sort=False):
        size = 3 + 2 * min(len(shown), COLUMNS), 2.9 * -(-len(shown) // COLUMNS)
        caption = f"The AUC of {observer} against dose, with 95% intervals."
        caption += f" These are the last {MAX_PANELS} inserts." * (len(inserts) > MAX_PANELS)
        draw = partial(_draw_against_dose, rows=rows, inserts=shown)
        drawings.append(Drawing(draw, size, caption))
    across = between_reconstructions(differences)
    counts = summary["reconstruction"].nunique(), summary["dose"].nunique()
    return rendered(
        "analysis.html",
        headline=headline(comparison),
        scope="{} reconstruction(s) · {} dose(s) · {} insert(s)".format(
            *counts, len(set(inserts) - {MEAN})
        ),
        version=version("idealobs"),
        intervals=drawings,
        curves=None,
        notes=NOTES,
        tables={
            "AUC ± SE": auc_table(summary),
            "Paired differences between reconstructions": difference_table(across),
            "Paired differences between doses": difference_table(differences.drop(across.index)),
        },
        max_rows=MAX_ROWS,
    )
