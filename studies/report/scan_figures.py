"""The figures of a scan study's numbers."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from idealobs.models.patients.decomposition import relative_to_water
from idealobs.models.patients.slices import SliceSites
from idealobs.observers.base import DATA
from idealobs.observers.statistics.site_roc import pooled_detectability
from idealobs.studies.report.design_figures import sweep_pictures
from idealobs.studies.report.figures import MAX_PANELS, Picture, panels, picture
from idealobs.studies.report.lead import MAX_ROWS
from idealobs.studies.report.plots import CLASS_COLOURS
from idealobs.studies.report.rendering import short
from idealobs.studies.report.scan_tables import best_first
from idealobs.studies.report.tables import observer_label
from idealobs.studies.scan.findings import ScanFindings
from idealobs.studies.scan.summary import each_result, roc_of


def leading_picture(findings: ScanFindings) -> Picture:
    rows = best_first(findings.summary)[:MAX_ROWS]
    figure = Figure((9, max(3.4, 0.9 + 0.3 * len(rows))), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1.15, 1))
    for place, row in enumerate(rows):
        colour = CLASS_COLOURS[0] if row["sees"] == DATA else "0.35"
        ends = row["detectability_low"], row["detectability_high"]
        left.plot(ends, [place] * 2, color=colour, lw=2)
        left.plot(row["detectability"], place, "o", color=colour, markersize=4)
    left.set_yticks(range(len(rows)), [f"{short(r['system'])}: {observer_label(r)}" for r in rows])
    left.set(xlabel="d′, with its 95% interval", ylim=(len(rows) - 0.4, -0.6))
    marked = _mark_patients(left, findings, rows)
    widest = max(3 * findings.summary["detectability"].max(), 1.05 * marked)
    left.set_xlim(0, edge := min(left.get_xlim()[1], widest))
    beyond = [place for place, row in enumerate(rows) if row["detectability_high"] > edge]
    left.plot([edge] * len(beyond), beyond, ">", color="0.35", clip_on=False)
    lines, names = [], []
    for name, sites in _scanners(findings).items():
        lines += right.plot(*(roc := roc_of(sites)).curve(), linewidth=1.4)
        names.append(f"{short(name)}: {roc.auc:.3f}")
    right.plot([0, 1], [0, 1], color="0.7", linestyle=":", linewidth=1)
    right.set(xlabel="false-positive fraction", ylabel="true-positive fraction")
    right.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    right.legend(lines, names, title=f"{findings.observer} AUC", frameon=False, loc="lower right")
    caption = (
        "The ROC curve is the population's, with one threshold for all patients and places, and d′ "
        "is that of its area. The scanners share their patients, so their ratios are known better "
        "than these intervals suggest."
    )
    caption += " Each small mark under a bar is one patient's d′." * bool(marked)
    caption += " An arrow shows that an interval runs on beyond the axis." * bool(beyond)
    return picture("Results", figure, caption)


def _mark_patients(axes: Axes, findings: ScanFindings, rows: list[dict]) -> float:
    """Draws each patient's own d′, if there are several, and returns the highest that it drew."""
    if rows[0]["patient_count"] == 1:
        return 0
    results = each_result(findings.results.to_dataset())
    sites = {(row["system"], row["observer"]): own for row, own in results}
    own = [_pooled_by("patient", sites[row["system"], row["observer"]]) for row in rows]
    for place, d in enumerate(own):
        axes.plot(d, [place + 0.27] * len(d), "|", color="0.5", markersize=4, markeredgewidth=0.7)
    return float(np.max(own))


def _pooled_by(label: str, sites: xr.Dataset) -> list[float]:
    """d′ of each patient or slice, in the order of their numbers."""
    groups = sites[[label, "detectability", "weight"]].to_dataframe().groupby(label)
    return [pooled_detectability(*r[["detectability", "weight"]].to_numpy().T) for _, r in groups]


def _scanners(findings: ScanFindings) -> dict[str, xr.Dataset]:
    """The leading observer's sites, for the best few."""
    results = each_result(findings.results.to_dataset())
    own = {row["system"]: sites for row, sites in results if row["observer"] == findings.observer}
    return {name: own[name] for name in findings.ranked["system"][:MAX_PANELS]}


