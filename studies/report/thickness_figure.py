"""The AUC of one ray against the patient's thickness: which patients carry a result."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from idealobs.models.simulation import Simulator
from idealobs.observers.statistics.roc import roc
from idealobs.studies.report.figures import MAX_PANELS, Picture, picture, result_name
from idealobs.studies.study import Study
from idealobs.studies.summary import swept

MOST_CASES = 200_000  # of each class
FEWEST_CASES = 10  # of each class, in a band with an AUC
BANDS = 10
THIN_TAIL = 0.005  # of the population, that joins the band next to it


def first_point(results: xr.DataTree) -> dict[str, int]:
    """The place on each of a sweep's axes of the first point that was run."""
    if not (axes := swept(results)):
        return {}
    first = np.argwhere(results["refused"].transpose(*axes).values == "")[0]
    return dict(zip(axes, map(int, first), strict=True))


def auc_by_thickness(study: Study, results: xr.DataTree) -> xr.Dataset:
    """`auc`, `low` and `high` along (result, band), and each band's `share`, `start` and `stop`.

    The cases' objects are drawn again from the study's seed. A thickness is the background's, so
    the signal moves no case to another band. For a sweep, `study` is its first point.
    """
    data, count = results.to_dataset().isel(first_point(results)), min(study.cases, MOST_CASES)
    task = study.task.resolved
    simulator, truth = Simulator(task, [], study.seed), np.repeat([0, 1], count)
    water = [name.casefold() == "water" for name in task.variables]
    objects = np.concatenate([simulator.draw(k, 0, count).background for k in (0, 1)])
    thickness = objects[:, water if any(water) else ...].sum(1)
    log_lr = data["log_lr"].isel(reader=0, case=np.r_[:count, study.cases : study.cases + count])
    ends = np.quantile(thickness, [THIN_TAIL, 1 - THIN_TAIL])
    locator = MaxNLocator(int(np.clip(count // 100, 2, BANDS)), steps=[1, 2, 2.5, 5, 10])
    edges = np.asarray(locator.tick_values(*ends))
    bands = np.digitize(thickness, edges[1:-1])
    values = np.full((3, len(log_lr), len(edges) - 1), np.nan)
    for band in range(len(edges) - 1):
        if np.bincount(truth[inside := bands == band], minlength=2).min() >= FEWEST_CASES:
            for row, ratings in enumerate(log_lr.values):
                curve = roc(ratings[inside], truth[inside])
                values[:, row, band] = curve.auc, *curve.interval()
    share = np.bincount(bands, minlength=len(edges) - 1) / len(bands)
    return xr.Dataset(
        {k: (("result", "band"), v) for k, v in zip(("auc", "low", "high"), values, strict=True)}
        | {"share": ("band", share), "start": ("band", edges[:-1]), "stop": ("band", edges[1:])},
        {key: ("result", data[key].values) for key in ("system", "observer")},
        {"of": "water" if any(water) else "all materials"},
    )


def thickness_pictures(study: Study, results: xr.DataTree) -> Iterator[Picture]:
    if not study.rays:
        return
    table = auc_by_thickness(study, results)
    on_objects = table["system"].values == ""
    rows = np.lexsort((-(table["auc"] * table["share"]).sum("band").values, ~on_objects))
    rows, start, width = rows[:MAX_PANELS], table["start"], table["stop"] - table["start"]
    figure = Figure((9, 5.2), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3.5, 1])
    lines = []
    for place, row in enumerate(rows):
        auc, low, high = (table[key].values[row] for key in ("auc", "low", "high"))
        across = start + width * (0.5 + 0.3 * ((place + 0.5) / len(rows) - 0.5))
        style = {"color": "0.15", "linestyle": "--"} if on_objects[row] else {}
        bars = np.maximum([auc - low, high - auc], 0)
        lines.append(top.errorbar(across, auc, bars, marker="o", markersize=3, lw=1.1, **style))
    top.axhline(0.5, color="0.7", linestyle=":", linewidth=1)
    top.set(ylabel="AUC within the band")
    names = [result_name(table, row) for row in rows]
    top.legend(
        lines, names, frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1)
    )
    shares = bottom.bar(start + width / 2, table["share"], 0.96 * width, color="0.75")
    bottom.bar_label(shares, fmt="{:.1%}", fontsize="small")
    bottom.set(xlabel=f"the patient's thickness along the ray: {table.attrs['of']} (mm × g/ml)")
    bottom.set(ylabel="share of rays", xticks=np.r_[start, table["stop"][-1]])
    bottom.yaxis.set_major_formatter(PercentFormatter(1, 0))
    bottom.margins(y=0.25)
    caption = (
        "Each AUC among the cases of one band of thickness, with its 95% interval, and below it "
        "the band's share of the population. Bands that are high and large carry the result. "
        "The thickness leaves out the signal, and the outer bands take in the tails."
    )
    if table["auc"].isnull().any():
        caption += f" A band with fewer than {FEWEST_CASES} cases of a class has no AUC."
    if table.sizes["result"] > MAX_PANELS:
        caption += f" Only {MAX_PANELS} results are drawn."
    yield picture("Patient thickness", figure, caption)
