"""Detection with localisation or estimation."""

from dataclasses import replace

import naive_images as naive
import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lumpy_tasks import lumpy_task, prior_average, render, singly
from scipy import stats
from scipy.special import logsumexp, softmax

from idealobs.inference import LumpyChains
from idealobs.models import (
    Amount,
    GaussianBlur,
    GaussianNoise,
    GaussianSignal,
    Location,
    PoissonNoise,
    PowerLaw,
    PymcObject,
    RandomSpot,
    Task,
    simulate,
)
from idealobs.models.space import BLOB_VARIABLES
from idealobs.observers import compare, ideal_observer, observe, roc
from idealobs.studies import read_study, run_study, summarise
from idealobs.studies.areas import Area

CASES = {
    "localization": 2500,
    "estimation": 5000,
    "tomography": 2000,
    "learned-prior": 1500,
    "classification": 10_000,
}
SPOTS = RandomSpot(centers=[[2, 2], [2, 7], [6, 3], [6, 8]], widths=[1, 1.4], magnitudes=[1, 1.6])


def assert_is_the_closed_form(found, each, atol):
    """With separate places, the ideal rating is the largest of their ratios, and picks that
    place."""
    places = logsumexp(each.reshape(len(each), 4, -1), -1) - np.log(each.shape[1])
    np.testing.assert_allclose(found["log_lr"], logsumexp(places, 1), atol=atol)
    np.testing.assert_allclose(found["joint_rating"], places.max(1), atol=atol)
    np.testing.assert_array_equal(found["estimate"], np.array(SPOTS.centers)[places.argmax(1)])


@given(st.integers(0, 2**31))
@settings(derandomize=True, deadline=None, database=None, max_examples=30)
def test_the_area_and_its_variance_match_all_pairs(seed):
    rng, truth = np.random.default_rng(seed), np.repeat([0, 1], [9, 14])
    ratings, utility = rng.normal(truth).round(1), rng.random(23)
    wins = (np.sign(ratings[9:, None] - ratings[:9]) + 1) / 2 * utility[9:, None]
    curve = roc(ratings, truth, utility)
    variance = wins.mean(0).var(ddof=1) / 9 + wins.mean(1).var(ddof=1) / 14
    assert (curve.auc, curve.se**2) == pytest.approx((wins.mean(), variance))
    assert np.trapezoid(curve.curve()["tpf"], curve.curve()["fpf"]) == pytest.approx(curve.auc)


@pytest.mark.parametrize("noise", [GaussianNoise(sd=20), PoissonNoise()])
def test_a_known_background_gives_the_closed_form(noise):
    known, system = lumpy_task(size=(8, 10), lumps=2, width=2, offset=1, blur=(0.5, 9), noise=noise)
    task = Task.detection(known.h0, SPOTS, Location(radius_px=1))
    cases = simulate(task, system, 20)
    lumps = render(task, system, cases.background[:, :-2, :2], 2, 1) * cases.background[:, :-2, 3:]
    means = (
        9
        + lumps.sum(1)[:, None]
        + [0 * lumps[0, 0], *(render(task, system, s[:2], *s[2:]) for s in SPOTS.spots)]
    )
    y = cases.y.reshape(40, 1, -1)
    log_p = (
        stats.poisson.logpmf(y, means) if noise.depends_on_mean else stats.norm.logpdf(y, means, 20)
    ).sum(-1)
    found = observe("bke", task, system, cases.y, cases.background)
    assert_is_the_closed_form(found, log_p[:, 1:] - log_p[:, :1], 1e-8)


def test_an_answer_between_two_places_covers_both():
    decide = Location(radius_px=1.5).decider(
        SPOTS.changed(centers=[[2, 2], [2, 4], [8, 8]]).spots, BLOB_VARIABLES
    )
    estimate, worth = decide(np.repeat([[0.3, 0.3, 0.4]], 4, 1) / 4)
    assert (estimate.tolist(), worth.tolist()) == ([[2, 3]], [pytest.approx(0.6)])


def test_a_gaussian_background_gives_the_closed_form():
    task = Task.detection(PowerLaw(size=(8, 10), sd=0.7, scale_px=2), SPOTS, Location(radius_px=1))
    system = task.bind(GaussianBlur(width=0.7, magnitude=2, noise=GaussianNoise(sd=1)))
    y = simulate(task, system, 20).y
    each = naive.gaussian_log_lrs(task, system, y)
    assert_is_the_closed_form(ideal_observer(task, system, y), each, 1e-7)
    scanning = observe("scanning-hotelling", task, system, y)
    np.testing.assert_allclose(scanning["log_lr"], each.max(1) - np.log(16), atol=1e-7)


