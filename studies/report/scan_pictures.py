"""The report's pictures of a scan: a slice with its lesion, and each scanner's images of it."""

from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Rectangle
from scipy.stats import median_abs_deviation
from threadpoolctl import threadpool_limits

from idealobs.models._core.random_streams import stream
from idealobs.models.patients.decomposition import relative_to_water
from idealobs.models.patients.grids import centres
from idealobs.models.patients.slices import LesionSite, PatientSlice, SliceSites, slice_sites
from idealobs.models.reconstruction.decomposition import Decomposition
from idealobs.models.reconstruction.images import IODINE, Reconstruction
from idealobs.models.scan.scan import Scan, Scanner
from idealobs.models.scan.sinograms import background_thickness, lesion_thickness
from idealobs.studies.report.figures import Picture, panels, picture
from idealobs.studies.report.rendering import short
from idealobs.studies.study import Study

SECTION = "The patient and the images"
SHOWN_SYSTEMS = 6
SHOWN_VIEWS, SHOWN_CHANNELS = 288, 300
IODINE_CUTOFF = 0.3  # cycles a channel
SQUARE_MM, SQUARE_PIXELS = 80, 160
BODY_WINDOW_HU = (-160, 240)
LEAST_HALF_WINDOW = {"70 keV": 50.0, IODINE: 1.0}  # in HU, and in mg/ml
MARK = "#E69F00"


def scan_pictures(study: Study) -> list[Picture]:
    whole: Any = slice_sites(study.task)
    site = shown_site(whole)
    return [slice_picture(whole, site), reconstruction_picture(study, whole, site)]


