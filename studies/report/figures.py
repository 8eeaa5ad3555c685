"""The report's figures, each with its caption."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from idealobs.observers.base import BACKGROUND
from idealobs.observers.statistics.roc import Roc
from idealobs.studies.areas import RATIOS, Area
from idealobs.studies.report import plots
from idealobs.studies.report.rendering import as_png_base64, short
from idealobs.studies.study import Study

MAX_PANELS = 12
DRAWN_CASES = 400_000


class Picture(NamedTuple):
    section: str
    png_base64: str
    caption: str


def panels(
    count: int, height: float = 2.6, share: bool = False, columns: int = 0
) -> tuple[Figure, list[Axes]]:
    columns = columns or (2 if count in (2, 4) else min(count, 3))
    rows = -(-count // columns)
    figure = Figure((9 if columns > 1 else 5.5, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharex=share, sharey=share).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def picture(section: str, figure: Figure, caption: str) -> Picture:
    return Picture(section, as_png_base64(figure), caption)


def result_name(results: xr.Dataset, row: int) -> str:
    """The system and the observer; in a study of one system, only the observer."""
    systems, observer = results["system"].values, results["observer"].values[row]
    sees = results["sees"].values[row] if "sees" in results else None
    told = " (known background)" if sees == BACKGROUND and Area.of(results, row).exact else ""
    system = short(systems[row]) if len(set(systems)) > 1 else ""
    return f"{system}{': ' * bool(system)}{observer}{told}"


def _curve(area: Area, row: pd.Series, name: str) -> Roc:
    """As the summary's area was found, which the legend repeats."""
    drawn = area.ratio_curve() if row[f"{name}_basis"] == RATIOS else area.counted_curve()
    return replace(drawn, auc=row[name])


def rating_pictures(results: xr.Dataset, summary: pd.DataFrame) -> Iterator[Picture]:
    rows = np.argsort(-summary["auc"].to_numpy(), kind="stable")[:MAX_PANELS]
    some = f" Only the {MAX_PANELS} highest results are drawn." * (len(summary) > MAX_PANELS)
    some += " These are the first reader's ratings." if results.sizes["reader"] > 1 else ""
    each = min(half := results.sizes["case"] // 2, DRAWN_CASES // 2)
    thinned = results.isel(case=np.r_[:each, half : half + each])
    truth, log_lr = thinned["truth"].values, thinned["log_lr"].values[:, 0]
    names = [result_name(results, row) for row in rows]
    named = dict(zip(names, rows, strict=True))
    curves = {
        name: _curve(Area.of(thinned, k), summary.iloc[k], "auc") for name, k in named.items()
    }
    figure, (axes, *joint) = panels(1 + ("utility" in results), 4.6 if "utility" in results else 5)
    plots.plot_roc(axes, curves)
    caption = "The higher a curve, the more information is kept."
    if joint:
        kind = results["utility"].attrs["curve"]
        found = {
            name: _curve(area, summary.iloc[k], f"{kind}_area")
            for name, k in named.items()
            if (area := Area.joint(thinned, k))
        }
        if found:
            colours = dict(zip(curves, (line.get_color() for line in axes.lines), strict=False))
            joint[0].set_prop_cycle(color=[colours[name] for name in found])
        plots.plot_roc(joint[0], found, f"{kind.upper()} area")
        joint[0].set_ylabel(
            "fraction detected and located" if kind == "lroc" else "mean utility of true positives"
        )
        caption += " On the right, a true positive counts only as much as its estimate is worth."
    yield picture("ROC curves", figure, caption + some)

    figure, grid = panels(len(rows), 2.3)
    for axes, name, row in zip(grid, names, rows, strict=True):
        plots.plot_histograms(axes, log_lr[row], truth, plots.histogram_bins(log_lr[row]))
        axes.set_title(name + ": all infinite" * bool(np.isinf(log_lr[row]).all()))
    grid[0].legend(frameon=False)
    caption = "Each class's log likelihood ratios, over their central 98%. The scales differ."
    yield picture("Likelihood ratios", figure, caption + some)


def spectrum_pictures(study: Study) -> Iterator[Picture]:
    systems = list(study.rays.items())[:MAX_PANELS]
    if not systems:
        return
    figure, grid = panels(len(systems), share=True)
    for axes, (name, system) in zip(grid, systems, strict=True):
        plots.plot_spectra(axes, {f"{k}": b for k, b in enumerate(system.beams[:MAX_PANELS], 1)})
        for thresholds in system.thresholds_kev[:MAX_PANELS]:
            for threshold in () if thresholds is None else thresholds:
                axes.axvline(threshold, color="0.5", linestyle="--", linewidth=0.8)
        axes.set_title(short(name))
    grid[0].set_ylim(bottom=0)
    caption = "The spectra that enter the patient, by exposure. Dashed lines mark any thresholds."
    yield picture("Spectra", figure, caption)
