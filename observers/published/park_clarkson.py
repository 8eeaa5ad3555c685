"""Park and Clarkson's CIO-MCMC and its analytic forms.

They model the channelized background as a normal about the true one, so none can be computed from
the data alone.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import xarray as xr

from idealobs.inference.lumpy.bridge import Trace, run_chains
from idealobs.models._core.kernels import kernel
from idealobs.models._core.random_streams import case_stream, stream
from idealobs.observers.scores import evidence_scores, scores

PUBLISHED = {"posterior": (10.0, 1.9), "prior": (1 / 6, 1 / 32)}  # the width, and the proposal's
STEPS = 400_000
POOL = 2**16


@dataclass(frozen=True, eq=False)
class KnownBackgroundCio:
    """With K = σ²TTᵀ, B = diag(width · each channel's background SD)² and r = v − v_b − v_s / 2:

        "posterior": v_b′ ~ N(v_b, B),                    log LR = v_sᵀK⁻¹r + ½ v_sᵀK⁻¹BK⁻¹v_s
        "prior":     v_b′ ~ N(v_b, B) · p(v | v_b′, H0),  log LR = v_sᵀ(K + B)⁻¹r

    The methods take noisy images and their noise-free backgrounds. `width` and `proposal_width`
    default to the published values.

    Parameters
    ----------
    scene
        The lumpy task's moments, from `lumpy_scene`.
    channels
        The templates T, as (channel, row, column).
    model
        "posterior" or "prior".
    width
        The background model's SD in each channel, as a multiple of the population's.
    """

    scene: Any
    channels: np.ndarray
    model: Literal["posterior", "prior"]
    width: float | None = None

    @cached_property
    def _parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """K, B and v_s."""
        if not self.scene.noise.gaussian:
            raise ValueError("Park and Clarkson's models need Gaussian noise")
        flat = self.channels.reshape(len(self.channels), -1)
        variance = (self.channels * self.scene.background_covariance(self.channels)).sum((1, 2))
        width = self.width or PUBLISHED[self.model][0]
        spread = np.diag(width**2 * np.maximum(variance, 1e-12 * variance.max()))
        return self.scene.noise.sd**2 * flat @ flat.T, spread, flat @ self.scene.signal.ravel()

    def analytic(self, images: np.ndarray, backgrounds: np.ndarray) -> xr.Dataset:
        noise, spread, signal = self._parts
        template = np.linalg.solve(noise + spread * (self.model == "prior"), signal)
        log_lr = (self._residuals(images, backgrounds) - signal / 2) @ template
        if self.model == "posterior":
            log_lr += template @ spread @ template / 2
        return scores(log_lr, np.zeros(len(log_lr)))

    def mcmc(
        self,
        images: np.ndarray,
        backgrounds: np.ndarray,
        proposal_width: float | None = None,
        steps: int = STEPS,
        seed: int = 0,
    ) -> xr.Dataset:
        """A random walk in v_b′ from the true v_b, of which the second half is averaged."""
        noise, spread, signal = self._parts
        residuals, template = self._residuals(images, backgrounds), np.linalg.solve(noise, signal)
        data_precision = np.linalg.inv(noise) * (self.model == "prior")
        # An isotropic proposal is the same in any rotation, so take the one with a diagonal target.
        precision, axes = np.linalg.eigh(np.linalg.inv(spread) + data_precision)
        starts = -residuals @ data_precision @ axes / precision
        slope = template @ axes
        pool = stream(seed, "proposals").normal(0, proposal_width or PUBLISHED[self.model][1], POOL)

        def run(case: int) -> tuple[Trace, float, float]:
            rng = case_stream(seed, "walk", images[case])
            at_truth = (residuals[case] - signal / 2) @ template
            walk = _random_walk(starts[case].copy(), precision, slope, pool, steps, rng)
            trace = Trace(at_truth - walk[steps // 2 :])
            return trace, *trace.estimate()

        return evidence_scores(run_chains(run, len(images)))

    def _residuals(self, images: np.ndarray, backgrounds: np.ndarray) -> np.ndarray:
        return np.tensordot(images - backgrounds, self.channels, ((1, 2), (1, 2)))


@kernel(nogil=True, fastmath=True)
def _random_walk(
    x: np.ndarray,
    precision: np.ndarray,
    slope: np.ndarray,
    pool: np.ndarray,
    steps: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Metropolis on N(0, diag(1 / precision)). Gives slope · (x − its start) after each step.

    A proposal is a random stretch of a pool of normal numbers, with a random sign. That is exactly
    symmetric, and many times faster than drawing a new number for every channel.
    """
    walk, moved, size = np.empty(steps), 0.0, len(x)
    for step in range(steps):
        pick = int(2 * (len(pool) - size) * rng.random())
        jump, sign = pool[pick // 2 :], 2.0 * (pick % 2) - 1
        cost = 0.0
        for k in range(size):
            cost += precision[k] * jump[k] * (sign * x[k] + jump[k] / 2)
        if cost < rng.standard_exponential():
            for k in range(size):
                x[k] += sign * jump[k]
                moved += slope[k] * sign * jump[k]
        walk[step] = moved
    return walk
