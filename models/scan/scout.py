"""A patient's thicknesses along a coarse set of parallel lines, which every scanner shares."""

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple
from weakref import finalize

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import binary_erosion

from idealobs.models.patients.slices import PatientSlice
from idealobs.models.scan.fan import Fan

ANGLES = np.pi * np.arange(64) / 64
LINES_ACROSS, BROAD_LINES = 384, 96
FAR = 1e4  # body radii: a fan from that far away is a parallel beam


class Outline(NamedTuple):
    """A scout of a few broad lines: `thickness` (angle, offset, material) over half a turn."""

    thickness: np.ndarray
    offsets_mm: np.ndarray


class Scout(NamedTuple):
    """`thickness` is (angle, offset, material) in mm × g/ml, for the lines at `ANGLES`. A fan's
    ray (β, γ) is the line of angle β + γ and offset source_mm · sin γ."""

    thickness: np.ndarray
    step_mm: float

    @property
    def outline(self) -> Outline:
        lines = self.thickness[::4].reshape(
            len(ANGLES) // 4, BROAD_LINES, -1, self.thickness.shape[2]
        )
        offsets = np.arange(BROAD_LINES) - (BROAD_LINES - 1) / 2
        return Outline(lines.mean(2), offsets * lines.shape[2] * self.step_mm)

    def along(self, index: ArrayLike, offset_mm: ArrayLike) -> np.ndarray:
        """(..., material) at the angles of these indices. Later ones are half a turn on."""
        turns, index = np.divmod(index, len(ANGLES))
        place = np.asarray(offset_mm) * (1 - 2 * (turns % 2)) / self.step_mm
        place = np.clip(place + (LINES_ACROSS - 1) / 2, 0, LINES_ACROSS - 1.000001)
        cell = place.astype(int)
        before, after = self.thickness[index, cell], self.thickness[index, cell + 1]
        return before + (place - cell)[..., None] * (after - before)

    def at(self, angle: ArrayLike, offset_mm: ArrayLike) -> np.ndarray:
        """(..., material) for any lines."""
        index, rest = np.divmod(np.asarray(angle) / ANGLES[1], 1)
        before, after = (self.along(index.astype(int) + k, offset_mm) for k in (0, 1))
        return before + rest[..., None] * (after - before)


def _while_maps_last[Result](
    work: Callable[[PatientSlice], Result],
) -> Callable[[PatientSlice], Result]:
    """Remembers a result for as long as the slice's maps exist."""
    known: dict[tuple[int, float], Result] = {}

    @wraps(work)
    def remembered(patient: PatientSlice) -> Result:
        if (key := (id(patient.maps), patient.pixel_mm)) not in known:
            known[key] = work(patient)
            finalize(patient.maps, known.pop, key, None)
        return known[key]

    return remembered


@_while_maps_last
def skin_of(patient: PatientSlice) -> np.ndarray:
    """x + iy of the body's pixels that touch air, in mm."""
    rows, columns = np.nonzero(patient.body & ~binary_erosion(patient.body))
    x, y = patient.centres_mm
    return x[columns] + 1j * y[rows]


def reach_mm(patient: PatientSlice) -> float:
    """From the isocentre to the furthest of those pixels."""
    return float(abs(skin_of(patient)).max())


@_while_maps_last
def scout_of(patient: PatientSlice) -> Scout:
    maps, radius = patient.maps, reach_mm(patient) + patient.pixel_mm
    step = 2 * radius / (LINES_ACROSS - 2)
    lines = Fan(len(ANGLES), LINES_ACROSS, step, FAR * radius, 2 * FAR * radius, arc=np.pi)
    thickness, present = np.zeros((len(ANGLES), LINES_ACROSS, maps.shape[2])), maps.any((0, 1))
    thickness[..., present] = lines.project(maps[..., present].astype(float), patient.pixel_mm)
    return Scout(thickness, step)
