"""Likelihood ratios of two-material spectral tasks on dense grids, in plain NumPy.

It shares no numerics with the product: no Laplace fit, no derivative, no interpolation.
"""

import numpy as np
from scipy.special import logsumexp, ndtr, xlogy

from idealobs.models import Disk, KnownSignal, NormalSignal


def log_normal(x, mean, sd):
    return -(((x - mean) / sd) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * sd)


def log_component(mixture, c, water, iodine, signal=None):
    """log π_c p_c(x), with the background cut at zero water, and any iodine signal summed out."""
    if isinstance(signal, KnownSignal):
        water, iodine = water - signal.amounts["water"], iodine - signal.amounts["iodine"]
    kept = mixture.weights @ ndtr(mixture.means[:, 0] / np.sqrt(mixture.covariances[:, 0, 0]))
    (a, b), (_, d) = mixture.covariances[c]
    water_part = np.where(water >= 0, log_normal(water, mixture.means[c, 0], a**0.5), -np.inf)
    excess = iodine - mixture.means[c, 1] - b / a * (water - mixture.means[c, 0])
    sd = np.sqrt(d - b * b / a)
    if isinstance(signal, NormalSignal):
        iodine_part = log_normal(excess, signal.mean, np.hypot(sd, signal.sd))
    elif isinstance(signal, Disk):
        longest = signal.diameter_mm * signal.concentration_mg_ml / 1000
        nearest = np.clip(excess, 0, longest)
        reach = sd * 30 / np.maximum(abs(excess - nearest) / sd, 4)
        low, high = (
            np.arccos(np.clip((nearest + r) / longest, 0, 1))[..., None] for r in (reach, -reach)
        )
        nodes, weights = np.polynomial.legendre.leggauss(40)
        angle = low + (high - low) * (nodes + 1) / 2
        chances = np.cos(angle) * weights * (high - low) / 2
        iodine_part = logsumexp(
            log_normal(excess[..., None], longest * np.cos(angle), sd), -1, chances
        )
    else:
        iodine_part = log_normal(excess, 0, sd)
    return np.log(mixture.weights[c] / kept) + water_part + iodine_part


def intrinsic_log_lr(task, x, count=200_000):
    """Equation 17 as a sum over evenly spaced values of the signal's own random variable."""
    signal, middles = task.signal, (np.arange(count) + 0.5) / count
    if isinstance(signal, KnownSignal):
        amounts, chances = (
            np.array([[signal.amounts["water"], signal.amounts["iodine"]]]),
            np.ones(1),
        )
    else:
        if isinstance(signal, Disk):
            chances = np.cos(middles * np.pi / 2)
            name, values = (
                signal.material,
                signal.diameter_mm * signal.concentration_mg_ml / 1000 * chances,
            )
        else:
            z = 24 * middles - 12
            name, values, chances = (
                signal.variable,
                signal.mean + signal.sd * z,
                np.exp(-(z**2) / 2),
            )
        amounts = np.outer(values, [name == "water", name == "iodine"])

    def log_p0(x):
        return logsumexp([log_component(task.h0, c, *x.T) for c in range(len(task.h0.weights))], 0)

    return np.array(
        [logsumexp(log_p0(p - amounts), b=chances / chances.sum()) for p in x]
    ) - log_p0(x)


def zoom(log_f, low, high, count=33):
    """The log integral of functions with one peak each, by narrowing a grid around the peak."""
    for _ in range(30):
        grid = np.linspace(low, high, count, axis=-1)
        values = log_f(grid)
        near = values >= values.max(-1, keepdims=True) - 25
        step = (high - low) / (count - 1)
        first, last = near.argmax(-1), count - 1 - near[..., ::-1].argmax(-1)
        low, high = (
            low + step * np.maximum(first - 1, 0),
            low + step * np.minimum(last + 1, count - 1),
        )
        if (last - first > count // 3).all():
            break
    nodes, weights = np.polynomial.legendre.leggauss(2 * count)
    half = (high - low)[..., None] / 2
    return logsumexp(log_f(low[..., None] + half * (nodes + 1)) + np.log(half * weights), -1)


def log_lr(task, system, y):
    """For a signal that adds iodine, or a known one."""

    def log_likelihood(x):
        with np.errstate(all="ignore"):
            mean = np.exp(-x @ system.mu) @ system.spectra.T
            value = (xlogy(y, mean / np.maximum(y, 1)) - (mean - y)).sum(-1)
        return np.nan_to_num(value, nan=-1e300, neginf=-1e300)

    def log_evidence(c, signal):
        def along_water(iodine):
            def log_joint(water):
                x = np.broadcast_arrays(water, iodine[..., None])
                return log_likelihood(np.stack(x, -1)) + log_component(task.h0, c, *x, signal)

            least = signal.amounts["water"] if isinstance(signal, KnownSignal) else 0.0
            return zoom(log_joint, np.full(iodine.shape, least), np.full(iodine.shape, 1200))

        return zoom(along_water, np.array(-2.0), np.array(4.0), count=201)

    z0, z1 = (
        logsumexp([log_evidence(c, signal) for c in range(len(task.h0.weights))])
        for signal in (None, task.signal)
    )
    return z1 - z0
