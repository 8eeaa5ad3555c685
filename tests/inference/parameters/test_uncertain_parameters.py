"""Tasks with priors on their parameters, against sums over a grid of those parameters."""

from itertools import product

import naive_images as naive
import numpy as np
import pymc as pm
import pytest
from lumpy_tasks import lumpy_task, prior_average
from scipy import stats
from scipy.special import logsumexp, softmax

from idealobs import models as m
from idealobs.inference import CorrectedLaplace, ParameterQuadrature, Posterior
from idealobs.inference.parameters.lattice import FIRST_AXIS, improved, integrate, nodes
from idealobs.inference.parameters.normal_scores import NormalScores
from idealobs.observers import extrinsic_log_lr, ideal_observer

PRIORS = {
    "log-normal": (lambda: pm.LogNormal.dist(0, 0.3), stats.lognorm(0.3)),
    "gamma": (lambda: pm.Gamma.dist(6, 6), stats.gamma(6, scale=1 / 6)),
    "uniform": (lambda: pm.Uniform.dist(0.5, 1.5), stats.uniform(0.5, 1)),
    "half-Cauchy": (lambda: pm.HalfCauchy.dist(1), stats.halfcauchy()),
}


def imaged(blur=1, noise=1, sd=1, width=1, magnitude=1, size=(8, 9), spots=False, mixed=False):
    """Each number is a factor on its parameter."""
    field = m.PowerLaw(size=size, sd=[sd, 2.5] if mixed else sd, scale_px=2)
    spot, goal = m.GaussianSignal(width=width, magnitude=1.5 * magnitude, center=[4, 4]), None
    if spots:
        spot = m.RandomSpot(centers=[[2, 2], [5, 6]], widths=[width], magnitudes=[1.5])
        goal = m.Location(radius_px=1)
    system = m.GaussianBlur(width=0.8 * blur, magnitude=1, noise=m.GaussianNoise(sd=0.3 * noise))
    task = m.Task.detection(field, spot, goal)
    return task, task.bind(system)


def grid(laws, points):
    """Values of the parameters, and their log weights."""
    u = np.linspace(-4.5, 4.5, points)
    values = product(*(law.ppf(stats.norm.cdf(u)) for law in laws))
    return np.array([*values]), np.sum([*product(*[-(u**2) / 2] * len(laws))], 1)


def dense_log_p(task, system, y):
    """(case, spot), with no spot first."""
    matrix, parts = naive.dense(task, system)
    size, y = task.h0.space.field_of_view, y.reshape(len(y), -1)
    shifts = [0 * y[0], *(matrix @ naive.spot(size, *spot) for spot in task.spots)]
    terms = []
    for weight, mean, covariance in parts:
        total = matrix @ covariance @ matrix.T + system.noise.sd**2 * np.eye(len(matrix))
        gaps = y[:, None] - shifts - matrix @ mean
        squares = (gaps @ np.linalg.inv(total) * gaps).sum(-1)
        terms.append(weight - (squares + np.linalg.slogdet(total)[1]) / 2)
    return logsumexp(terms, 0)


