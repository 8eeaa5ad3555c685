"""Line integrals through an image, and a fan beam of them."""

from dataclasses import dataclass

import numpy as np
from numba import uint64

from idealobs.models._core.kernels import kernel


@dataclass(frozen=True)
class FanBeam:
    """A full turn of an equiangular fan. The defaults are Xu and Noo's scanner.

    They give no channel pitch; this one spans a field of view of 500 mm.
    """

    source_to_centre_mm: float = 595.0
    source_to_detector_mm: float = 1085.6
    channels: int = 736
    views: int = 1152
    pitch_mm: float = 1.2786

    def project(
        self, maps: np.ndarray, pixel_mm: tuple[float, float], rays: np.ndarray | None = None
    ) -> np.ndarray:
        """Integrate `maps` (row, column, map), centred on the axis, along each ray.

        The result is (view, channel, map), or (ray, map) for `rays` numbered view by view.
        """
        chosen = np.arange(self.views * self.channels) if rays is None else rays
        view, channel = np.divmod(chosen, self.channels)
        gantry = 2 * np.pi * view / self.views
        fan = (channel - (self.channels - 1) / 2) * self.pitch_mm / self.source_to_detector_mm
        sums = self._integrals(maps, pixel_mm, gantry, gantry + fan)
        return sums.reshape(self.views, self.channels, -1) if rays is None else sums

    def through(
        self, maps: np.ndarray, pixel_mm: tuple[float, float], points: np.ndarray, views: np.ndarray
    ) -> np.ndarray:
        """(ray, map), for the ray of each view that passes through a point (row, column)."""
        gantry = 2 * np.pi * views / self.views
        point_mm = (points - (np.array(maps.shape[:2]) - 1) / 2) * pixel_mm
        back = self.source_to_centre_mm * _unit(gantry) - point_mm
        return self._integrals(maps, pixel_mm, gantry, np.arctan2(*back.T))

    def _integrals(
        self, maps: np.ndarray, pixel_mm: tuple[float, float], gantry: np.ndarray, angle: np.ndarray
    ) -> np.ndarray:
        source_mm, heading = self.source_to_centre_mm * _unit(gantry), -_unit(angle)
        source = source_mm / pixel_mm + (np.array(maps.shape[:2]) - 1) / 2
        sums = np.zeros((len(gantry), maps.shape[2]))
        line_integrals(np.ascontiguousarray(maps, float), sums, source, heading / pixel_mm, False)
        return sums


def _unit(angle: np.ndarray) -> np.ndarray:
    return np.column_stack([np.sin(angle), np.cos(angle)])


@kernel(nogil=True, fastmath=True)
def line_integrals(
    maps: np.ndarray, sums: np.ndarray, points: np.ndarray, pixels_per_mm: np.ndarray, back: bool
) -> None:
    """Add the integrals of `maps` (row, column, k) to `sums` (ray, k), or go `back` by the adjoint.

    Joseph's method: step along a line's main axis, and interpolate across the other.
    """
    count, values, totals = maps.shape[2], maps.reshape(-1), sums.reshape(-1)
    for ray in range(len(points)):
        main = 0 if abs(pixels_per_mm[ray, 0]) > abs(pixels_per_mm[ray, 1]) else 1
        slope = pixels_per_mm[ray, 1 - main] / pixels_per_mm[ray, main]
        first = points[ray, 1 - main] - slope * points[ray, main]
        step_mm, side = 1 / abs(pixels_per_mm[ray, main]), maps.shape[1 - main]
        ahead, aside = (maps.shape[1], 1) if main == 0 else (1, maps.shape[1])
        alone = totals[ray] if back else 0.0  # a single map's sum stays in a register
        for along in range(maps.shape[main]):
            across = first + slope * along
            if not -1 < across < side:
                continue
            below = min(int(across + 1), side) - 1  # just under `side`, the sum rounds up
            upper = step_mm * (across - below)
            lower, upper = (step_mm - upper) * (below >= 0), upper * (below + 1 < side)
            # Unsigned indices need no test for wrapping around, so the loops below vectorise.
            a = uint64(count * (along * ahead + max(below, 0) * aside))
            b = uint64(count * (along * ahead + min(below + 1, side - 1) * aside))
            own = uint64(count * ray)
            if count == 1 and back:
                values[a] += lower * alone
                values[b] += upper * alone
            elif count == 1:
                alone += lower * values[a] + upper * values[b]
            elif back:
                for k in range(uint64(count)):
                    values[a + k] += lower * totals[own + k]
                for k in range(uint64(count)):
                    values[b + k] += upper * totals[own + k]
            else:
                for k in range(uint64(count)):
                    totals[own + k] += lower * values[a + k] + upper * values[b + k]
        if count == 1 and not back:
            totals[ray] += alone
