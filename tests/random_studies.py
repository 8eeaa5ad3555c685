"""Seeded random spectral problems, far beyond the range of the reference studies."""

import numpy as np

from idealobs.models import (
    Disk,
    Exposure,
    GaussianMixture,
    KnownSignal,
    NormalSignal,
    Spectral,
    Task,
)

BEAMS = [
    {"kvp": 80, "filters_mm": {"Al": 2.5}},
    {"kvp": 140, "filters_mm": {"Al": 2.5, "Sn": 0.4}},
    {"kvp": 120, "filters_mm": {"Al": 2.5}},
    {"kvp": 100, "filters_mm": {"Al": 1.5, "Cu": 0.2}},
]


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def random_mixture(rng, count, variables=("water", "iodine")):
    size = len(variables)
    water = rng.uniform(3, rng.choice([60, 350]), count)
    scale = np.array([1, 1e-3, 0.05])[:size]
    means = water[:, None] * scale * np.c_[np.ones(count), rng.uniform(-1, 1.5, (count, size - 1))]
    roots = np.zeros((count, size, size))
    roots[:, :, 0] = scale * np.c_[np.ones(count), rng.normal(0, 0.7, (count, size - 1))]
    roots *= (3 + water * rng.uniform(0.05, 0.4, count))[:, None, None]
    for k in range(1, size):
        roots[:, k, k] = water * scale[k] * log_uniform(rng, 0.005, 0.5, count)
    weights = rng.dirichlet(np.ones(count))
    return GaussianMixture(
        variables=variables, weights=weights, means=means, covariances=roots @ roots.mT
    )


def random_signal(rng, water_signals):
    amount = log_uniform(rng, 0.005, 0.6)
    signals = [
        Disk(material="iodine", diameter_mm=20, concentration_mg_ml=50 * amount),
        Disk(material="iodine", diameter_mm=20, concentration_mg_ml=50 * amount),
        KnownSignal(amounts={"iodine": amount, "water": 1}),
        NormalSignal(variable="iodine", mean=amount, sd=amount * rng.uniform(0.1, 1)),
        Disk(material="water", diameter_mm=30, concentration_mg_ml=1500 * amount),
        NormalSignal(variable="water", mean=20 * amount, sd=20 * amount * rng.uniform(0.1, 1)),
    ]
    return signals[rng.integers(6 if water_signals else 4)]


def random_study(seed, count=4, variables=("water", "iodine"), water_signals=True):
    rng = np.random.default_rng(seed)
    task = Task.detection(random_mixture(rng, count, variables), random_signal(rng, water_signals))
    photons = log_uniform(rng, 3e2, 1e10)
    chosen = rng.permutation(BEAMS)[: rng.integers(1, 5)]
    return task, Spectral(exposures=[Exposure(photons=photons, **beam) for beam in chosen])