@pytest.mark.parametrize(
    ("priors", "settings"),
    [
        ({"blur": "log-normal"}, {}),
        ({"width": "uniform"}, {}),
        pytest.param({"noise": "gamma"}, {"spots": True, "mixed": True}, marks=pytest.mark.slow),
        pytest.param({"sd": "gamma", "noise": "log-normal"}, {}, marks=pytest.mark.long),
        pytest.param({"blur": "uniform", "magnitude": "gamma"}, {}, marks=pytest.mark.long),
        pytest.param({"sd": "half-Cauchy"}, {"size": 20}, marks=pytest.mark.long),
    ],
    ids=lambda value: ", ".join(value),
)
def test_fields_match_dense_algebra(priors, settings):
    task, system = imaged(**{name: PRIORS[law][0]() for name, law in priors.items()}, **settings)
    y, points = m.simulate(task, system, 6).y, 201 if "size" in settings else 60 // len(priors)
    values, log_weights = grid([PRIORS[law][1] for law in priors.values()], points)
    given = [imaged(**dict(zip(priors, row, strict=True)), **settings) for row in values]
    each = np.array([dense_log_p(*pair, y) for pair in given])
    h0, *spots = logsumexp(each + log_weights[:, None, None], 0).T
    expected, found = logsumexp(spots, 0) - np.log(len(spots)) - h0, ideal_observer(task, system, y)
    gap = abs(found["log_lr"] - expected)
    assert found["error"].max() <= 0.05 and (gap < 3 * found["error"] + 1e-3).all()
    assert abs(ideal_observer(*imaged(**settings), y)["log_lr"] - expected).max() > 0.2
    if task.goal:
        chances = ParameterQuadrature(task, system)(y)["signal"]["chance"]
        np.testing.assert_allclose(chances, softmax(spots, 0).T, atol=0.02)


@pytest.mark.slow
def test_the_draws_have_the_parameters_posterior():
    task, system = imaged(noise=PRIORS["log-normal"][0](), magnitude=0.3)
    y = m.simulate(*imaged(noise=1.6), 1).y[:1]
    values, log_weights = grid([PRIORS["log-normal"][1]], 60)
    each = [dense_log_p(*imaged(noise=value), y)[0, 0] for (value,) in values]
    chances = softmax(each + log_weights)
    mean = chances @ values[:, 0]
    sd = np.sqrt(chances @ (values[:, 0] - mean) ** 2)
    draws = ParameterQuadrature(task, system)(y, posterior=Posterior(32))["posterior"]
    assert abs(draws["y_noise_sd"].mean() - mean) < 3 * sd / 8 < (mean - 1) / 4
    assert draws["y_noise_sd"].std() == pytest.approx(sd, rel=0.3)


@pytest.mark.slow
def test_a_signal_of_uncertain_magnitude_in_lumps_matches_brute_force():
    def lumpy(magnitude):
        return lumpy_task(size=(5, 6), lumps=1.2, width=2, signal=(1, magnitude), offset=0.2)

    task, system = lumpy(pm.LogNormal.dist(0, 0.3))
    y, (u, weights) = m.simulate(task, system, 4).y, np.polynomial.hermite_e.hermegauss(9)
    each = [prior_average(*lumpy(np.exp(0.3 * k)), y, draws=20_000) for k in u]
    terms, noise = np.moveaxis(each, 1, 0)
    terms += np.log(weights / weights.sum())[:, None]
    noise, found = (softmax(terms, 0) * noise).sum(0), ideal_observer(task, system, y)
    gap = abs(found["log_lr"] - logsumexp(terms, 0))
    assert found["error"].max() <= 0.05 and gap.median() < 0.02
    assert (gap < 3 * np.hypot(found["error"], noise)).all()


@pytest.mark.parametrize("law", PRIORS)
def test_normal_scores_are_the_priors_quantiles(law):
    variable, known = PRIORS[law]
    scores = NormalScores(*imaged(sd=variable()))
    for u in -6, -2.5, 0, 1, 6:
        expected = known.isf(stats.norm.sf(u)) if u > 0 else known.ppf(stats.norm.cdf(u))
        assert [*scores([u])[1].values()] == [pytest.approx(expected, rel=1e-4)]


@pytest.mark.parametrize("seed", range(12))
def test_the_lattice_finds_a_needle_and_states_its_error(seed):
    """A variance's likelihood from n numbers, in one or two parameters."""
    rng, count = np.random.default_rng(seed), 1 + seed % 2
    n, truth = 10 ** rng.uniform(0, 5, count), rng.normal(0, 2, count)

    def log_z(u):
        t = 0.6 * (u - truth)
        return -n * (t + np.exp(-t)) / 2, -n * (t + np.exp(-t)) / 2 + 3 * np.sin(u)

    u = np.linspace(-9, 9, 200_001)[:, None]
    h0, h1 = (logsumexp(h - u**2 / 2, 0).sum() for h in log_z(u))
    axes = [FIRST_AXIS] * count
    while axes:
        found = integrate(axes, np.sum(log_z(np.array(nodes(axes))), -1))
        axes, error = improved(axes, found, 0.01)
    assert abs(np.diff(found.log_z)[0] - (h1 - h0)) < error + 1e-3 < 0.011


