"""What a report leads with: every AUC with its interval, and the dose that matches the best."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from idealobs.observers.base import DATA
from idealobs.studies.areas import RATIOS
from idealobs.studies.matching import Match
from idealobs.studies.report.design_tables import match_table
from idealobs.studies.report.figures import Picture, picture
from idealobs.studies.report.plots import CLASS_COLOURS
from idealobs.studies.report.rendering import short
from idealobs.studies.report.tables import observer_label, shown_rows
from idealobs.studies.verdict import Findings

MAX_ROWS = 40


def interval_picture(summary: pd.DataFrame) -> Picture:
    rows, curve = shown_rows(summary)[:MAX_ROWS], summary.attrs["curve"]
    measures = {"auc": "AUC"} | ({f"{curve}_area": f"{curve.upper()} area"} if curve else {})
    figure = Figure((9, 0.9 + 0.32 * len(rows)), layout="constrained")
    grid = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
    for axes, (name, label) in zip(grid, measures.items(), strict=True):
        for place, row in enumerate(rows):
            colour = CLASS_COLOURS[0] if row["sees"] == DATA else "0.35"
            axes.plot([row[f"{name}_low"], row[f"{name}_high"]], [place] * 2, color=colour, lw=2)
            axes.plot(row[name], place, "o", color=colour, markersize=4)
            if row[f"{name}_basis"] == RATIOS:
                ends = row[f"{name}_counted"] + 1.96 * row[f"{name}_counted_se"] * np.r_[-1, 0, 1]
                axes.plot(ends.clip(0, 1), [place + 0.25] * 3, "|-", color="0.7", lw=0.8, ms=3)
        axes.set(xlabel=f"{label}, with its 95% interval", ylim=(len(rows) - 0.4, -0.6))
        axes.grid(axis="x", color="0.92")
    several = summary["system"].nunique() > 1
    systems = [f"{short(row['system'])}: " * bool(several and row["system"]) for row in rows]
    names = [system + observer_label(row) for system, row in zip(systems, rows, strict=True)]
    grid[0].set_yticks(range(len(rows)), names)
    caption = "Blue observers see only the data, and dark ones are told more."
    if (summary["auc_basis"] == RATIOS).any():
        caption += (
            " An exact observer's area comes from its likelihood ratios. The thin grey bar under "
            "it is the area that counting gives, as a check."
        )
    caption += f" Only the first {MAX_ROWS} results are drawn." * (len(summary) > MAX_ROWS)
    return picture("Results", figure, caption)


def dose_to_match(findings: Findings) -> pd.DataFrame:
    if (found := findings.group("match")) is None:
        return pd.DataFrame()
    rows = found.to_dataframe().sort_values("factor")
    matches = {str(name): Match(*row[list(Match._fields)]) for name, row in rows.iterrows()}
    table = match_table(matches, best := found.attrs["best"])
    if (dose := findings.group("dose")) is not None and best in dose["protocol"]:
        energy = dose.to_dataframe().groupby("protocol")["energy_imparted_nj"].sum()
        needed = rows["factor"] * energy.reindex(rows.index)
        heading = f"Energy imparted, nJ a ray ({best} has {energy[best]:.3g})"
        table[heading] = [f"{nj:.3g}" if 0 < nj < np.inf else "" for nj in needed]
    return table
