"""Sequential Monte Carlo from the prior to one case's posterior. It needs no gradients."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from idealobs.inference.importance.student_mixture import Proposal

PARTICLES = 2048
MAX_STAGES = 200
MAX_MOVES = 40  # in a stage
COMPONENTS = 8
FEW = 50

type Densities = Callable[[np.ndarray], np.ndarray]  # rows of z → the log prior and log likelihood


def temper(
    densities: Densities, pool: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Posterior particles, and an estimate of the log evidence.

    Each stage raises the likelihood's power until half the particles' weight is lost, and
    resamples.
    """
    z = pool[rng.choice(len(pool), PARTICLES, replace=False)]
    values, power, log_evidence = densities(z), 0.0, 0.0
    if np.isfinite(values[1]).sum() < FEW:  # a narrow bounded likelihood: use all the prior's draws
        z = np.resize(pool, (-(-len(pool) // PARTICLES) * PARTICLES, pool.shape[1]))
        values = densities(z)
    for _ in range(MAX_STAGES):
        if (top := values[1].max()) == -np.inf:
            return z, -np.inf
        step = _step(values[1] - top, 1 - power)
        weights = np.exp(step * (values[1] - top))
        log_evidence += step * top + np.log(weights.mean())
        power = 1 if step == 1 - power else power + step
        ticks = (np.arange(PARTICLES) + rng.random()) / PARTICLES * weights.sum()
        chosen = np.minimum(np.searchsorted(weights.cumsum(), ticks), len(z) - 1)
        fitted = Proposal.fit(z, weights, COMPONENTS, rng)
        z, values = _moved(densities, z[chosen], values[:, chosen], power, fitted, rng)
        if power == 1:
            return z, log_evidence
    return z, np.nan


def _step(log_likelihood: np.ndarray, most: float) -> float:
    finite = log_likelihood[np.isfinite(log_likelihood)]

    def surplus(log_step: float) -> float:
        weights = np.exp(np.exp(log_step) * finite)
        return weights.sum() ** 2 / (weights @ weights) - len(finite) / 2

    top = np.log(most)
    return most if surplus(top) >= 0 else np.exp(brentq(surplus, -720, top, xtol=0.02))


def _moved(
    densities: Densities,
    z: np.ndarray,
    values: np.ndarray,
    power: float,
    fitted: Proposal,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Metropolis steps, until most particles have been replaced or have walked far enough.

    Draws from the fit jump between modes. Steps along the difference of two particles, at random
    scales, work where no fit does.
    """
    renewed = 0.0
    for move in range(MAX_MOVES):
        if jump := move % 2 == 0:
            trial = fitted.draw(rng, len(z))
            log_odds = fitted.log_density(z) - fitted.log_density(trial)
        else:
            scale = np.exp(rng.uniform(-2.5, 0.5, (len(z), 1))) * 1.7 / np.sqrt(z.shape[1])
            trial, log_odds = (
                z + scale * (rng.permutation(z) - rng.permutation(z)),
                np.zeros(len(z)),
            )
        new = densities(trial)
        log_odds += new[0] - values[0] + power * (new[1] - values[1])
        accept = log_odds > -rng.standard_exponential(len(z))
        z, values = np.where(accept[:, None], trial, z), np.where(accept, new, values)
        if (renewed := renewed + accept.mean() * (1 if jump else 0.3 / z.shape[1])) > 1.5:
            break
    return z, values
