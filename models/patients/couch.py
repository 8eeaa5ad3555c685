"""Finds a solid couch in an image, whether or not the patient touches it.

A couch is the outermost thing on one side of the image, and its underside is one long convex
curve. Where it sticks out from under the patient, it is a plate whose faces are nearly parallel.
Its thickness is measured there, and carried on under the patient.
"""

import numpy as np
from scipy import ndimage
from scipy.optimize import isotonic_regression, least_squares

NARROWEST_MM = 200
THICKEST_MM = 100
FLATNESS = 4  # the least width over thickness, which no trunk reaches
FREE_MM = 40  # of its width, that must be clear of the patient
STEEPEST = 2  # slope of the underside
TAPER = 0.3  # the most that the thickness changes, in mm for each mm across
TAPER_OVER_MM = 16
ROUGHNESS_MM = 1.5


def couch_mask(solid: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    """`solid` is true in all that is dense and thick, and in whatever that encloses."""
    couch = np.zeros(solid.shape, bool)
    for turns in range(4):
        down, across = pixel_mm[:: -1 if turns % 2 else 1]
        np.rot90(couch, turns)[...] |= _from_the_top(np.rot90(solid, turns), down, across)
    return couch


def _from_the_top(solid: np.ndarray, down_mm: float, across_mm: float) -> np.ndarray:
    first, rows = solid.argmax(0), np.arange(len(solid))[:, None]
    run = np.logical_and.accumulate(solid | (rows < first)).sum(0) - first
    joined = (abs(np.diff(first)) - 1) * down_mm <= STEEPEST * across_mm
    breaks = 1 + np.flatnonzero(~(joined & (run[1:] > 0) & (run[:-1] > 0)))
    depth = np.zeros(len(first))
    for part in np.split(np.arange(len(first)), breaks):
        if len(part) * across_mm >= NARROWEST_MM:
            depth[part] = _thickness(first[part] * down_mm, run[part] * down_mm, down_mm, across_mm)
    return (rows >= first) & (rows < first + np.round(depth / down_mm))


def _thickness(
    face_mm: np.ndarray, run_mm: np.ndarray, down_mm: float, across_mm: float
) -> np.ndarray:
    """How much of each column's outermost run is couch, along one unbroken face."""
    slack, window = ROUGHNESS_MM + down_mm, 1 + max(2, round(TAPER_OVER_MM / across_mm))
    # The convex hull's slopes are the isotonic regression of the face's.
    hull = face_mm[0] + np.r_[0, isotonic_regression(np.diff(face_mm)).x.cumsum()]
    change = ndimage.morphological_gradient(run_mm, window, mode="nearest")
    free = (run_mm <= THICKEST_MM) & (change <= max(TAPER * TAPER_OVER_MM, down_mm))
    if (face_mm - hull).max() > slack or free.sum() * across_mm < FREE_MM:
        return np.zeros(len(run_mm))
    shape = np.linspace(-1, 1, len(run_mm))[:, None] ** [0, 2]  # a couch is symmetric
    start = [np.median(run_mm[free]), 0]
    fit = least_squares(lambda c: shape[free] @ c - run_mm[free], start, loss="cauchy").x
    plate = (shape @ fit).clip(0, THICKEST_MM)
    fitting_mm = (free & (abs(run_mm - plate) <= slack)).sum() * across_mm
    if fitting_mm < FREE_MM or FLATNESS * plate.max() > len(plate) * across_mm:
        return np.zeros(len(run_mm))
    return np.where(run_mm <= plate + slack, run_mm, plate)
