"""The quick route: near the lesion, the scan is taken to be the same everywhere.

With F(θ) the information of the lines through the lesion for each mm and radian, P(f) the lesion's
Fourier transform, S(f) the texture's spectrum and s the contrast,

    d′² = ∫dθ ∫df P(f)² · MTF(f)² · sᵀ [F(θ)⁻¹ + S(f) · MTF(f)² / |f|]⁻¹ s.

It is corrected for the change of F across the lesion, for the end of the texture at the skin, for
the link that this makes between angles, and for the channels' sampling of the lesion. Its error
covers those corrections, the sum over angles, the texture's aliasing, and the signal's strength.
"""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from idealobs.inference.scan.aliasing import folded_lesion, folded_texture
from idealobs.inference.scan.bands import bands_of
from idealobs.inference.scan.consistency import between_angles
from idealobs.inference.scan.corrections import across_lesion, at_skin
from idealobs.inference.scan.lines import GRID, lines_at
from idealobs.inference.scan.results import Detectabilities
from idealobs.models.patients.slices import LesionSite
from idealobs.models.scan.scan import Scan
from idealobs.models.scan.scout import ANGLES

METHOD = "locally Fourier"
SITES_AT_ONCE = 8
# Errors of d′²: the least one, and the doubtful parts of the corrections.
FLOOR, DOUBT_ACROSS, DOUBT_AT_SKIN, DOUBT_BETWEEN = 0.008, 0.2, 0.7, 1.0


def locally_fourier(scan: Scan, sites: Sequence[LesionSite]) -> Detectabilities:
    found = [_detectability(scan, list(some)) for some in batched(sites, SITES_AT_ONCE)]
    d, error = np.concatenate(found, 1)
    return Detectabilities(d, error, (METHOD,) * len(sites))


def _detectability(scan: Scan, sites: list[LesionSite]) -> tuple[np.ndarray, np.ndarray]:
    lines = lines_at(scan, sites)
    diameter = np.array([site.diameter_mm for site in sites])
    bands = bands_of(scan, lines, diameter)
    stationary = np.einsum("fs,fsa->sa", bands.weight * bands.disk**2, bands.kept)
    folded, doubt = folded_lesion(scan, lines, bands, sites)
    factor, unsettled = across_lesion(scan, lines, diameter, stationary)
    by_angle = stationary * factor
    gained, unsettled_at_skin = at_skin(scan, lines, sites, by_angle.sum(1))
    linked = between_angles(scan, lines, sites)
    d_squared = np.maximum(by_angle.sum(1) + gained + linked + folded, 0)
    depth = scan.optical_depth(np.array([site.contrast for site in sites])) * diameter
    views = min(len(beam.views) for beam in scan.beams)
    middle = lines.profile[len(GRID) // 2 - 1 : len(GRID) // 2 + 1, 0, 0].mean(0)
    curvature = (by_angle * (1 - middle / (lines.own + 1e-300))).sum(1)
    error = (
        (FLOOR + depth**2 / 24) * d_squared
        + DOUBT_ACROSS * (abs(by_angle - stationary).sum(1) + 2 * abs(curvature))
        + DOUBT_AT_SKIN * abs(gained)
        + DOUBT_BETWEEN * linked
        + 2 * ((unsettled * stationary).sum(1) + unsettled_at_skin)
        + abs(by_angle[:, ::2].sum(1) - by_angle[:, 1::2].sum(1))
        + 2 * len(ANGLES) * by_angle.std(1) / views
        + doubt
        + folded_texture(scan, lines, bands, sites)
    )
    d = np.sqrt(d_squared)
    return d, error / (2 * d + 1e-300)
