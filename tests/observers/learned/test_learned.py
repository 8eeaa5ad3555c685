"""The observer `learned`, against exact ratios and the Hotelling observer."""

import numpy as np
import pytest
from lumpy_tasks import lumpy_task
from scipy import ndimage

from idealobs import models as m
from idealobs.observers import Learned, Simulation, calibration_slope, observe, roc
from idealobs.observers.linear.stacks import Stacks

SPOT = np.exp(-((np.indices((16, 16)) - 7.5) ** 2).sum(0) / 8)


def laplace_stacks(count, magnitude, seed=0):
    absent, present = np.random.default_rng(seed).laplace(0, 2**-0.5, (2, count, 16, 16))
    return absent, present + magnitude * SPOT


def auc_of(observer, task, system, cases):
    return roc(observe(observer, task, system, cases.y), cases.truth).auc


def test_fifty_images_do_no_worse_than_the_hotelling_observer():
    stacks = Stacks.split(*laplace_stacks(50, 0.5))
    assert stacks.test("learned").roc.auc > stacks.test("hotelling").roc.auc


def test_shuffled_labels_give_a_half():
    images = np.random.default_rng(1).permutation(np.concatenate(laplace_stacks(600, 0.5)))
    found = Stacks.split(images[:600], images[600:]).test("learned").roc
    assert abs(found.auc - 0.5) < 2.5 * found.se


def test_two_textures_of_one_mean_are_told_apart():
    noise = np.random.default_rng(2).normal(size=(2, 200, 16, 16))
    smooth = ndimage.gaussian_filter(noise[1], (0, 0.45, 0.45))
    stacks = Stacks.split(noise[0], smooth / smooth.std())
    assert stacks.test("learned").roc.auc > 0.95 > 0.65 > stacks.test("hotelling").roc.auc


def test_data_that_are_too_large_are_refused_at_once():
    class Huge:
        shape = 2048, 1024

    with pytest.raises(ValueError, match="limit for a learned observer"):
        Learned().check(Huge())


@pytest.mark.slow
def test_two_stacks_close_half_the_gap_in_laplace_noise():
    absent, present = laplace_stacks(3000, signal := 0.4)
    y, truth = np.concatenate([absent[1500:], present[1500:]]), np.repeat([0, 1], 1500)
    exact = roc((abs(y) - abs(y - signal * SPOT)).sum((1, 2)), truth).auc
    matched = roc((y * SPOT).sum((1, 2)), truth).auc  # the Hotelling observer, told the signal
    assert Stacks.split(absent, present).test("learned").roc.auc > (exact + matched) / 2


@pytest.mark.slow
def test_a_denoiser_nears_the_ideal_observer_also_after_invertible_processing(tmp_path):
    task, system = lumpy_task(size=16, lumps=1.5, width=2.5, signal=(1.5, 0.3))
    cases, quick = m.simulate(task, system, 400, seed=3), Learned(effort=0.15)
    (file := tmp_path / "lumps.npz").write_bytes(quick.train(Simulation(task, task.bind(system))))
    ratings = observe(Learned.load(file), task, system, cases.y)
    learned, slope = roc(ratings, cases.truth).auc, calibration_slope(ratings, cases.truth)
    ideal, linear = (auc_of(name, task, system, cases) for name in ("ideal", "hotelling"))
    assert ideal - learned < (ideal - linear) / 3
    assert abs(slope.slope - 1) < 3 * slope.slope_se

    step = m.PythonStep(function=lambda y: np.cumsum(y[:, ::-1], -1), takes="stack")
    processed = m.ProcessedSystem(system=system, processing=[step])
    after = auc_of(quick, task, processed, m.simulate(task, processed, 400, seed=3))
    assert after == pytest.approx(learned, abs=0.01)


@pytest.mark.slow
def test_two_classes_of_quantities_near_the_closed_form():
    h0, h1 = (
        m.MultivariateNormal(variables=("a", "b"), mean=[0, 0], covariance=[[1, r], [r, 1]])
        for r in (0.8, -0.5)
    )
    task, system = m.Task(h0, h1), m.Pipeline(noise=m.GaussianNoise(sd=0.3))
    cases = m.simulate(task, system, 500)
    found, exact = (observe(o, task, system, cases.y) for o in (Learned(effort=0.2), "ideal"))
    assert abs(found["log_lr"] - exact["log_lr"]).median() < 0.1
