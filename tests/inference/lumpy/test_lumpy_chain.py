import arviz as az
import numpy as np
import pymc as pm
import pytest
from lumpy_tasks import assert_agree, lumpy_task, prior_average, singly
from scipy import signal as scipy_signal

from idealobs.inference import LumpyChains, LumpyStep
from idealobs.inference.lumpy.bridge import batch_error
from idealobs.inference.lumpy.chain import tempered_chain, whole_image
from idealobs.inference.lumpy.likelihoods.fast_log import fast_log
from idealobs.models import GaussianNoise, PoissonNoise, simulate
from idealobs.models.scene import lumpy_scene
from idealobs.observers import (
    LaguerreGaussChannels,
    calibration_slope,
    extrinsic_log_lr,
    ideal_observer,
    observe,
    roc,
)
from idealobs.observers.scores import evidence_scores

SMALL = {"size": (8, 10), "lumps": 1.2, "width": 2}
SMALL_TASKS = {
    "gaussian": SMALL | {"signal": (1, 0.8), "offset": 0.2},
    "strong signal": SMALL | {"signal": (1, 3.5)},
    "signal like a lump": SMALL | {"signal": (2, 1), "noise": GaussianNoise(sd=12)},
    "poisson": SMALL | {"signal": (1, 1), "offset": 0.3, "blur": (0.5, 3), "noise": PoissonNoise()},
    "poisson, no offset": SMALL | {"signal": (1, 0.5), "blur": (0.5, 1.5), "noise": PoissonNoise()},
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(k, marks=[pytest.mark.slow] * (k not in ("poisson", "strong signal")))
        for k in SMALL_TASKS
    ],
)
def test_small_images_match_brute_force(name):
    task, system = lumpy_task(**SMALL_TASKS[name])
    y = simulate(task, system, 20).y
    share = 0.5 if "signal" in name else 0.7  # the prior's draws seldom explain a bright signal
    expected = prior_average(task, system, y)
    assert_agree(ideal_observer(task, system, y), *expected, share)
    assert_agree(evidence_scores(singly(task, system)(y)), *expected, share)


def test_the_plain_chain_matches_brute_force_where_it_cannot_stick():
    """The signal is weak, or the plain mean's heavy tail would leave the worst image to luck."""
    task, system = lumpy_task(**SMALL_TASKS["gaussian"] | {"signal": (1, 0.4)})
    y = simulate(task, system, 20).y
    expected, error = prior_average(task, system, y)
    singles = evidence_scores(singly(task, system).plain(y))
    for found in observe("kupinski", task, system, y), singles:
        assert_agree(found, expected, error)
        gap = abs(found["log_lr"] - expected)  # with the cases where the brute force is noisy
        assert gap.median() < 0.05 and gap.quantile(0.9) < 0.3


@pytest.mark.slow
def test_the_channelized_chain_matches_brute_force():
    task, system = lumpy_task(**SMALL_TASKS["gaussian"])
    y, channels = simulate(task, system, 20).y, LaguerreGaussChannels(count=2, width=5)
    found = observe("cio-extended-mcmc", task, system, y, channels=channels)
    assert_agree(found, *prior_average(task, system, y, channels.build(task, system)))


@pytest.mark.parametrize("noise", [GaussianNoise(sd=20), GaussianNoise(sd=1), PoissonNoise()])
def test_the_kernels_likelihood_is_the_graphs(noise):
    task, system = lumpy_task(size=(40, 56), offset=0.1, noise=noise)
    y, scene = simulate(task, system, 1, seed=1).y[1], lumpy_scene(task, system)
    chain = tempered_chain(scene, whole_image(scene)(y), y, np.random.default_rng(0))
    chain.warm_up()
    model, ladder, theirs = task.model(system, y), chain.ladder, []
    outputs = [model.observedlogp, *model.replace_rvs_by_values([model["log_ratio"]])]
    evaluate = model.compile_fn(outputs, inputs=model.value_vars, mode="FAST_COMPILE")
    for lumps, count in zip(ladder.lumps, ladder.counts, strict=True):
        theirs.append(evaluate({"x_count": count, "x_centres": lumps[:-1, :2]}))
    log_likelihood, log_ratio = np.array(theirs).T
    assert np.ptp(log_likelihood) > 5  # the rungs hold very different states
    assert np.ptp(ladder.fits[:, 0] - log_likelihood) < 0.01
    np.testing.assert_allclose(ladder.fits[:, 1] - ladder.fits[:, 0], log_ratio, atol=0.01)


