"""Line integrals through an image, and a fan beam of them."""

from dataclasses import dataclass

import numpy as np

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
    for ray in range(len(points)):
        main = 0 if abs(pixels_per_mm[ray, 0]) > abs(pixels_per_mm[ray, 1]) else 1
        slope = pixels_per_mm[ray, 1 - main] / pixels_per_mm[ray, main]
        step_mm, first = (
            1 / abs(pixels_per_mm[ray, main]),
            points[ray, 1 - main] - slope * points[ray, main],
        )
        for along in range(maps.shape[main]):
            across = first + slope * along
            below = int(np.floor(across))
            for near in range(max(below, 0), min(below + 2, maps.shape[1 - main])):
                row, column = (along, near) if main == 0 else (near, along)
                length = step_mm * (1 - abs(across - near))
                if back:
                    for k in range(maps.shape[2]):
                        maps[row, column, k] += length * sums[ray, k]
                else:
                    for k in range(maps.shape[2]):
                        sums[ray, k] += length * maps[row, column, k]
