"""What a camera that circles a slice sees of it: attenuated, and blurred by each pixel's depth."""

from functools import lru_cache
from math import hypot, prod
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pydantic import Field, PositiveFloat
from pytensor.tensor import TensorVariable
from scipy import sparse

from idealobs.models._core.kernels import kernel
from idealobs.models._core.ops import MAX_DENSE
from idealobs.models._core.parameters import Entry, Matrix, Nonnegative, from_file
from idealobs.models._core.parts import at_typical, described
from idealobs.models._core.priors import nominal
from idealobs.models._core.symbolic import is_tensor, maths
from idealobs.models.gamma.collimators import AnyCollimator
from idealobs.models.space import Axis, Space
from idealobs.models.systems.stages import ArrayStage
from idealobs.models.systems.tomography import Views

WATER_PER_MM = 0.0154  # at 140 keV
REACH = 5  # SDs of the blur that are kept
MAX_ENTRIES = 2**26
DENSE_ENTRIES = 2**23  # up to here a dense product is the quicker
STEP_PX = 0.5


class Orbit(Entry):
    """The keys that the stage shares with the system `Spect`."""

    fixed: ClassVar[tuple[str, ...]] = ("pixel_mm", "radius_mm", "arc_deg", "body")

    collimator: AnyCollimator
    pixel_mm: PositiveFloat
    views: Views
    radius_mm: PositiveFloat
    arc_deg: Annotated[float, Field(gt=0, le=360)] = 360
    intrinsic_fwhm_mm: Nonnegative = 3.5
    attenuation_per_mm: Nonnegative = WATER_PER_MM
    body: Annotated[Matrix | None, from_file("projection")] = None


@kernel(nogil=True)
def _paths(density: np.ndarray, down: np.ndarray, across: np.ndarray, most: np.ndarray) -> Any:
    """The integral of the density, in pixels, from each pixel's centre along its unit vector."""
    rows, columns = density.shape
    sums = np.zeros(rows * columns)
    for k in range(len(sums)):
        for step in range(int(most[k] / STEP_PX)):
            length = (step + 0.5) * STEP_PX
            row = k // columns + 0.5 + length * down[k]
            column = k % columns + 0.5 + length * across[k]
            if not (0 <= row < rows and 0 <= column < columns):
                break
            sums[k] += STEP_PX * density[int(row), int(column)]
    return sums


class _View(NamedTuple):
    """For each pixel: where its image is centred and its SD, in bins, and the share of its photons
    that is counted."""

    centre: np.ndarray
    sd: Any
    share: Any

    def within(self, bins: np.ndarray) -> Any:
        """Each pixel's counts in bins (bin, pixel), where bin k is centred at k."""
        ndtr = maths(self.sd).ndtr
        upper, lower = (ndtr((bins + edge - self.centre) / self.sd) for edge in (0.5, -0.5))
        return self.share * (upper - lower)


