"""d′ of a lesion in a water cylinder by dense matrices, with none of the project's scan code.

Both solve d′² = pᵀ(F⁻¹ + A K Aᵀ)⁻¹p, where A gives the rays' thicknesses of some small parts of the
body, and K is the texture's covariance between those parts.
"""

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

from idealobs.models.xray.attenuation import mass_attenuation

MATERIALS = ("water", "iodine")


def fisher(exposure, water_mm, halfway):
    """(ray, 2, 2) for a perfect counter, behind the body and `halfway`, half of the lesion."""
    energy, shape = exposure.output.energy_kev, exposure.output.photons
    mu = np.array([mass_attenuation(name, energy) for name in MATERIALS])
    passing = np.exp(-np.outer(water_mm, mu[0]) - halfway @ mu)
    arriving = exposure.photons * shape / shape.sum() * passing
    edges = [0] if exposure.thresholds_kev is None else list(exposure.thresholds_kev)
    total = 0
    for low, high in zip(edges, [*edges[1:], np.inf], strict=True):
        counted = arriving * ((energy >= low) & (energy < high))
        slope = counted @ mu.T
        total = total + slope[:, :, None] * slope[:, None] / counted.sum(1)[:, None, None]
    return total


def _solved(information, chords, contrast, between_rays, covariance):
    signal, weights = np.outer(chords, contrast).ravel(), block_diag(*information)
    system = np.eye(len(signal)) + weights @ np.kron(between_rays, covariance)
    return np.sqrt(signal @ np.linalg.solve(system, weights @ signal))


def _mean_chords(edges_mm, radius_mm):
    """(beam, disk), for centred disks and parallel strips."""
    t = np.minimum(edges_mm[:, None], radius_mm)
    areas = t * np.sqrt(radius_mm**2 - t**2) + radius_mm**2 * np.arcsin(t / radius_mm)
    return np.diff(areas, axis=0) / np.diff(edges_mm)[:, None]


def on_rings(scanner, body_mm, lesion_mm, contrast, covariance, scale_mm):
    """For a centred lesion. All views are alike, so only the texture's ring means matter."""
    radii = [0.0]
    while radii[-1] < body_mm / 2:
        radii.append(radii[-1] + min(0.12 + 0.03 * abs(radii[-1] - lesion_mm / 2), 1.5))
    radii = np.minimum(radii, body_mm / 2)
    middle, turn = (radii[1:] + radii[:-1]) / 2, (np.arange(96) + 0.5) / 96
    gaps = abs(middle[:, None, None] - middle[:, None] * np.exp(1j * np.pi * turn**3))
    rings = np.exp(-gaps / scale_mm) @ (3 * turn**2 / 96)
    source = scanner.source_to_isocentre_mm
    edges = source * np.sin(np.arange(scanner.channels // 2 + 1) * scanner.channel_mm / source)
    edges = edges[: np.searchsorted(edges, body_mm / 2) + 1]
    disks = _mean_chords(edges, radii[1:])
    through = np.diff(disks, axis=1, prepend=0)
    chords = _mean_chords(edges, np.array([lesion_mm / 2]))[:, 0]
    half = np.outer(chords, contrast) / 2
    information = 2 * scanner.views * sum(fisher(e, disks[:, -1], half) for e in scanner.exposures)
    return _solved(information, chords, contrast, through @ rings @ through.T, covariance)


def on_points(scanner, body_mm, lesion_mm, at_mm, contrast, covariance, scale_mm, step_mm=0.6):
    """For a small scan, with a point source. Each point of a grid stands for its square."""
    source, pitch = (
        scanner.source_to_isocentre_mm,
        scanner.channel_mm / scanner.source_to_isocentre_mm,
    )
    axis = step_mm * (np.arange(-100, 100) + 0.5)
    points = (axis + 1j * axis[:, None]).ravel()
    points = points[abs(points) < body_mm / 2]

    def thicknesses(centres, step, fine):
        inner = step * ((np.arange(fine) + 0.5) / fine - 0.5)
        rows = []
        for beta in 2 * np.pi * np.arange(scanner.views) / scanner.views:
            seen = source - (centres + (inner + 1j * inner[:, None]).reshape(-1, 1)) * np.exp(
                -1j * beta
            )
            channel = np.floor(np.angle(seen) / pitch + scanner.channels / 2).astype(int)
            row = np.zeros((scanner.channels, len(centres)))
            np.add.at(
                row, (channel, np.arange(len(centres))), (step / fine) ** 2 / (pitch * abs(seen))
            )
            rows.append(row)
        return np.vstack(rows)

    through = thicknesses(points, step_mm, 5)
    small = lesion_mm / 160 * (np.arange(-80, 80) + 0.5)
    disk = (small + 1j * small[:, None]).ravel()
    chords = thicknesses(disk[abs(disk) < lesion_mm / 2] + complex(*at_mm), lesion_mm / 160, 1).sum(
        1
    )
    view = np.repeat(np.arange(scanner.views), scanner.channels)
    stride = len(scanner.exposures) if scanner.acquisition == "kv-switching" else 1
    information = sum(
        fisher(exposure, through.sum(1), np.outer(chords, contrast) / 2)
        * (view % stride == k % stride)[:, None, None]
        for k, exposure in enumerate(scanner.exposures)
    )
    places = np.c_[points.real, points.imag]
    between = through @ np.exp(-cdist(places, places) / scale_mm) @ through.T
    return _solved(information, chords, contrast, between, covariance)
