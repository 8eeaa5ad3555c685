"""Tomography, against dense linear algebra."""

import naive_images as naive
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from scipy.special import logsumexp

from idealobs.inference import FieldEvidence, Posterior
from idealobs.inference.fields.skew import GROUP, skew_terms
from idealobs.inference.fields.solver import Precision
from idealobs.models import (
    GaussianNoise,
    GaussianSignal,
    LogTransmission,
    Operator,
    PowerLaw,
    Projector,
    Task,
    Transmission,
    simulate,
)
from idealobs.observers import calibration_slope, ideal_observer, observe


def scan(size, noise=None, views=12, **field):
    background = PowerLaw(size=size, **{"mean": 0.02, "sd": 0.002, "scale_px": 4} | field)
    signal = GaussianSignal(width=1.2, magnitude=0.004, center=np.divide(background.size, 2.5))
    task = Task.detection(background, signal)
    noise = noise or LogTransmission(photons=2e4, electronic_sd=5)
    return task, task.bind(Projector(views=views, pixel_mm=4, noise=noise))


@pytest.mark.parametrize("noise", [None, GaussianNoise(sd=1e-3)])
def test_32_pixels_match_dense_algebra_with_one_solve(noise, monkeypatch):
    task, system = scan(32, noise)
    y, solved, solve = simulate(task, system, 150).y, [], Precision.solve
    monkeypatch.setattr(
        Precision, "solve", lambda self, b, *a: solved.append(len(b)) or solve(self, b, *a)
    )
    found = ideal_observer(task, system, y)["log_lr"]
    assert solved == [1]
    np.testing.assert_allclose(found, naive.gaussian_log_lrs(task, system, y)[:, 0], atol=1e-6)
    np.testing.assert_allclose(observe("hotelling", task, system, y)["log_lr"], found, atol=1e-6)


def test_any_sparse_matrix_or_linear_operator():
    task, matrix = scan((7, 10))[0], sparse.random_array((40, 70), density=0.1, rng=0)
    for given in matrix, aslinearoperator(matrix):
        system = task.bind(Operator(matrix=given, noise=GaussianNoise(sd=0.002)))
        y = simulate(task, system, 10).y
        expected = naive.gaussian_log_lrs(task, system, y)[:, 0]
        np.testing.assert_allclose(ideal_observer(task, system, y)["log_lr"], expected, atol=1e-6)


@pytest.mark.parametrize("size", [10, pytest.param(32, marks=pytest.mark.slow)])
def test_perturbed_solves_have_the_posteriors_mean_and_covariance(size):
    task, system = scan(size)
    y = simulate(task, system, 1).y[1]
    x = FieldEvidence(task, system)(y, posterior=Posterior(draws=1000, hypothesis=1))["posterior"][
        "x"
    ]
    matrix, ((_, mean, covariance),) = naive.dense(task, system)
    mean, weights = (
        mean + naive.spot((size, size), *task.signal.spots[0]),
        system.noise_law().sd.ravel() ** -2,
    )
    precision = np.linalg.inv(covariance) + matrix.T * weights @ matrix
    mean += np.linalg.solve(precision, matrix.T @ (weights * (y.ravel() - matrix @ mean)))
    white = (x.values.reshape(4000, -1) - mean) @ np.linalg.cholesky(precision)
    assert abs(white.mean(0)).max() < 4.5 / 4000**0.5
    assert abs(np.cov(white.T) - np.eye(size**2)).max() < 6.5 / 4000**0.5


def assert_near(found, expected, slack=0.0):
    gap = abs(found["log_lr"].values - expected)
    assert np.median(gap) < 0.05 and np.mean(gap < 3 * found["error"].values + slack + 1e-6) >= 0.9


def test_a_mixture_whose_components_overlap():
    task, system = scan(16, sd=[0.002, 0.003, 0.0015], exponent=[3, 2.6, 2], weights=[2, 1, 1])
    y = simulate(task, system, 30).y
    found = ideal_observer(task, system, y)
    assert found.attrs["method"] == "stochastic log determinants" and found["error"].max() > 1e-4
    assert_near(found, naive.gaussian_log_lrs(task, system, y)[:, 0])


@pytest.mark.parametrize(
    ("photons", "electronic_sd", "sd"),
    [
        (2e4, 5, 0.002),
        (300, 3, [0.002, 0.004]),
        pytest.param(100, 0, 0.004, marks=pytest.mark.slow),
    ],
)
def test_poisson_counts_match_importance_sampling(photons, electronic_sd, sd):
    task, system = scan(16, Transmission(photons=photons, electronic_sd=electronic_sd), sd=sd)
    y = simulate(task, system, 4).y
    expected = [naive.transmission_log_lr(task, system, case) for case in y]
    assert_near(ideal_observer(task, system, y), expected, slack=0.01)


def test_two_textures_and_no_signal():
    (first, system), second = scan(12), PowerLaw(size=12, mean=0.02, sd=0.002, exponent=1)
    task = Task(first.h0, second)
    cases = simulate(task, system, 2500)
    fit = calibration_slope(ideal_observer(task, system, cases.y), cases.truth)
    assert abs(fit.slope - 1) < 3 * fit.slope_se < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("noise", [None, Transmission(photons=2e4, electronic_sd=5)])
@pytest.mark.parametrize("sd", [0.002, [0.001, 0.003]])
def test_calibration(noise, sd):
    task, system = scan(16, noise, sd=sd)
    cases = simulate(task, system, 900, seed=5)
    fit = calibration_slope(ideal_observer(task, system, cases.y), cases.truth)
    print(fit)
    assert abs(fit.slope - 1) < 3 * fit.slope_se < 0.15


@pytest.mark.parametrize(
    ("photons", "electronic_sd", "sds", "most"),
    [
        (20, 0, (0.3, 0.4), 0.3),
        pytest.param(1000, 5, (0.3, 0.34), 0.08, marks=pytest.mark.slow),
        pytest.param(1000, 10, (0.3, 0.45), 1.2, marks=pytest.mark.slow),
    ],
)
def test_laplaces_bias_does_not_add_up_over_the_rays(photons, electronic_sd, sds, most):
    """A white field, seen pixel by pixel, has a product of one-dimensional integrals."""
    task = Task(*(PowerLaw(size=24, mean=3, sd=sd, exponent=0) for sd in sds))
    noise, z = Transmission(photons=photons, electronic_sd=electronic_sd), np.linspace(-8, 8, 321)
    system = Operator(matrix=sparse.eye(576, format="csr"), noise=noise)
    y = simulate(task, system, 2).y
    means = [photons * np.exp(-3 - sd * z) + electronic_sd**2 for sd in sds]
    h0, h1 = (logsumexp(y[..., None] * np.log(m) - m - z**2 / 2, -1).sum(1) for m in means)
    found = ideal_observer(task, system, y)
    assert (abs(found["log_lr"] - (h1 - h0)) < 2 * found["error"]).all()
    assert found["error"].max() < most


def test_the_next_term_is_estimated_without_bias():
    rng = np.random.default_rng(0)
    root, (third, fourth) = rng.normal(size=(5, 5)) / 2, rng.normal(size=(2, 5))
    covariance = root @ root.T
    own = covariance.diagonal()
    expected = [
        fourth @ own**2 / 8,
        third * own @ covariance @ (third * own) / 8,
        third @ covariance**3 @ third / 12,
    ]
    groups = rng.normal(size=(4000, GROUP, 5)) @ root.T
    found = np.array([skew_terms(draws, third, fourth).mean(1) for draws in groups])
    assert (abs(found.mean(0) - expected) < 4 * found.std(0) / 4000**0.5).all()