def test_fast_log():
    x = 10 ** np.random.default_rng(0).uniform(-300, 20, 2000)
    np.testing.assert_allclose([fast_log(value) for value in x], np.log(x), rtol=1e-15, atol=1e-13)


def test_batch_error_of_an_autoregressive_series():
    noise = np.random.default_rng(0).normal(size=(200, 8000))
    errors = [batch_error(series) for series in scipy_signal.lfilter([1], [1, -0.98], noise)]
    assert np.mean(errors) == pytest.approx(50 / np.sqrt(8000), rel=0.1)


def test_a_case_depends_only_on_its_image_and_seed_and_meets_the_tolerance():
    task, system = lumpy_task()
    y, chains = simulate(task, system, 3).y, LumpyChains(task, system)
    together, apart, other, tight = (
        tree["evidence"]
        for tree in (
            chains.tempered(y),
            chains.tempered(y[::-2]),
            chains.tempered(y, seed=1),
            chains.tempered(y, 0.03),
        )
    )
    np.testing.assert_array_equal(apart["log_ratio"], together["log_ratio"][::-2])
    assert (other["log_ratio"] != together["log_ratio"]).all()
    assert tight["error"].max() <= 0.03 < together["error"].max() <= 0.1


def test_an_image_that_needs_the_last_slot_is_an_error():
    with pytest.raises(ValueError, match="last slot"):
        ideal_observer(*lumpy_task(), np.full((64, 64), 500))


@pytest.mark.parametrize(("hypothesis", "cores"), [(0, 1), (1, 2)])
@pytest.mark.slow
def test_pm_sample_with_our_step(hypothesis, cores):
    task, system = lumpy_task(**SMALL_TASKS["gaussian"])
    y = simulate(task, system, 1, seed=2).y[1]
    model = task.model(system, y, hypothesis)
    step = LumpyStep(task, system, model)
    options = {"chains": 2, "cores": cores, "mp_ctx": "spawn", "compute_convergence_checks": False}
    idata = pm.sample(2000, tune=0, model=model, step=step, random_seed=0, quiet=True, **options)
    count = "x_background_count" if hypothesis else "x_count"
    summary = az.summary(idata, var_names=[count, "log_ratio"], round_to="none")
    assert summary["r_hat"].max() < 1.01 and summary["ess_bulk"].min() > 1000
    (expected,), _ = prior_average(task, system, y[None])
    ratios = idata["posterior"]["log_ratio"].values
    assert not np.array_equal(*ratios)
    if hypothesis:
        assert -np.log(np.exp(-ratios).mean()) == pytest.approx(expected, abs=0.15)
    else:
        found = extrinsic_log_lr(task, idata)
        assert abs(found["log_lr"] - expected) < 3 * found["error"] + 0.02 < 0.3


@pytest.mark.parametrize(
    ("settings", "pairs"),
    [
        pytest.param({}, 1500, marks=pytest.mark.slow),
        pytest.param({"signal": (3, 0.45)}, 5000, marks=pytest.mark.long),
        pytest.param(
            {"size": 32, "lumps": 2, "offset": 2, "blur": (0.5, 8), "noise": PoissonNoise()},
            1200,
            marks=pytest.mark.long,
        ),
    ],
    ids=["paper", "strong signal", "poisson"],
)
def test_calibration(settings, pairs):
    task, system = lumpy_task(**settings)
    cases = simulate(task, system, pairs, seed=11)
    scores = ideal_observer(task, system, cases.y)
    fit = calibration_slope(scores, cases.truth)
    print(roc(scores, cases.truth), fit, f"{(scores['error'] > 0.1).sum():d} over tolerance")
    assert abs(fit.slope - 1) < 3 * fit.slope_se <= 0.15
    assert abs(fit.intercept) < 3 * fit.intercept_se


def test_our_step_refuses_a_model_that_says_something_else():
    task, system = lumpy_task(**SMALL_TASKS["gaussian"])
    model = task.model(system, np.zeros((8, 10)))
    for other in (
        lumpy_task(**SMALL_TASKS["gaussian"] | {"width": 3}),
        (task, system.changed(magnitude=20)),
    ):
        with pytest.raises(ValueError, match="this task and system"):
            LumpyStep(*other, model)
