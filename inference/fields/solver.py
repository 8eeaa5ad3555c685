"""The posterior precision of a Gaussian field, as an operator.

With x = mean + A z for white z, and W the curvature of the log likelihood, it is I + AᵀHᵀWHA. It is
preconditioned by its own diagonal in the Fourier basis, which makes it nearly the identity.
"""

import numpy as np
from scipy import fft
from scipy.linalg import eigh_tridiagonal

from idealobs.models._core.random_streams import stream
from idealobs.models.objects.gaussian_fields import filtered
from idealobs.models.systems.structures import Imaging

MAX_ITERATIONS = 20_000
DIAGONAL_PROBES = 32
LANCZOS_RESIDUAL = 1e-3


def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each member of two stacks."""
    return np.vecdot(a.reshape(len(a), -1), b.reshape(len(b), -1))


def filter_log_det(gain: np.ndarray, size: tuple[int, ...]) -> float:
    """Of a periodic convolution of images of that size, with `gain` in `rfft2`'s layout."""
    unpaired = [0, -1][: 2 - size[1] % 2]  # the other columns stand for their mirrors too
    return 2 * np.log(gain).sum() - np.log(gain[:, unpaired]).sum()


class Precision:
    """For one field and system. `typical` is a W near those that it will be used with.

    The methods take stacks, and `weights` with a W for each member or one for all.
    """

    def __init__(self, imaging: Imaging, spectrum: np.ndarray, typical: np.ndarray) -> None:
        self.imaging, self.root = imaging, np.sqrt(spectrum)
        noise = stream(0, "diagonal").standard_normal((DIAGONAL_PROBES, *typical.shape))
        back = imaging.adjoint(np.sqrt(typical) * noise)
        self.size = back.shape[1:]
        diagonal = 1 + spectrum * (abs(fft.rfft2(back, norm="ortho")) ** 2).mean(0)
        self.scale = diagonal**-0.5
        self._log_det = filter_log_det(diagonal, self.size)

    def data(self, z: np.ndarray) -> np.ndarray:
        """H A z."""
        return self.imaging.forward(filtered(self.root, z))

    def latent(self, data: np.ndarray) -> np.ndarray:
        """Aᵀ Hᵀ data."""
        return filtered(self.root, self.imaging.adjoint(data))

    def solve(self, b: np.ndarray, weights: np.ndarray, residual: float) -> np.ndarray:
        return filtered(self.scale, self._gradients(filtered(self.scale, b), weights, residual)[0])

    def log_dets(self, probes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """An unbiased estimate of the log determinant from each probe, by Lanczos quadrature."""
        estimates = []
        for steps in self._gradients(probes, weights, LANCZOS_RESIDUAL)[1]:
            alpha, beta = np.transpose(steps)
            diagonal = 1 / alpha + np.r_[0, (beta / alpha)[:-1]]
            values, vectors = eigh_tridiagonal(diagonal, (np.sqrt(beta) / alpha)[:-1])
            estimates.append(vectors[0] ** 2 @ np.log(values))
        return self._log_det + inner(probes, probes) * estimates

    def _times(self, v: np.ndarray, weights: np.ndarray) -> np.ndarray:
        spectrum, gain = fft.rfft2(v), self.root * self.scale
        seen = self.imaging.forward(fft.irfft2(gain * spectrum, self.size))
        back = fft.rfft2(self.imaging.adjoint(weights * seen))
        return fft.irfft2(self.scale**2 * spectrum + gain * back, self.size)

    def _gradients(
        self, b: np.ndarray, weights: np.ndarray, residual: float
    ) -> tuple[np.ndarray, list[list[tuple[float, float]]]]:
        """Conjugate gradients, with each member stopping by itself; and each one's coefficients."""
        solution, steps = np.zeros_like(b), [[] for _ in b]  # type: ignore[var-annotated]
        norm = inner(b, b)
        goal, live = residual**2 * norm, np.flatnonzero(norm > 0)
        rest, direction, norm = b[live], b[live], norm[live]
        for _ in range(MAX_ITERATIONS):
            if not len(live):
                return solution, steps
            image = self._times(direction, weights[live] if len(weights) > 1 else weights)
            alpha = norm / inner(direction, image)
            solution[live] += alpha[:, None, None] * direction
            rest -= alpha[:, None, None] * image
            beta, norm = (new := inner(rest, rest)) / norm, new
            direction = rest + beta[:, None, None] * direction
            for member, *coefficients in zip(live, alpha, beta, strict=True):
                steps[member].append(coefficients)
            going = norm > goal[live]
            live, rest, direction, norm = (part[going] for part in (live, rest, direction, norm))
        raise ValueError(
            "conjugate gradients did not converge: the noise is too small for the prior"
        )
