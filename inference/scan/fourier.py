"""The quick route: near the lesion, the scan is taken to be the same everywhere.

With F(θ) the information of the lines through the lesion for each mm and radian, P(f) the lesion's
Fourier transform, S(f) the texture's spectrum and s the contrast,

    d′² = ∫dθ ∫df P(f)² · MTF(f)² · sᵀ [F(θ)⁻¹ + S(f) · MTF(f)² / |f|]⁻¹ s.

Two small solves correct it. Its error covers them, the sum over angles, and the aliasing of
channels and views, which the formula ignores.
"""

from collections.abc import Sequence
from itertools import batched

import numpy as np
from scipy.special import j1

from idealobs.inference.scan.corrections import across_lesion, at_skin
from idealobs.inference.scan.lines import Lines, lines_at
from idealobs.inference.scan.results import Detectabilities
from idealobs.models.patients.slices import LesionSite
from idealobs.models.scan.scan import Scan
from idealobs.models.scan.scout import ANGLES, reach_mm

METHOD = "locally Fourier"
SITES_AT_ONCE = 8
MOST_FREQUENCIES = 600
# Errors of d′²: the least one, and the doubtful parts of the two corrections.
FLOOR, DOUBT_ACROSS, DOUBT_AT_SKIN = 0.008, 0.2, 0.7


def locally_fourier(scan: Scan, sites: Sequence[LesionSite]) -> Detectabilities:
    found = [_detectability(scan, list(some)) for some in batched(sites, SITES_AT_ONCE)]
    d, error = np.concatenate(found, 1)
    return Detectabilities(d, error, (METHOD,) * len(sites))


def _detectability(scan: Scan, sites: list[LesionSite]) -> tuple[np.ndarray, np.ndarray]:
    lines = lines_at(scan, sites)
    diameter = np.array([site.diameter_mm for site in sites])
    stationary, aliasing = _stationary(scan, lines, sites, diameter)
    factor, unsettled = across_lesion(scan, lines, diameter, stationary)
    by_angle = stationary * factor
    gained, unsettled_at_skin = at_skin(scan, lines, sites, by_angle.sum(1))
    d_squared = np.maximum(by_angle.sum(1) + gained, 0)
    depth = scan.optical_depth(np.array([site.contrast for site in sites])) * diameter
    views = min(len(beam.views) for beam in scan.beams)
    error = (
        (FLOOR + depth**2 / 24) * d_squared
        + DOUBT_ACROSS * abs(by_angle - stationary).sum(1)
        + DOUBT_AT_SKIN * abs(gained)
        + 2 * ((unsettled * stationary).sum(1) + unsettled_at_skin)
        + abs(by_angle[:, ::2].sum(1) - by_angle[:, 1::2].sum(1))
        + 2 * len(ANGLES) * by_angle.std(1) / views
        + aliasing
    )
    d = np.sqrt(d_squared)
    return d, error / (2 * d + 1e-300)


def _frequencies(scan: Scan, diameter_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(frequency, site): nodes and weights, four to each ripple of P(f)², and more near zero."""
    highest = np.maximum(1 / (scan.fan.aperture * scan.fan.channel_mm), 8 / diameter_mm)
    k = np.arange(min(int(4 * (highest * diameter_mm).max()) + 8, MOST_FREQUENCIES))[:, None] + 0.5
    return (np.hypot(k, 8) - 8) / (4 * diameter_mm), k / np.hypot(k, 8) / (4 * diameter_mm)


def _disk(frequency: np.ndarray, diameter_mm: np.ndarray) -> np.ndarray:
    return diameter_mm * j1(np.pi * diameter_mm * frequency) / (2 * frequency)


def _stationary(
    scan: Scan, lines: Lines, sites: list[LesionSite], diameter: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each angle's part of d′² (site, angle), and by site what aliasing may change."""
    fan, power = scan.fan, scan.patient.texture.power
    frequency, weight = _frequencies(scan, diameter)
    weight = 2 * weight * np.pi / len(ANGLES)
    distance = np.sqrt((lines.share * lines.distance_mm**2).sum(0))
    blur = (lines.share * fan.transfer(frequency[:, None, :, None], lines.distance_mm) ** 2).sum(1)
    hidden, exposed = lines.hidden, np.maximum(lines.own - lines.hidden.sum(0), 0)
    masking = lines.strength[:, None] * blur * (power(frequency) / frequency)[..., None]
    kept = blur * (exposed + (hidden[:, None] / (1 + masking)).sum(0))
    disk = _disk(frequency, diameter)
    parts = np.einsum("fs,fsa->sa", weight * disk**2, kept)

    # Channels fold f onto 1/pitch − f. The lesion's own fold cancels over the views unless it lies
    # near the isocentre. Of the texture's, what the scan cannot resolve acts as noise.
    radius = np.array([np.hypot(*site.at_mm) for site in sites])
    views, sampling = (
        min(len(beam.views) for beam in scan.beams),
        1 / (fan.pitch * distance.mean(1)),
    )
    folded = abs(sampling - frequency) + 1e-9
    mirror = np.transpose(
        [np.interp(*columns) for columns in zip(folded.T, frequency.T, kept.sum(2).T, strict=True)]
    )
    beat = (weight * disk * _disk(folded, diameter) * np.sqrt(kept.sum(2) * mirror)).sum(0)
    coherence = np.minimum(1, np.sqrt(fan.channel_mm / (np.pi**2 * radius + 1e-9)) + 2 / views**0.5)
    strength = lines.strength.mean(-1)[:, None]
    seen = strength * fan.transfer(folded, distance.mean(1)) ** 2 * power(folded) / folded
    # Views fold the lesion's surroundings onto places along the same ray, 1 / (f·Δβ) apart.
    reach = reach_mm(scan.patient) + np.array([radius, -radius])[:, None]
    copies = np.floor(np.maximum(reach, 0) * frequency * 2 * np.pi / views).sum(0)
    own = masking.mean(-1)
    noise = (seen / (1 + seen) + copies * own) / (1 + own)
    exposed_to_it = (blur * hidden[:, None] / (1 + masking)).sum(-1)
    lost = (weight * disk**2 * exposed_to_it * noise / (1 + noise)).sum((0, 1))
    return parts, abs(beat) * coherence + lost
