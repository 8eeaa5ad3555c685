import arviz as az
import brute_force
import numpy as np
import pytest
from random_studies import random_mixture, random_study
from scipy import stats
from scipy.special import logsumexp, softmax

from idealobs.inference import Posterior, closed_form, component_laplace
from idealobs.inference.mixture.evidence import CaseByCase
from idealobs.models import Disk, Exposure, Linear, NormalSignal, Spectral, Task, simulate
from idealobs.observers import calibration_slope


def assert_accurate_and_honest(evidence, expected):
    error = abs(evidence["log_ratio"].values - expected)
    assert np.median(error) <= 0.003
    assert error.max() <= 0.03
    assert np.mean(error <= 2 * evidence["error"].values + 0.002) >= 0.99


def check_against_brute_force(seed):
    task, system = random_study(seed, count=2, water_signals=False)
    cases = simulate(task, system, 100, seed)
    evidence = component_laplace(task, system, cases.y)["evidence"].to_dataset()
    effort, error = evidence["effort"].values, evidence["error"].values
    assert error.max() <= 0.01
    hardest = [effort.argmax(), np.where(effort == 0, error, 0).argmax(), cases.x[:, 0].argmin()]
    expected = [brute_force.log_lr(task, system, cases.y[case]) for case in hardest]
    assert_accurate_and_honest(evidence.isel(case=hardest), expected)


@pytest.mark.parametrize("seed", range(5))
def test_the_hardest_cases_of_random_studies_match_brute_force(seed):
    check_against_brute_force(seed)


@pytest.mark.parametrize(
    "seed",
    [pytest.param(k, marks=pytest.mark.slow if k < 22 else pytest.mark.long) for k in range(5, 45)],
)
def test_many_more_random_studies_match_brute_force(seed):
    check_against_brute_force(seed)


@pytest.mark.parametrize(
    ("variables", "signal"),
    [
        (("water", "iodine"), Disk(material="water", diameter_mm=30, concentration_mg_ml=500)),
        (("water", "iodine"), NormalSignal(variable="water", mean=6, sd=8)),
        (
            ("water", "iodine", "bone"),
            Disk(material="iodine", diameter_mm=20, concentration_mg_ml=15),
        ),
    ],
)
@pytest.mark.slow
def test_low_counts_match_an_average_over_the_prior(variables, signal):
    task = Task.detection(random_mixture(np.random.default_rng(2), 2, variables), signal)
    beams = [Exposure(kvp=kvp, filters_mm={"Al": 2.5}, photons=150) for kvp in (80, 140)]
    system = Spectral(exposures=beams, materials=variables)
    y = simulate(task, system, 6, seed=1).y
    means = np.exp(-simulate(task, system, 300_000).x @ system.mu) @ system.spectra.T
    evidence = component_laplace(task, system, y)["evidence"]
    for counts, found in zip(y, evidence["log_ratio"].values, strict=True):
        log_likelihood = (np.log(means) @ counts - means.sum(1)).reshape(2, -1)
        z0, z1 = logsumexp(log_likelihood, 1)
        sampling_error = np.sqrt((softmax(log_likelihood, 1) ** 2).sum())
        assert abs(found - (z1 - z0)) < 3 * sampling_error + 0.002 < 0.05


@pytest.mark.parametrize("tolerance", [0.01, 1e-5])  # the second forces the separate fits
def test_two_linear_gaussian_populations_match_the_closed_form(tolerance):
    rng, names = np.random.default_rng(0), ("a", "b", "c")
    task = Task(random_mixture(rng, 2, names), random_mixture(rng, 3, names))
    system = Linear(matrix=[[1, 300, 5], [0.2, -100, 9]], noise_sd=2)
    y = simulate(task, system, 100).y
    found = component_laplace(task, system, y, tolerance)["evidence"]
    assert bool((found["effort"] > 0).all()) == (tolerance < 1e-4)
    exact = closed_form(task, system, y)["evidence"]["log_ratio"]
    np.testing.assert_allclose(found["log_ratio"], exact, atol=1e-6)


@pytest.mark.parametrize("photons", [300, 2e6, 1e12])
@pytest.mark.parametrize("kvps", [[120], [80, 140]])
def test_calibration_at_any_dose(dual_energy, photons, kvps):
    task = Task.detection(
        dual_energy.task.h0, dual_energy.task.signal.changed(concentration_mg_ml=12)
    )
    system = Spectral(
        exposures=[Exposure(kvp=k, filters_mm={"Al": 2.5}, photons=photons) for k in kvps]
    )
    cases = simulate(task, system, 1500)
    evidence = component_laplace(task, system, cases.y)["evidence"]
    fit = calibration_slope(evidence["log_ratio"], cases.truth)
    assert (evidence["error"] <= 0.01).mean() > 0.995
    assert abs(fit.slope - 1) < 3 * fit.slope_se
    assert abs(fit.intercept) < 3 * fit.intercept_se


def test_a_refined_case_does_not_depend_on_its_companions():
    task, system = random_study(2, count=2, water_signals=False)
    system = system.changed(exposures=[e.changed(photons=2000) for e in system.exposures])
    y = simulate(task, system, 300).y
    together = CaseByCase(task, system)(y)["evidence"]
    assert together["effort"].max() > 1
    apart = CaseByCase(task, system)(y[::-7])["evidence"]
    np.testing.assert_array_equal(apart["effort"], together["effort"][::-7])
    np.testing.assert_allclose(apart["log_ratio"], together["log_ratio"][::-7], rtol=0, atol=1e-10)


def test_counts_that_no_patient_gives_still_get_a_finite_ratio(dual_energy):
    y = [[0, 0], [0, 5], [2e6, 2e6], [2.01e6, 2.01e6]]
    evidence = component_laplace(dual_energy.task, dual_energy.systems["80+140Sn"], y)["evidence"]
    assert np.isfinite(evidence["log_ratio"]).all()
    assert evidence["error"].max() <= 0.01


@pytest.mark.parametrize("hypothesis", [0, 1])
def test_draws_and_expectations_match_weighted_prior_draws(dual_energy, hypothesis):
    task = Task.detection(
        dual_energy.task.h0, dual_energy.task.signal.changed(concentration_mg_ml=10)
    )
    system = Spectral(
        exposures=[Exposure(kvp=k, filters_mm={"Al": 2.5}, photons=400) for k in (80, 140)]
    )
    y, expect = np.array([[3, 9], [0, 1]]), {"iodine": lambda x: x[..., 1]}
    tree = component_laplace(task, system, y, posterior=Posterior(1000, expect, hypothesis))
    x = simulate(task, system, 100_000).x.reshape(2, -1, 2)[hypothesis]
    means = np.exp(-x @ system.mu) @ system.spectra.T
    weights = softmax(stats.poisson.logpmf(y[:, None], means).sum(-1), 1)
    summary = az.summary(tree, round_to="none")
    assert (abs(summary["mean"] - (weights @ x).ravel()) < 4 * summary["mcse_mean"]).all()
    assert summary["r_hat"].max() < 1.01
    found = tree["expectations"]
    assert (abs(found["iodine"] - weights @ x[:, 1]) < 4 * found["iodine_error"]).all()
    without = component_laplace(task, system, y, posterior=Posterior(expect=expect))
    assert "posterior" not in without.children
