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
from idealobs.inference.lumpy.coarse_fit import OPTIONS
from idealobs.inference.lumpy.kernel import SOURCES
from idealobs.inference.lumpy.tiles import SIDE, aligned, plus, store, times, total, vector
from idealobs.models._core.kernels import kernel
from idealobs.models._core.random_streams import case_stream, stream
from idealobs.observers.scores import evidence_scores, scores

PUBLISHED = {"posterior": (10.0, 1.9), "prior": (1 / 6, 1 / 32)}  # the width, and the proposal's
STEPS = 400_000
POOL = 2**16
STEPS_AT_ONCE = 20_000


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
        width = proposal_width or PUBLISHED[self.model][1]
        pool = (
            stream(seed, "proposals").normal(0, width, POOL + len(signal) + SIDE).astype(np.float32)
        )
        target = _in_vectors(np.array([precision, template @ axes]))

        def run(case: int) -> tuple[Trace, float, float]:
            rng, x = case_stream(seed, "walk", images[case]), _in_vectors(starts[case])
            walk = np.empty(steps + 1)
            walk[0] = (residuals[case] - signal / 2) @ template
            for done in range(0, steps, STEPS_AT_ONCE):
                part = walk[done : done + STEPS_AT_ONCE + 1]
                picks = rng.integers(2 * POOL, size=len(part) - 1, dtype=np.uint32)
                allowances = rng.standard_exponential(len(picks), np.float32)
                _random_walk(x, target, pool, picks, allowances, part)
            return (trace := Trace(walk[1 + steps // 2 :])), *trace.estimate()

        return evidence_scores(run_chains(run, len(images)))

    def _residuals(self, images: np.ndarray, backgrounds: np.ndarray) -> np.ndarray:
        return np.tensordot(images - backgrounds, self.channels, ((1, 2), (1, 2)))


def _in_vectors(values: np.ndarray) -> np.ndarray:
    """The last axis as (vector, 16), padded with zeros."""
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % SIDE)])
    return aligned(padded.reshape(*values.shape[:-1], -1, SIDE))


@kernel(nogil=True, **OPTIONS)
def _random_walk(
    x: np.ndarray, target: np.ndarray, pool: np.ndarray, picks: np.ndarray, allowances: np.ndarray,
    walk: np.ndarray, sources: int = SOURCES,
) -> None:  # fmt: skip
    """Metropolis on N(0, diag(1 / precision)); `target` is the precision and the log ratio's slope.
    `walk` starts with the log ratio at x, and is filled with that after each step.

    A proposal is a random stretch of a pool of normal numbers, with a random sign. That is exactly
    symmetric, and many times faster than drawing a new number for every channel.
    """
    log_ratio = walk[0]
    for step in range(len(picks)):
        start, sign = picks[step] >> 1, np.float32(2 * (picks[step] & 1) - 1)
        costs = changes = plus(vector(pool, (0,)), -1, vector(pool, (0,)))
        for k in range(len(x)):
            jump = vector(pool, (start + k * SIDE,))
            halfway = plus(vector(x, (k,)), sign / 2, jump)
            costs = plus(costs, sign, times(times(vector(target, (0, k)), jump), halfway))
            changes = plus(changes, 1, times(vector(target, (1, k)), jump))
        taken = sign * np.float32(total(costs) < allowances[step])
        for k in range(len(x)):
            store(x, (k,), plus(vector(x, (k,)), taken, vector(pool, (start + k * SIDE,))))
        walk[step + 1] = log_ratio = log_ratio - taken * total(changes)
