"""Gaussian spots to find in an image: one that is known, or one of many."""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pydantic import AfterValidator, Field, PositiveFloat, model_validator
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Positive, Real, listed
from idealobs.models._core.priors import may_vary
from idealobs.models._core.symbolic import maths
from idealobs.models.signals.base import FixedSignal, Signal
from idealobs.models.space import BLOB_VARIABLES, BLOBS, PIXELS, Space

MAX_SPOTS = 20_000


def _visible(magnitude: float) -> float:
    if magnitude == 0:
        raise ValueError("a signal of magnitude 0 cannot be detected")
    return magnitude


Magnitude = Annotated[float, AfterValidator(_visible), may_vary]


def _profiles(spots: Any, size: tuple[int, ...]) -> tuple[Any, Any]:
    """Each spot is the outer product of these two, along the rows and along the columns."""
    falloff = -0.5 / spots[..., 2, None] ** 2
    rows, columns = (
        maths(spots).exp((np.arange(side) + 0.5 - spots[..., axis, None]) ** 2 * falloff)
        for axis, side in enumerate(size)
    )
    return spots[..., 3, None] * rows, columns


def spot_image(spot: Any, size: tuple[int, ...]) -> Any:
    """(..., row, column, width, magnitude) → its value at each pixel's centre."""
    rows, columns = _profiles(spot, size)
    return rows[..., None] * columns[..., None, :]


def blob_image(blobs: Any, size: tuple[int, ...]) -> Any:
    """The sum of a list of spots."""
    rows, columns = _profiles(blobs, size)
    return rows.mT @ columns


class Spot(Signal):
    """magnitude · exp(−|r − center|² / (2 width²)), with `center` as [row, column] in pixels."""

    kinds = (BLOBS, PIXELS)

    @property
    @abstractmethod
    def spots(self) -> np.ndarray:
        """The equally likely values, as rows of (row, column, width, magnitude)."""

    def variables_for(self, variables: tuple[str, ...]) -> tuple[str, ...]:
        return BLOB_VARIABLES

    def support(self, variables: tuple[str, ...]) -> np.ndarray:
        return self.spots

    def combine(
        self, background: TensorVariable, signal: TensorVariable, space: Space
    ) -> TensorVariable:
        if space.kind == PIXELS:
            return background + spot_image(signal, space.field_of_view or ())
        blob = pt.zeros_like(background[..., :1, :]) + signal[..., None, :]
        return pt.concatenate([background, blob], -2)

    def combined_space(self, space: Space) -> Space:
        centres, sides = self.spots[:, :2], list(space.field_of_view or ())
        if (outside := ((centres < 0) | (centres > sides)).any(1)).any():
            raise ValueError(
                f"the center {centres[outside][0].tolist()} is outside the field {sides}"
            )
        return Space.blobs(space.field, space.shape[0] + 1) if space.field else space


class GaussianSignal(Spot, FixedSignal):
    """A Gaussian spot that is known exactly: magnitude · exp(−|r − center|² / (2 width²)).

    Parameters
    ----------
    width
        The spot's SD, in pixels.
    magnitude
        Its value at the centre, in the object's units. It may be negative.
    center
        Its [row, column], in pixels. Pixel m is centred at m + 0.5.
    """

    width: Positive
    magnitude: Magnitude
    center: tuple[Real, Real]

    @property
    def spots(self) -> np.ndarray:
        values = [*self.center, self.width, self.magnitude]
        return maths(values).asarray([values])

    def value(self, variables: tuple[str, ...]) -> np.ndarray:
        return self.spots[0]


class RandomSpot(Spot):
    """A Gaussian spot whose place, width and magnitude are each drawn evenly from a list.

    Parameters
    ----------
    widths
        The possible SDs, in pixels.
    magnitudes
        The possible values at the centre, in the object's units.
    centers
        The possible places, each as [row, column] in pixels.
    region
        In place of `centers`, the [[top, left], [bottom, right]] of a grid of places, in pixels.
    spacing
        The step of that grid, in pixels.
    """

    fixed = ("region", "spacing")

    widths: Annotated[tuple[Positive, ...], Field(min_length=1), listed]
    magnitudes: Annotated[tuple[Magnitude, ...], Field(min_length=1), listed]
    centers: Annotated[tuple[tuple[Real, Real], ...], Field(min_length=1)] | None = None
    region: tuple[tuple[float, float], tuple[float, float]] | None = None
    spacing: PositiveFloat = 2

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.centers is None) == (self.region is None):
            raise ValueError("give either centers or region")
        places = len(self.centers or ()) or np.prod(self._steps)
        if self.region and self._steps.min() < 1:
            raise ValueError("region must be [[top, left], [bottom, right]]")
        if (count := places * len(self.widths) * len(self.magnitudes)) > MAX_SPOTS:
            raise ValueError(f"{count:,.0f} combinations are over the limit of {MAX_SPOTS:,}")
        return self

    @property
    def _steps(self) -> np.ndarray:
        return np.floor(np.diff(self.region or 0, axis=0)[0] / self.spacing + 1e-9) + 1

    @cached_property
    def spots(self) -> np.ndarray:
        centres: Any = self.centers
        if self.region:
            centres = self.region[0] + self.spacing * np.array(
                list(np.ndindex(*self._steps.astype(int)))
            )
        xp = maths(lists := (centres, self.widths, self.magnitudes))
        picks = np.indices([len(values) for values in lists]).reshape(3, -1)
        place, width, magnitude = (xp.asarray(v)[k] for v, k in zip(lists, picks, strict=True))
        return xp.concatenate([place, width[:, None], magnitude[:, None]], 1)

    def add(
        self, variables: tuple[str, ...], name: str = "signal", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        choice = pm.DiscreteUniform(f"{name}_choice", 0, len(self.spots) - 1, dims=dims or None)
        # A sampler may propose a choice that does not exist, before it finds its density to be 0.
        spot = pt.as_tensor(self.in_graph(name).spots)[choice.clip(0, len(self.spots) - 1)]
        return self._named(name, spot, variables, dims)
