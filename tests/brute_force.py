"""Likelihood ratios of two-material spectral tasks on dense grids, in plain NumPy.

It shares no numerics with the product: no Laplace fit, no derivative, no interpolation.
"""

import numpy as np
from scipy.special import logsumexp, ndtr, xlogy

from idealobs.models import Disk, KnownSignal


def signal_grid(signal, count):
    """Signal vectors (water, iodine) and their log probabilities."""
    if signal is None:
        return np.zeros((1, 2)), np.zeros(1)
    if isinstance(signal, KnownSignal):
        return np.array([[signal.amounts.get(name, 0) for name in ("water", "iodine")]]), np.zeros(
            1
        )
    if isinstance(signal, Disk):
        nodes, weights = np.polynomial.legendre.leggauss(count)
        angle = (nodes + 1) * np.pi / 4
        amounts = signal.diameter_mm * signal.concentration_mg_ml / 1000 * np.cos(angle)
        name, weights = signal.material, weights * np.cos(angle)
    else:
        z = np.linspace(-9, 9, count)
        name, amounts, weights = signal.variable, signal.mean + signal.sd * z, np.exp(-(z**2) / 2)
    return np.outer(amounts, [name == "water", name == "iodine"]), np.log(weights / weights.sum())


def log_component(mixture, c, x, signals, log_chances):
    """log π_c p_c(x), with the background cut at zero water and the signal summed out."""
    kept = mixture.weights @ ndtr(mixture.means[:, 0] / np.sqrt(mixture.covariances[:, 0, 0]))
    background = x[..., None, :] - signals
    offset, covariance = background - mixture.means[c], mixture.covariances[c]
    distance = ((offset @ np.linalg.inv(covariance)) * offset).sum(-1)
    terms = np.where(background[..., 0] >= 0, log_chances - distance / 2, -np.inf)
    scale = mixture.weights[c] / kept / np.sqrt(np.linalg.det(2 * np.pi * covariance))
    return logsumexp(terms, -1) + np.log(scale)


def intrinsic_log_lr(task, x, count=4000):
    p0, p1 = (
        logsumexp([log_component(task.h0, c, x, *grid) for c in range(len(task.h0.weights))], 0)
        for grid in (signal_grid(None, 1), signal_grid(task.signal, count))
    )
    return p1 - p0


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


def log_lr(task, system, y, signal_nodes=150):
    """For a signal that adds iodine, or a known one."""

    def log_likelihood(x):
        with np.errstate(all="ignore"):
            mean = np.exp(-x @ system.mu) @ system.spectra.T
            value = (xlogy(y, mean / np.maximum(y, 1)) - (mean - y)).sum(-1)
        return np.nan_to_num(value, nan=-1e300, neginf=-1e300)

    def log_evidence(c, signals, log_chances):
        def along_water(iodine):
            def log_joint(water):
                x = np.stack(np.broadcast_arrays(water, iodine[..., None]), -1)
                return log_likelihood(x) + log_component(task.h0, c, x, signals, log_chances)

            return zoom(
                log_joint, np.full(iodine.shape, signals[0, 0]), np.full(iodine.shape, 1200)
            )

        return zoom(along_water, np.array(-2.0), np.array(4.0))

    z0, z1 = (
        logsumexp([log_evidence(c, *grid) for c in range(len(task.h0.weights))])
        for grid in (signal_grid(None, 1), signal_grid(task.signal, signal_nodes))
    )
    return z1 - z0
