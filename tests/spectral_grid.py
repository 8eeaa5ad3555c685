"""Log likelihood ratios of two-material spectral tasks, on grids that refine around every peak.

It shares no code with the product, and takes only its tables of photons and attenuation. It uses no
derivative, fit or interpolant, and runs over the second material first, where the product slices in
water.
"""

import math

import numba
import numpy as np
from scipy.special import logsumexp, ndtr

from idealobs.models import Disk, EnergyIntegrating, KnownSignal, NormalSignal

ANGLES, ANGLE_WEIGHTS = np.polynomial.legendre.leggauss(24)
NOTHING = -1e100


def line_integral(log_f):
    """The log integral of exp(log_f), from a grid that is made finer wherever mass may lie."""

    @numba.njit(nogil=True, error_model="numpy")
    def integrate(low, high, count, given):
        x = np.linspace(low, high, count)
        g = np.array([log_f(at, given) for at in x])
        for _ in range(40):
            step, rise = np.diff(x), np.diff(g)
            turn = 2 * np.diff(rise / step) / (step[1:] + step[:-1])
            turn = np.concatenate((turn[:1], turn, turn[-1:]))
            bend, floor = np.maximum(np.abs(turn[1:]), np.abs(turn[:-1])) * step**2, g.max() - 16
            wanted = (np.maximum(g[1:], g[:-1]) > floor) & (bend > 0.12)
            for k in range(len(g)):
                if g[k] > NOTHING and g[k] >= g[max(k - 1, 0) : k + 2].max():
                    for cell in range(max(k - 2, 0), min(k + 2, len(step))):
                        wanted[cell] |= bend[cell] > 0.12 and g[k] + bend[cell] > floor
            wanted &= step > 1e-11 * (high - low)
            if not wanted.any() or len(x) > 3000:
                break
            new = x[:-1][wanted] + step[wanted] / 2
            x = np.concatenate((x, new))
            g = np.concatenate((g, np.array([log_f(at, given) for at in new])))
            order = np.argsort(x)
            x, g = x[order], g[order]
        total = 0.0
        for k in range(len(x) - 1):
            gap, width = abs(g[k + 1] - g[k]) + 1e-12, x[k + 1] - x[k]
            sag = (turn[k] + turn[k + 1]) * width**2 / 24 if len(turn) == len(x) else 0.0
            height = max(g[k], g[k + 1]) - g.max() - min(max(sag, -0.1), 0.1)
            total += width * math.exp(height) * -math.expm1(-gap) / gap
        return g.max() + math.log(total)

    return integrate


