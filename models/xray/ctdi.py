"""CTDIvol, from photon transport in the PMMA phantoms.

The dose is linear in the photons that leave the tube at each energy and fan angle. A table of it
is made once for a phantom and a geometry, and a spectrum or a bowtie only weights that table.
As the source goes round, a peripheral rod sees the mean over its ring, which is tallied whole.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from idealobs.models.xray._cache import on_disk
from idealobs.models.xray.attenuation import air_kerma_ugy_mm2, material
from idealobs.models.xray.cross_sections import STEP_KEV
from idealobs.models.xray.transport import Body, attenuation_per_mm, edition, transport
from idealobs.models.xray.tube import Spectrum

PMMA_G_ML = 1.19
ROD_MM, ROD_RADIUS_MM, ROD_DEPTH_MM = 100.0, 5.0, 10.0
CORE_MM = 15.0  # the central rod is tallied to this radius, within which the dose is level
ANGLES, PHOTONS = 64, 2**17  # across half the fan; at each energy
NODES_KEV = 5 * 1.15 ** np.arange(37)

type Bowtie = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Setup(NamedTuple):
    diameter_mm: float
    length_mm: float
    source_to_isocentre_mm: float
    collimation_mm: float  # at the isocentre


class Rods(NamedTuple):
    """Means over the central rod and over a peripheral one, for a source that goes round."""

    air_kerma_ugy: np.ndarray
    absorbed_kev: np.ndarray


def ctdi_vol_mgy_per_mas(
    output: Spectrum,
    bowtie: Bowtie | None = None,
    *,
    source_to_isocentre_mm: float = 595,
    collimation_mm: float = 40,
    phantom_cm: int = 32,
) -> float:
    """For one mAs in a rotation, at a pitch of 1, with no beam beyond the stated collimation.

    `output` is in photons per mAs and mm² at 1 m, before the bowtie. `bowtie` gives the
    transmission, as (angle, energy), for fan angles in radians and energies in keV.
    """
    if phantom_cm not in (16, 32):
        raise ValueError(f"the CTDI phantoms are 16 and 32 cm wide, not {phantom_cm:g}")
    setup = Setup(10.0 * phantom_cm, 150.0, float(source_to_isocentre_mm), float(collimation_mm))
    centre, periphery = rod_doses(setup, output, bowtie).air_kerma_ugy * 1000**2
    return float((centre + 2 * periphery) / 3 * ROD_MM / min(collimation_mm, ROD_MM) / 1000)


def rod_doses(setup: Setup, spectrum: Spectrum, bowtie: Bowtie | None = None) -> Rods:
    """With the spectrum's photons in each steradian."""
    from scipy.interpolate import CubicSpline

    if not setup.source_to_isocentre_mm > setup.diameter_mm / 2:
        raise ValueError("the source must be outside the CTDI phantom")
    if not 0 < setup.collimation_mm <= setup.source_to_isocentre_mm / 2:
        raise ValueError("the collimation must be positive, and at most half the source's distance")
    energy, photons = (a[spectrum.photons > 0] for a in (spectrum.energy_kev, spectrum.photons))
    angles = (np.arange(-4 * ANGLES, 4 * ANGLES) + 0.5) / (4 * ANGLES) * _half_fan(setup)
    passing = np.ones((len(angles), 1)) if bowtie is None else bowtie(angles, energy)
    left, right = np.split(passing * photons, 2)
    sent = (left[::-1] + right).reshape(ANGLES, 4, -1).mean(1)

    first, last = np.searchsorted(NODES_KEV, energy[[0, -1]])
    nodes = NODES_KEV[max(first - 2, 0) : last + 2]
    table = np.array([_half_fan_doses(setup, float(node), edition()) for node in nodes])
    doses = CubicSpline(np.log(nodes), table)(np.log(energy.clip(NODES_KEV[0], None)))
    doses *= (energy >= NODES_KEV[0])[:, None, None, None]  # softer photons reach no rod
    return Rods(*np.einsum("eqra,ae->qr", doses, sent).clip(0))


def _half_fan(setup: Setup) -> float:
    return np.arcsin(setup.diameter_mm / 2 / setup.source_to_isocentre_mm)


@cache
@on_disk
def _half_fan_doses(setup: Setup, energy_kev: float, edition: str) -> np.ndarray:
    """(quantity, rod, angle): for one photon a steradian, in each of the fan's `ANGLES` sectors."""
    from scipy.stats.qmc import Sobol

    diameter, length, source, collimation = setup
    across, along, depth = Sobol(3, rng=int(1000 * energy_kev)).random(PHOTONS).T
    steepest = np.sin(np.arctan(collimation / 2 / source))
    angle, rise = across * _half_fan(setup), (2 * along - 1) * steepest
    level = np.sqrt(1 - rise**2)
    direction = np.c_[level * np.cos(angle), level * np.sin(angle), rise]
    half_chord = np.sqrt((diameter / 2) ** 2 - (source * np.sin(angle)) ** 2)
    reach = (source * np.cos(angle) - half_chord * (1 - 1e-9)) / level
    entry = [-source, 0, length / 2] + reach[:, None] * direction

    # At another density, the same transport takes place on another scale.
    scale = PMMA_G_ML / material("pmma").density_g_ml
    body = Body(("pmma",), (scale * length,), scale * diameter / 2)
    hits = transport(body, energy_kev, scale * entry, direction, -np.log1p(-depth))
    x, y, z = hits.place_mm.T / scale
    radius, ring = np.sqrt(x * x + y * y), diameter / 2 - ROD_DEPTH_MM
    near = (radius < CORE_MM) | (abs(radius - ring) < ROD_RADIUS_MM)
    near = np.flatnonzero(near & (abs(z - length / 2) < ROD_MM / 2))
    radius = radius[near]
    # The share of the circle through a collision that lies within a rod.
    arc = np.arccos(((radius**2 + ring**2 - ROD_RADIUS_MM**2) / (2 * radius * ring)).clip(-1, 1))
    shares = (radius < CORE_MM) * (ROD_RADIUS_MM / CORE_MM) ** 2, arc / np.pi

    # A collision scores what one at its energy does on average, which is far less noisy.
    step = (hits.before_kev / STEP_KEV + 0.5).astype(int)
    left = np.bincount(step, hits.left_kev) / np.maximum(np.bincount(step), 1)
    grid = np.maximum(STEP_KEV * np.arange(len(left)), 1)
    kerma = air_kerma_ugy_mm2(grid) / (scale * attenuation_per_mm("pmma", grid))
    scores = np.array([kerma / (np.pi * ROD_RADIUS_MM**2 * ROD_MM), left])[:, step[near]]
    sector = np.int64(across[hits.photon[near]] * ANGLES)
    steradians = _half_fan(setup) * 2 * steepest / PHOTONS
    return steradians * np.array(
        [[np.bincount(sector, s * w, ANGLES) for w in shares] for s in scores]
    )
