import brute_force
import numpy as np
import pytest
from random_studies import random_study
from scipy import stats

from idealobs.inference import Posterior, closed_form, laplace
from idealobs.models import (
    Disk,
    KnownSignal,
    Linear,
    MultivariateNormal,
    NormalSignal,
    Task,
    simulate,
)
from idealobs.observers import (
    algorithm_1,
    extrinsic_log_lr,
    ideal_observer,
    intrinsic_observer,
    observe,
    sampled_intrinsic_log_lr,
)


@pytest.fixture(scope="module")
def toy_cases(toy):
    return simulate(toy.task, toy.systems["60 deg"], 200)


def toy_log_lr(toy, response, noise_variance, values):
    covariance, h = toy.task.h0.covariance, np.atleast_2d(response)
    h0 = stats.multivariate_normal(h @ [0, 0], h @ covariance @ h.T + noise_variance)
    h1 = stats.multivariate_normal(
        h @ [0, 0.66], h @ (covariance + np.diag([0, 0.25**2])) @ h.T + noise_variance
    )
    return h1.logpdf(values) - h0.logpdf(values)


def assert_within_stated_error(scores, exact):
    z = (scores["log_lr"].values - exact) / scores["error"].values
    assert np.mean(abs(z) < 3) > 0.97
    assert 0.8 < z.std() < 1.25


def test_closed_forms_match_scipy(toy, toy_cases):
    system = toy.systems["60 deg"]
    intrinsic, ideal = (
        intrinsic_observer(toy.task, toy_cases.x),
        ideal_observer(toy.task, system, toy_cases.y),
    )
    assert intrinsic.attrs["method"] == ideal.attrs["method"] == "closed form"
    np.testing.assert_allclose(intrinsic["log_lr"], toy_log_lr(toy, np.eye(2), 0, toy_cases.x))
    np.testing.assert_allclose(ideal["log_lr"], toy_log_lr(toy, system.response, 0.09, toy_cases.y))


def test_equation_18_has_the_error_it_states(toy, toy_cases):
    scores = sampled_intrinsic_log_lr(toy.task, toy_cases.x)
    assert_within_stated_error(scores, toy_log_lr(toy, np.eye(2), 0, toy_cases.x))


@pytest.mark.parametrize("route", ["equation 10", "equation 19", "algorithm 1"])
def test_averages_over_draws_have_the_error_they_state(toy, toy_cases, route):
    task, system, y = toy.task, toy.systems["60 deg"], toy_cases.y
    if route == "algorithm 1":
        scores = algorithm_1(task, system, y)
    else:
        draws = closed_form(task, system, y, Posterior(draws=500))
        scores = extrinsic_log_lr(task, draws, 200 if route == "equation 19" else None)
    assert_within_stated_error(scores, toy_log_lr(toy, system.response, 0.09, y))


def test_a_heavy_tail_is_reported(toy):
    task = Task.detection(toy.task.h0, NormalSignal(variable="x2", mean=2, sd=3))
    draws = closed_form(
        task, Linear(angle_deg=0, noise_sd=1), np.arange(20)[:, None] / 10, Posterior(1000)
    )
    assert extrinsic_log_lr(task, draws)["pareto_k"].median() > 0.7


def test_draws_under_h1_are_refused(toy):
    draws = laplace(toy.task.model(toy.systems["60 deg"], [0.5], hypothesis=1))
    with pytest.raises(ValueError, match="H1 model"):
        extrinsic_log_lr(toy.task, draws)


@pytest.mark.parametrize("seed", range(12))
def test_intrinsic_quadrature_matches_a_dense_sum(seed):
    task, system = random_study(seed, count=2)
    x = simulate(task, system, 10).x
    found, expected = intrinsic_observer(task, x), brute_force.intrinsic_log_lr(task, x)
    assert found["error"].max() < 1e-3
    moderate = abs(expected) < 20  # beyond that, the dense sum's own grid is too coarse or short
    assert moderate.any()
    np.testing.assert_allclose(found["log_lr"][moderate], expected[moderate], atol=0.003)


def test_objects_outside_a_population(dual_energy):
    task = Task.detection(dual_energy.task.h0, KnownSignal(amounts={"water": 5}))
    assert intrinsic_observer(task, [2, 0])["log_lr"].item() == -np.inf
    with pytest.raises(ValueError, match="-1 is outside both populations"):
        intrinsic_observer(task, [-1, 0])


def test_a_combination_without_a_method_is_refused_with_what_it_needs(toy):
    names = [f"x{k}" for k in range(70)]
    wide = MultivariateNormal(variables=names, mean=np.zeros(70), covariance=np.eye(70))
    task = Task.detection(wide, Disk(material="x0", diameter_mm=1, concentration_mg_ml=1))
    with pytest.raises(ValueError, match="from 1 to 64 latent numbers"):
        ideal_observer(task, Linear(matrix=np.ones((1, 70)), noise_sd=1), [0])
    with pytest.raises(ValueError, match="a background and a signal"):
        observe("intrinsic-sampled", Task(toy.task.h0, toy.task.h0), None, [0, 0])
