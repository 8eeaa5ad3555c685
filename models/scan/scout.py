"""A patient's thicknesses along a coarse set of parallel lines, which every scanner shares."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import binary_erosion

from idealobs.models._core.recent import for_same_objects
from idealobs.models.patients.slices import PatientSlice
from idealobs.models.scan.fan import Fan

ANGLES = np.pi * np.arange(64) / 64
LINES_ACROSS = 384
FAR = 1e4  # body radii: a fan from that far away is a parallel beam


class Scout(NamedTuple):
    """`thickness` is (angle, offset, material) in mm × g/ml, for the lines at `ANGLES`. A fan's
    ray (β, γ) is the line of angle β + γ and offset source_mm · sin γ. `outline` holds x + iy of
    the body's outermost pixels, and `radius_mm` is the furthest of them from the isocentre."""

    thickness: np.ndarray
    step_mm: float
    outline: np.ndarray
    radius_mm: float

    @property
    def offsets_mm(self) -> np.ndarray:
        return (np.arange(LINES_ACROSS) - (LINES_ACROSS - 1) / 2) * self.step_mm

    def along(self, index: ArrayLike, offset_mm: ArrayLike) -> np.ndarray:
        """(..., material) at the angles of these indices. Those past the last are half a turn on."""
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


def scout_of(patient: PatientSlice) -> Scout:
    return _scout(patient.maps, patient.body, patient.pixel_mm)


@for_same_objects
def _scout(maps: np.ndarray, body: np.ndarray, pixel_mm: float) -> Scout:
    rows, columns = np.nonzero(body & ~binary_erosion(body))
    middle = (np.array(body.shape) - 1) / 2
    outline = pixel_mm * (columns - middle[1] + 1j * (rows - middle[0]))
    radius = float(abs(outline).max())
    step = 2 * (radius + pixel_mm) / (LINES_ACROSS - 2)
    far = FAR * (radius + pixel_mm)
    lines = Fan(len(ANGLES), LINES_ACROSS, step, far, 2 * far, arc=np.pi)
    thickness, present = np.zeros((len(ANGLES), LINES_ACROSS, maps.shape[2])), maps.any((0, 1))
    thickness[..., present] = lines.project(maps[..., present].astype(float), pixel_mm)
    return Scout(thickness, step, outline, radius)
