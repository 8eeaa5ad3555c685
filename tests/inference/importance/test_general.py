"""The general engine, on models that are not in the zoo."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import spectral_grid
import users_models as users
from scipy import stats
from scipy.special import logsumexp

from idealobs.inference import CorrectedLaplace, Posterior, closed_form
from idealobs.models import (
    BlackBoxObject,
    BlackBoxSystem,
    Disk,
    KnownSignal,
    Linear,
    NormalSignal,
    PymcObject,
    PymcSystem,
    Task,
    simulate,
)
from idealobs.observers import calibration_slope, ideal_observer, intrinsic_observer, observe

slow = pytest.mark.slow


def assert_accurate(found, expected, extra=0.0):
    """The stated targets, and stated errors that cover the true ones."""
    gap, error = abs(found["log_lr"].values - expected), np.hypot(found["error"].values, extra)
    assert np.median(gap) < 0.02 + extra and np.mean(gap < 0.1 + extra) >= 0.99
    assert np.sqrt(np.mean((gap / error) ** 2)) < 1.4


@pytest.mark.parametrize(
    ("model", "size", "cases"),
    [
        (users.log_normal_counts, 10, 60),
        (users.student, 3, 60),
        (users.squared, 2, 100),
        (users.two_groups, 6, 60),
        *(
            pytest.param(model, size, 300, marks=slow)
            for model in (users.log_normal_counts, users.student, users.squared, users.two_groups)
            for size in (4, 10)
        ),
    ],
)
def test_default_settings_match_independent_integration(model, size, cases):
    task, system, log_lr = model(size)
    y = simulate(task, system, cases, seed=1).y
    found = ideal_observer(task, system, y)
    assert_accurate(found, log_lr(y))
    assert (found["error"] <= found.attrs["tolerance"]).mean() >= 0.99


def test_both_modes_are_drawn_in_their_proportions_whatever_the_other_cases():
    task, system, _ = users.squared(2)
    engine, y = CorrectedLaplace(task, system), np.array([[4.0, 0.5], [1.0, 2.0]])
    tree = engine(y, posterior=Posterior(draws=1000))
    x = np.linspace(-4, 4, 8001)
    density = stats.norm.pdf(x, 0.3, 1.5) * stats.norm.pdf(4, x**2, 0.3)
    drawn = tree["posterior"]["x"].sel(case=0, quantity="x1")
    assert (drawn < 0).mean() == pytest.approx(density[x < 0].sum() / density.sum(), abs=0.04)
    assert az.rhat(tree)["x"].max() < 1.02
    assert engine(y[1:])["evidence"]["log_ratio"] == tree["evidence"]["log_ratio"][1].item()


def test_an_outlier_may_be_the_objects_even_far_beyond_the_priors_draws():
    task, system, log_lr = users.student(3)
    y = np.array([[60, 0.5, -1], [0, -35, 2], [25, 1, -25]])
    np.testing.assert_allclose(ideal_observer(task, system, y)["log_lr"], log_lr(y), atol=0.06)


def test_the_variational_adapter_is_corrected_too():
    task, system, log_lr = users.log_normal_counts(3)
    y = simulate(task, system, 30).y
    assert_accurate(observe("ideal-variational", task, system, y), log_lr(y))


def test_a_black_box_needs_no_gradient():
    law, amounts = stats.lognorm(0.6), [0.4, 0.4]
    background = BlackBoxObject(
        log_density=lambda x: law.logpdf(x).sum(1), sampler=lambda rng, n: law.rvs((n, 2), rng)
    )
    system = BlackBoxSystem(
        log_density=lambda y, x, gain: stats.poisson.logpmf(y, gain * x).sum(1),
        sampler=lambda rng, x, gain: rng.poisson(gain * x),
        parameters={"gain": 8.0},
    )
    task = Task.detection(background, KnownSignal(amounts={"x1": 0.4, "x2": 0.4}))
    cases = simulate(task, system, 10)
    expected = users.by_coordinate(
        law, lambda y, x: stats.poisson.logpmf(y, 8 * x), amounts, cases.y
    )
    assert_accurate(ideal_observer(task, system, cases.y), expected)
    ratio = (law.logpdf(cases.x - 0.4) - law.logpdf(cases.x)).sum(1)
    np.testing.assert_allclose(intrinsic_observer(task, cases.x)["log_lr"], ratio)
    assert ideal_observer(task, system, [[-1, 3]])["error"] == np.inf
    unnormalised = background.changed(log_density=lambda x: law.logpdf(x).sum(1) + 0.9)
    with pytest.raises(ValueError, match=r"integrates to about 2\.[45]"):
        ideal_observer(Task(unnormalised, background), system, cases.y)


def hierarchy():
    scale = pm.HalfNormal("scale", 1)
    return pm.Normal("x", 0, scale, shape=2)


def truncated():
    return pm.Truncated("a", pm.StudentT.dist(3), lower=-1, upper=2), pm.Beta("b", 2, 3)


def blend():
    return pm.NormalMixture("a", w=[0.4, 0.6], mu=[-2, 2], sigma=0.4), pm.Laplace("b", 0, 1)


def censored():
    return pm.Censored("a", pm.Normal.dist(0, 2), lower=0), pm.Normal("b")


def hurdle():
    return pm.HurdleGamma("a", psi=0.6, alpha=3, beta=1), pm.Normal("b")


def unknown_gain(x):
    gain = pm.LogNormal("gain", 0, 0.2)
    return [
        pm.Normal("a", gain * x[0], 0.5),
        pm.NegativeBinomial("b", mu=3 * pt.exp(x[1] / 3), alpha=5),
    ]


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Dirichlet("x", [2.0, 3.0, 1.5])[:2],
        hierarchy,
        pytest.param(truncated, marks=slow),
        censored,
        pytest.param(hurdle, marks=slow),
        pytest.param(blend, marks=slow),
    ],
)
def test_constraints_and_hidden_variables_against_an_average_over_the_prior(prior):
    signal, system = (
        NormalSignal(variable="x1", mean=0.5, sd=0.3),
        PymcSystem(function=unknown_gain),
    )
    task = Task.detection(PymcObject(function=prior), signal)
    y, rng = simulate(task, system, 10).y, np.random.default_rng(0)
    with pm.Model():
        x = pt.stack(list(made)) if isinstance(made := prior(), tuple) else made
    x, gain = (
        pm.draw(x, 150_000, random_seed=0, mode="FAST_COMPILE"),
        rng.lognormal(0, 0.2, 150_000),
    )

    def log_evidence(first):
        counts = stats.nbinom.logpmf(y[:, 1:], 5, 5 / (5 + 3 * np.exp(x[:, 1] / 3)))
        return logsumexp(stats.norm.logpdf(y[:, :1], gain * first, 0.5) + counts, 1)

    expected = log_evidence(x[:, 0] + rng.normal(0.5, 0.3, len(x))) - log_evidence(x[:, 0])
    assert_accurate(ideal_observer(task, system, y), expected, extra=0.01)


def test_the_toy_agrees_with_its_closed_form(toy):
    system = toy.systems["60 deg"]
    y = simulate(toy.task, system, 20).y
    found = (
        CorrectedLaplace(toy.task, system)(y)["evidence"].to_dataset().rename(log_ratio="log_lr")
    )
    assert_accurate(found, closed_form(toy.task, system, y)["evidence"]["log_ratio"].values)


@pytest.mark.long
def test_a_users_population_under_a_spectral_system(dual_energy):
    def patients():
        water = pm.LogNormal("water", np.log(200), 0.25)
        return water, pm.StudentT("iodine", 4, mu=2e-4 * water, sigma=0.02)

    background = PymcObject(function=patients, variables=("water", "iodine"))
    task, system = (
        Task.detection(background, dual_energy.task.signal),
        dual_energy.systems["80+140Sn"],
    )
    cases = simulate(task, system, 4000)
    for scores in ideal_observer(task, system, cases.y), intrinsic_observer(task, cases.x):
        fit = calibration_slope(scores, cases.truth)
        assert abs(fit.slope - 1) < 3 * fit.slope_se < 0.15
        assert (scores["error"] <= scores.attrs["tolerance"]).mean() > 0.999


@slow
def test_narrow_components_agree_with_brute_force(dual_energy):
    task, system = dual_energy.task, dual_energy.systems["80+140"]
    y = simulate(task, system, 25).y
    found = CorrectedLaplace(task, system)(y)["evidence"].to_dataset().rename(log_ratio="log_lr")
    assert_accurate(found, [spectral_grid.log_lr(task, system, case) for case in y])


def test_the_intrinsic_ratio_integrates_a_random_signal():
    background = PymcObject(
        function=lambda: pm.StudentT("x", 3, sigma=0.01, shape=1), variables=["iodine"]
    )
    task = Task.detection(
        background, Disk(material="iodine", diameter_mm=20, concentration_mg_ml=3)
    )
    x, law = np.linspace(-0.05, 0.1, 7), stats.t(3, scale=0.01)
    u = 0.06 * np.sqrt(1 - ((np.arange(100_000) + 0.5) / 100_000) ** 2)
    expected = np.log(law.pdf(x[:, None] - u).mean(1)) - law.logpdf(x)
    np.testing.assert_allclose(intrinsic_observer(task, x[:, None])["log_lr"], expected, atol=1e-3)


def with_potential():
    x = pm.Normal("x")
    pm.Potential("tilt", x)
    return x


@pytest.mark.parametrize(
    ("prior", "detector", "message"),
    [
        (with_potential, None, "pm.Potential"),
        (lambda: pm.Flat("x"), None, "cannot be simulated"),
        (lambda: 3, None, "must return PyMC variables"),
        (lambda: 1 / 0, None, r"ZeroDivisionError at line \d+ of test_general.py"),
        (lambda: pm.Normal("x"), lambda x: x + pm.Normal("noise"), "not an expression"),
        (
            lambda: pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered)[0],
            None,
            "the two disagree",
        ),
    ],
)
def test_a_model_that_cannot_be_right_is_refused(prior, detector, message):
    system = PymcSystem(function=detector) if detector else Linear(matrix=[[1]], noise_sd=1)
    with pytest.raises(ValueError, match=message):
        ideal_observer(users.detection(prior, [1]), system, [[0.5]])
