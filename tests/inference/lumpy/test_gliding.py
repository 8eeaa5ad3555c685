"""The chain that moves all lumps at once, against likelihoods that are found pixel by pixel."""

import numpy as np
import pytest
from lumpy_tasks import assert_agree, lumpy_task, prior_average, render, singly

from idealobs.inference import LumpyChains
from idealobs.inference.lumpy.likelihoods import stand_in
from idealobs.models import GaussianNoise, PoissonNoise, simulate
from idealobs.observers import LaguerreGaussChannels, SvdChannels
from idealobs.observers.scores import evidence_scores

TINY = {"size": (4, 5), "lumps": 1.2, "width": 1.5}
FEW_COUNTS = TINY | {"signal": (1, 1), "offset": 1, "blur": (0.5, 3), "noise": PoissonNoise()}


def tuned(task, system, y, channels=None):
    chain = LumpyChains(task, system, channels).glider(y, np.random.default_rng(0))
    chain.warm_up()
    return chain


@pytest.mark.parametrize(
    ("settings", "count", "tiles"),
    [
        ({}, 0, (1, 1)),
        (
            {"size": (40, 100), "lumps": 8, "width": 4, "noise": GaussianNoise(sd=1), "offset": 1},
            0,
            (2, 3),
        ),
        ({"size": (30, 44)}, 25, (1, 1)),
    ],
    ids=["paper", "clear and oblong", "channels"],
)
def test_the_likelihood_is_that_of_the_pixels(settings, count, tiles):
    task, system = lumpy_task(**settings)
    y, lumpy, spot = simulate(task, system, 1, seed=1).y[1], task.h0, task.signal
    channels = SvdChannels(count=count).build(task, system) if count else None
    chain = tuned(task, system, y, channels)
    assert chain.image.weights.shape[:2] == tiles
    chain.ladder.beta[0] = chain.ladder.beta[-1]  # so that the draws differ widely
    rows = np.concatenate([*chain.with_lumps(20)])[::3]
    signal, expected = render(task, system, spot.center, spot.width, spot.magnitude), []
    for row in rows:
        centres = row[3 : 3 + 2 * int(row[2])].reshape(-1, 2)
        left = y.ravel() - lumpy.offset * system.magnitude
        left = left - render(task, system, centres, lumpy.lump_width, 1).sum(0)
        both = np.array([left, left - signal]) / system.noise.sd
        both = both @ channels.reshape(count, -1).T if count else both
        expected.append(-(both**2).sum(1) / 2)
    h0, h1 = np.transpose(expected)
    assert np.ptp(h0) > 20
    assert np.ptp(rows[:, 0] - h0) < 0.01 + 1e-4 * np.ptp(h0)
    np.testing.assert_allclose(rows[:, 1], h1 - h0, atol=0.01, rtol=1e-4)


def test_short_steps_keep_the_energy_so_the_gradient_is_right():
    task, system = lumpy_task(size=(30, 100), lumps=12, signal=(5, 0.3))
    chain = tuned(task, system, simulate(task, system, 1).y[1])
    chain.ladder.step[:] /= 30
    chain.course.leaps[:] = 100
    chain.run(10)
    moves, accepted, _ = chain.ladder.tallies.sum(0)
    assert accepted >= moves - 1 > 100


def test_a_crowd_of_lumps_is_counted_rightly_by_the_end_of_the_warm_up():
    """Chains that start from an empty field are one lump short on about 7% of these images."""
    task, system = lumpy_task(lumps=20)
    cases, chains = simulate(task, system, 50, seed=4), LumpyChains(task, system)
    found = []
    for y in cases.y:
        chain = chains.glider(y, np.random.default_rng(0))
        chain.warm_up()
        found.append(np.median(chain.run(10)[:, 2]))
    assert np.sum(found != (cases.background[:, :-1, 3] > 0).sum(1)) <= 3


def test_the_weights_make_a_poor_stand_in_for_poisson_noise_exact(monkeypatch):
    monkeypatch.setattr(stand_in, "FEWEST_COUNTS", 0)
    monkeypatch.setattr(stand_in, "MOST_SPREAD", np.inf)
    task, system = lumpy_task(**FEW_COUNTS)
    y, chains = simulate(task, system, 15).y, LumpyChains(task, system)
    expected = prior_average(task, system, y, draws=30_000)
    assert_agree(evidence_scores(chains(y, 0.05)), *expected)
    monkeypatch.setattr(stand_in.CountGlider, "sample", stand_in.Glider.sample)
    assert abs(chains(y, 0.05)["evidence"]["log_ratio"] - expected[0]).max() > 0.3


def test_an_image_whose_stand_in_is_poor_gets_the_true_likelihood_at_every_step(monkeypatch):
    monkeypatch.setattr(stand_in, "FEWEST_COUNTS", 0)
    monkeypatch.setattr(stand_in, "MOST_SPREAD", 0)
    task, system = lumpy_task(**FEW_COUNTS)
    y, chains = simulate(task, system, 10).y, LumpyChains(task, system)
    with pytest.raises(stand_in.PoorStandIn):
        tuned(task, system, y[0]).sample(100)
    assert_agree(evidence_scores(chains(y)), *prior_average(task, system, y, draws=30_000))


@pytest.mark.slow
def test_separable_channels_match_brute_force():
    task, system = lumpy_task(**TINY, signal=(1, 0.8))
    y, channels = simulate(task, system, 20).y, SvdChannels(count=3).build(task, system)
    chains = LumpyChains(task, system, channels)
    assert chains.glider
    assert_agree(evidence_scores(chains(y)), *prior_average(task, system, y, channels, 30_000))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"size": 32, "lumps": 6}, {"size": 32, "lumps": 2, "offset": 1, "noise": PoissonNoise()}],
    ids=["crowded", "poisson"],
)
def test_it_agrees_with_the_chain_that_moves_one_lump_at_a_time(settings):
    task, system = lumpy_task(**settings, signal=(3, 0.1))
    y, chains = simulate(task, system, 12).y, LumpyChains(task, system)
    assert chains.glider
    other = singly(task, system)(y, 0.08)["evidence"]
    assert_agree(evidence_scores(chains(y)), other["log_ratio"].values, other["error"].values)


def test_what_cannot_glide_moves_one_lump_at_a_time():
    assert not LumpyChains(*lumpy_task(size=128, width=1, lumps=200)).glider
    assert not LumpyChains(*lumpy_task(width=2)).glider
    assert not LumpyChains(*lumpy_task(noise=GaussianNoise(sd=0.01))).glider
    assert not LumpyChains(*lumpy_task(noise=PoissonNoise())).glider
    task, system = lumpy_task(size=16)
    channels = LaguerreGaussChannels(count=3, width=8).build(task, system)
    assert not LumpyChains(task, system, channels).glider