@numba.njit(error_model="numpy")
def log_integrated(y, count, energy, squares, noise):
    """The sum over the number of photons, walking both ways from a guess until it is complete."""
    count += 1e-250
    mean = max(energy / count, 1.0)
    spread = max(squares / count - mean**2, 0.0)
    z = (y - energy) / math.sqrt(squares + noise**2)
    if abs(z) > 100 and max(count, y / mean) > 1000:
        return -(z * z + math.log(squares + noise**2)) / 2  # of no weight, and smooth
    guess = max(count + count * mean * (y - energy) / (squares + noise**2), 0.0)
    stride = max(
        1.0, np.floor(0.8 / math.sqrt(1 / (guess + 1) + mean**2 / (guess * spread + noise**2)))
    )
    top, total = -np.inf, 0.0
    for direction in (1, -1):
        for index in range((1 - direction) // 2, 40):
            k = np.rint(guess) + direction * index * stride
            if k < 0:
                break
            variance = k * spread + noise**2
            if k < 1e4:
                term = k * math.log(count) - count - math.lgamma(k + 1)
            else:
                term = k * math.log(count / k) + k - count - math.log(2 * np.pi * k) / 2
            term -= ((y - k * mean) ** 2 / variance + math.log(variance)) / 2
            if term < top - 14:
                break
            total = total * math.exp(min(top - term, 0)) + math.exp(min(term - top, 0))
            top = max(top, term)
    return top + math.log(total * stride) if total > 0 else NOTHING


@numba.njit(error_model="numpy")
def log_chord(excess, sd, longest):
    """A normal, spread by the chord of a disk."""
    nearest = min(max(excess, 0.0), longest)
    reach = sd * 24 / max(abs(excess - nearest) / sd, 4)
    low = math.acos(min((nearest + reach) / longest, 1.0))
    half = (math.acos(max((nearest - reach) / longest, 0.0)) - low) / 2
    top, total = -(((excess - nearest) / sd) ** 2) / 2, 0.0
    for k in range(len(ANGLES)):
        chord = math.cos(low + half * (ANGLES[k] + 1))
        total += (
            ANGLE_WEIGHTS[k] * chord * math.exp(-(((excess - longest * chord) / sd) ** 2) / 2 - top)
        )
    return top + math.log(total * half)


@numba.njit(error_model="numpy")
def log_joint(water, given):
    other, exponents, (y, photons, scatter, mu, noise, prior) = given
    mean_water, mean_other, sd_water, slope, sd, longest, _ = prior
    excess = other - mean_other - slope * (water - mean_water)
    value = log_chord(excess, sd, longest) if longest else -((excess / sd) ** 2) / 2
    value -= ((water - mean_water) / sd_water) ** 2 / 2
    sums = scatter + photons @ np.exp(exponents - water * mu[0])
    for k, measured in enumerate(y):
        if noise:
            value += log_integrated(
                measured, sums[k], sums[k + len(y)], sums[k + 2 * len(y)], noise
            )
        else:
            value += measured * math.log((sums[k] + 1e-300) / max(measured, 1)) + measured - sums[k]
    return value if value > NOTHING else NOTHING


along_water = line_integral(log_joint)


@numba.njit(error_model="numpy")
def log_slice(other, given):
    lowest = given[5][6]
    return along_water(lowest, lowest + 1500, 16, (other, -other * given[3][1], given))


along_other = line_integral(log_slice)


def log_lr(task, system, y):
    """For a known signal, which may hold an agent, or a random one in the second material."""
    system, mixture, signal = task.bind(system), task.background, task.signal
    parts = mixture.components()
    weights = np.exp(parts.log_weights)
    assert np.isclose(weights @ ndtr(parts.means[:, 0] / parts.covariances[:, 0, 0] ** 0.5), 1)
    integrating = isinstance(system.detector, EnergyIntegrating)
    noise = max(system.detector.electronic_noise_kev, 1.0) if integrating else 0.0
    photons = np.vstack([system.spectra * system.energy_kev**k for k in range(1 + 2 * integrating)])
    scatter, mu = system.scatter_to_air * photons.sum(1), np.ascontiguousarray(system.mu)

    def log_evidence(signal):
        shift, spread, longest = np.zeros(len(mu)), 0.0, 0.0
        if isinstance(signal, KnownSignal):
            shift = np.array([signal.amounts.get(name, 0.0) for name in task.variables])
        elif isinstance(signal, NormalSignal):
            shift[1], spread = signal.mean, signal.sd
        elif isinstance(signal, Disk):
            longest = signal.diameter_mm * signal.concentration_mg_ml / 1000
        through, terms = photons * np.exp(-shift[2:] @ mu[2:]), []
        for weight, mean, ((a, b), (_, d)) in zip(
            weights, parts.means, parts.covariances, strict=True
        ):
            mean, sd = mean + shift[:2], math.hypot(math.sqrt(d - b * b / a), spread)
            prior = *mean, a**0.5, b / a, sd, longest, shift[0]
            reach = 40 * math.hypot(d**0.5, spread) + 2 * longest
            given = y, through, scatter, mu, noise, prior
            total = along_other(mean[1] - reach, mean[1] + reach, 100, given)
            terms.append(total + math.log(weight / sd / a**0.5))
        return logsumexp(terms)

    return log_evidence(signal) - log_evidence(None)
