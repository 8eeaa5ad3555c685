"""The Fisher information of the lines that pass through a lesion and beside it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from idealobs.models.patients.slices import LesionSite
from idealobs.models.scan.fan import disk_area
from idealobs.models.scan.scan import Scan
from idealobs.models.scan.scout import ANGLES
from idealobs.models.scan.texture_grid import loadings

_SIDE = np.array([0.2, 0.42, 0.75, 1.4, 2.6, 5])
NODES = np.r_[-_SIDE[::-1], 0, _SIDE]  # offsets from the lesion's centre, in diameters
STEP = 0.2  # of the even grid of offsets, in diameters
GRID = STEP * (np.arange(64) - 31.5)
CHORDS = (disk_area(GRID + STEP / 2, 0.5) - disk_area(GRID - STEP / 2, 0.5)) / STEP
BRIGHTEST = 30  # times the lesion's own lines: beyond that, a line is as good as exact

_TO_GRID = np.transpose([np.interp(GRID, NODES, row) for row in np.eye(len(NODES))])


class Lines(NamedTuple):
    """Arrays are (..., site, angle), and hold information for each mm of offset and each radian.

    `own` is the lesion's contrast with itself, averaged across the lesion with the
    weight chord². The texture's fields are turned so that, on that average, they are independent,
    with information `strength` (field, ...), and `overlap` (field, ...) with the contrast.
    `profile` (offset, 1 + field, 1 + field, ...) is the whole matrix at each offset of `GRID`, with
    the contrast first. A line is measured from both ends: `distance_mm` (end, ...) is the lesion's
    from the source, and `share` (end, ...) that end's part of the information. `turn`
    (site, angle, field, field) has the turned fields as its columns.
    """

    own: np.ndarray
    strength: np.ndarray
    overlap: np.ndarray
    profile: np.ndarray
    distance_mm: np.ndarray
    share: np.ndarray
    turn: np.ndarray

    @property
    def hidden(self) -> np.ndarray:
        """(field, ...): the part of `own` that each field can imitate."""
        return self.overlap**2 / (self.strength + 1e-12 * self.strength.max(0, initial=0) + 1e-300)


def node_information(scan: Scan, sites: Sequence[LesionSite]) -> tuple[np.ndarray, np.ndarray]:
    """Fisher matrices (end, node, site, angle, material, material), half-way between the two
    hypotheses, and the lesion's distances from the source."""
    fan, (x, y) = scan.fan, np.transpose([site.at_mm for site in sites])[..., None]
    diameter = np.array([site.diameter_mm for site in sites])[:, None]
    offset = x * np.sin(ANGLES) - y * np.cos(ANGLES) + diameter * NODES[:, None, None]
    offset = np.clip(offset, -fan.radius_mm, fan.radius_mm)
    chord = diameter * np.sqrt(np.maximum(1 - 4 * NODES**2, 0))[:, None, None]
    middle = np.array([site.change.mean(0) for site in sites])[:, None]
    thickness = scan.scout.along(np.arange(len(ANGLES)), offset) + chord[..., None] * middle
    gamma = np.arcsin(offset / fan.source_mm)
    gamma = np.stack([gamma, -gamma])
    beta = ANGLES + np.reshape([0, np.pi], (2, 1, 1, 1)) - gamma
    rays = fan.views / (2 * np.pi * fan.channel_mm * np.cos(gamma))
    distance = fan.seen_from(x, y, beta[:, len(_SIDE)])[1]
    return scan.information(thickness, beta, gamma) * rays[..., None, None], distance


def lines_at(scan: Scan, sites: Sequence[LesionSite]) -> Lines:
    information, distance_mm = node_information(scan, sites)
    contrast, root = np.array([site.contrast for site in sites]), loadings(scan.patient.texture)
    sizes = np.einsum("...kk->...", information) + 1e-300
    size, centre = sizes.sum(0), sizes[:, len(_SIDE)]
    # Information falls exponentially with thickness, so its logarithm is what is interpolated.
    shape = information.sum(0) / size[..., None, None]
    size = np.exp(np.tensordot(_TO_GRID, np.log(size), 1))
    size = np.minimum(size, BRIGHTEST * size[CHORDS > 0].max(0))
    across = _TO_GRID.T @ ((CHORDS**2 / (CHORDS**2).sum())[:, None] * size.reshape(len(GRID), -1))
    mean = np.einsum("nsa,nsakl->sakl", across.reshape(shape.shape[:3]), shape)
    strength, turn = np.linalg.eigh(root.T @ mean @ root)
    lesion = np.broadcast_to(contrast[:, None, :, None], (*mean.shape[:3], 1))
    basis = np.concatenate([lesion, root @ turn], -1)
    first = (lesion.mT @ mean @ basis)[..., 0, :].transpose(2, 0, 1)
    turned = (basis.mT @ shape @ basis).transpose(0, 3, 4, 1, 2)
    profile = np.tensordot(_TO_GRID, turned, 1) * size[:, None, None]
    strength = np.maximum(strength, 0).transpose(2, 0, 1)
    return Lines(first[0], strength, first[1:], profile, distance_mm, centre / centre.sum(0), turn)
