"""Known signals of any shape: a disk, an ellipse, or an array of the user's own."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt
from pydantic import ConfigDict, Field, model_validator
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Matrix, Real, from_file
from idealobs.models._core.priors import may_vary, span
from idealobs.models._core.symbolic import maths
from idealobs.models.signals.base import FixedSignal
from idealobs.models.signals.spots import Magnitude, Spot
from idealobs.models.space import PIXELS, Space

SAMPLES = 4  # along each side of a cell, to find how much of it an outline covers
BLOB_STEP, BLOB_WIDTH = 0.5, 0.3  # blobs so close, and so wide, add up to within 0.4% of flat
MAX_BLOBS = 2500

Length = Annotated[float, Field(ge=0.5), may_vary]


class Shape(Spot, FixedSignal):
    """`magnitude` times a profile about `center`. Among blobs, such as lumps, it is made of
    narrow blobs half a pixel apart, which soften its edge about as much as square pixels do."""

    center: tuple[Real, Real]

    @property
    @abstractmethod
    def reach(self) -> tuple[float, float]:
        """How far it can extend from its centre, along the rows and along the columns."""

    @abstractmethod
    def profile(self, rows: Any, columns: Any, step: float) -> Any:
        """Its mean, for a magnitude of 1, in the square cells of side `step` about those points."""

    @property
    def spots(self) -> np.ndarray:
        values = [*self.center, float(np.sqrt(np.prod(self.reach))), self.magnitude]  # type: ignore[attr-defined]
        return maths(values).asarray([values])

    def value(self, variables: tuple[str, ...]) -> np.ndarray:
        return self.spots[0]

    def _blob_centres(self) -> tuple[np.ndarray, np.ndarray]:
        ends = (
            (np.floor(span(middle)[0] - reach - 1), span(middle)[1] + reach + 1)
            for middle, reach in zip(self.center, self.reach, strict=True)
        )
        grid = np.meshgrid(*(np.arange(a + BLOB_STEP / 2, b, BLOB_STEP) for a, b in ends))
        rows, columns = (points.ravel() for points in grid)
        used = slice(None) if self.uncertain else self.profile(rows, columns, BLOB_STEP) != 0
        return rows[used], columns[used]

    def combine(
        self, background: TensorVariable, signal: TensorVariable, space: Space
    ) -> TensorVariable:
        shape, magnitude = self.in_graph("signal"), signal[..., 3, None, None]
        if space.kind == PIXELS:
            rows, columns = np.indices(space.shape) + 0.5
            return background + magnitude * shape.profile(rows, columns, 1)
        rows, columns = self._blob_centres()
        peaks = shape.profile(rows, columns, BLOB_STEP) * (BLOB_STEP / BLOB_WIDTH) ** 2 / 2 / np.pi
        places = np.c_[rows, columns, np.full(len(rows), BLOB_WIDTH), 0 * rows]
        blobs = places + magnitude * peaks[:, None] * np.eye(4)[3]
        return pt.concatenate([background, pt.zeros_like(background[..., :1, :]) + blobs], -2)

    def combined_space(self, space: Space) -> Space:
        space = super().combined_space(space)
        if not space.field:
            return space
        if (
            max(self.reach) > max(space.field)
            or (count := len(self._blob_centres()[0])) > MAX_BLOBS
        ):
            raise ValueError(
                f"in a background of blobs, a shape may cover {MAX_BLOBS * BLOB_STEP**2:g} "
                "pixels; use a smaller one, or a background of pixels"
            )
        return Space.blobs(space.field, space.shape[0] - 1 + count)


def _coverage(rows: Any, columns: Any, step: float, axes: Any, angle_deg: Any) -> Any:
    """The share of each cell within an ellipse about the origin. Each sample has a linear ramp
    across the outline, so the share is continuous in every parameter."""
    xp = maths(rows, columns, *axes, angle_deg)
    down, across = (np.indices((SAMPLES, SAMPLES)).reshape(2, -1) + 0.5) / SAMPLES - 0.5
    y, x = rows[..., None] + step * down, columns[..., None] + step * across
    cos, sin = xp.cos(angle_deg * np.pi / 180), xp.sin(angle_deg * np.pi / 180)
    u, v = (x * cos - y * sin) / axes[0], (x * sin + y * cos) / axes[1]
    radius = xp.sqrt(u**2 + v**2 + 1e-12)
    depth = (1 - radius) * radius / xp.sqrt((u / axes[0]) ** 2 + (v / axes[1]) ** 2 + 1e-18)
    return xp.clip(0.5 + depth * SAMPLES / step, 0, 1).mean(-1)


class ImageDisk(Shape):
    """A uniform disk in an image. A pixel on its edge gets the share of it that is covered.

    Parameters
    ----------
    center
        Its row and column, where pixel m is centred at m + 0.5.
    radius
        The disk's radius, in pixels.
    magnitude
        What it adds to each pixel inside it, in the object's units.
    """

    radius: Length
    magnitude: Magnitude

    @property
    def reach(self) -> tuple[float, float]:
        return (span(self.radius)[1],) * 2

    def profile(self, rows: Any, columns: Any, step: float) -> Any:
        row, column = self.center
        return _coverage(rows - row, columns - column, step, [self.radius] * 2, 0.0)


class Ellipse(Shape):
    """A uniform ellipse in an image. A pixel on its edge gets the share of it that is covered.

    Parameters
    ----------
    center
        Its row and column, where pixel m is centred at m + 0.5.
    half_axes
        The ellipse's two half axes, in pixels. Before it is turned, the first lies along a row.
    angle_deg
        How far it is turned, anticlockwise as the image is shown, in degrees.
    magnitude
        What it adds to each pixel inside it, in the object's units.
    """

    half_axes: tuple[Length, Length]
    angle_deg: Real = 0
    magnitude: Magnitude

    @property
    def reach(self) -> tuple[float, float]:
        return (max(span(axis)[1] for axis in self.half_axes),) * 2

    def profile(self, rows: Any, columns: Any, step: float) -> Any:
        row, column = self.center
        return _coverage(rows - row, columns - column, step, self.half_axes, self.angle_deg)


class ArraySignal(Shape):
    """A signal given pixel by pixel, such as a lesion that was cut from an image.

    Parameters
    ----------
    values
        The signal. A study file gives `file`, which may be any image; of a volume, the slices are
        added up.
    center
        The row and column of the array's middle in the object, to the nearest pixel. The default
        puts the array's first pixel on the object's, as for an array of the object's size.
    magnitude
        A factor on all the values, which turns them into the object's units.
    """

    model_config = ConfigDict(validate_by_name=True)
    fixed: ClassVar[tuple[str, ...]] = ("values", "center")

    values: Annotated[Matrix, Field(alias="file"), from_file("projection")]
    center: tuple[float, float] | None = None  # type: ignore[assignment]
    magnitude: Magnitude = 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.values.any():
            raise ValueError("a signal that is 0 everywhere cannot be detected")
        object.__setattr__(self, "center", self.center or self.reach)
        return self

    @property
    def reach(self) -> tuple[float, float]:
        return len(self.values) / 2, len(self.values.T) / 2

    @property
    def _corner(self) -> np.ndarray:
        return np.floor(np.array(self.center) - self.reach + 0.5).astype(int)

    def profile(self, rows: Any, columns: Any, step: float) -> Any:
        padded = np.pad(self.values, 1)
        row, column = (
            (np.floor(points).astype(int) - corner + 1).clip(0, side - 1)
            for points, corner, side in zip(
                (rows, columns), self._corner, padded.shape, strict=True
            )
        )
        return padded[row, column]

    def combined_space(self, space: Space) -> Space:
        used, sides = np.argwhere(self.values) + self._corner, space.field_of_view or ()
        if used.min() < 0 or (used >= sides).any():
            raise ValueError(
                f"the array of {self.values.shape} about {self.center} does not lie within "
                f"the field {list(sides)}"
            )
        return super().combined_space(space)
