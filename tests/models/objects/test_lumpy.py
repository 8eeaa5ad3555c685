import numpy as np
import pymc as pm
import pytest
from lumpy_tasks import lumpy_task, render
from scipy import stats

from idealobs.models import (
    Disk,
    GaussianSignal,
    Lumpy,
    PoissonNoise,
    Spectral,
    Task,
    simulate,
)
from idealobs.models.measuring import mean_measurer
from idealobs.models.scene import lumpy_scene


def test_a_pixel_is_the_object_integrated_against_the_blur():
    task, system = lumpy_task(size=(12, 20), width=2, offset=0.3, blur=(1.5, 40))
    blobs = simulate(task, system, 1, seed=3).x[1]
    fine = np.arange(-15, 35, 0.1)
    points = np.stack(np.meshgrid(fine, fine, indexing="ij"), -1)
    obj = sum(a * np.exp(-((points - (r, c)) ** 2).sum(-1) / (2 * s**2)) for r, c, s, a in blobs)
    image = mean_measurer(task, system)(blobs[None])[0]
    for pixel in (0, 0), (6, 10), (11, 3):
        blur = 40 * stats.multivariate_normal(np.add(pixel, 0.5), 1.5**2).pdf(points)
        assert image[pixel] == pytest.approx((obj * blur).sum() * 0.01, rel=1e-6)


def test_counts_centres_and_the_papers_mean_pixel():
    task, system = lumpy_task()
    cases = simulate(task, system, 1500)
    lumps = cases.background[..., 3] == 1
    assert lumps.sum(1).mean() == pytest.approx(5, abs=0.15)
    assert lumps.sum(1).var() == pytest.approx(5, abs=0.45)
    assert stats.kstest(cases.background[lumps][:, :2].ravel() / 64, "uniform").pvalue > 0.001
    assert cases.y[:1500].mean() == pytest.approx(12.4, abs=0.4)


@pytest.mark.parametrize("noise", [None, PoissonNoise()])
def test_the_scenes_moments_are_those_of_simulated_images(noise):
    task, system = lumpy_task(
        size=(6, 9), lumps=3, width=2, offset=0.1, signal=(1, 1e-3), noise=noise
    )
    scene, y = lumpy_scene(task, system), simulate(task, system, 20_000).y
    covariance = scene.covariance(np.eye(54).reshape(54, 6, 9)).reshape(54, 54)
    np.testing.assert_allclose(y.mean(0), scene.mean_background, rtol=0.03)
    np.testing.assert_allclose(
        np.cov(y.reshape(-1, 54).T), covariance, atol=0.04 * covariance.max()
    )
    np.testing.assert_allclose(scene.signal.ravel(), render(task, system, (3, 4.5), 1, 1e-3))


@pytest.mark.parametrize("mean", [0.1, 5, 200])
def test_the_last_slot_is_out_in_the_tail(mean):
    slots = Lumpy(size=8, mean_lumps=mean, lump_width=1, lump_magnitude=1).lumps().slots
    assert stats.poisson.sf(slots - 1, mean) < 1e-12 < stats.poisson.sf(slots - 2, mean)


def test_the_graph_refuses_a_count_at_the_last_slot():
    background = lumpy_task()[0].h0
    with pm.Model() as model:
        x = background.add()
    with pytest.raises(ValueError, match="last slot"):
        x.eval({model["x_count"]: background.lumps().slots}, mode="FAST_COMPILE")


def test_parts_of_different_kinds_are_refused():
    task, system = lumpy_task()
    with pytest.raises(ValueError, match="but the object is an image"):
        Task.detection(task.h0, Disk(material="row", diameter_mm=1, concentration_mg_ml=1))
    with pytest.raises(ValueError, match="but the object is an image"):
        task.bind(Spectral(exposures=[{"kvp": 80, "photons": 1}]))
    with pytest.raises(ValueError, match="outside the field"):
        Task.detection(task.h0, GaussianSignal(width=1, magnitude=1, center=(32, 70)))
    with pytest.raises(ValueError, match="the system has size"):
        task.bind(system.changed(size=32))


def test_in_a_users_model_the_blur_takes_the_objects_size():
    task, system = lumpy_task(size=(12, 20))
    with pm.Model(coords={"patient": range(3)}):
        y = system.add(task.h1.add("x", dims=("patient",)), dims=("patient",))
    assert pm.draw(y, mode="FAST_COMPILE").shape == (3, 12, 20)
