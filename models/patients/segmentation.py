"""Finds the patient in an image."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from idealobs.models.patients.couch import couch_mask

TISSUE_HU = -400
THINNEST_BODY_PART_MM = 8
SMALLEST_BODY_PART = 0.05  # of the largest one's area
LIMB_MM2 = 300  # a part with a core this large is kept, however large the trunk
SKIN_MM = 2
FAT_AND_MUSCLE_HU = (-150, -50), (20, 120)
COUCH_LAYERS = 3  # such as a couch, a flat top and a pad
MOST_CUT = 0.25  # of the field's rim that may be tissue; a couch and clipped shoulders are less
NO_BODY = f"the image holds no body {THINNEST_BODY_PART_MM} mm thick or more, besides a couch"


class Slice(NamedTuple):
    """Densities in g/ml (row, column, material) of the patient alone, and a pixel's size. `marked`
    is the user's mask of the places where a lesion can be, if there is one."""

    maps: np.ndarray
    pixel_mm: tuple[float, float]
    marked: np.ndarray | None = None


def distance_mm(to: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    if not to.any():
        return np.full(to.shape, np.inf)
    return ndimage.distance_transform_edt(~to, sampling=pixel_mm)


def is_cut_off(hu: np.ndarray) -> bool:
    """Whether much of the field's rim is tissue. The field is the whole image or, if nothing lies
    outside it, the circle within."""
    row, column = np.ogrid[: hu.shape[0], : hu.shape[1]]
    radius = np.hypot(row - (hu.shape[0] - 1) / 2, column - (hu.shape[1] - 1) / 2)
    tissue, edge = hu > TISSUE_HU, min(hu.shape) / 2
    field = np.ones(hu.shape, bool) if tissue[radius > edge + 2].any() else radius < edge - 1
    rim = field & ~ndimage.binary_erosion(field)
    return bool(tissue[rim].sum() > MOST_CUT * rim.sum())


def body_mask(hu: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    """True inside the patient. A couch's shell, sheets and leads are too thin to count, and a
    solid couch is known by its shape."""
    dense, couch = hu >= TISSUE_HU, np.zeros(hu.shape, bool)
    body = _thick_parts(dense, pixel_mm)
    for _ in range(COUCH_LAYERS):
        solid = ndimage.binary_fill_holes(body & dense & ~couch)
        if not (layer := couch_mask(solid, pixel_mm)).any() or _is_flesh(hu, layer, pixel_mm):
            break
        couch |= layer
        body = _thick_parts(dense & ~couch, pixel_mm)
    return body & ~couch


def _is_flesh(hu: np.ndarray, plate: np.ndarray, pixel_mm: tuple[float, float]) -> bool:
    """A chest wall that the field of view cuts open has a couch's shape, but is fat and muscle."""
    inside = distance_mm(~plate, pixel_mm) > 1.5 * max(SKIN_MM, *pixel_mm)
    values = ndimage.gaussian_filter(hu, 1.5 / np.array(pixel_mm))[inside]
    counts = [((low < values) & (values < high)).sum() for low, high in FAT_AND_MUSCLE_HU]
    return bool(min(counts) > 0.05 * len(values))


def _thick_parts(dense: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    radius = THINNEST_BODY_PART_MM / 2
    cores, count = ndimage.label(distance_mm(~dense, pixel_mm) > radius)
    if count == 0:
        return np.zeros(dense.shape, bool)
    areas = np.bincount(cores.ravel())[1:] * np.prod(pixel_mm)
    kept = areas >= min(SMALLEST_BODY_PART * areas.max(), LIMB_MM2)
    large = np.isin(cores, 1 + np.flatnonzero(kept))
    return ndimage.binary_fill_holes(distance_mm(large, pixel_mm) <= radius + SKIN_MM)


def patient_only(
    maps: np.ndarray,
    body: np.ndarray,
    pixel_mm: tuple[float, float],
    marked: np.ndarray | None = None,
) -> Slice:
    """Cropping centres the patient in the scanner."""
    box = ndimage.find_objects(body.astype(int))[0]
    inside = None if marked is None else (marked & body)[box]
    return Slice((maps * body[..., None])[box], pixel_mm, inside)
