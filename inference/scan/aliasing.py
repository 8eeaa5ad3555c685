"""What the spacing of a scan's channels and views does to d′², at each site."""

import numpy as np

from idealobs.inference.scan.bands import Bands, disk_transform
from idealobs.inference.scan.lines import Lines
from idealobs.models.patients.slices import LesionSite
from idealobs.models.scan.scan import Scan
from idealobs.models.scan.scout import reach_mm

DOUBT = 0.4  # of a correction that takes the views to be alike


def folded_lesion(
    scan: Scan, lines: Lines, bands: Bands, sites: list[LesionSite]
) -> tuple[np.ndarray, np.ndarray]:
    """A correction, and its error. The channels fold the lesion's transform at 1/spacing ± f onto
    f. That cancels over the views, unless the lesion keeps its place among the channels, as it does
    near the isocentre."""
    fan, distance = scan.fan, lines.distance_mm.mean((0, 2))
    diameter, sampling = np.array([s.diameter_mm for s in sites]), 1 / (fan.pitch * distance)
    views, (x, y) = scan.beams[0].views, np.transpose([site.at_mm for site in sites])[..., None]
    place = (fan.seen_from(x, y, fan.view_angles[views])[0] - fan.fan_angles[0]) / fan.pitch
    steady = np.cos(2 * np.pi * place).mean(1)

    frequency = np.minimum(bands.frequency, sampling / 2)
    sources = sampling + np.reshape([-1, 1], (2, 1, 1)) * frequency
    folds = disk_transform(sources, diameter) * fan.transfer(sources, distance)
    weight, kept = bands.weight * (bands.frequency < sampling / 2), (bands.kept / bands.blur).sum(2)
    direct = bands.disk * fan.transfer(frequency, distance)
    beat = 2 * (weight * kept * direct * folds.sum(0)).sum(0)
    # A steady fold also has the masking of the band that it falls in, and not its own.
    moved = (weight * (kept * folds.sum(0) ** 2 - lines.own.sum(1) * (folds**2).sum(0))).sum(0)
    unsteady = np.minimum(np.sqrt(fan.channel_mm / np.hypot(x, y + 1e-9)[:, 0]) / np.pi, 1)
    doubt = DOUBT * (abs(beat) * np.maximum(unsteady, abs(steady)) + abs(moved) * unsteady**2)
    # A lesion that is smaller than a channel has further folds.
    return steady * beat + steady**2 * moved, doubt * (1 + (diameter * sampling < 1))


def folded_texture(scan: Scan, lines: Lines, bands: Bands, sites: list[LesionSite]) -> np.ndarray:
    """What may be lost to texture that is folded into each band, where it acts as noise.

    Channels fold 1/spacing − f onto f, and what the scan resolves of that does no harm. Views fold
    in the texture from places along the same ray that are 1 / (f·Δβ) apart.
    """
    fan, distance = scan.fan, lines.distance_mm.mean((0, 2))
    source = abs(1 / (fan.pitch * distance) - bands.frequency) + 1e-9
    power = fan.transfer(source, distance) ** 2 * scan.patient.texture.power(source) / source
    seen, own = lines.strength.mean(-1)[:, None] * power, bands.masking.mean(-1)
    radius = np.array([np.hypot(*site.at_mm) for site in sites])
    reach = np.maximum(reach_mm(scan.patient) + np.array([radius, -radius])[:, None], 0)
    copies = np.floor(reach * bands.frequency * 2 * np.pi / len(scan.beams[0].views)).sum(0)
    noise = (seen / (1 + seen) + copies * own) / (1 + own)
    at_risk = (bands.blur * lines.hidden[:, None] / (1 + bands.masking)).sum(-1)
    return (bands.weight * bands.disk**2 * at_risk * noise / (1 + noise)).sum((0, 1))
