"""Linear observers that are trained on simulated cases, against exact Hotelling observers."""

import generate
import numpy as np
import pymc as pm
import pytest
from lumpy_tasks import lumpy_task
from zoo_examples import example

from idealobs import models as m
from idealobs.observers import (
    Cho,
    GaborChannels,
    Hotelling,
    KrylovChannels,
    PlsChannels,
    Simulation,
    calibration_slope,
    observe,
)
from idealobs.observers.linear import sample_moments
from idealobs.observers.linear.sample_moments import SampleMoments
from idealobs.observers.linear.simulated_moments import SimulatedMoments, training_cases
from idealobs.observers.linear.templates import hotelling_template

MATRIX, SD = np.array([[1, 30], [5, -5], [0, 40]]), np.full(3, 0.4)
COVARIANCE = np.array([[25, 0.02], [0.02, 1e-4]])


def ray(mean=(4, 0), covariance=COVARIANCE):
    return m.MultivariateNormal(variables=("a", "b"), mean=mean, covariance=covariance)


def efficiency(template, signal, covariance):
    best = signal @ np.linalg.solve(covariance, signal)
    return (template @ signal) ** 2 / (template @ covariance @ template) / best


@pytest.mark.parametrize("count", [4, 40])
def test_known_noise_is_added_to_the_sample_covariance(monkeypatch, count):
    monkeypatch.setattr(sample_moments, "BLOCK", 50)
    rng = np.random.default_rng(count)
    stacks, noise = rng.normal(size=(2, count, 2, 3, 4)), rng.uniform(0.1, 9, (2, 3, 4))
    dense = sum(np.cov(s.reshape(count, -1).T) for s in stacks) / 2 + np.diag(noise.ravel())
    moments, images = SampleMoments(stacks, noise), rng.normal(size=(3, 2, 3, 4))
    rows = images.reshape(3, -1)
    np.testing.assert_allclose(moments.solve_each(images).reshape(3, -1) @ dense, rows)
    np.testing.assert_allclose(moments.between(images), rows @ dense @ rows.T)
    np.testing.assert_allclose(moments.variances(images), np.diag(rows @ dense @ rows.T))


@pytest.mark.parametrize("name", ["hotelling", "cho"])
@pytest.mark.parametrize(
    "system",
    [
        m.Linear(matrix=MATRIX, noise_sd=0.4),
        m.BlackBoxSystem(
            log_density=lambda y, x: -np.square((y - x @ MATRIX.T) / SD).sum(-1) / 2,
            sampler=lambda rng, x: rng.normal(x @ MATRIX.T, SD),
        ),
    ],
    ids=["known noise", "black box"],
)
@pytest.mark.parametrize(
    ("task", "shift", "extra"),
    [
        (m.Task.detection(ray(), m.KnownSignal(amounts={"b": 0.02})), [0, 0.02], [0, 0]),
        (m.Task.detection(ray(), m.NormalSignal(variable="a", mean=6, sd=9)), [6, 0], [81, 0]),
        (m.Task(ray(), ray((9, -0.01), COVARIANCE + np.diag([0, 4e-4]))), [5, -0.01], [0, 4e-4]),
    ],
    ids=["known signal", "random signal", "two classes"],
)
def test_a_ray_gets_the_closed_form(name, system, task, shift, extra):
    covariance = MATRIX @ (COVARIANCE + np.diag(extra) / 2) @ MATRIX.T + np.diag(SD**2)
    y, signal = m.simulate(task, system, 200).y, MATRIX @ shift
    exact = (y - MATRIX @ [4, 0] - signal / 2) @ np.linalg.solve(covariance, signal)
    found = observe(name, task, system, y)["log_lr"].values
    assert np.corrcoef(found, exact)[0, 1] > 0.998
    assert np.sqrt(np.mean(np.square(found - exact))) < 0.08 * exact.std()


