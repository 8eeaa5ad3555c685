"""Log likelihood ratios of whole sinograms, for a lesion at a known site.

With the texture integrated out, the ratio is that between the two objects that are hardest to tell
apart: H0 plus half of the imitating texture, and H1 less half of it. It is linear in the data.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from idealobs.inference.scan.contrast import ray_ratios
from idealobs.inference.scan.full import hardest_pair, imitations
from idealobs.models.patients.slices import LesionSite
from idealobs.models.scan.scan import Scan
from idealobs.models.scan.texture_grid import loadings, path_variance

SOLVE_WITHIN = 0.02  # of the ratings' SD


class Template(NamedTuple):
    """log LR = Σ weights · y − offset. `error` is the SD of its difference from the true one."""

    weights: np.ndarray
    offset: float
    error: float


def site_templates(scan: Scan, sites: Sequence[LesionSite]) -> list[Template]:
    lengths = scan.project(scan.patient.body[..., None].astype(float), scan.patient.pixel_mm)
    lengths = np.maximum(lengths[..., 0], 0)
    excess, found = _mean_excess(scan, lengths), {}
    for number, imitation in imitations(scan, sites, SOLVE_WITHIN, for_ratings=True):
        pair = hardest_pair(scan, site := sites[number], imitation)
        parts = [ray_ratios(beam, *rays) for beam, rays in scan.beam_rays(*pair)]
        weights = np.dstack([part.weights for part in parts])
        offset = sum(part.offset.sum() for part in parts) + (weights * excess).sum()
        # The texture changes each ray's information, and so the best weights, by about this much.
        through = scan.fan.chords(site.at_mm, site.diameter_mm) ** 2
        swing = np.average(scan.texture_depth(lengths) ** 2, weights=through)
        error = np.sqrt(imitation.residual + swing * imitation.d_squared)
        found[number] = Template(weights, float(offset), float(error))
    return [found[number] for number in range(len(sites))]


def _mean_excess(scan: Scan, lengths_mm: np.ndarray) -> np.ndarray | float:
    """What the texture adds to the mean data, since transmission is convex in thickness."""
    if not (root := loadings(scan.patient.texture)).size:
        return 0.0
    sd, mean = np.sqrt(path_variance(scan.patient.texture, lengths_mm)), scan.mean(scan.thickness)
    steps = (sign * sd[..., None] * column for column in root.T for sign in (1, -1))
    return np.sum([(scan.mean(scan.thickness + step) - mean) / 2 for step in steps], 0)


def known_background_log_lr(
    scan: Scan, site: LesionSite, y: np.ndarray, background: np.ndarray
) -> np.ndarray:
    """For cases whose thicknesses (case, view, channel, material) are known but for the lesion."""
    chords, log_lr = scan.fan.chords(site.at_mm, site.diameter_mm), np.zeros(len(y))
    own = np.split(y, np.cumsum([beam.readout.size for beam in scan.beams])[:-1], -1)
    for data, (beam, (lengths, *angles)) in zip(own, scan.beam_rays(chords), strict=True):
        views, channels = np.nonzero(lengths > 0)
        known = background[:, beam.views[views], channels]
        first, second = (known + lengths[views, channels, None] * one for one in site.change)
        ratios = ray_ratios(beam, first, second, angles[0][views, 0], angles[1][channels])
        log_lr += (np.vecdot(ratios.weights, data[:, views, channels]) - ratios.offset).sum(1)
    return log_lr
