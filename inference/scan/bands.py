"""The information about a lesion in each band of spatial frequency, at each angle."""

from typing import NamedTuple

import numpy as np
from scipy.special import j1

from idealobs.inference.scan.lines import Lines
from idealobs.models.scan.scan import Scan
from idealobs.models.scan.scout import ANGLES

MOST_FREQUENCIES = 600


class Bands(NamedTuple):
    """`frequency` per mm, the quadrature's `weight` and the lesion's transform `disk` are
    (frequency, site). `blur` is MTF², and `kept` the information that the texture leaves, both with
    an angle too. `masking` (field, ...) is the ratio of each field's power to the noise's."""

    frequency: np.ndarray
    weight: np.ndarray
    disk: np.ndarray
    blur: np.ndarray
    masking: np.ndarray
    kept: np.ndarray


def disk_transform(frequency: np.ndarray, diameter_mm: np.ndarray) -> np.ndarray:
    return diameter_mm * j1(np.pi * diameter_mm * frequency) / (2 * frequency)


def bands_of(scan: Scan, lines: Lines, diameter_mm: np.ndarray) -> Bands:
    """There are four bands to each ripple of the disk's or the blur's power, and more near zero."""
    fan, aperture = scan.fan, scan.fan.aperture * scan.fan.channel_mm
    step = 1 / (4 * np.maximum(diameter_mm, 2 * aperture + fan.focal_spot_mm))
    highest = np.clip(8 / diameter_mm, 1 / aperture, 60 / aperture)
    k = np.arange(min(int((highest / step).max()) + 8, MOST_FREQUENCIES))[:, None] + 0.5
    frequency = (np.hypot(k, 8) - 8) * step
    weight = k / np.hypot(k, 8) * step * 2 * np.pi / len(ANGLES)
    blur = (lines.share * fan.transfer(frequency[:, None, :, None], lines.distance_mm) ** 2).sum(1)
    power = scan.patient.texture.power(frequency) / frequency
    masking, hidden = lines.strength[:, None] * blur * power[..., None], lines.hidden
    exposed = np.maximum(lines.own - hidden.sum(0), 0)
    kept = blur * (exposed + (hidden[:, None] / (1 + masking)).sum(0))
    return Bands(frequency, weight, disk_transform(frequency, diameter_mm), blur, masking, kept)
