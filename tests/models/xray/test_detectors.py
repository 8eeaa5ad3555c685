"""Detectors, amounts and dose, against direct simulation and SpekPy."""

import numpy as np
import pymc as pm
import pytest
import xraydb
from scipy import stats
from spekpy import Spek

from idealobs.models import (
    Dose,
    EnergyIntegrating,
    Exposure,
    KnownSignal,
    MultivariateNormal,
    PhotonCounting,
    Response,
    Spectral,
    Spectrum,
    Task,
    simulate,
)
from idealobs.models._core.random_streams import NUMPY
from idealobs.models.xray.integrated import Bright
from idealobs.observers import compare, cramer_rao, ideal_observer, roc

KEV = np.arange(20.5, 120)
SPECTRUM = Spectrum(energy_kev=KEV, photons=(120 - KEV) * (KEV - 15))
X = np.array([60, 0.3])
POINT = MultivariateNormal(variables=["water", "iodine"], mean=X, covariance=1e-14 * np.eye(2))
THRESHOLDS = [25, 50, 75]
RAYS, PHOTONS, SCATTER = 6000, 500, 0.02


def escape_response():
    """One photon in four loses 23 keV, and one in ten is lost."""
    recorded = np.arange(-22.5, 120)
    chance = 0.65 * (recorded == KEV[:, None]) + 0.25 * (recorded == KEV[:, None] - 23)
    return Response(incident_kev=KEV, recorded_kev=recorded[23:], chance=chance[:, 23:])


def stopped(rng, kev, formula, density, mm):
    mu = np.interp(kev, KEV, xraydb.material_mu(formula, 1000 * KEV, density=density)) / 10
    return rng.exponential(size=len(kev)) < mu * mm


def counting(rng, kev):
    recorded = rng.normal(kev, 12 / 2.35482) * stopped(rng, kev, "CdTe", 5.85, 0.5)
    return [np.digitize(recorded, THRESHOLDS) == k for k in (1, 2, 3)]


def escaping(rng, kev):
    recorded = kev - rng.choice([0, 23, 999], len(kev), p=[0.65, 0.25, 0.1])
    return [np.digitize(recorded, THRESHOLDS) == k for k in (1, 2, 3)]


def integrating(rng, kev):
    return [kev * stopped(rng, kev, "CsI", 4.51, 0.6)]


def layered(rng, kev, count):
    signals, alive = [], np.ones(len(kev), bool)
    for layer, mm in enumerate([0.1, 0.3, 1][:count]):
        if layer == 1:
            alive &= ~stopped(rng, kev, "Cu", 8.96, 0.2)
        caught = alive & stopped(rng, kev, "Gd2O2S", 7.44, mm)
        signals.append(kev * caught)
        alive &= ~caught
    return signals


LAYERS = [{"sensor_mm": {"GOS": mm}} for mm in (0.1, 0.3, 1)]
LAYERS[1]["filters_mm"] = {"Cu": 0.2}
DETECTORS = {
    "counting": (PhotonCounting(sensor_mm={"CdTe": 0.5}, resolution_fwhm_kev=12), counting),
    "response": (PhotonCounting(response=escape_response()), escaping),
    "integrating": (
        EnergyIntegrating(sensor_mm={"CsI": 0.6}, electronic_noise_kev=400),
        integrating,
    ),
    "dual": (EnergyIntegrating(layers=LAYERS[:2]), lambda *a: layered(*a, 2)),
    "triple": (
        EnergyIntegrating(layers=LAYERS, electronic_noise_kev=90),
        lambda *a: layered(*a, 3),
    ),
}


