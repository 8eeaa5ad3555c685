"""The report's figures of a population, and of how it was fitted."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from idealobs.models.objects.components import Components
from idealobs.models.simulation import Simulator
from idealobs.studies.report import plots
from idealobs.studies.report.figures import Picture, panels, picture
from idealobs.studies.report.held_out_figure import held_out_pictures
from idealobs.studies.report.thickness_figure import thickness_pictures
from idealobs.studies.study import Study
from idealobs.studies.verdict import Findings

SHOWN_OBJECTS = 4000
SHOWN_VARIABLES = 5
SAMPLE_COLOUR = "#009E73"


def patient_pictures(study: Study | None, findings: Findings) -> list[Picture]:
    """Which patients carry the results, and whether a fit carries over to new ones."""
    if study is None:
        return []
    return [*thickness_pictures(study, findings.results), *held_out_pictures(study, findings)]


def population_pictures(study: Study, sources: list[xr.Dataset | None]) -> Iterator[Picture]:
    """`sources` has what each class was fitted to, if anything."""
    task = study.task
    spectral = bool(study.rays)
    labels = [f"{name} (mm × g/ml)" if spectral else name for name in task.variables]
    simulator = Simulator(task, [], study.seed)
    classes = [simulator.draw(truth, 0, SHOWN_OBJECTS).x for truth in (0, 1)]
    for source, population, x in zip(sources, task.populations, classes, strict=True):
        if source is not None:
            if "density_g_ml" in source:
                yield _maps_picture(source)
            yield _fit_picture(source, population.structure(Components), x, labels)
    shown = [0, -1 if task.agents else 1]
    figure, grid = panels(2, 3.4, share=True)
    for truth, (axes, x) in enumerate(zip(grid, classes, strict=True)):
        if len(labels) == 1:
            bins = plots.histogram_bins(*(x[:, 0] for x in classes))
            axes.hist(x[:, 0], bins, color=plots.CLASS_COLOURS[truth])
        else:
            axes.plot(*x.T[shown], ".", color=plots.CLASS_COLOURS[truth], markersize=1.5, alpha=0.6)
            parts = task.populations[truth].structure(Components)
            if parts and parts.amplitude is None and not task.agents:
                plots.plot_components(axes, parts)
        axes.set(
            title=f"H{truth}",
            xlabel=labels[0],
            ylabel=labels[shown[1]] if len(labels) > 1 else "objects",
        )
    caption = (
        f"{SHOWN_OBJECTS:,} objects of each class"
        f"{', in two of their variables' if len(labels) > 2 else ''}."
    )
    if task.h0.structure(Components) and not task.agents:
        caption += " An ellipse holds 95% of one normal component."
    yield picture("Population", figure, caption)


def _maps_picture(source: xr.Dataset) -> Picture:
    names = source["quantity"].values[:SHOWN_VARIABLES]
    figure, grid = panels(len(names), 3)
    extent = (*source["column_mm"].values[[0, -1]], *source["row_mm"].values[[-1, 0]])
    for axes, name in zip(grid, names, strict=True):
        density = source["density_g_ml"].sel(quantity=name).values
        unit, scale = ("g/ml", 1) if density.max() > 0.2 else ("mg/ml", 1000)
        top = np.quantile(scale * density, 0.995)
        image = axes.imshow(scale * density, cmap="gray", extent=extent, vmax=top)
        figure.colorbar(image, location="bottom", shrink=0.6, label=f"{name} ({unit})")
        if "sites" in source:
            outlined = source["column_mm"], source["row_mm"], source["sites"]
            axes.contour(*outlined, [0.5], colors=plots.CLASS_COLOURS[1], linewidths=0.7)
        axes.set_axis_off()
    images = source.attrs["images"]
    rays = (
        f"Each ray passes through a lesion placed uniformly in {source['sites'].attrs['about']}, "
        "which is outlined."
        if "sites" in source
        else f"All rays through at least {source.attrs['min_water_mm']:g} mm of the patient count "
        "equally, as in Xu and Noo's study, including those that no lesion would lie on."
    )
    caption = (
        f"The material maps of {'the slice' if images == 1 else f'one of {images} slices'}. "
        f"{rays} {source.attrs['maps']}"
    )
    return picture("Population", figure, caption)


def _fit_picture(
    source: xr.Dataset, parts: Components | None, drawn: np.ndarray, labels: list[str]
) -> Picture:
    samples = source["samples"].values
    shown, joint = min(samples.shape[1], SHOWN_VARIABLES), samples.shape[1] > 1
    figure, grid = panels(joint + shown + ("held_out" in source), 2.8)
    if joint:
        grid[0].plot(*samples.T[:2], ".", color=SAMPLE_COLOUR, markersize=1.5, alpha=0.6)
        grid[0].set(xlabel=labels[0], ylabel=labels[1])
        if parts:
            plots.plot_components(grid[0], parts)
    for k, axes in enumerate(grid[joint : joint + shown]):
        bins = plots.histogram_bins(samples[:, k])
        axes.hist(samples[:, k], bins, density=True, color=SAMPLE_COLOUR, alpha=0.5)
        axes.hist(drawn[:, k], bins, density=True, histtype="step", color="0.15")
        axes.set(xlabel=labels[k], ylabel="density")
    caption = (
        f"{source.attrs['fit']}, in black, and some of the {source.attrs['fitted']:,} samples that "
        "it was fitted to."
    )
    if "held_out" in source:
        loss = source["held_out"] - source["held_out"].max()
        grid[-1].errorbar(
            source["candidate"], loss, source["held_out_se"], marker="o", color="0.15"
        )
        grid[-1].axvline(source.attrs["components"], color=plots.CLASS_COLOURS[1])
        grid[-1].set(xlabel="components", ylabel="held-out log density, less the best")
        caption += (
            f" That number is the smallest that does as well as any, within one standard error, on "
            f"held-out {source.attrs['groups']}."
        )
    return picture("Population", figure, caption)
