"""Folds of a spectral system, and rare or far parts of a user's prior."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import searches
import spectral_grid
from scipy import stats
from scipy.special import logsumexp, softmax

from idealobs.inference import Posterior, component_laplace
from idealobs.inference.mixture.slices import integrate_slices
from idealobs.models import (
    BlackBoxObject,
    KnownSignal,
    MultivariateNormal,
    PymcObject,
    PymcSystem,
    Task,
    simulate,
)
from idealobs.observers import ideal_observer
from idealobs.studies import read_study

FAULTS = Path(__file__).parents[2] / "faults" / "engines"
slow = pytest.mark.slow


@pytest.mark.parametrize(("name", "right"), [("iodine", 0.740), ("gold", -0.348)])
def test_counts_with_two_solutions(cli, name, right):
    printed = cli("score", FAULTS / f"{name}.toml", FAULTS / f"{name}.csv").stdout
    found = pd.read_csv(io.StringIO(printed))
    assert list(found) == ["log_lr", "error"]
    assert found["log_lr"].item() == pytest.approx(right, abs=0.002)


@slow
def test_draws_share_themselves_between_the_two_solutions():
    study, y = read_study(FAULTS / "iodine.toml"), [121953, 238215]
    system = study.imaging["a"]
    water, iodine = np.meshgrid(np.linspace(10, 90, 2001), np.linspace(-1, 2, 1501))
    means = np.einsum(
        "me,we,ie->iwm",
        system.spectra,
        np.exp(-water[0, :, None] * system.mu[0]),
        np.exp(-iodine[:, :1] * system.mu[1]),
        optimize=True,
    )
    prior = stats.norm.logpdf(water, 45, 12) + stats.norm.logpdf(iodine, 0.5, 0.35)
    chances = softmax(prior + (y * np.log(means) - means).sum(-1))
    middle = (chances * iodine).sum()
    drawn = component_laplace(study.task, system, y, posterior=Posterior(1000))["posterior"]["x"]
    assert 0.02 < (below := chances[iodine < middle].sum()) < 0.98
    assert (drawn.sel(quantity="iodine") < middle).mean() == pytest.approx(below, abs=0.04)


@slow
def test_a_fold_among_three_materials():
    """With a third material that hardly varies, the two-material grid is the answer."""
    study = read_study(FAULTS / "iodine.toml")
    three = MultivariateNormal(
        variables=["water", "iodine", "bone"],
        mean=[45, 0.5, 0],
        covariance=np.diag([144, 0.1225, 1e-8]),
    )
    y = np.r_[[[121953, 238215]], simulate(study.task, study.systems["a"], 10).y]
    found = ideal_observer(Task.detection(three, study.task.signal), study.systems["a"], y)
    gap = abs(
        found["log_lr"] - [spectral_grid.log_lr(study.task, study.systems["a"], c) for c in y]
    )
    assert (gap < 2 * found["error"] + 0.01).all() and gap.max() < 0.03


def test_slices_find_every_needle():
    """exp(−k(t² − 1)²/2) has needles at ±1, of area √(2π / 4k) each."""
    sharpness, centre = np.repeat([1e5, 1e8, 1e12], 3), np.tile([0, 0.7, 14], 3)

    def g(rows, t, guesses):
        return stats.norm.logpdf(t, centre[rows]) - sharpness[rows] * (t**2 - 1) ** 2 / 2, guesses

    ones = np.ones(9)
    found = integrate_slices(g, centre, ones, -np.inf * ones, 0 * ones, ones[:, None])
    peaks = logsumexp(stats.norm.logpdf([[-1], [1]], centre), 0)
    np.testing.assert_allclose(found.log_z, peaks + np.log(np.pi / 2 / sharpness) / 2, atol=1e-3)


WEIGHTS, MEANS, SDS = np.array([0.9999, 0.0001]), np.array([0.0, 6.0]), np.array([1, 0.05])


def chosen_by_hand():
    rare = pm.Bernoulli("rare", WEIGHTS[1])
    return pm.Normal("x", pt.constant(MEANS)[rare], pt.constant(SDS)[rare])


def black_box():
    def sampler(rng, n):
        part = rng.choice(2, (n, 1), p=WEIGHTS)
        return rng.normal(MEANS[part], SDS[part])

    return BlackBoxObject(
        log_density=lambda x: logsumexp(stats.norm.logpdf(x, MEANS, SDS), 1, WEIGHTS),
        sampler=sampler,
    )


@pytest.mark.parametrize(
    "population",
    [
        lambda: PymcObject(function=lambda: pm.NormalMixture("x", WEIGHTS, MEANS, SDS)),
        pytest.param(lambda: PymcObject(function=chosen_by_hand), marks=slow),
        pytest.param(black_box, marks=slow),
    ],
)
def test_a_subpopulation_too_rare_to_be_drawn(population):
    task, y = Task.detection(population(), KnownSignal(amounts={"x1": 6})), np.c_[4:9:40j]
    found = ideal_observer(task, PymcSystem(function=lambda x: pm.Normal("y", x, 1.0)), y)
    h0, h1 = (stats.norm.pdf(y - shift, MEANS, np.hypot(SDS, 1)) @ WEIGHTS for shift in (0, 6))
    assert (abs(found["log_lr"] - np.log(h1 / h0)) < 2 * found["error"] + 0.01).all()
    assert found["error"].max() <= 0.025


@slow
def test_a_rare_part_in_six_dimensions():
    def prior():
        parts = [
            pm.MvNormal.dist(np.full(6, m / 3), sd**2 * np.eye(6))
            for m, sd in zip(MEANS, SDS, strict=True)
        ]
        return pm.Mixture("x", WEIGHTS, parts)

    task = Task.detection(PymcObject(function=prior), KnownSignal(amounts={"x1": 3}))
    y = np.random.default_rng(0).normal(2, 1, (30, 6))
    found = ideal_observer(task, PymcSystem(function=lambda x: pm.Normal("y", x, 1.0)), y)
    h0, h1 = (
        logsumexp(
            stats.norm.logpdf(data[..., None], MEANS / 3, np.hypot(SDS, 1)).sum(1), 1, WEIGHTS
        )
        for data in (y, y - 3 * np.eye(6)[0])
    )
    assert abs(found["log_lr"] - (h1 - h0)).max() < 0.08


def assert_none_wrong(gaps, within):
    assert not gaps["wrong"].any(), gaps[gaps["wrong"]]
    assert (gaps["gap"] <= within).mean() >= 0.99


@pytest.mark.parametrize("seeds", [[0], pytest.param([*range(1, 30), 196], marks=slow)])
def test_a_search_of_spectral_studies_finds_no_wrong_case(seeds):
    assert_none_wrong(pd.concat(map(searches.spectral_gaps, seeds)), 0.03)


@pytest.mark.parametrize("seeds", [range(1), pytest.param([*range(1, 10), 46, 52], marks=slow)])
def test_a_search_of_users_models_finds_no_wrong_case(seeds):
    assert_none_wrong(pd.concat(map(searches.model_gaps, seeds)), 0.1)
