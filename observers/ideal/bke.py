"""Observers that are told each case's true background. None can be computed from data alone.

`bke` is a bound that no real observer reaches. The others are Park and Clarkson's CIO-MCMC and its
analytic forms, which model the channelized background as a normal about the true one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pytensor
import pytensor.tensor as pt
import xarray as xr
from scipy.special import logsumexp, softmax

from idealobs.inference.lumpy.bridge import Trace, run_chains
from idealobs.models._core.floats import in_float64
from idealobs.models._core.kernels import kernel
from idealobs.models._core.random_streams import NUMPY, case_stream, stream
from idealobs.models.measuring import mean_measurer, object_batch
from idealobs.models.moments import signal_images
from idealobs.models.scene import Scene
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import Imaging
from idealobs.models.task import Task
from idealobs.observers.scores import evidence_scores, scores, with_chances

PUBLISHED = {"posterior": (10.0, 1.9), "prior": (1 / 6, 1 / 32)}  # the width, and the proposal's
STEPS = 400_000
POOL = 2**16
CASES_AT_ONCE = 256


@in_float64
def bke_observer(task: Task, system: System) -> Callable[[np.ndarray, np.ndarray], xr.Dataset]:
    """(y, background objects) → log p(y | background + signal) / p(y | background)."""
    x, y = object_batch(task), pt.tensor("y", shape=(None, *system.shape))
    log_lr = pytensor.function([y, x], task.known_log_lr(system, x, y), mode=NUMPY)

    def score(y: np.ndarray, backgrounds: np.ndarray) -> xr.Dataset:
        parts = (slice(start, start + CASES_AT_ONCE) for start in range(0, len(y), CASES_AT_ONCE))
        return scores(
            np.concatenate([log_lr(y[part], backgrounds[part]) for part in parts]), np.zeros(len(y))
        )

    return score


def bke_search(task: Task, system: System) -> Callable[[np.ndarray, np.ndarray], xr.Dataset]:
    """The same, averaged over the spots that may be there, with each one's posterior chance."""
    signals, noise = signal_images(task, system, task.signal_support()), system.noise_law()
    imaging, flat = system.structure(Imaging), signals.reshape(len(signals), -1)
    linear = imaging.forward if imaging else mean_measurer(task, system)

    def score(y: np.ndarray, backgrounds: np.ndarray) -> xr.Dataset:
        mean = linear(backgrounds)
        if noise.depends_on_mean:
            absent = noise.log_p(y, mean)
            each = np.transpose(
                [(noise.log_p(y, mean + s) - absent).reshape(len(y), -1).sum(1) for s in signals]
            )
        else:
            weighted = flat / noise.variance(signals[0]).ravel()
            each = (y - mean).reshape(len(y), -1) @ weighted.T - np.vecdot(weighted, flat) / 2
        log_lr = logsumexp(each, 1) - np.log(len(signals))
        return with_chances(scores(log_lr, np.zeros(len(y))), softmax(each, 1))

    return score


@dataclass(frozen=True, eq=False)
class KnownBackgroundCio:
    """With K = σ²TTᵀ, B = diag(width · each channel's background SD)² and r = v − v_b − v_s / 2:

        "posterior": v_b′ ~ N(v_b, B),                    log LR = v_sᵀK⁻¹r + ½ v_sᵀK⁻¹BK⁻¹v_s
        "prior":     v_b′ ~ N(v_b, B) · p(v | v_b′, H0),  log LR = v_sᵀ(K + B)⁻¹r

    The methods take noisy images and their noise-free backgrounds. `width` and `proposal_width`
    default to the published values.
    """

    scene: Scene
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
