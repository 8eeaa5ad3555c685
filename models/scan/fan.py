"""The geometry of an equiangular fan beam, and its projector.

At view angle β the source is at source_mm · (cos β, sin β), and the ray at fan angle γ runs along
−(cos(β + γ), sin(β + γ)). In maps, x rises along a row and y down a column, from their middle.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from idealobs.models._core.threads import in_threads
from idealobs.models.scan._ray_sums import edge_sums, spread_edges

MAX_SPOT_POINTS = 8
PARTS = 2  # of each half of the views, which are projected side by side


class _Beams(NamedTuple):
    """Those of some views from one point of the focal spot. They all cross the maps' rows, or,
    if `turned`, their columns."""

    views: np.ndarray
    turned: bool
    source: np.ndarray
    slopes: np.ndarray
    scale: np.ndarray


class Fan(NamedTuple):
    """`channel_mm` is the channels' spacing at the isocentre, and `aperture` the share of it that
    each one sees. `source_mm` and `detector_mm` run from the source to the isocentre and to the
    detector. The views are evenly spread over `arc`, from `start`."""

    views: int
    channels: int
    channel_mm: float
    source_mm: float
    detector_mm: float
    focal_spot_mm: float = 0.0
    aperture: float = 1.0
    start: float = 0.0
    arc: float = 2 * np.pi

    @property
    def view_angles(self) -> np.ndarray:
        return self.start + self.arc * np.arange(self.views) / self.views

    @property
    def fan_angles(self) -> np.ndarray:
        return (np.arange(self.channels) - (self.channels - 1) / 2) * self.pitch

    @property
    def pitch(self) -> float:
        """The angle between channels."""
        return self.channel_mm / self.source_mm

    @property
    def radius_mm(self) -> float:
        """Of the circle that every view covers."""
        return self.source_mm * float(np.sin(self.channels * self.pitch / 2))

    def within(self, radius_mm: float) -> tuple["Fan", slice]:
        """The fan of only the channels that meet that circle, and which those are."""
        reach = np.arcsin(min((radius_mm + self.focal_spot_mm) / self.source_mm, 1)) / self.pitch
        spare = max(int(self.channels / 2 - reach) - 1, 0)
        kept = slice(spare, self.channels - spare)
        return self._replace(channels=self.channels - 2 * spare), kept

    def seen_from(
        self, x: ArrayLike, y: ArrayLike, view_angle: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray]:
        """A point's fan angle, and its distance from the source."""
        cos, sin = np.cos(view_angle), np.sin(view_angle)
        along, across = self.source_mm - cos * x - sin * y, sin * x - cos * y
        return np.arctan2(across, along), np.hypot(across, along)

    def transfer(self, frequency_per_mm: ArrayLike, distance_mm: ArrayLike) -> np.ndarray:
        """The MTF of the aperture and the focal spot, at that distance from the source."""
        distance = np.asarray(distance_mm)
        aperture = self.aperture * self.pitch * distance
        spot = self.focal_spot_mm * (1 - distance / self.detector_mm)
        return np.sinc(aperture * frequency_per_mm) * np.sinc(spot * frequency_per_mm)

    def chords(self, at_mm: tuple[float, float], diameter_mm: float) -> np.ndarray:
        """(view, channel): the exact length of a disk's chord, averaged over each beam."""
        lengths, radius = np.zeros((self.views, self.channels)), diameter_mm / 2
        for share, source, edges in self._spot_points():
            to_disk = complex(*at_mm) - source[:, None]
            turn = np.exp(1j * (self.view_angles[:, None] + np.pi))
            offset = (turn / to_disk * abs(to_disk) ** 2 * np.exp(1j * edges)).imag
            chord = self._between(disk_area(offset, radius)) / self._between(offset)
            lengths += share * chord
        return lengths

    def project(self, maps: np.ndarray, pixel_mm: float) -> np.ndarray:
        """(row, column, image) → (view, channel, image): each beam's mean line integral."""

        def through(beams: _Beams) -> np.ndarray:
            rows = maps.swapaxes(0, 1) if beams.turned else maps
            return beams.scale * self._between(edge_sums(rows, beams.source, beams.slopes))

        sinogram = np.zeros((self.views, self.channels, maps.shape[2]))
        groups = list(self._beams(maps.shape, pixel_mm))
        for beams, part in zip(groups, in_threads(through, groups), strict=True):
            sinogram[beams.views] += part
        return sinogram

    def backproject(
        self, sinogram: np.ndarray, shape: tuple[int, ...], pixel_mm: float
    ) -> np.ndarray:
        """The adjoint of `project`, onto maps of that (row, column) shape."""

        def back(beams: _Beams) -> np.ndarray:
            weighted = beams.scale * sinogram[beams.views]
            sums, step = np.zeros((*beams.slopes.shape, sinogram.shape[2])), self._edge_step
            sums[:, 1::step] += weighted
            sums[:, :-1:step] -= weighted
            turned = (shape[1], shape[0]) if beams.turned else shape
            maps = spread_edges(sums, turned, beams.source, beams.slopes)
            return maps.swapaxes(0, 1) if beams.turned else maps

        return np.sum(in_threads(back, list(self._beams(shape, pixel_mm))), 0)

    @property
    def _edge_step(self) -> int:
        """Channels without a gap between them share their edges."""
        return 1 if self.aperture == 1 else 2

    def _between(self, at_edges: np.ndarray) -> np.ndarray:
        return at_edges[:, 1 :: self._edge_step] - at_edges[:, : -1 : self._edge_step]

    def _spot_points(self) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
        """Gauss points of the focal spot: each one's share, its place x + iy at every view, and
        the fan angles from there of the channels' edges."""
        edges = (
            self.fan_angles[:, None] + np.array([-0.5, 0.5]) * self.aperture * self.pitch
        ).ravel()
        if self.aperture == 1:
            edges = np.append(edges[::2], edges[-1])
        blur = self.focal_spot_mm * (1 - self.source_mm / self.detector_mm) / self.channel_mm
        points = min(1 + int(np.ceil(1.5 * blur)), MAX_SPOT_POINTS)
        for node, weight in zip(*np.polynomial.legendre.leggauss(points), strict=True):
            shift = 0.5j * node * self.focal_spot_mm
            source = (self.source_mm + shift) * np.exp(1j * self.view_angles)
            yield weight / 2, source, np.angle(self.detector_mm * np.exp(1j * edges) + shift)

    def _beams(self, shape: tuple[int, ...], pixel_mm: float) -> Iterator[_Beams]:
        angles = self.view_angles
        for share, source, edges in self._spot_points():
            for turned in False, True:
                chosen = np.flatnonzero((abs(np.cos(angles)) > abs(np.sin(angles))) == turned)
                for views in filter(len, np.array_split(chosen, PARTS)):
                    place = np.stack([source[views].real, source[views].imag], 1) / pixel_mm
                    place += np.array([shape[1], shape[0]]) / 2
                    tangents = np.tan(angles[views, None] + edges)
                    slopes = tangents if turned else 1 / tangents
                    widths = self._between(slopes)
                    middle = slopes[:, : -1 : self._edge_step] + widths / 2
                    scale = (share * pixel_mm * np.hypot(1, middle) / widths)[..., None]
                    place = np.ascontiguousarray(place[:, ::-1]) if turned else place
                    yield _Beams(views, turned, place, slopes, scale)


def disk_area(offset: np.ndarray, radius: float) -> np.ndarray:
    """The signed area of a disk between its centre and a line that passes at `offset`."""
    sine = np.clip(offset / radius, -1, 1)
    return radius**2 * (np.arcsin(sine) + sine * np.sqrt(1 - sine**2))