@pytest.mark.parametrize("noise", [m.GaussianNoise(sd=20), m.PoissonNoise()])
@pytest.mark.parametrize(("cases", "least"), [(400, 0.85), (2000, 0.95)], ids=["few", "many"])
def test_images_come_near_the_exact_template(noise, cases, least):
    """With fewer cases than pixels, the best ridge of all keeps only 0.89 to 0.94."""
    task, system = lumpy_task(24, 3, 3, offset=0.5, signal=(2, 0.3), noise=noise)
    exact = Simulation(task, system := task.bind(system)).moments()
    covariance = exact.covariance(np.eye(576).reshape(-1, 24, 24)).reshape(576, 576)
    trained = SimulatedMoments(task, system, 0, cases)
    np.testing.assert_allclose(trained.signal, exact.signal, atol=1e-9)
    signal = exact.signal.ravel()
    assert efficiency(signal, signal, covariance) < 0.5
    assert efficiency(hotelling_template(trained).ravel(), signal, covariance) > least


def test_a_random_spot_adds_half_its_covariance():
    task, system = lumpy_task(10, 2, 2)
    spot = m.RandomSpot(centers=[[3, 3], [6, 7]], widths=1, magnitudes=[1, 5])
    task = m.Task.detection(task.background, spot)
    source = Simulation(task, task.bind(system))
    background = source.scene.covariance(np.eye(100).reshape(-1, 10, 10)).reshape(100, 100)
    signals = source.scene.signals.reshape(4, -1)
    expected = np.linalg.solve(background + np.cov(signals.T, ddof=0) / 2, signals.mean(0))
    np.testing.assert_allclose(hotelling_template(source.moments()).ravel(), expected, atol=1e-8)


@pytest.mark.parametrize("name", ["hotelling", "cho", "scanning-hotelling"])
def test_a_narrow_prior_leaves_the_ratings_of_complex_data(name):
    """The prior hides the structure and the noise law, so only one of the two is trained."""
    signal = example("signal", "random-spot" if "scanning" in name else "gaussian")
    task = m.Task.detection(m.PowerLaw(size=8, mean=3, sd=0.3), signal)
    exact, trained = (
        m.Pipeline(stages=[{"model": "fourier"}], noise=m.GaussianNoise(sd=sd))
        for sd in (0.3, pm.LogNormal.dist(np.log(0.3), 1e-4))
    )
    y = m.simulate(task, exact, 100).y
    a, b = (observe(name, task, system, y) for system in (exact, trained))
    assert y.ndim > 2 and "trained" in b.attrs["method"] and "trained" not in a.attrs["method"]
    assert (a["log_lr"] - b["log_lr"]).std() < 0.15 * a["log_lr"].std()


def test_ratings_from_few_cases_are_still_calibrated():
    task = m.Task.detection(m.PowerLaw(size=16, mean=1, sd=0.3), example("signal", "gaussian"))
    system = m.Projector(views=30, pixel_mm=0.1, noise=m.Transmission(photons=2000))
    cases = m.simulate(task, system, 1000)
    fit = calibration_slope(
        observe(Hotelling(training_cases=600), task, system, cases.y), cases.truth
    )
    assert fit.slope == pytest.approx(1, abs=0.3)


def test_krylov_channels_stop_when_they_hold_the_template():
    task = m.Task.detection(ray(), m.KnownSignal(amounts={"b": 0.02}))
    system = m.Linear(matrix=np.tile(MATRIX[:2], (5, 1)), noise_sd=1)
    assert len(KrylovChannels().build(task, system)) == 2


def test_what_does_not_suit_the_data_is_refused():
    task = m.Task.detection(ray(), m.KnownSignal(amounts={"b": 0.02}))
    for observer, message in [
        (Cho(channels=GaborChannels()), "gabor channels need images"),
        (Cho(channels=PlsChannels()), "3 measurements have no 10 channels"),
        ("npwe", "data with two axes"),
    ]:
        with pytest.raises(ValueError, match=message):
            observe(observer, task, m.Linear(matrix=MATRIX, noise_sd=1), np.ones((1, 3)))
    with pytest.raises(ValueError, match="too many for a linear observer"):
        training_cases((512, 512), 2000)


@pytest.mark.slow
def test_every_row_of_the_zoo_has_an_observer_that_sees_only_the_data():
    """The Hotelling observer is also run, once for each system and each signal of an object."""
    tried = set()
    for (population, signal, label, _, real, _), task, system in generate.combinations():
        assert "`hotelling`, `cho`" in real
        new = {(population, signal), label} - tried
        if population in ("`normal`", "`lumpy`") and new:
            tried |= new
            y = m.simulate(task, system, 2).y
            found = observe("hotelling", task, system, y, training_cases=200)["log_lr"]
            assert np.isfinite(found).all() and found.std() > 0
    assert len(tried) > 20
