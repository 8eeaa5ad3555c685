import arviz as az
import jax
import naive_images as naive
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from idealobs.inference import Posterior, closed_form, component_laplace, laplace, nuts, smc
from idealobs.models import GaussianNoise, GaussianSignal, PowerLaw, Projector, Task, simulate
from idealobs.models._core.ops import linear_map
from idealobs.observers import extrinsic_log_lr, ideal_observer

QUIET = {"progressbar": False, "compute_convergence_checks": False}


def toy_posterior(toy, y):
    """Xu and Noo's equation 20, with the detector's variance."""
    h, precision = toy.systems["60 deg"].response[0], np.linalg.inv(toy.task.h0.covariance)
    covariance = np.linalg.inv(np.outer(h, h) / 0.3**2 + precision)
    return covariance @ (precision @ toy.task.h0.mean + h * y / 0.3**2), covariance


def test_laplace_is_exact_for_a_batch_of_normal_posteriors(toy):
    system, y = toy.systems["60 deg"], np.array([[-1.0], [0.2], [2.0]])
    tree = laplace(toy.task.model(system, y[0]), {"measured": y})
    h = system.response[0]
    marginal = stats.norm(0, np.sqrt(h @ toy.task.h0.covariance @ h + 0.3**2))
    np.testing.assert_allclose(tree["fit"]["log_evidence"], marginal.logpdf(y[:, 0]))
    for case in range(3):
        mean, covariance = toy_posterior(toy, y[case, 0])
        np.testing.assert_allclose(tree["fit"]["mode"][case], mean)
        np.testing.assert_allclose(tree["fit"]["covariance"][case], covariance)
    assert tree["posterior"]["x"].dims == ("chain", "draw", "case", "quantity")


def test_laplace_on_a_model_outside_the_zoo_with_a_constrained_variable():
    counts = np.array([[3, 5, 4], [40, 52, 47]])
    with pm.Model(coords={"tube": ["a", "b"]}):
        rate = pm.Gamma("rate", 2, 0.5, dims="tube")
        pm.Deterministic("ratio", rate[1] / rate[0])
        pm.Poisson("counts", rate[:, None], observed=counts)
        tree = laplace()
    shape = 2 + counts.sum(1)  # the posterior is Gamma(shape, 3.5), and is fitted in log(rate)
    np.testing.assert_allclose(tree["fit"]["mode"], np.log(shape / 3.5))
    np.testing.assert_allclose(tree["fit"]["covariance"], np.diag(1 / shape), rtol=1e-4)
    assert list(az.summary(tree).index) == ["rate[a]", "rate[b]", "ratio"]


def test_laplace_with_many_parameters():
    design = np.random.default_rng(0).normal(size=(60, 30))
    with pm.Model():
        pm.Normal("y", design @ pm.Normal("beta", shape=30), observed=np.ones(60))
        fit = laplace(draws=10)["fit"]
    covariance = np.linalg.inv(design.T @ design + np.eye(30))
    np.testing.assert_allclose(fit["mode"], covariance @ design.sum(0), atol=1e-9)


def test_laplace_refuses_what_it_cannot_fit():
    with pm.Model(), pytest.raises(ValueError, match="continuous"):
        pm.Poisson("n", 3)
        laplace()
    with pm.Model(), pytest.raises(ValueError, match="no mode"):
        pm.Potential("bowl", pm.Flat("x") ** 2)
        laplace()


def test_laplace_leaves_a_saddle():
    with pm.Model():
        pm.Normal("y", pm.Normal("x", 0, 2) ** 2, 0.3, observed=pm.Data("seen", 4.0))
        fit = laplace(data={"seen": [4.0, -1.0, 9.0]}, draws=1)["fit"]
    squares = np.maximum(np.array([4, -1, 9]) - 0.3**2 / 8, 0)  # where the slope is zero
    np.testing.assert_allclose(abs(fit["mode"][:, 0]), np.sqrt(squares), atol=1e-6)