@pytest.mark.slow
def test_one_chain_gives_every_locations_ratio():
    known, system = lumpy_task(size=(8, 10), lumps=1.2, width=2)
    spots = SPOTS.changed(widths=1.4)
    task = Task.detection(known.h0, spots, Location(radius_px=1))
    y = simulate(task, system, 15).y
    signals = (GaussianSignal(center=s[:2], width=s[2], magnitude=s[3]) for s in spots.spots)
    each, errors = np.transpose(
        [prior_average(Task.detection(known.h0, s), system, y, draws=30_000) for s in signals],
        (1, 2, 0),
    )
    chances = softmax(each, 1)
    for tree in LumpyChains(task, system).tempered(y), singly(task, system)(y):
        gap = tree["evidence"]["log_ratio"].values - (logsumexp(each, 1) - np.log(8))
        error = np.hypot(tree["evidence"]["error"], noise := (chances * errors).sum(1))
        assert (usable := noise < 0.04).sum() >= 15  # elsewhere it is the brute force that is noisy
        assert (
            np.median(abs(gap[usable])) < 0.05 and np.mean((abs(gap) < 2.5 * error)[usable]) > 0.9
        )
        assert np.median(abs(tree["signal"]["chance"] - chances).max("candidate")) < 0.03


@pytest.mark.parametrize("own_prior", [False, True])
def test_the_toys_best_estimate_is_its_posterior_mean(toy, own_prior):
    background, system = toy.task.h0, toy.systems["90 deg"]
    if own_prior:
        function = lambda: pm.Normal("x", 0, [1, 0.5])  # noqa: E731
        background = PymcObject(function=function)
    task = Task.detection(
        background, toy.task.signal, Amount(variable="x2", utility="gaussian", margin=0.2)
    )
    y = np.linspace(-1, 2, 7)[:, None]
    found, variance = ideal_observer(task, system, y), 1 / (1 / 0.0625 + 1 / 0.34)
    np.testing.assert_allclose(found["estimate"], variance * (0.66 / 0.0625 + y / 0.34), atol=0.02)
    worth = np.exp(found["joint_rating"] - found["log_lr"])
    np.testing.assert_allclose(
        worth, (1 + variance / 0.04) ** -0.5, atol=0.015 if own_prior else 0.001
    )


def test_estimation_is_honest_beats_the_plug_in_and_with_no_cost_is_detection():
    study = read_study("estimation").changed(cases=1000, observers=["ideal", "plug-in"])
    study = study.changed(systems={"a": study.systems["80+120"]})
    results = run_study(study).to_dataset()
    ideal, plug_in = (Area.joint(results, row).counted_curve() for row in (0, 1))
    assert compare(ideal, plug_in).z > 0
    present = results.isel(result=0, reader=0, case=slice(1000, None))
    surprise = present["utility"] - np.exp(present["joint_rating"] - present["log_lr"])
    assert abs(surprise.mean()) < 3 * surprise.std() / 1000**0.5

    free = Amount(variable="iodine", function=lambda estimate, truth: 1)
    summary = summarise(run_study(study.changed(task=replace(study.task, goal=free), cases=200)))
    np.testing.assert_allclose(summary["eroc_area"], summary["auc"], atol=1e-12)


LONG = "localization", "learned-prior"


@pytest.mark.parametrize(
    "name",
    [pytest.param(k, marks=pytest.mark.long if k in LONG else pytest.mark.slow) for k in CASES],
)
def test_a_built_in_studys_ideal_observer_is_calibrated_and_unbeaten(name):
    results = run_study(read_study(name).changed(cases=CASES[name], seed=3))
    summary, data = summarise(results), results.to_dataset()
    print(
        summary.filter(
            regex="^(system|observer|auc|auc_se|.roc_area|calib.*|over_tol.*)$"
        ).to_string()
    )
    for row in summary[summary["observer"] == "ideal"].itertuples():
        assert abs(row.calibration_slope - 1) < 3 * row.calibration_slope_se
        rivals = summary[(summary["system"] == row.system) & (summary["sees"] == "data")].index
        for rival in rivals if "utility" in data else ():
            curves = (Area.joint(data, k).counted_curve() for k in (row.Index, rival))
            assert compare(*curves).z > -3
