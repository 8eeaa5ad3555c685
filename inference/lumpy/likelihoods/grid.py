"""A grid of lump centres, from which smooth functions of a centre are interpolated."""

import numba
import numpy as np

from idealobs.models.scene import Scene

INTERPOLATION_ERROR = 1e-3  # in a lump's log likelihood
MAX_GRID = 1500


def lump_grid(scene: Scene, sd: float) -> tuple[float, list[np.ndarray], float]:
    """Points per pixel, each axis's profiles at them in units of the noise, and a lump's SNR²."""
    energy = np.pi * (scene.lump_sd * scene.lump_peak / sd) ** 2
    # Cubic interpolation of a Gaussian of height 2·energy and variance 2·lump_sd² errs by this.
    spacing = scene.lump_sd * min((INTERPOLATION_ERROR / (0.07 * energy)) ** 0.25, 0.25)
    spacing = max(spacing, max(scene.shape) / MAX_GRID)
    scale = np.sqrt(scene.lump_peak / sd)
    profiles = [
        scale * scene.profiles(axis, spacing * np.arange(-1, side / spacing + 3))
        for axis, side in enumerate(scene.shape)
    ]
    return 1 / spacing, profiles, energy


@numba.njit(inline="always")
def cubic_weights(position: float) -> tuple[int, tuple[float, float, float, float]]:
    """The first of four grid points around a position, and their Lagrange weights."""
    index = int(position)
    t = position - index
    outer, inner = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
    return index, (-outer * (t - 2), inner * (t - 1), -inner * t, outer * (t + 1))
