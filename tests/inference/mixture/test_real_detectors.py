"""K-edge agents and Gaussian detectors, against dense quadrature in plain NumPy."""

import numba
import numpy as np
import pytest
import spectral_grid
from scipy import stats
from scipy.special import logsumexp

from idealobs.inference import Posterior, component_laplace
from idealobs.models import (
    Disk,
    EnergyIntegrating,
    Exposure,
    GaussianMixture,
    KnownSignal,
    NormalSignal,
    Spectral,
    Task,
    simulate,
)
from idealobs.observers import ideal_observer, intrinsic_observer, observe, roc

BACKGROUND = GaussianMixture(
    variables=["water", "iodine"],
    weights=[0.6, 0.4],
    means=[[150, 0], [170, 0.05]],
    covariances=[[[100, 0.05], [0.05, 4e-4]], [[64, -0.1], [-0.1, 9e-4]]],
)
NODES, WEIGHTS = np.polynomial.legendre.leggauss(30)
ANGLE, Z = (NODES + 1) * np.pi / 4, np.linspace(-5, 5, 41)
SIGNALS = {
    "disk": (
        Disk(material="gadolinium", diameter_mm=20, concentration_mg_ml=3),
        np.outer(0.06 * np.cos(ANGLE), [0, 0, 1]),
        np.cos(ANGLE) * WEIGHTS,
    ),
    "known": (KnownSignal(amounts={"Gd": 0.04, "water": -2}), [[-2, 0, 0.04]], [1]),
    "normal": (
        NormalSignal(variable="gadolinium", mean=0.05, sd=0.012),
        np.outer(0.05 + 0.012 * Z, [0, 0, 1]),
        stats.norm.pdf(Z),
    ),
}


def on_a_grid(system, log_likelihood, shifts, chances):
    water, iodine = np.meshgrid(np.linspace(100, 220, 401), np.linspace(-0.13, 0.22, 71))
    x = np.c_[water.ravel(), iodine.ravel()]
    laws = map(stats.multivariate_normal, BACKGROUND.means, BACKGROUND.covariances)
    log_prior = np.log(BACKGROUND.weights @ [law.pdf(x) for law in laws] + 1e-300)
    tissue = np.exp(-x @ system.mu[:2])

    def log_evidence(shift):
        photons = system.spectra * np.exp(-np.dot(shift, system.mu))
        return logsumexp(log_prior + log_likelihood(tissue, photons), -1)

    chances = np.divide(chances, np.sum(chances))[:, None]
    return logsumexp([log_evidence(s) for s in shifts], 0, chances) - log_evidence(
        0 * np.array(shifts[0])
    )


@pytest.mark.parametrize(
    "name", ["disk", *(pytest.param(k, marks=pytest.mark.slow) for k in ("known", "normal"))]
)
def test_an_agent_that_only_the_signal_has(name):
    signal, shifts, chances = SIGNALS[name]
    task = Task.detection(BACKGROUND, signal)
    tube = Exposure(kvp=100, filters_mm={"Al": 2.5}, photons=4e5, thresholds_kev=[25, 50, 62])
    system = task.bind(Spectral(exposures=[tube]))
    cases = simulate(task, system, 6)
    assert not cases.x[:6, 2].any() and roc(intrinsic_observer(task, cases.x), cases.truth).auc == 1

    def log_likelihood(tissue, photons):
        mean = tissue @ photons.T
        return cases.y @ np.log(mean).T - mean.sum(1)

    expected = on_a_grid(system, log_likelihood, shifts, chances)
    for tolerance in 0.01, 1e-4:  # the shared expansion, and then the separate fits
        found = ideal_observer(task, system, cases.y, tolerance)
        np.testing.assert_allclose(found["log_lr"], expected, atol=tolerance + 1e-3)
    for hypothesis in 0, 1:
        wanted = Posterior(draws=20, hypothesis=hypothesis)
        agent = component_laplace(task, system, cases.y[-1], posterior=wanted)["posterior"]["x"][
            ..., 2
        ]
        assert (agent != 0).all() if hypothesis else (agent == 0).all()
    with pytest.raises(ValueError, match="made of the background's materials"):
        observe("algorithm-1", task, system, cases.y)


@pytest.mark.parametrize(
    ("material", "message"), [("I", "call it 'iodine'"), ("iodin", "not a known")]
)
def test_a_misnamed_material_is_no_agent(material, message):
    with pytest.raises(ValueError, match=message):
        Task.detection(BACKGROUND, Disk(material=material, diameter_mm=20, concentration_mg_ml=1))


@pytest.mark.parametrize(
    ("photons", "noise", "scatter"), [(3e5, 300, 0.002), (3e3, 0, 0), (2e3, 900, 0.05)]
)
def test_a_dual_layer_detector(photons, noise, scatter):
    task = Task.detection(BACKGROUND, KnownSignal(amounts={"iodine": 0.06}))
    detector = EnergyIntegrating(
        layers=[{"sensor_mm": {"CsI": mm}} for mm in (0.2, 1)], electronic_noise_kev=noise
    )
    tube = Exposure(kvp=120, filters_mm={"Al": 2.5}, photons=photons)
    system = Spectral(exposures=[tube], detector=detector, scatter_to_air=scatter)
    y = simulate(task, system, 8).y
    log_integrated = numba.vectorize(spectral_grid.log_integrated.py_func)

    def log_likelihood(tissue, photons):
        sums = [
            (tissue * kev) @ photons.T + scatter * system.spectra @ kev
            for kev in system.energy_kev ** np.c_[:3]
        ]
        return log_integrated(y[:, None], *sums, max(noise, 1.0)).sum(-1)

    expected = on_a_grid(system, log_likelihood, [[0, 0.06]], [1])
    np.testing.assert_allclose(ideal_observer(task, system, y)["log_lr"], expected, atol=0.01)
