"""Log likelihood ratios from a denoiser that has only seen backgrounds.

A signal s shifts the data's density, and by Tweedie's formula the gradient of its logarithm is
minus the noise's posterior mean r, over its variance v. So

    log Λ(z) = log p(z − s) − log p(z) = ∫₀¹ sᵀ (r / v)(z − αs) dα,

which is Zhou's score-based observer. Under Poisson noise v follows the estimated mean, and the
formula leaves out only that the signal's own noise stays in z − αs.

With many possible signals the integral is taken for a few anchors, the likeliest ones. Each
signal's ratio is then a second-order step from the anchor that is most like it.
"""

from typing import NamedTuple

import numpy as np

from idealobs.observers.learned.backgrounds import Wiener, turned
from idealobs.observers.learned.denoiser import Weights, correction

ANCHORS = 24
NEAR = 0.2  # of a signal's own d′², within which an anchor stands for it
GAUSS_LEGENDRE = 0.5 + np.array([-0.5, 0.5]) / 3**0.5
TURNS = (0, 7, 3, 4, 1, 6, 2, 5)  # in this order, the first few differ most


class PathIntegral(NamedTuple):
    """`curvature` is the mean Hessian of −log p, which is the covariance of its gradient. Each
    node of the integral is seen in so many `views`, by the backgrounds' `symmetries`."""

    wiener: Wiener
    network: Weights | None
    signals: np.ndarray
    curvature: np.ndarray
    symmetries: int = 1
    views: int = 1

    def noise(self, cells: np.ndarray) -> np.ndarray:
        linear = self.wiener.noise(cells)
        if self.network is None:
            return linear
        return linear + correction(self.network, inputs(self.wiener, cells, linear))

    def pull(self, cells: np.ndarray, shift: np.ndarray | float, node: int = 0) -> np.ndarray:
        """−∇ log p at cells − shift, as (case, cell)."""
        turns = [turn for turn in TURNS if turn < self.symmetries]
        views = {turns[(2 * view + node + view // 4) % len(turns)] for view in range(self.views)}
        each = [turned(self.noise(turned(cells - shift, k)), k, back=True) for k in sorted(views)]
        noise = np.mean(each, 0)
        return (noise / self.wiener.variance(cells - noise)).reshape(len(cells), -1)

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        """The log LR of each signal, as (case, signal)."""
        if len(self.signals) > 1:
            return self._of_many(cells)
        (signal,) = self.signals
        pulls = [self.pull(cells, share * signal, k) for k, share in enumerate(GAUSS_LEGENDRE)]
        return np.mean(pulls, 0) @ signal.reshape(-1, 1)

    def _of_many(self, cells: np.ndarray) -> np.ndarray:
        flat, case = self.signals.reshape(len(self.signals), -1), np.arange(len(cells))
        bent = flat @ self.curvature
        energy, start = np.vecdot(bent, flat), self._replace(views=2 * self.views).pull(cells, 0)
        ratios = start @ flat.T - energy / 2
        distance = np.tile(energy, (len(cells), 1))  # from the nearest anchor; 0 is the first
        for number in range(min(ANCHORS, len(flat))):
            best = np.where(distance > NEAR * energy, ratios, -np.inf).argmax(1)
            anchor = self.signals[best]
            careful = self._replace(views=self.views * (1 + (number < 2)))
            middle, end = careful.pull(cells, anchor / 2, 1), careful.pull(cells, anchor)
            simpson = np.vecdot(start + 4 * middle + end, flat[best]) / 6
            gap = energy - 2 * bent[best] @ flat.T + energy[best, None]
            slopes = end @ flat.T
            stepped = (simpson - slopes[case, best])[:, None] + slopes - gap / 2
            ratios, distance = np.where(gap < distance, stepped, ratios), np.minimum(gap, distance)
        return ratios


def inputs(wiener: Wiener, cells: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """What the network sees: the linear estimate of the noise, and that of the background, as it
    is and whitened."""
    background = cells - wiener.mean - linear
    seen = linear, background / wiener.spread, wiener.whitened(background)
    return np.stack(seen, -1, dtype=np.float32)
