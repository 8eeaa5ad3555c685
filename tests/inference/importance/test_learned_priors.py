"""Flows and generators."""

import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytest
from scipy import stats

from idealobs.inference.mixture.density import population_density
from idealobs.models import (
    Flow,
    GaussianBlur,
    GaussianMixture,
    GaussianNoise,
    GaussianSignal,
    Generator,
    KnownSignal,
    Linear,
    Task,
    simulate,
)
from idealobs.observers import calibration_slope, expected_auc, ideal_observer, roc

MIXTURE = GaussianMixture(
    variables=["water", "iodine"],
    weights=[0.6, 0.4],
    means=[[4, 0], [1.5, 1.5]],
    covariances=[[[1, 0.2], [0.2, 0.15]], [[1, -0.2], [-0.2, 0.3]]],
)


@pytest.fixture(scope="module")
def flow():
    return Flow(variables=MIXTURE.variables, values=MIXTURE.examples(6000), steps=1500)


def test_a_flows_density_is_normalised_and_is_that_of_its_draws(flow):
    water, iodine = np.arange(0.005, 10, 0.01), np.arange(-3, 5, 0.04)
    grid = np.stack(np.meshgrid(water, iodine, indexing="ij"), -1).reshape(-1, 2)
    mass = np.exp(population_density(flow)(grid)[0]).reshape(len(water), -1) * 0.01 * 0.04
    assert mass.sum() == pytest.approx(1, abs=0.005)
    cdf = mass.sum(1).cumsum()
    assert (
        stats.kstest(flow.examples(3000)[:, 0], lambda v: np.interp(v, water + 0.005, cdf)).pvalue
        > 0.001
    )
    with pm.Model() as model:
        flow.add("tissue")
    assert np.isfinite(model.compile_dlogp(mode="FAST_COMPILE")(model.initial_point())).all()


@pytest.mark.long
def test_a_flow_fitted_to_a_mixture_has_its_ideal_auc(flow):
    signal = KnownSignal(amounts={"iodine": 0.8})
    system = Linear(matrix=[[1, 0.3], [0.2, 1]], noise_sd=0.3)
    learned, true = (Task.detection(population, signal) for population in (flow, MIXTURE))
    many, own = simulate(true, system, 50_000), simulate(learned, system, 1500)
    exact, found = (
        roc(ideal_observer(true, system, many.y), many.truth).auc,
        ideal_observer(learned, system, own.y),
    )
    fit = calibration_slope(found, own.truth)
    print(exact, expected_auc(found["log_lr"]), fit)
    assert abs(expected_auc(found["log_lr"]) - exact) < 0.01
    assert abs(fit.slope - 1) < 3 * fit.slope_se < 0.15


@pytest.mark.parametrize("shape", [(7,), (6, 5)])
def test_a_linear_generator_gives_the_gaussian_closed_form(shape):
    basis = np.random.default_rng(0).normal(size=(*shape, 4))
    background = Generator(
        function=lambda z, level: level + jnp.dot(basis, z), latent=4, parameters={"level": 2}
    )
    if len(shape) == 1:
        task, matrix = Task.detection(background, KnownSignal(amounts={"x2": 1})), np.eye(7)[:5]
        system = Linear(matrix=matrix, noise_sd=0.5)
    else:
        task = Task.detection(background, GaussianSignal(width=1, magnitude=1, center=[3, 3]))
        system = task.bind(GaussianBlur(width=0.6, magnitude=1, noise=GaussianNoise(sd=0.5)))
        matrix = system.imaging().forward(np.eye(30).reshape(30, 6, 5)).reshape(30, 30).T
    cases, seen = simulate(task, system, 15), matrix @ basis.reshape(-1, 4)
    law = stats.multivariate_normal(2 * matrix.sum(1), seen @ seen.T + 0.25 * np.eye(len(seen)))
    y, signal = cases.y.reshape(30, -1), matrix @ (cases.x - cases.background)[-1].ravel()
    found = ideal_observer(task, system, cases.y)["log_lr"]
    np.testing.assert_allclose(found, law.logpdf(y - signal) - law.logpdf(y), atol=0.01)
