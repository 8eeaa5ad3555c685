"""Reconstructions, from a linear system's own operator. Each gives an image of the object.

They know the system's stated physics, with the typical value of any uncertain parameter.
"""

from math import prod
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat
from scipy import fft
from scipy.sparse.linalg import LinearOperator, eigsh

from idealobs.models._core.parts import at_typical
from idealobs.models._core.random_streams import stream
from idealobs.models.processing.base import Process, Step
from idealobs.models.space import Space
from idealobs.models.systems.base import System
from idealobs.models.systems.noise import Transmission
from idealobs.models.systems.tomography import ParallelBeam

Iterations = Annotated[int, Field(ge=1, le=10_000)]
FEWEST_COUNTS = 0.5  # that a logarithm is taken of


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("nij,nij->n", first, second)[:, None, None]


class _Reconstruction(Step):
    def _model(self, system: System) -> Any:
        """The system as it is on pixels, which may not be what its objects are made of."""
        field = system.takes and system.takes.field_of_view
        if field and hasattr(system, "chain"):
            numbers = at_typical(system)
            if (model := numbers.on(Space.pixels(field)))._operator:
                return model
        raise ValueError(f"{type(self).__name__} needs a linear system that images pixels or blobs")

    def output(self, space: Space, system: System) -> Space:
        model = self._model(system)
        if space.shape != system.shape:
            raise ValueError(f"{type(self).__name__} needs data of the system's {system.shape}")
        return model.input_space

    def prepare(self, space: Space, system: System) -> Process:
        model = self._model(system)
        solve, noise = self._solver(model), model.law()
        if not isinstance(noise, Transmission):
            return solve
        floor = noise.electronic_sd**2
        return lambda y: solve(np.log(noise.photons / np.maximum(y - floor, FEWEST_COUNTS)))

    def _solver(self, model: Any) -> Process:
        raise NotImplementedError


class FilteredBackprojection(_Reconstruction):
    """For a `projector`: each view is filtered by a ramp under a Hann window, and spread back.
    Transmitted counts are first turned into line integrals.

    Parameters
    ----------
    cutoff
        Where the window reaches zero, as a share of the bins' Nyquist frequency. Without it, the
        ramp has no window.
    """

    fixed: ClassVar[tuple[str, ...]] = ("cutoff",)

    cutoff: Annotated[float, Field(gt=0, le=2)] | None = None

    def output(self, space: Space, system: System) -> Space:
        if not any(isinstance(stage, ParallelBeam) for stage in self._model(system).chain()):
            raise ValueError("fbp needs a projector; for others there are least-squares and mlem")
        return super().output(space, system)

    def _solver(self, model: Any) -> Process:
        (views, bins), operator = model.shape, model._operator
        lags = np.rint(fft.fftfreq(length := 2 * fft.next_fast_len(bins)) * length)
        odd = lags % 2 == 1
        ramp = fft.rfft((lags == 0) / 4 - odd / (np.pi * np.where(odd, lags, 1)) ** 2).real
        if self.cutoff:
            ramp *= np.cos(np.pi * np.minimum(fft.rfftfreq(length) / self.cutoff, 0.5)) ** 2
        ones = np.ones((1, *model.input_space.shape))
        gain = operator.forward(ones)[0, 0].sum() / ones.size  # such as the pixel's size
        down, across = np.indices(size := ones.shape[1:]) - (np.reshape(size, (2, 1, 1)) - 1) / 2

        def solve(y: np.ndarray) -> np.ndarray:
            """Each pixel reads its own place in a view; the projector's adjoint leaves ripples."""
            filtered, images = fft.irfft(ramp * fft.rfft(y, length), length), 0
            for view, angle in enumerate(np.pi * np.arange(views) / views):
                place = (bins - 1) / 2 - down * np.sin(angle) + across * np.cos(angle)
                below, row = np.floor(place).astype(int), filtered[:, view]
                images += row[:, below] + (place - below) * np.diff(row)[:, below]
            return images * np.pi / views / gain

        return solve


class LeastSquares(_Reconstruction):
    """Minimises |H x − y|² + λ |x|² by conjugate gradients. For MRI that is SENSE, and one
    iteration gives the zero-filled image. Transmitted counts are first turned into line integrals.

    Parameters
    ----------
    iterations
        The number of steps, from an image of zeros.
    regularisation
        λ, as a share of the largest eigenvalue of HᵀH.
    """

    fixed: ClassVar[tuple[str, ...]] = ("regularisation",)

    iterations: Iterations = 10
    regularisation: NonNegativeFloat = 0

    def _solver(self, model: Any) -> Process:
        (forward, adjoint), ridge = model._operator, 0.0
        if self.regularisation:
            start = stream(0, "largest").random(prod(size := model.input_space.shape))
            normal = LinearOperator(
                (len(start),) * 2, lambda x: adjoint(forward(x.reshape(1, *size))), dtype=float
            )
            ridge = self.regularisation * eigsh(normal, 1, v0=start, tol=1e-3)[0][0]

        def solve(y: np.ndarray) -> np.ndarray:
            direction = residual = adjoint(y)
            x, size = np.zeros(residual.shape), _dot(residual, residual)
            done = 1e-26 * size
            for _ in range(self.iterations):
                image = adjoint(forward(direction)) + ridge * direction
                step = (size > done) * size / (_dot(direction, image) + 1e-300)
                x, residual, last = x + step * direction, residual - step * image, size
                direction = (
                    residual + (size := _dot(residual, residual)) / (last + 1e-300) * direction
                )
            return x

        return solve


class Mlem(_Reconstruction):
    """Maximum-likelihood expectation maximisation, for counts of emitted photons.

    Parameters
    ----------
    iterations
        The number of updates, from a uniform image.
    """

    iterations: Iterations = 20

    def output(self, space: Space, system: System) -> Space:
        if space.is_complex or hasattr(self._model(system).law(), "photons"):
            raise ValueError("mlem is for emitted photons; use least-squares or fbp")
        return super().output(space, system)

    def _solver(self, model: Any) -> Process:
        forward, adjoint = model._operator
        if (sensitivity := adjoint(np.ones((1, *model.shape)))).min() < 0:
            raise ValueError("mlem needs a system without negative weights")
        seen = sensitivity > 1e-12 * sensitivity.max()
        inverse = seen / np.where(seen, sensitivity, 1)

        def solve(y: np.ndarray) -> np.ndarray:
            x, y = np.repeat(1.0 * seen, len(y), 0), np.maximum(y, 0)
            for _ in range(self.iterations):
                mean = forward(x)
                x = x * inverse * adjoint(y / np.where(mean > 0, mean, np.inf))
            return x

        return solve