def test_data_far_outside_the_prior_have_no_finite_error():
    y = m.simulate(*imaged(noise=8), 1).y[:1]
    tree = ParameterQuadrature(*imaged(noise=pm.LogNormal.dist(0, 0.05)))(y)
    assert tree["evidence"]["error"].item() == np.inf


def test_what_it_cannot_integrate_is_refused():
    one = PRIORS["gamma"][0]
    lumps, blur = lumpy_task(size=8, width=1 + one())
    field = imaged(sd=one())[0]
    moved = m.Task.detection(m.PowerLaw(size=8, sd=0.01, mean=0.01 * one()), field.signal)
    for task, system in (
        imaged(),
        imaged(sd=one(), noise=one(), blur=one()),
        imaged(sd=pm.LogNormal.dist(pm.Normal.dist(0, 0.1), 0.1)),
        (lumps, blur),
        (moved, m.Projector(views=4, noise=m.LogTransmission(photons=1e4))),
    ):
        with pytest.raises(ValueError, match="one or two independent"):
            ParameterQuadrature(task, system)


def pair(mean=1, angle=1, noise=1):
    normal = m.GaussianMixture(
        variables=["x1", "x2"], weights=[1], means=[[mean, 2]], covariances=[0.1 * np.eye(2)]
    )
    task = m.Task.detection(normal, m.KnownSignal(amounts={"x1": 1}))
    return task, m.Linear(angle_deg=30 * angle, noise_sd=0.4 * noise)


@pytest.mark.parametrize(
    "names",
    [
        pytest.param(("mean", "angle", "noise"), marks=pytest.mark.slow),
        *(pytest.param((name,), marks=pytest.mark.long) for name in ("mean", "angle", "noise")),
    ],
    ids=", ".join,
)
def test_the_general_engine_integrates_parameters_out(names):
    variable, law = PRIORS["gamma"]
    task, system = pair(**{name: variable() for name in names})
    y, (values, log_weights) = m.simulate(task, system, 3).y, grid([law] * len(names), 45)
    given = {"mean": 1, "angle": 1, "noise": 1} | dict(zip(names, values.T[..., None], strict=True))
    cos, sin = (f(np.radians(30 * given["angle"])) for f in (np.cos, np.sin))
    sd = np.sqrt(0.1 + (0.4 * given["noise"]) ** 2)
    h0, h1 = (
        stats.norm(cos * x1 + 2 * sin, sd).logpdf(y.T) + log_weights[:, None]
        for x1 in (given["mean"], given["mean"] + 1)
    )
    expected = logsumexp(h1, 0) - logsumexp(h0, 0)
    tree = CorrectedLaplace(task, system)(y, posterior=Posterior(500))
    evidence, draws = tree["evidence"], tree["posterior"]
    assert (abs(evidence["log_ratio"] - expected) < 3 * evidence["error"] + 1e-3).all()
    assert abs(ideal_observer(*pair(), y)["log_lr"] - expected).max() > 0.1
    if "angle" in names:
        angle = 30 * (softmax(h0, 0) * given["angle"]).sum(0)
        drawn = next(draws[name] for name in draws if "angle" in name)
        np.testing.assert_allclose(30 * drawn.mean(("chain", "draw")), angle, atol=2)
    if "mean" in names:  # the objects then have no density, so this takes each draw's `log_ratio`
        assert np.median(abs(extrinsic_log_lr(task, tree)["log_lr"] - expected)) < 0.2
