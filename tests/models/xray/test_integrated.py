"""An integrating detector at low flux, against the exact compound Poisson law."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

from idealobs.models import (
    EnergyIntegrating,
    Exposure,
    KnownSignal,
    MultivariateNormal,
    PhotonCounting,
    Spectral,
    Spectrum,
    Task,
    simulate,
)
from idealobs.models._core.random_streams import NUMPY
from idealobs.models.xray.integrated import Integrated
from idealobs.observers import ideal_observer, roc

THICK = MultivariateNormal(variables=["water"], mean=[300], covariance=[[1e-4]])
TASK = Task.detection(THICK, KnownSignal(amounts={"water": 30}))


def test_at_one_energy_it_is_a_counter():
    beam = Exposure(spectrum=Spectrum(energy_kev=[59.99, 60], photons=[1, 1]), photons=100)
    counter, integrator = (
        Spectral(exposures=[beam], detector=kind()) for kind in (PhotonCounting, EnergyIntegrating)
    )
    counted, summed = (simulate(TASK, system, 4000) for system in (counter, integrator))
    np.testing.assert_array_equal(np.round(summed.y / 60), counted.y)
    found = ideal_observer(TASK, integrator, summed.y)
    np.testing.assert_allclose(
        found["log_lr"], ideal_observer(TASK, counter, counted.y)["log_lr"], atol=0.002
    )
    assert roc(found, summed.truth).auc == pytest.approx(0.540, abs=0.012)


@pytest.mark.parametrize(
    ("photons", "noise"), [(30, 60), (300, 60), (1000, 300), (3000, 60), (8000, 0), (50_000, 0)]
)
def test_a_tube_spectrum_matches_the_exact_law(photons, noise):
    """Its characteristic function is exp Σ n(E)(e^{iωE} − 1), on a half-keV lattice."""
    tube = Exposure(kvp=120, filters_mm={"Al": 2.5}, photons=photons)
    system = TASK.bind(
        Spectral(exposures=[tube], detector=EnergyIntegrating(electronic_noise_kev=noise))
    )
    size = 2**16
    omega, y = 4 * np.pi * np.fft.rfftfreq(size), (np.arange(size) - 4000) / 2

    def exact(water):
        arriving = np.zeros(size)
        arriving[(2 * system.energy_kev).astype(int)] = system.spectra[0] * np.exp(
            -water * system.mu[0]
        )
        exponent = np.fft.rfft(arriving) - arriving.sum() - (max(noise, 1) * omega) ** 2 / 2
        return np.roll(np.fft.irfft(np.exp(exponent)), 4000).clip(1e-300)

    h0, h1 = exact(300), exact(330)
    chosen = np.random.default_rng(0).choice(size, 300, p=(h0 + h1) / (h0 + h1).sum())
    gap = abs(ideal_observer(TASK, system, y[chosen, None])["log_lr"] - np.log(h1 / h0)[chosen])
    assert np.median(gap) < 0.01 and gap.max() < (0.002 if photons <= 1000 else 0.05)


def test_the_few_terms_have_the_whole_sum():
    rng = np.random.default_rng(0)
    count, sd = 10 ** rng.uniform(-3, 4, 400), 10 ** rng.uniform(-2, 1.5, 400)
    noise, k = 10 ** rng.uniform(0, 3.5, 400), np.arange(14_000)[:, None]
    law = Integrated.dist(60 * count, count, count * (3600 + sd**2), noise)
    y = pm.draw(
        Integrated.dist(66 * count, 1.1 * count, 1.1 * count * (3600 + sd**2), noise),
        random_seed=0,
        mode="FAST_COMPILE",
    )
    terms = stats.poisson.logpmf(k, count) + stats.norm.logpdf(
        y, 60 * k, np.sqrt(k * sd**2 + noise**2)
    )
    np.testing.assert_allclose(pm.logp(law, y).eval(mode=NUMPY), logsumexp(terms, 0), atol=2e-4)


def test_single_photons_read_without_noise_are_refused():
    tube = Exposure(kvp=120, filters_mm={"Al": 2.5}, photons=300)
    with pytest.raises(ValueError, match="give it electronic_noise_kev"):
        ideal_observer(TASK, Spectral(exposures=[tube], detector=EnergyIntegrating()), [[60]])
