"""Simulated sinograms: the patient, a draw of the texture, the lesion's exact chords, and noise."""

import numpy as np

from idealobs.models.patients.slices import LesionSite
from idealobs.models.scan.scan import Scan
from idealobs.models.scan.texture_grid import TextureGrid, loadings

PIXELS_A_LESION = 8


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
