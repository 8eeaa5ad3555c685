"""Finds the patient in an image."""

import numpy as np
from scipy import ndimage

from idealobs.models.rays import Slice

TISSUE_HU = -400
THINNEST_BODY_PART_MM = 8
SMALLEST_BODY_PART = 0.05  # of the largest one's area
SKIN_MM = 2
NO_BODY = f"the image holds no body {THINNEST_BODY_PART_MM} mm thick or more"


def body_mask(hu: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    """True inside the patient. A couch's shell, sheets and leads are too thin to count."""

    def distance_mm(to: np.ndarray) -> np.ndarray:
        return ndimage.distance_transform_edt(~to, sampling=pixel_mm)

    radius = THINNEST_BODY_PART_MM / 2
    cores, count = ndimage.label(distance_mm(hu < TISSUE_HU) > radius)
    if count == 0:
        return np.zeros(hu.shape, bool)
    areas = np.bincount(cores.ravel())[1:]
    large = np.isin(cores, 1 + np.flatnonzero(areas >= SMALLEST_BODY_PART * areas.max()))
    return ndimage.binary_fill_holes(distance_mm(large) <= radius + SKIN_MM)


def patient_only(maps: np.ndarray, body: np.ndarray, pixel_mm: tuple[float, float]) -> Slice:
    """Cropping centres the patient in the scanner."""
    box = ndimage.find_objects(body.astype(int))[0]
    return Slice((maps * body[..., None])[box], pixel_mm)
