"""What a task on whole slices declares: its patients' maps, and the sites of its lesions.

    x_k(r) = maps_k(r) + body(r) · g_k(r) + change_k · [|r − site| < diameter / 2]

g is a Gaussian field. The observer knows the slice and the site, but not g. Places are (x, y) in mm
from the middle of the maps, which is the isocentre: x rises along a row, and y down a column.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from idealobs.models._core.parameters import declared_by
from idealobs.models.patients.grids import centres, ellipse_coverage

if TYPE_CHECKING:
    from idealobs.models.task import Task


class TextureCovariance(NamedTuple):
    """cov(g_k(r), g_l(r′)) = covariance_kl · exp(−|r − r′| / scale_mm), in (g/ml)². The matrix may
    be singular, and is zero where there is no texture."""

    covariance: np.ndarray
    scale_mm: float

    @property
    def factor(self) -> np.ndarray:
        """L, with covariance = L Lᵀ."""
        values, vectors = np.linalg.eigh(self.covariance)
        return vectors * np.sqrt(values.clip(0))

    def power(self, frequency_per_mm: np.ndarray) -> np.ndarray:
        """The 2-D Fourier transform of exp(−distance / scale_mm), in mm²."""
        turns = 2 * np.pi * self.scale_mm * frequency_per_mm
        return 2 * np.pi * self.scale_mm**2 * (1 + turns**2) ** -1.5


class PatientSlice(NamedTuple):
    """`maps` (row, column, material) is in g/ml, and zero outside the boolean `body`. Pixels are
    square. `patient` counts from 0, and is all that is kept of who it is."""

    maps: np.ndarray
    body: np.ndarray
    pixel_mm: float
    patient: int
    texture: TextureCovariance
    water_equivalent_mm: float

    @property
    def centres_mm(self) -> tuple[np.ndarray, np.ndarray]:
        """x of each column, and y of each row."""
        y, x = (centres(count, self.pixel_mm) for count in self.body.shape)
        return x, y

    @property
    def radius_mm(self) -> float:
        """Of the circle about the isocentre that holds the body, which a fan must cover."""
        x, y = self.centres_mm
        return float(np.hypot(x, y[:, None])[self.body].max())


class LesionSite(NamedTuple):
    """A disk in the slice numbered `slice`. `change` (hypothesis, material) is what it adds to the
    densities under H0 and H1, in g/ml. `weight` is the site's chance in the population."""

    slice: int
    at_mm: tuple[float, float]
    diameter_mm: float
    change: np.ndarray
    weight: float

    @property
    def contrast(self) -> np.ndarray:
        return self.change[1] - self.change[0]

    def coverage(self, shape: tuple[int, ...], pixel_mm: float) -> np.ndarray:
        """The share of each pixel that the disk covers, on a grid about the isocentre."""
        return ellipse_coverage(shape, pixel_mm, (self.diameter_mm,) * 2, self.at_mm)


@declared_by("slice_sites")
class SliceSites(NamedTuple):
    """All slices have one pixel size, and even numbers of rows and columns, so each fits in the
    middle of the population's grid of `shape`. Every slice has a site. `mass_attenuation` knows
    the `materials` by name, unless they come from a user's own attenuation table."""

    materials: tuple[str, ...]
    slices: tuple[PatientSlice, ...]
    sites: tuple[LesionSite, ...]

    @property
    def pixel_mm(self) -> float:
        return self.slices[0].pixel_mm

    @property
    def shape(self) -> tuple[int, int]:
        return common_shape(self.slices)

    def with_texture(self, factor: float) -> "SliceSites":
        """With `factor` times the texture's variance."""
        scaled = (
            one._replace(texture=one.texture._replace(covariance=factor * one.texture.covariance))
            for one in self.slices
        )
        return self._replace(slices=tuple(scaled))


def common_shape(slices: Sequence[PatientSlice]) -> tuple[int, int]:
    rows, columns = np.max([one.body.shape for one in slices], 0)
    return int(rows), int(columns)


def slice_sites(task: "Task") -> SliceSites | None:
    """None unless the task is a lesion in slices."""
    return task.h0.structure(SliceSites)