@pytest.mark.parametrize("name", DETECTORS)
def test_mean_and_covariance_match_a_photon_by_photon_simulation(name):
    (detector, record), rng = DETECTORS[name], np.random.default_rng(0)
    behind_bowtie = SPECTRUM.photons * np.exp(-0.4 * xraydb.material_mu("Al", 1000 * KEV))
    ray = np.repeat(np.arange(RAYS), rng.poisson(PHOTONS * (1 + SCATTER), RAYS))
    kev = rng.choice(KEV, len(ray), p=behind_bowtie / behind_bowtie.sum())
    absorbed = stopped(rng, kev, "H2O", 1, X[0]) | stopped(rng, kev, "I", 1, X[1])
    arrives = ~absorbed | (rng.random(len(kev)) < SCATTER / (1 + SCATTER))
    theirs = np.transpose([np.bincount(ray[arrives], s, RAYS) for s in record(rng, kev[arrives])])
    theirs += rng.normal(0, getattr(detector, "electronic_noise_kev", 0), theirs.shape)

    thresholds = THRESHOLDS if isinstance(detector, PhotonCounting) else None
    exposure = Exposure(spectrum=SPECTRUM, photons=PHOTONS, thresholds_kev=thresholds)
    system = Spectral(
        exposures=[exposure], detector=detector, bowtie_mm={"Al": 4}, scatter_to_air=SCATTER
    )
    ours = simulate(Task(POINT, POINT), system, 20_000).y
    sd = theirs.std(0)
    assert (abs(ours.mean(0) - theirs.mean(0)) < 4 * sd / RAYS**0.5).all()
    gap = np.cov(ours.T) - np.cov(theirs.T)
    assert (abs(gap) < 4 * np.outer(sd, sd) * (2 / RAYS) ** 0.5).all()


def test_ideal_bins_are_the_same_windows_as_separate_spectra(dual_energy):
    binned = Spectral(
        exposures=[Exposure(spectrum=SPECTRUM, photons=4e6, thresholds_kev=THRESHOLDS)]
    )
    shares = SPECTRUM.photons / SPECTRUM.photons.sum()
    windows = [shares * (np.digitize(KEV, THRESHOLDS) == k) for k in (1, 2, 3)]
    separate = Spectral(
        exposures=[
            Exposure(spectrum=SPECTRUM.changed(photons=w), photons=4e6 * w.sum()) for w in windows
        ]
    )
    y = simulate(dual_energy.task, binned, 100).y
    np.testing.assert_array_equal(y, simulate(dual_energy.task, separate, 100).y)
    first, second = (ideal_observer(dual_energy.task, s, y)["log_lr"] for s in (binned, separate))
    np.testing.assert_allclose(first, second, atol=1e-7)


def test_merging_recorded_bins_never_raises_the_auc(dual_energy):
    def system(thresholds):
        tube = Exposure(kvp=120, filters_mm={"Al": 2.5}, photons=4e6, thresholds_kev=thresholds)
        return Spectral(exposures=[tube], detector=DETECTORS["counting"][0])

    task = dual_energy.task
    cases = simulate(task, system(THRESHOLDS), 3000)
    whole = roc(ideal_observer(task, system(THRESHOLDS), cases.y), cases.truth)
    for kept in [0, 1], [0, 2]:
        merged = np.add.reduceat(cases.y, kept, 1)
        fewer = roc(ideal_observer(task, system(np.take(THRESHOLDS, kept)), merged), cases.truth)
        assert compare(fewer, whole).z < 3


def test_a_threshold_divides_a_tube_spectrums_bin_and_voltages_blend():
    def counts(threshold):
        tube = Exposure(kvp=80, photons=1e6, thresholds_kev=[threshold])
        return Spectral(exposures=[tube]).spectra.sum()

    assert counts(50.25) == pytest.approx(0.75 * counts(50) + 0.25 * counts(51))
    theirs = Spek(kvp=80.4, th=7).filter("Cu", 0.1).get_emean()
    ours = Exposure(kvp=80.4, filters_mm={"Cu": 0.1}).output.mean_energy_kev
    assert ours == pytest.approx(theirs, abs=0.08)


