"""The report's figures for studies of images."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from idealobs.models.measuring import Measurer
from idealobs.models.simulation import Simulator
from idealobs.models.space import PIXELS
from idealobs.models.systems.structures import Blur, Imaging
from idealobs.studies.report import plots
from idealobs.studies.report.figures import MAX_PANELS, Picture, panels, picture, result_name
from idealobs.studies.report.rendering import short
from idealobs.studies.study import Study

SHOWN_SYSTEMS = 4
SHOWN_CHANNELS = 16
MAGNITUDES = " Complex data are shown by their magnitude."
ZERO_FILLED = " Complex data are shown transformed back, which for MRI is the zero-filled image."


def example_pictures(study: Study) -> Iterator[Picture]:
    """Lumps are shown by their noise-free data, so they are left out where there is none."""
    pixels, signal = study.task.h0.space.kind == PIXELS, study.task.signal
    for name, system in list(study.imaging.items())[:SHOWN_SYSTEMS]:
        simulator, images = Simulator(study.task, [system], study.seed), {}
        absent, present = (simulator.draw(truth, 0, 1) for truth in (0, 1))
        if pixels or (measure := Measurer(study.task, system)).law:
            shown = (lambda x: x) if pixels else lambda x: measure.parameters(x)[0]
            first = shown(present.x) - (shown(present.background) if signal else 0)
            seen = "" if pixels else "'s mean data"
            images = {("a signal" if signal else "an H1 object") + seen: first}
            images[f"a background{seen}"] = shown(absent.x)
        whose = "its noisy" if images else "a case's"
        images |= {f"{whose} data (H0)": absent.y[0], "another case's data (H1)": present.y[0]}
        linear = system.structure(Imaging) if system.is_complex else None
        figure, axes = panels(len(images), 2.9, columns=len(images))
        figure.set_figwidth(2.25 * len(images))
        for panel, (title, (image,)) in zip(axes, images.items(), strict=True):
            an_object = pixels and "(H" not in title
            if system.is_complex and not an_object:
                image = linear.adjoint(image[None])[0] if linear else np.linalg.norm(image, axis=-1)
            aspect: Any = "equal" if an_object or linear or system.structure(Blur) else "auto"
            drawn = panel.imshow(image.reshape(-1, image.shape[-1]), cmap="gray", aspect=aspect)
            figure.colorbar(drawn, location="bottom", shrink=0.9).ax.locator_params(nbins=3)
            panel.set(title=title, xticks=[], yticks=[])
        caption = f"The first case of each class, for {short(name)}."
        caption += system.is_complex * (ZERO_FILLED if linear else MAGNITUDES)
        yield picture("Example images", figure, caption)


def channel_pictures(study: Study) -> Iterator[Picture]:
    name = next(iter(study.systems))
    source = study.source(name)
    sets: dict[int, tuple[np.ndarray, list[str]]] = {}
    for observer, own in study.chosen.items():
        if len(source.shape) == 2 and (found := own.channels_for(source)) is not None:
            sets.setdefault(id(found), (found, []))[1].append(observer)
    for channels, users in sets.values():
        label = ", ".join(users)
        shown = channels[:SHOWN_CHANNELS]
        figure, axes = panels(len(shown), 1.15, columns=8)
        plots.plot_channels(axes, shown)
        caption = (
            f"The first {len(shown)} of the {len(channels)} channels of {label}, for {short(name)}."
        )
        yield picture("Channels", figure, caption)


def check_pictures(results: xr.DataTree, checks: list[xr.Dataset]) -> Iterator[Picture]:
    data = results.to_dataset()
    figure, (left, right) = panels(2, 4.2)
    plots.plot_consistency(
        left, right, {result_name(data, row): c for row, c in enumerate(checks[:MAX_PANELS])}
    )
    caption = (
        "For a true likelihood ratio Λ, the left curve is convex and returns to 1, and the right "
        "one tends to 1. Both are ruled by a few extreme cases, so at a high AUC even exact ratios "
        "stray far."
    )
    yield picture("Consistency checks", figure, caption)
    if "history" in results.children:
        history = results["history"].to_dataset().isel(chain_result=slice(MAX_PANELS))
        figure, axes = panels(history.sizes["chain_result"])
        for panel, row in zip(axes, history["chain_result"].values, strict=True):
            plots.plot_history(panel, history.sel(chain_result=row))
            panel.set_title(result_name(data, row))
        axes[0].legend(frameon=False)
        caption = (
            "Each chain on the first image: its draws should look random, and its estimate settle."
        )
        yield picture("Consistency checks", figure, caption)