def shown_site(whole: SliceSites) -> LesionSite:
    """The first site in the slice of middle size."""
    order = np.argsort([one.water_equivalent_mm for one in whole.slices], stable=True)
    return next(site for site in whole.sites if site.slice == order[len(order) // 2])


def plot_slice(axes: Axes, one: PatientSlice, hu: np.ndarray) -> None:
    height, width = np.multiply(one.body.shape, one.pixel_mm / 2)
    axes.imshow(hu, "gray", clim=BODY_WINDOW_HU, extent=(-width, width, height, -height))
    axes.set(xlabel="x (mm)", ylabel="y (mm)")


def _square_mm(site: LesionSite) -> float:
    return float(np.clip(SQUARE_MM, 3 * site.diameter_mm, 25 * site.diameter_mm))


def slice_picture(whole: SliceSites, site: LesionSite) -> Picture:
    one, relative = whole.slices[site.slice], relative_to_water(whole.materials)
    disk, side = site.coverage(one.body.shape, one.pixel_mm), _square_mm(site)
    hu = 1000 * (one.maps @ relative + disk * (site.change[1] @ relative) - 1)
    figure, (body, near) = panels(2, 3.6)
    for axes in body, near:
        plot_slice(axes, one, hu)
    for other in whole.sites:
        if other.slice == site.slice and other is not site:
            body.add_patch(Circle(other.at_mm, other.diameter_mm / 2, fill=False, color=MARK))
    left, top = np.subtract(site.at_mm, side / 2)
    body.add_patch(Rectangle((left, top), side, side, fill=False, color=MARK, linewidth=0.8))
    body.set_title(f"patient {one.patient + 1}")
    contrast = 1000 * site.contrast @ relative
    near.set(xlim=(left, left + side), ylim=(top + side, top), title="the square, enlarged")
    near.images[0].set_clim(_window("70 keV", np.average(hu, weights=disk), contrast))
    figure.colorbar(near.images[0], label="HU at 70 keV")
    sd = 1000 * np.sqrt(abs(relative @ one.texture.covariance @ relative))
    texture = f"Its texture, of {sd:.1f} HU over {one.texture.scale_mm:.2g} mm, is not drawn."
    caption = (
        f"The slice of middle size, with a water-equivalent diameter of "
        f"{one.water_equivalent_mm:.0f} mm. The lesion of {site.diameter_mm:g} mm is in the middle "
        f"of the square, and differs from H0 by {contrast:+.1f} HU at 70 keV. Any circles are the "
        f"slice's other places. {texture if sd else 'It has no texture.'}"
    )
    return picture(SECTION, figure, caption)


def _window(image: str, inside: float, contrast: float, sd: float = 0) -> tuple[float, float]:
    half = max(LEAST_HALF_WINDOW[image], abs(contrast), 3.5 * sd)
    return inside - contrast / 2 - half, inside - contrast / 2 + half


def simulated_images(
    scan: Scan, site: LesionSite, seed: int, at: tuple[np.ndarray, np.ndarray]
) -> dict[str, np.ndarray]:
    """Of one scan of H1. For speed it may have fewer and wider rays, with the noise of each lowered
    to match. Every beam then has all the views, since switching between so few causes streaks."""
    fan, beams, share = scan.lit_fan[0], scan.beams, 1.0
    if fan.views > SHOWN_VIEWS:
        fan, share = fan._replace(views=SHOWN_VIEWS), SHOWN_VIEWS / len(beams[0].views)
        beams = tuple(replace(beam, views=np.arange(SHOWN_VIEWS)) for beam in beams)
    if (joined := round(fan.channels / SHOWN_CHANNELS)) > 1:
        fan = fan._replace(channels=-(-fan.channels // joined), channel_mm=joined * fan.channel_mm)
        share /= joined
    scan = replace(scan, fan=fan, beams=beams)
    thickness = background_thickness(scan, site, stream(seed, "shown texture"))
    thickness = thickness + lesion_thickness(scan, site, 1)
    mean, y = scan.mean(thickness), scan.draw(thickness, stream(seed, "shown noise"))
    decomposition = Decomposition.of(scan)
    lines = decomposition.thickness(mean + (y - mean) * np.sqrt(share))
    kinds = {
        "70 keV": Reconstruction(image=70),
        IODINE: Reconstruction(image=IODINE, cutoff_per_mm=IODINE_CUTOFF / fan.channel_mm),
    }
    return {
        name: kind.of_thickness(decomposition, lines, at)
        for name, kind in list(kinds.items())[: len(decomposition.basis)]
    }


def reconstruction_picture(study: Study, whole: SliceSites, site: LesionSite) -> Picture:
    side, images = _square_mm(site), {}
    x, y = (at + centres(SQUARE_PIXELS, side / SQUARE_PIXELS) for at in site.at_mm)
    for name, system in list(study.imaging.items())[:SHOWN_SYSTEMS]:
        scanner: Any = system.structure(Scanner)
        scan = scanner.scan_of(whole.slices[site.slice], whole.materials)
        with threadpool_limits(1):  # the matrices are small
            images[name] = simulated_images(scan, site, study.seed, (x, y))
    rows = max(map(list, images.values()), key=len)
    columns = len(images)
    figure, axes = panels(len(rows) * columns, min(3.0, 0.3 + 8 / columns), columns=columns)
    radius = np.hypot(x - site.at_mm[0], y[:, None] - site.at_mm[1]) / site.diameter_mm
    for row, line in zip(rows, map(list, batched(axes, columns)), strict=True):
        shown = np.array([own[row] for own in images.values() if row in own])
        inside, around = shown[:, radius < 0.5].mean(), shown[:, (radius > 0.7) & (radius < 2)]
        sd = median_abs_deviation(around, None, scale="normal")
        window = _window(row, inside, inside - np.median(around), sd)
        for panel, (name, own) in zip(line, images.items(), strict=True):
            panel.set(xticks=[], yticks=[], frame_on=False, aspect="equal")
            panel.set_title(short(name) if row == rows[0] else "", wrap=True)
            if row not in own:
                panel.text(0.5, 0.5, "one spectrum:\nno iodine image", ha="center", va="center")
                continue
            drawn = panel.imshow(own[row], "gray", clim=window, extent=(-side / 2, side / 2) * 2)
            for ends in np.outer([1, -1], [1, 1.4]) * site.diameter_mm:
                panel.plot(ends, [0, 0], [0, 0], ends, color=MARK, linewidth=0.8)
        line[0].set_ylabel("iodine (mg/ml)" if row == IODINE else f"HU at {row}")
        figure.colorbar(drawn, ax=line, shrink=0.8, pad=0.02)
    caption = (
        f"That square, {side:g} mm wide, as each scanner shows it at the study's dose, by "
        "decomposition and filtered back-projection. Marks point to the lesion. One spectrum gives "
        "a conventional image, and iodine has a smoother kernel. A large scan is drawn from fewer, "
        "wider rays that hold all of its photons, so these images are softer than its sharpest."
    )
    return picture(SECTION, figure, caption)