def test_mas_and_air_kerma_agree_with_spekpy():
    theirs = Spek(kvp=120, th=7, z=50, mas=2).filter("Al", 6)
    for amount in {"mas": 2}, {"air_kerma_ugy": theirs.get_kerma()}:
        tube = Exposure(kvp=120, filters_mm={"Al": 2.5}, **amount)
        system = Spectral(
            exposures=[tube], bowtie_mm={"Al": 3.5}, ray_area_mm2=0.4, source_to_isocentre_mm=500
        )
        for same in system, system.resolved():
            assert same.beams[0].photons.sum() == pytest.approx(0.004 * theirs.get_flu(), rel=0.005)


def test_a_budget_is_shared_as_kerma_or_as_energy_imparted():
    lines = [Spectrum(energy_kev=[kev], photons=[1]) for kev in (40, 100)]
    exposures = [Exposure(spectrum=lines[0], dose_share=0.25), Exposure(spectrum=lines[1])]
    system, task = Spectral(exposures=exposures, ray_area_mm2=2), Task(POINT, POINT)
    kev, joules = np.array([40, 100]), np.array([40, 100]) * 1.602e-16
    lost = 1 - np.exp(
        -6 * xraydb.material_mu("water", 1e3 * kev) - 0.03 * xraydb.mu_elam("I", 1e3 * kev)
    )
    photons = Dose(energy_imparted_nj=8).spend(task, system).spectra.sum(1)
    np.testing.assert_allclose(photons * joules * lost, [2e-9, 6e-9], rtol=1e-3)
    photons = Dose(air_kerma_ugy=8).spend(task, system).spectra.sum(1)
    nist_m2_kg = np.array([0.006833, 0.002325])
    np.testing.assert_allclose(photons / 2e-6 * joules * nist_m2_kg, [2e-6, 6e-6], rtol=0.025)


def test_the_cramer_rao_bound_is_the_inverse_fisher_matrix():
    task = Task.detection(
        POINT.changed(covariance=np.diag([100, 1e-3])), KnownSignal(amounts={"iodine": 0.01})
    )
    tube = Exposure(spectrum=SPECTRUM, photons=1e5, thresholds_kev=THRESHOLDS)
    system = Spectral(exposures=[tube])
    photons = system.spectra * np.exp(-X @ system.mu)
    slopes = photons @ system.mu.T
    expected = np.diag(np.linalg.inv(slopes.T @ (slopes / photons.sum(1, keepdims=True)))) ** 0.5
    bound = cramer_rao(task, system, X)
    np.testing.assert_allclose(bound, expected, rtol=1e-5)
    assert bound.attrs["target"] == "iodine"
    assert np.isinf(cramer_rao(task, Spectral(exposures=[tube.changed(thresholds_kev=None)]))).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: {"chance": 1.5 * r.chance}, "more energy than the photon has"),
        (
            lambda r: {"chance": r.chance.T, "incident_kev": r.recorded_kev, "recorded_kev": KEV},
            "rows must be the incident",
        ),
        (lambda r: {"chance": r.chance[:60], "incident_kev": KEV[:60]}, "covers 20.5 to 79.5"),
    ],
)
def test_a_wrong_response_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        response = escape_response().changed(**change(escape_response()))
        Spectral(
            exposures=[Exposure(spectrum=SPECTRUM)], detector=PhotonCounting(response=response)
        )


@pytest.mark.parametrize(("photons", "noise"), [(100, 300), (1000, 60), (1000, 3000), (10**4, 0)])
def test_a_bright_integrators_series_errs_only_at_the_next_order(photons, noise):
    mean, sd = 60, 18
    sums = [np.float64(photons * moment) for moment in (mean, 1, mean**2 + sd**2)]
    y = sums[0] + np.linspace(-2, 2, 7) * np.sqrt(sums[2] + noise**2)
    k = np.arange(1, 2 * photons)[:, None]
    spread = np.hypot(k**0.5 * sd, noise)
    terms = stats.poisson.pmf(k, photons) * stats.norm.pdf(y, k * mean, spread)
    found = pm.logp(Bright.dist(*sums, np.float64(noise)), y).eval(mode=NUMPY)
    np.testing.assert_allclose(found, np.log(terms.sum(0)), atol=2 / photons**2, rtol=0)
