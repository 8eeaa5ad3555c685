"""What an observer gains because the projections of a bounded texture must agree with each other.

An endless texture can imitate a lesion in another way at each angle. One that ends at a distance r
has no angular harmonics above 2π·f·r at the frequency f. That matters when the imitation would have
to change with the angle, as when one spectrum is hardened more in some views than in others.
"""

import numpy as np

from idealobs.inference.scan.bands import disk_transform
from idealobs.inference.scan.corrections import seen_power
from idealobs.inference.scan.lines import Lines
from idealobs.models.patients.slices import LesionSite
from idealobs.models.scan.scan import Scan
from idealobs.models.scan.scout import ANGLES, skin_of

BANDS = 10  # each has two more of the even harmonics than the one before
SECTORS = 16

_WAVES = np.exp(2j * np.outer(ANGLES, np.arange(1, BANDS))).view(float)
_HARMONICS = np.c_[np.ones(len(ANGLES)), np.sqrt(2) * _WAVES]
_PRODUCTS = _HARMONICS[:, :, None] * _HARMONICS[:, None] / len(ANGLES)


def between_angles(scan: Scan, lines: Lines, sites: list[LesionSite]) -> np.ndarray:
    """By site, the gain in d′²."""
    if not (fields := len(lines.strength)):
        return np.zeros(len(sites))
    strength, overlap = (np.moveaxis(a, 0, -1) for a in (lines.strength, lines.overlap))
    between = (lines.turn * strength[..., None, :]) @ lines.turn.mT
    gram = np.tensordot(between, _PRODUCTS, (1, 0)).transpose(0, 3, 1, 4, 2)
    gram = gram.reshape(len(sites), *[fields * len(_HARMONICS.T)] * 2)
    b = (_HARMONICS.T @ np.matvec(lines.turn, overlap) / len(ANGLES)).reshape(len(sites), -1, 1)

    width = 1 / (np.pi * np.array([_reach_mm(scan, site) for site in sites]))
    frequency = width * (np.arange(BANDS)[:, None] + 0.5)
    power = seen_power(scan, frequency)[..., None, None]
    lost = (overlap**2 * power / (1 + power * strength)).sum(-1).mean(-1)
    for band, size in enumerate(fields * (2 * np.arange(BANDS) + 1)):
        system = np.eye(size) / power[band] + gram[:, :size, :size]
        lost[band] -= (b[:, :size].mT @ np.linalg.solve(system, b[:, :size]))[:, 0, 0]
    disk = disk_transform(frequency, np.array([site.diameter_mm for site in sites]))
    seen = disk * scan.fan.transfer(frequency, scan.fan.source_mm)
    return 2 * np.pi * width * (seen**2 * np.maximum(lost, 0)).sum(0)


def _reach_mm(scan: Scan, site: LesionSite) -> float:
    """The median, over the lines through a site, of the distance to the nearer end of the body."""
    skin, nearest = skin_of(scan.patient) - complex(*site.at_mm), np.full(SECTORS, np.inf)
    np.minimum.at(
        nearest, (np.angle(skin) / np.pi * SECTORS % SECTORS).astype(int) % SECTORS, abs(skin)
    )
    return max(float(np.median(nearest[np.isfinite(nearest)])), site.diameter_mm / 2)