def small_scan(size):
    spot = GaussianSignal(width=1, magnitude=1, center=[2, 2])
    task = Task.detection(PowerLaw(size=size, sd=1), spot)
    system = task.bind(Projector(views=2, noise=GaussianNoise(sd=0.5)))
    return task, system, simulate(task, system, 1).y


def test_laplace_gives_the_evidences_of_a_scan_and_refuses_a_large_one():
    task, system, y = small_scan((5, 6))
    h0, h1 = (laplace(task.model(system, y[0], h), draws=1)["fit"]["log_evidence"] for h in (0, 1))
    assert float(h1 - h0) == pytest.approx(naive.gaussian_log_lrs(task, system, y)[0, 0], abs=1e-6)
    task, system, y = small_scan(64)
    with pytest.raises(ValueError, match="too large for JAX"):
        laplace(task.model(system, y[0]))


@pytest.mark.parametrize("size", [(4,), (2, 3, 2)])
@pytest.mark.parametrize("mode", ["JAX", "NUMBA"])
@pytest.mark.filterwarnings("error:Numba will use object mode")
def test_a_linear_map_of_any_axes_has_its_gradient_in_each_backend(size, mode):
    matrix = np.random.default_rng(0).normal(size=(*size, 5))
    x, values = pt.tensor(shape=(None, *size)), np.random.default_rng(1).normal(size=(3, *size))
    forward, adjoint = (lambda x: np.tensordot(x, matrix, len(size)), lambda y: np.inner(y, matrix))
    gradient = pt.grad(pt.sqr(linear_map(forward, adjoint, x, size, (5,))).sum() / 2, x)
    with jax.enable_x64(True):
        found = gradient.eval({x: values}, mode=mode)
    np.testing.assert_allclose(found, adjoint(forward(values)))


ROUTES = {
    "closed form": lambda *job: closed_form(*job, posterior=Posterior(2000)),
    "per component": lambda *job: component_laplace(*job, posterior=Posterior(2000)),
    "laplace": lambda task, system, y: laplace(task.model(system, y), draws=2000),
    "nuts": lambda *job: nuts(*job, **QUIET),
    "smc": lambda *job: smc(*job, **QUIET),
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_gives_the_toys_posterior_and_ratio(toy, route):
    system, y = toy.systems["60 deg"], [0.7]
    tree = ROUTES[route](toy.task, system, y)
    summary, (mean, covariance) = az.summary(tree, round_to="none"), toy_posterior(toy, 0.7)
    assert (abs(summary["mean"] - mean) < 4 * summary["mcse_mean"]).all()
    np.testing.assert_allclose(summary["sd"], np.sqrt(np.diag(covariance)), rtol=0.05)
    assert az.rhat(tree)["x"].max() < 1.02
    assert az.plot_trace(tree).viz["plot"]["x"].size == 2
    exact = ideal_observer(toy.task, system, y)["log_lr"].item()
    for signal_draws in None, 1000:
        found = extrinsic_log_lr(toy.task, tree, signal_draws)
        assert abs(found["log_lr"].item() - exact) < 3 * found["error"].item() < 0.2
        assert found["pareto_k"].item() < 0.7


@pytest.mark.parametrize(("sampler", "hypothesis"), [(nuts, 0), (nuts, 1), (smc, 0)])
def test_pymcs_samplers_agree_with_the_engine_on_a_spectral_case(dual_energy, sampler, hypothesis):
    task, system = dual_energy.task, dual_energy.systems["80+140Sn"]
    y = simulate(task, system, 1).y[0]
    theirs, ours = (
        az.summary(tree, var_names="x", round_to="none")
        for tree in (
            sampler(task, system, y, hypothesis, **QUIET),
            component_laplace(task, system, y, posterior=Posterior(2000, hypothesis=hypothesis)),
        )
    )
    error = np.hypot(theirs["mcse_mean"].values, ours["mcse_mean"].values)
    assert (abs(theirs["mean"].values - ours["mean"].values) < 4 * error).all()
    np.testing.assert_allclose(theirs["sd"], ours["sd"], rtol=0.1)
