"""Seeded random spectral problems, far beyond the range of the reference studies."""

from contextlib import suppress

import numpy as np

from idealobs.models import (
    Disk,
    EnergyIntegrating,
    Exposure,
    GaussianMixture,
    KnownSignal,
    NormalSignal,
    PhotonCounting,
    Spectral,
    Task,
    simulate,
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


# A typical thickness in mm × g/ml, which attenuates about as much as 15 mm of water.
MATERIALS = {"iodine": 0.4, "gadolinium": 0.3, "gold": 0.4, "bismuth": 0.4, "calcium": 4.0}


def wide_population(rng, material):
    """Thin or thick, from a needle to a cloud that reaches well below zero in the material."""
    count, unit = rng.choice([1, 3], p=[0.7, 0.3]), MATERIALS[material]
    water = log_uniform(rng, 5, 400) * rng.uniform(0.5, 1.5, count)
    sd = np.c_[water * log_uniform(rng, 0.05, 0.6, count), unit * log_uniform(rng, 0.03, 2, count)]
    correlation = rng.choice([0, 0.7, -0.7, 0.999, -0.999], count)[:, None, None]
    return GaussianMixture(
        variables=["water", material],
        weights=rng.dirichlet(np.full(count, 0.7)),
        means=np.c_[water, sd[:, 1] * rng.uniform(-0.5, 3, count)],
        covariances=sd[:, None] * sd[..., None] * np.where(np.eye(2), 1, correlation),
    )


def any_system(rng):
    """One, two or four measurements, from any detector, at 1 to 1e10 photons."""
    photons = log_uniform(rng, 1, 1e10)

    def tube(**options):
        filters = [{"Al": 2.5}, {"Al": 1}, {"Al": 6}, {"Al": 2.5, "Sn": 0.4}, {"Cu": 0.2}]
        kvp, filters_mm = int(rng.integers(40, 151)), rng.choice(filters)
        return Exposure(kvp=kvp, filters_mm=filters_mm, photons=photons, **options)

    noise = rng.choice([0, 60, 300, 3000])
    counter = PhotonCounting(sensor_mm={"CdTe": 1.6}, resolution_fwhm_kev=rng.choice([0, 10]))
    layers = [{"sensor_mm": {"ZnSe": 1}}, {"sensor_mm": {"GOS": 2}}]
    binned = tube()
    shares = np.sort(rng.uniform(0.3, 0.9, rng.choice([2, 4])))
    exposures, detector = [
        ([tube()], PhotonCounting()),
        ([tube(), tube()], PhotonCounting()),
        ([tube(), tube()], counter),
        ([binned.changed(thresholds_kev=shares * binned.kvp)], counter),
        ([tube(), tube()], EnergyIntegrating(sensor_mm={"CsI": 0.6}, electronic_noise_kev=noise)),
        ([tube()], EnergyIntegrating(layers=layers, electronic_noise_kev=noise)),
    ][rng.integers(6)]
    scatter = rng.choice([0, 1e-3, 2e-2], p=[0.7, 0.15, 0.15])
    return Spectral(exposures=exposures, detector=detector, scatter_to_air=scatter)


def hostile_study(seed):
    """K-edges, folds and starved detectors. One that the product refuses is drawn again."""
    rng = np.random.default_rng([seed, 1])
    while True:
        material, agent = rng.permutation(list(MATERIALS))[:2].tolist()
        population = wide_population(rng, material)
        amount = population.covariances[0, 1, 1] ** 0.5 * log_uniform(rng, 0.1, 3)
        signal = [
            KnownSignal(amounts={material: amount, "water": rng.choice([0, 3])}),
            NormalSignal(variable=material, mean=amount, sd=amount / 2),
            Disk(material=material, diameter_mm=20, concentration_mg_ml=50 * amount),
            KnownSignal(amounts={agent: amount * MATERIALS[agent] / MATERIALS[material]}),
        ][rng.integers(4)]
        task = Task.detection(population, signal)
        with suppress(ValueError):
            (system := task.bind(any_system(rng))).check_flux(task.h0)
            return task, system, simulate(task, system, 40, seed)
