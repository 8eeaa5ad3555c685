"""Simulated sinograms: the patient, a draw of the texture, the lesion's exact chords, and noise."""

from functools import lru_cache
from itertools import groupby
from math import prod

import numpy as np

from idealobs.models._core.random_streams import stream
from idealobs.models.patients.slices import LesionSite, SliceSites
from idealobs.models.scan.scan import Scan, Scanner
from idealobs.models.scan.texture_grid import TextureGrid, loadings

PIXELS_A_LESION = 8
HELD_SCANS = 2
MAX_VALUES = 500_000_000


def texture_grid(scan: Scan, diameter_mm: float) -> TextureGrid:
    """Its pixels are no wider than a channel, and finer for a small lesion."""
    channel = scan.fan.channel_mm
    pixel = np.clip(diameter_mm / PIXELS_A_LESION, channel / 2, channel)
    return TextureGrid(scan.patient, float(pixel))


def background_thickness(scan: Scan, site: LesionSite, rng: np.random.Generator) -> np.ndarray:
    """(view, channel, material) of the patient with one draw of the texture."""
    if not (root := loadings(scan.patient.texture)).size:
        return scan.thickness
    grid = texture_grid(scan, site.diameter_mm)
    fields = grid.fields(rng.standard_normal((*grid.shape, root.shape[1])))
    return scan.thickness + scan.project(fields, grid.pixel_mm) @ root.T


def lesion_thickness(scan: Scan, site: LesionSite, truth: int) -> np.ndarray:
    return scan.fan.chords(site.at_mm, site.diameter_mm)[..., None] * site.change[truth]


def sinogram(scan: Scan, site: LesionSite, truth: int, rng: np.random.Generator) -> np.ndarray:
    """(view, channel, measurement) for one case of H0 or H1."""
    thickness = background_thickness(scan, site, rng) + lesion_thickness(scan, site, truth)
    return scan.draw(thickness, rng)


def simulated_scans(whole: SliceSites, scanner: Scanner, n: int, seed: int) -> list[np.ndarray]:
    """The x, background, signal and y of `n` cases of H0 and then `n` of H1.

    An object is given by its thicknesses along the rays, and a signal by the number of its site.
    """
    scan_of = lru_cache(HELD_SCANS)(lambda k: scanner.scan_of(whole.slices[k], whole.materials))
    fan, beams = scan_of(0).fan, scan_of(0).beams
    rays, measurements = (fan.views, fan.channels), sum(beam.readout.size for beam in beams)
    most = MAX_VALUES // (2 * prod(rays) * (2 * len(whole.materials) + measurements))
    if not (1 <= n <= most and n == int(n)):
        raise ValueError(f"the number of scans a class must be from 1 to {most:,}, not {n:,}")
    cases = [(truth, k) for truth in (0, 1) for k in range(int(n))]
    chances = [site.weight for site in whole.sites]
    numbers = np.array([stream(seed, "site", *c).choice(len(chances), p=chances) for c in cases])
    x, background = np.empty((2, len(cases), *rays, len(whole.materials)))
    y = np.empty((len(cases), len(beams[0].views), fan.channels, measurements))
    for number, rows in groupby(np.argsort(numbers, stable=True), numbers.__getitem__):
        scan = scan_of((site := whole.sites[number]).slice)
        lesions = [lesion_thickness(scan, site, truth) for truth in (0, 1)]
        for row in rows:
            case = cases[row]
            background[row] = background_thickness(scan, site, stream(seed, "texture", *case))
            x[row] = background[row] + lesions[case[0]]
            y[row] = scan.draw(x[row], stream(seed, "noise", *case))
    return [x, background, numbers[:, None].astype(float), y]
