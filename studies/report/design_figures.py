"""The report's figures for sweeps, searches and refits."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from idealobs.studies.report.figures import MAX_PANELS, Picture, panels, picture, result_name
from idealobs.studies.report.units import with_unit

MAX_MAPS = 6
LOGARITHMIC = 30  # an axis whose values span more than this factor


def _scale(values: np.ndarray) -> str:
    wide = values.min() > 0 and values.max() > LOGARITHMIC * values.min()
    return "log" if wide and np.median(values) < values.mean() / 1.5 else "linear"


def sweep_pictures(
    results: xr.Dataset,
    names: list[str],
    measure: str = "AUC",
    shared_by_all: str = "random numbers",
) -> Iterator[Picture]:
    """Curves and maps through each result's best point. `auc` holds the `measure`."""
    grid = results[["auc", "auc_low", "auc_high"]].sortby(names)
    rows = range(min(results.sizes["result"], MAX_PANELS))
    peaks = [grid["auc"][row].argmax(names) for row in rows]

    def through(row: int, *free: str) -> xr.Dataset:
        return grid.isel(result=row).isel({k: v for k, v in peaks[row].items() if k not in free})

    figure, axes = panels(len(names), 3.4)
    for panel, name in zip(axes, names, strict=True):
        lines = []
        for row in rows:
            cut = through(row, name)
            lines += panel.plot(cut[name], cut["auc"], "o-", markersize=2.5, linewidth=1.2)
            band = cut[name], cut["auc_low"], cut["auc_high"]
            panel.fill_between(*band, color=lines[-1].get_color(), alpha=0.18, linewidth=0)
        panel.set(xlabel=with_unit(name), ylabel=measure, xscale=_scale(grid[name].values))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.tick_params(which="minor", labelbottom=False)
    labels = [result_name(results, row) for row in rows]
    figure.legend(lines, labels, frameon=False, loc="outside lower center", ncols=3)
    caption = (
        f"Bands are 95% intervals. All points share their {shared_by_all}, so a curve's shape is "
        "known much better than its height."
    )
    held = " The other numbers are held where that result is highest."
    yield picture("Sweep", figure, caption + held * (len(names) > 1))

    ranked = sorted(rows, key=lambda row: (not results["system"][row], -grid["auc"][row].max()))
    every = [
        (row, pair)
        for row in ranked
        for pair in combinations(names, 2)
        if all(through(row, name)["auc"].std() > 1e-12 for name in pair)
    ]
    maps = every[:MAX_MAPS]
    if not maps:
        return
    drawn = grid["auc"][sorted({row for row, _ in maps})]
    shared: dict[str, Any] = {"vmin": drawn.min().item(), "vmax": drawn.max().item()}
    figure, axes = panels(2 * len(maps), 3.2, columns=2)
    for left, right, (row, (x, y)) in zip(axes[::2], axes[1::2], maps, strict=True):
        cut = through(row, x, y).transpose(y, x)
        reach = (cut["auc_high"] - cut["auc_low"]) / 2
        for panel, values, label in (left, cut["auc"], measure), (right, reach, "± (95% interval)"):
            colours = "viridis" if panel is left else "copper_r"
            figure.colorbar(
                panel.pcolormesh(values, cmap=colours, **(shared if panel is left else {})),
                label=label,
            )
            for axis, name in (panel.xaxis, x), (panel.yaxis, y):
                shown = np.arange(cut.sizes[name])[:: -(-cut.sizes[name] // 8)]
                axis.set_ticks(shown + 0.5, [f"{value:.4g}" for value in cut[name].values[shown]])
            panel.set(xlabel=with_unit(x), ylabel=with_unit(y), title=result_name(results, row))
        left.plot(peaks[row][x] + 0.5, peaks[row][y] + 0.5, "r*")
    caption = "The star is the highest point. A blank cell could not be run."
    caption += f" Only the first {MAX_MAPS} maps are drawn." * (len(maps) < len(every))
    yield picture("Sweep", figure, caption + held * (len(names) > 2))


def search_picture(search: xr.Dataset, measure: str) -> Picture:
    figure, axes = panels(search.sizes["number"])
    for panel, name in zip(axes, search["number"].values, strict=True):
        one = search.sel(number=name)
        for allowed, style in (True, "."), (False, "x"):
            some = one.isel(trial=one["allowed"].values == allowed)
            panel.plot(
                some["tried"], some["trial_auc"], style, color="#0072B2" if allowed else "0.6"
            )
        panel.axvline(one["start"].item(), color="0.4", linestyle=":")
        panel.axvline(one["best"].item(), color="#D55E00")
        panel.set(xlabel=with_unit(name), ylabel=measure)
    caption = (
        f"The {search.sizes['trial']} systems that were tried, against each number in turn. The "
        "dotted line is the start, and the solid one the best. A cross is over the tube's limit."
    )
    return picture("Search", figure, caption)


def refit_picture(results: xr.Dataset, refits: xr.Dataset) -> Picture:
    shown = refits.isel(refit_result=np.argsort(-refits["auc"].values[0])[:MAX_PANELS])
    auc, rows, points = (shown[name].values for name in ("auc", "refit_result", "at"))
    figure, (axes,) = panels(1, 3.4)
    axes.plot(auc[1:].T, "o-", color="0.6", markersize=3, linewidth=0.8)
    axes.plot(auc[0], "o-", color="#D55E00")
    names = [
        f"{result_name(results, row)} {at}".strip() for row, at in zip(rows, points, strict=True)
    ]
    axes.set_xticks(range(len(names)), names, rotation=20, horizontalalignment="right")
    axes.set_ylabel("AUC")
    caption = (
        "The study's own fit in colour, and its refits in grey. A rising line is a new ranking."
    )
    return picture("Population", figure, caption)
