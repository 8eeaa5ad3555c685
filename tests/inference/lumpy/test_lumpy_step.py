"""`LumpyStep` beside other steps, against plain Monte Carlo over the prior."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from lumpy_tasks import lumpy_task, render
from scipy import stats
from scipy.special import logsumexp, softmax

from idealobs import models as m
from idealobs.inference import LumpyStep

SMALL = {"size": (4, 5), "lumps": 1.2, "width": 1.5, "offset": 0.3, "signal": (1, 1)}
QUIET = {"quiet": True, "compute_convergence_checks": False, "cores": 1, "random_seed": 0}
COUNTS = np.arange(10)


def log_likelihoods(task, system, y, magnitudes, signal=False):
    """log p(y | magnitude, count), of shape (magnitude, image, count), over random centres."""
    lumpy, spot = task.h0, task.signal
    centres = np.random.default_rng(0).uniform(0, lumpy.size, (len(COUNTS), 5000, 2))
    lumps = render(task, system, centres, lumpy.lump_width, 1)
    level = lumpy.offset * system.magnitude
    level += signal * render(task, system, spot.center, spot.width, spot.magnitude)
    y, found = y.reshape(len(y), -1), []
    for magnitude in magnitudes:
        means = level + magnitude * (lumps.cumsum(0) - lumps)
        if system.noise.gaussian:
            each = (means @ y.T - (means**2).sum(-1)[..., None] / 2) / system.noise.sd**2
        else:
            each = np.log(means) @ y.T - means.sum(-1)[..., None]
        found.append(logsumexp(each, 1).T)
    return np.array(found)


def hierarchy(task, system, y, signal=False, more=lambda x: x):
    with pm.Model(coords={"image": range(len(y))}) as model:
        background = task.h0.changed(
            lump_magnitude=pm.LogNormal("magnitude", 0, 0.5), mean_lumps=pm.Gamma("lumps", 6, 5)
        )
        objects = m.Task.detection(background, task.signal).populations[signal]
        system.add(more(objects.add("x", dims=("image",))), observed=y, dims=("image",))
    return model, background


@pytest.mark.parametrize(
    "options",
    [
        {"blur": (0.5, 15)},
        pytest.param({"blur": (0.5, 0.7), "noise": m.PoissonNoise()}, marks=pytest.mark.slow),
    ],
    ids=["gaussian", "poisson"],
)
def test_the_lumps_follow_the_current_parameters_and_not_the_ladders(options):
    task, system = lumpy_task(**SMALL, **options)
    y = m.simulate(task.mapped(lambda p: p.changed(mean_lumps=3)), system, 2).y[2:]
    model, background = hierarchy(task, system, y, signal=True)
    step, counts, exchanged = LumpyStep(background, system, model), [], []
    step.setup_chain(np.random.default_rng(0), 0, 600)
    point, _ = step.step(model.initial_point() | {"magnitude_log__": np.log(1.2)})
    point |= {"magnitude_log__": np.log(0.8), "lumps_log__": np.log(2.5)}
    for _ in range(600):
        point, (stats_,) = step.step(point)
        counts.append(point["x_background_count"])
        exchanged.append(stats_["exchanged"])
    now, ladder = (
        softmax(log_likelihoods(task, system, y, [a], True)[0] + stats.poisson.logpmf(COUNTS, n), 1)
        for a, n in ((0.8, 2.5), (1.2, 1.2))
    )
    assert abs((now - ladder) @ COUNTS).max() > 0.7 and 0.1 < np.mean(exchanged) < 0.9
    np.testing.assert_allclose((np.array(counts)[..., None] == COUNTS).mean(0), now, atol=0.06)


@pytest.mark.long
def test_the_parameters_posterior_matches_brute_force():
    task, system = lumpy_task(**SMALL)
    y = m.simulate(task.mapped(lambda p: p.changed(lump_magnitude=1.5)), system, 3, seed=2).y[:3]
    model, background = hierarchy(task, system, y)
    shares = (np.arange(60) + 0.5) / 60
    magnitudes, means = stats.lognorm(0.5).ppf(shares), stats.gamma(6, scale=0.2).ppf(shares)
    each = log_likelihoods(task, system, y, magnitudes)[:, None]
    chances = softmax(
        logsumexp(each + stats.poisson.logpmf(COUNTS, means[:, None, None]), 3).sum(2)
    )
    with model:
        options = {"compile_kwargs": {"mode": "FAST_COMPILE"}}
        others = [pm.Metropolis(model[k], scaling=0.3, **options) for k in ("magnitude", "lumps")]
        steps = [LumpyStep(background, system), *others]
        idata = pm.sample(4000, tune=100, chains=1, step=steps, **options, **QUIET)
    found = az.summary(idata, var_names=["magnitude", "lumps"], round_to="none")
    expected = np.array([chances.sum(1) @ magnitudes, chances.sum(0) @ means])
    print(found, expected)
    assert (abs(found["mean"] - expected) < 3 * found["mcse_mean"]).all()
    assert (found["mcse_mean"] < 0.04).all()


@pytest.mark.long
@pytest.mark.parametrize("noise", ["gaussian", "poisson"])
def test_with_nuts_it_recovers_the_parameters_from_poor_starts(noise):
    law = m.GaussianNoise(sd=5) if noise == "gaussian" else m.PoissonNoise()
    task, system = lumpy_task(size=24, lumps=3, width=2.5, offset=0.2, noise=law)
    y, truth = m.simulate(task, system, 10).y[:10], {"width": 2.5, "magnitude": 1, "offset": 0.2}
    with pm.Model(coords={"image": range(10)}):
        background = task.h0.changed(
            lump_width=pm.LogNormal("width", 1, 0.4),
            lump_magnitude=pm.LogNormal("magnitude", 0, 0.7),
            offset=pm.HalfNormal("offset", 0.5),
        )
        if noise == "gaussian":
            system = system.changed(noise=m.GaussianNoise(sd=pm.LogNormal("sd", 2, 0.5)))
            truth["sd"] = 5
        system.add(background.add("x", dims=("image",)), observed=y, dims=("image",))
        starts = [{"width": 1.5, "magnitude": 0.3}, {"width": 5, "magnitude": 3}]
        step = LumpyStep(background, system)
        idata = pm.sample(100, tune=300, chains=2, step=step, initvals=starts, **QUIET)
    for name, value in truth.items():
        draws = idata["posterior"][name]
        print(name, draws.mean("draw").values, draws.std("draw").values)
        assert (abs(draws.mean("draw") - value) < 4 * draws.std("draw")).all()
        assert (draws.std("draw") < 0.03 * value).all()


def test_pymc_gives_the_other_variables_to_nuts_also_after_do():
    task, system = lumpy_task(**SMALL)
    model, background = hierarchy(task, system, np.zeros((2, 4, 5)))
    model = pm.do(model, {"lumps": 2.0})
    step = LumpyStep(background, system, model)
    _, others = pm.sampling.mcmc.assign_step_methods(model, step)
    assert {kind: [v.name for v in own] for kind, own in others.items()} == {
        pm.NUTS: ["magnitude_log__"]
    }


def test_a_model_that_says_something_else_about_the_lumps_is_refused():
    task, system = lumpy_task(**SMALL)
    y = np.zeros((2, 4, 5))

    def repelled(x):
        pm.Potential("apart", -100.0 * (abs(x[:, 0, 0] - x[:, 1, 0]) < 0.01))
        return x

    for more in repelled, lambda x: x * [1, 1, 1.01, 1], lambda x: x[::-1]:
        model, background = hierarchy(task, system, y, more=more)
        with pytest.raises(ValueError, match="this task and system"):
            LumpyStep(background, system, model)
    model, background = hierarchy(task, system, y)
    for parts in (
        (task, system),
        (background.changed(mean_lumps=1.2), system),
        (background.changed(lump_width=pm.Uniform.dist(1, 2)), system),
        (background, system.changed(noise=m.GaussianNoise(sd=21))),
        (background, system.changed(noise=m.PoissonNoise())),
    ):
        with pytest.raises(ValueError, match="this task and system"):
            LumpyStep(*parts, model)
    with model:
        system.add(task.h0.add("other"), observed=y[0], name="seen")
        with pytest.raises(ValueError, match="give its `name`"):
            LumpyStep(task, system)
        assert LumpyStep(task, system, name="other").vars[0].name == "other_count"
