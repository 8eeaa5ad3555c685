"""Steps that keep the data's shape: a blur, two denoisers, and rounding."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat
from scipy import ndimage

from idealobs.models._core.kernels import kernel
from idealobs.models.processing.base import Process, Step
from idealobs.models.space import Space
from idealobs.models.systems.base import System


class _Filter(Step):
    def output(self, space: Space, system: System) -> Space:
        self._need_image(space)
        return space


class Smooth(_Filter):
    """A Gaussian blur, with the image mirrored at its edges.

    Parameters
    ----------
    width
        The SD of the blur, in pixels.
    """

    fixed: ClassVar[tuple[str, ...]] = ("width",)

    width: Annotated[float, Field(gt=0, le=512)]

    def prepare(self, space: Space, system: System) -> Process:
        return lambda stack: ndimage.gaussian_filter(stack, self.width, axes=(1, 2))


class Median(_Filter):
    """Gives each pixel the median of a square about it.

    Parameters
    ----------
    side
        The side of the square, in pixels.
    """

    side: Annotated[int, Field(ge=2, le=31)] = 3

    def prepare(self, space: Space, system: System) -> Process:
        return lambda stack: ndimage.median_filter(stack, self.side, axes=(1, 2))


@kernel(nogil=True)
def _total_variation(stack: np.ndarray, weight: float, iterations: int) -> np.ndarray:
    """Projected gradient steps on the dual problem, whose variable is a vector for each pixel."""
    _, rows, columns = stack.shape
    found = stack.copy()
    for case in range(len(stack)):
        y, u = stack[case], found[case]
        down, across = np.zeros((rows + 1, columns + 1)), np.zeros((rows + 1, columns + 1))
        for _ in range(iterations):
            for i in range(rows):
                for j in range(columns):
                    a = down[i + 1, j + 1] + (u[min(i + 1, rows - 1), j] - u[i, j]) / 4.2
                    b = across[i + 1, j + 1] + (u[i, min(j + 1, columns - 1)] - u[i, j]) / 4.2
                    shrink = weight / max(np.sqrt(a * a + b * b), weight)
                    down[i + 1, j + 1], across[i + 1, j + 1] = a * shrink, b * shrink
            for i in range(rows):
                for j in range(columns):
                    inflow = down[i + 1, j + 1] + across[i + 1, j + 1]
                    u[i, j] = y[i, j] + inflow - down[i, j + 1] - across[i + 1, j]
    return found


class TotalVariation(_Filter):
    """The denoiser that minimises ½ Σ (u − y)² + weight · Σ |∇u|. It keeps edges and flattens the
    rest.

    Parameters
    ----------
    weight
        The strength of the denoising, in the data's units. The noise's SD is a moderate value.
    iterations
        The number of steps towards the minimum.
    """

    fixed: ClassVar[tuple[str, ...]] = ("weight",)

    weight: PositiveFloat
    iterations: Annotated[int, Field(ge=1, le=10_000)] = 40

    def prepare(self, space: Space, system: System) -> Process:
        return lambda stack: _total_variation(
            np.array(stack, float, order="C"), self.weight, self.iterations
        )


class Round(Step):
    """Rounds every value, as storing an image in few bits does.

    Parameters
    ----------
    step
        The values become multiples of this, in the data's units.
    """

    fixed: ClassVar[tuple[str, ...]] = ("step",)

    step: PositiveFloat = 1

    def prepare(self, space: Space, system: System) -> Process:
        return lambda stack: self.step * np.rint(stack / self.step)