def curve_picture(findings: ScanFindings, curves: xr.Dataset, diameter_mm: float) -> Picture:
    points, scanners = curves.to_dataframe().sort_values("factor"), _scanners(findings)
    doses = findings.ranked.set_index("system")["ctdi_vol_mgy"]
    several = len(np.unique(next(iter(scanners.values()))["slice"])) > 1
    figure, axes = panels(2 + several, 3.6)
    lines = []
    for name, sites in scanners.items():
        own = points[points["scanner"] == name]
        units = {"dose": doses[name] if doses.notna().all() else 1, "size": diameter_mm}
        for panel, (varied, unit) in zip(axes, units.items(), strict=False):
            line = _band(panel, own[own["varied"] == varied], unit)
        lines.append(line)
        if several:
            sizes = sites["water_equivalent_mm"].groupby(sites["slice"]).first()
            axes[2].plot(sizes, _pooled_by("slice", sites), "o", markersize=3.5)
    dose = "CTDIvol (mGy)" if doses.notna().all() else "multiple of the dose"
    labels = dose, "lesion's diameter (mm)", "water-equivalent diameter (mm)"
    for panel, label in zip(axes, labels, strict=False):
        panel.set(xlabel=label, ylabel=f"{findings.observer} d′")
        panel.set_ylim(bottom=0)
    names, handles = list(map(short, scanners)), cast(Any, lines)
    figure.legend(
        handles, names, frameon=False, loc="outside lower center", ncols=min(len(names), 5)
    )
    caption = (
        "The curves come from the quick route at a few places in each slice, scaled to pass "
        "through the run's own values. Bands are their numerical errors. The tube has no limit."
    )
    caption += " Each dot on the right is one slice." * several
    return picture("Dose, lesion size and patient size", figure, caption)


def _band(axes: Axes, points: pd.DataFrame, unit: float) -> object:
    x, d = points["factor"] * unit, points["pooled"]
    (line,) = axes.plot(x, d, "o-", markersize=3, linewidth=1.2)
    ends = (d * np.exp(sign * points["relative_error"].clip(upper=1)) for sign in (-1, 1))
    axes.fill_between(x, *ends, color=line.get_color(), alpha=0.18, linewidth=0)
    return line


def map_picture(mapped: xr.Dataset, whole: SliceSites | None, observer: str) -> Picture:
    figure, (axes,) = panels(1, 3.8)
    d = mapped["mapped"]
    cells = axes.pcolormesh(d["column_mm"], d["row_mm"], d, shading="nearest")
    figure.colorbar(cells, label=f"{observer} d′")
    if whole:
        one = whole.slices[mapped.attrs["slice"] - 1]
        density = one.maps @ relative_to_water(whole.materials)
        axes.contour(*one.centres_mm, density, [0.5, 1.25], colors="0.1", linewidths=0.5)
    axes.set(xlabel="x (mm)", ylabel="y (mm)", aspect="equal")
    axes.invert_yaxis()
    caption = (
        f"{short(mapped.attrs['scanner'])}, in patient {mapped.attrs['patient']}, by the "
        "quick route. The lesion has the same contrast and the same texture everywhere. Lines mark "
        "the skin, gas and bone."
    )
    return picture("A map of d′", figure, caption)


def scan_sweep_pictures(findings: ScanFindings) -> Iterator[Picture]:
    axes, data = findings.summary.attrs["swept"], findings.results.to_dataset()
    pairs = zip(data["system"].values, data["observer"].values, strict=True)
    numbers = {pair: k for k, pair in enumerate(pairs)}
    rows = findings.summary.assign(
        result=[numbers[pair] for pair in findings.summary.set_index(["system", "observer"]).index]
    )
    columns = {f"detectability{end}": f"auc{end}" for end in ("", "_low", "_high")}
    grid = rows.set_index(["result", *axes])[list(columns)].rename(columns=columns).to_xarray()
    grid = grid.drop_vars("result").assign_coords(system=data["system"], observer=data["observer"])
    return sweep_pictures(grid, axes, "d′", "patients and places")