class CollimatedProjection(Orbit, ArrayStage):
    """From the photons that each pixel emits during one view to those in each (view, bin).

    The first view is from the image's right, and the camera moves anticlockwise. A bin is as wide
    as the image of the central pixel. Pixels that the camera would touch are not seen.

    Parameters
    ----------
    collimator
        A table with a `model`: `parallel-hole` or `pinhole`.
    pixel_mm
        The side of a pixel, in mm.
    views
        The number of even steps over the arc.
    radius_mm
        The distance from the image's centre to the collimator's face or pinhole, in mm.
    arc_deg
        The angle that the camera covers, in degrees.
    intrinsic_fwhm_mm
        The detector's own resolution, in mm.
    attenuation_per_mm
        The attenuation coefficient of tissue of density 1, in 1/mm. The default is water's at 140
        keV, with no scatter counted.
    body
        The density of each pixel, in g/ml. The default is 1 in the largest ellipse that the image
        holds.
    """

    def _density(self, size: tuple[int, ...]) -> np.ndarray:
        if self.body is None:
            rows, columns = ((2 * np.arange(side) + 1) / side - 1 for side in size)
            return 1.0 * (np.hypot(rows[:, None], columns) <= 1)
        if self.body.shape != size or self.body.min() < 0:
            raise ValueError(f"body must be an array of {size} densities, none negative")
        return np.array(self.body)

    def _view(self, number: int, density: np.ndarray) -> _View:
        middle = (np.array(density.shape)[:, None] - 1) / 2
        down, across = (np.indices(density.shape).reshape(2, -1) - middle) * self.pixel_mm
        angle = np.radians(self.arc_deg) * number / self.views
        cos, sin, optics = np.cos(angle), np.sin(angle), self.collimator
        seen = np.hypot(down, across) <= self.radius_mm - self.pixel_mm / 2
        depth = np.where(seen, self.radius_mm - across * cos + down * sin, self.radius_mm)
        offset = -across * sin - down * cos
        aside = 0 * offset if optics.parallel else offset  # of the ray to the camera
        length = np.hypot(depth, aside)
        heading = (aside * cos - depth * sin) / length, (depth * cos + aside * sin) / length
        path_mm = self.pixel_mm * _paths(density, *heading, length / self.pixel_mm)
        passing = maths(self.attenuation_per_mm).exp(-self.attenuation_per_mm * path_mm)
        zoom = 1 if optics.parallel else self.radius_mm / depth
        blur = optics.blur_sd_mm(depth, self.intrinsic_fwhm_mm) / self.pixel_mm
        share = seen * passing * optics.sensitivity(depth, offset)
        return _View(zoom * offset / self.pixel_mm, zoom * (blur**2 + 1 / 12) ** 0.5, share)

    def _bins(self, size: tuple[int, ...]) -> np.ndarray:
        """Their centres, which follow from the orbit alone and so are the same for every hole."""
        if self.radius_mm < (least := max(size) * self.pixel_mm / 2):
            raise ValueError(f"radius_mm must be at least {least:g} to clear an image of {size}")
        corner = min(hypot(*size) / 2, radius := self.radius_mm / self.pixel_mm)
        if not self.collimator.parallel:
            widest = np.tan(np.radians(nominal(self.collimator.opening_deg)) / 2)  # type: ignore[attr-defined]
            corner = radius * min(widest, corner / np.sqrt(radius**2 - corner**2 + 1e-9))
        count = int(np.ceil(2 * corner))
        count += (count - size[0]) % 2
        return np.arange(count) - (count - 1) / 2

    def output(self, space: Space) -> Space:
        self._need_pixels(space)
        self._density(space.shape)
        bins = len(self._bins(space.shape))
        return Space((Axis("view", range(self.views)), Axis("bin", range(bins))))

    def _matrix(self, size: tuple[int, ...]) -> Any:
        numbers = at_typical(self)
        return _remembered(_Same(described(numbers), numbers), size)

    def forward(self, stack: np.ndarray, space: Space) -> np.ndarray:
        seen = stack.reshape(len(stack), -1) @ self._matrix(space.shape).T
        return np.ascontiguousarray(seen).reshape(len(stack), self.views, -1)

    def adjoint(self, stack: np.ndarray, space: Space) -> np.ndarray:
        images = stack.reshape(len(stack), -1) @ self._matrix(space.shape)
        return np.ascontiguousarray(images).reshape(-1, *space.shape)

    def apply(self, x: TensorVariable, space: Space, name: str) -> TensorVariable:
        values = [value for part in (self, self.collimator) for _, value in part]
        if not is_tensor(values):
            return super().apply(x, space, name)
        bins, density = self._bins(space.shape), self._density(space.shape)
        if self.views * len(bins) * density.size > MAX_DENSE:
            raise ValueError(
                "with a prior on the camera, views times bins times pixels may be at most "
                f"{MAX_DENSE:,}"
            )
        views = [self._view(k, density).within(bins[:, None]) for k in range(self.views)]
        return pt.tensordot(x.flatten(x.ndim - 1), pt.stack(views), [[x.ndim - 2], [2]])


class _Same(str):
    """A stage that can be a cache's key, by its checksum."""

    stage: CollimatedProjection

    def __new__(cls, checksum: str, stage: CollimatedProjection) -> "_Same":
        key = super().__new__(cls, checksum)
        key.stage = stage
        return key


@lru_cache(6)
def _remembered(key: _Same, size: tuple[int, ...]) -> Any:
    """The matrix from pixels to (view, bin)."""
    stage, blocks, entries = key.stage, [], 0
    bins, density, pixels = stage._bins(size), stage._density(size), np.arange(prod(size))
    for number in range(stage.views):
        view = stage._view(number, density)
        reach = min(int(REACH * np.max(view.sd * (view.share > 0))) + 2, len(bins))
        near = np.rint(view.centre - bins[0]).astype(int) + np.arange(-reach, reach + 1)[:, None]
        kept = (abs(near + bins[0] - view.centre) <= REACH * view.sd + 0.5) & (view.share > 0)
        kept &= (near >= 0) & (near < len(bins))
        if (entries := entries + kept.sum()) > MAX_ENTRIES * (number + 1) / stage.views:
            raise ValueError(
                f"the camera's matrix would have over {MAX_ENTRIES:,} entries; use fewer views or "
                "larger pixels"
            )
        places = near[kept], np.broadcast_to(pixels, near.shape)[kept]
        values = view.within(near + bins[0])[kept]
        blocks.append(sparse.csr_array((values, places), (len(bins), len(pixels))))
    matrix = sparse.vstack(blocks, "csr")
    return matrix.toarray() if prod(matrix.shape) <= DENSE_ENTRIES else matrix
