"""Disks, ellipses and arrays, and a flat background, with the observers of a known signal."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from idealobs.inference import FieldEvidence, LumpyChains, Posterior
from idealobs.models import (
    ArraySignal,
    Ellipse,
    Flat,
    GaussianBlur,
    GaussianNoise,
    GaussianSignal,
    ImageDisk,
    LaplaceNoise,
    Lumpy,
    Pipeline,
    PoissonNoise,
    PowerLaw,
    Task,
    simulate,
)
from idealobs.models.moments import signal_images, spot_objects
from idealobs.models.signals.spots import spot_image
from idealobs.observers import observe, roc

FLAT, FIELD = Flat(size=16, level=5), PowerLaw(size=16, mean=5, sd=0.3)
LUMPS = Lumpy(size=16, mean_lumps=2, lump_width=3, lump_magnitude=1)
BLUR = GaussianBlur(width=1, magnitude=1, noise=GaussianNoise(sd=1))
ELLIPSE = Ellipse(half_axes=[5, 2], angle_deg=30, magnitude=0.5, center=[8, 7.3])


def image(signal):
    return spot_objects(task := Task.detection(FLAT, signal), task.spots)[0]


def test_an_ellipse_is_the_share_of_each_pixel_that_it_covers():
    rows, columns = (np.indices((1600, 1600)) + 0.5) / 100
    turned = ((columns - 7.3) + 1j * (8 - rows)) * np.exp(-1j * np.pi / 6)
    inside = np.hypot(turned.real / 5, turned.imag / 2) < 1
    np.testing.assert_allclose(
        2 * image(ELLIPSE), inside.reshape(16, 100, 16, 100).mean((1, 3)), atol=0.02
    )
    disk = ImageDisk(radius=3.3, magnitude=2, center=[8.5, 8])
    assert image(disk).sum() == pytest.approx(2 * np.pi * 3.3**2, rel=2e-3)


def test_an_array_lies_where_it_is_told():
    values = np.arange(6.0).reshape(2, 3)
    expected = np.pad(values, [(3, 11), (9, 4)])
    np.testing.assert_array_equal(image(ArraySignal(values=values, center=[4, 10.5])), expected)
    np.testing.assert_array_equal(image(ArraySignal(values=expected, magnitude=-2)), -2 * expected)
    for keys, words in [({"center": [4, 15]}, "does not lie"), ({"values": [[0]]}, "0 everywhere")]:
        with pytest.raises(ValueError, match=words):
            image(ArraySignal(**{"values": values} | keys))


def test_among_blobs_a_shape_has_nearly_the_image_that_it_has_among_pixels():
    tasks = (Task.detection(background, ELLIPSE) for background in (LUMPS, FLAT))
    blobs, pixels = (signal_images(task, task.bind(BLUR), task.spots) for task in tasks)
    np.testing.assert_allclose(blobs, pixels, atol=0.02 * pixels.max())
    with pytest.raises(ValueError, match="may cover 625 pixels"):
        Task.detection(LUMPS.changed(size=64), ImageDisk(radius=20, magnitude=1, center=[32, 32]))


@pytest.mark.parametrize("name", ["ideal", "bke", "hotelling", "cho", "npwe", "scanning-hotelling"])
def test_an_array_of_a_gaussian_is_rated_as_the_gaussian_is(name):
    spot = GaussianSignal(width=2, magnitude=0.5, center=[8, 7])
    array = ArraySignal(values=spot_image(spot.spots[0], (16, 16)))
    cases = simulate(Task.detection(FIELD, spot), BLUR, 3)
    ours, theirs = (
        observe(name, Task.detection(FIELD, signal), BLUR, cases.y, cases.background)["log_lr"]
        for signal in (array, spot)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(
    ("noise", "law"),
    [
        (GaussianNoise(sd=2), lambda mean: stats.norm(mean, 2).logpdf),
        (LaplaceNoise(sd=2), lambda mean: stats.laplace(mean, 2**0.5).logpdf),
        (PoissonNoise(), lambda mean: stats.poisson(mean).logpmf),
    ],
)
def test_on_a_flat_background_the_ideal_observer_is_the_noises_own_ratio(noise, law):
    task, system = Task.detection(FLAT, ELLIPSE), Pipeline(noise=noise)
    y = simulate(task, system, 4).y
    expected = (law(5 + image(ELLIPSE))(y) - law(5)(y)).sum((1, 2))
    np.testing.assert_allclose(observe("ideal", task, system, y)["log_lr"], expected, atol=1e-8)


@pytest.mark.parametrize("noise", [GaussianNoise(sd=1), PoissonNoise(), LaplaceNoise(sd=1)])
def test_on_a_flat_background_hotelling_is_the_matched_filter(noise):
    task, system = Task.detection(FLAT, ELLIPSE), BLUR.changed(noise=noise)
    y, (s,) = simulate(task, system, 4).y, signal_images(task, task.bind(system), task.spots)
    (mean,) = task.bind(system).imaging().forward(np.full((1, 16, 16), 5.0))
    expected = ((y - mean - s / 2) * s / noise.variance(mean + s / 2)).sum((1, 2))
    found = observe("hotelling", task, system, y, training_cases=200)["log_lr"]
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_a_shape_takes_priors():
    disk = ImageDisk(radius=pm.Uniform.dist(2, 4), magnitude=1, center=[8, 8])
    cases = simulate(Task.detection(FLAT, disk), BLUR, 100)
    radii = np.sqrt((cases.x - cases.background)[100:].sum((1, 2)) / np.pi)
    assert stats.kstest(radii, stats.uniform(2, 2).cdf).pvalue > 0.001


@pytest.mark.slow
@pytest.mark.parametrize(
    ("background", "engine"), [(FIELD.changed(sd=1e-6), FieldEvidence), (LUMPS, LumpyChains)]
)
def test_posterior_draws_hold_the_shape(background, engine):
    task = Task.detection(background, ELLIPSE)
    y = simulate(task, BLUR, 1).y[1:]
    draws = engine(task, BLUR)(y, posterior=Posterior(2, hypothesis=1))["posterior"]
    x, (shape,) = draws["x"].values[0, 0, 0], spot_objects(task, task.spots)
    np.testing.assert_allclose(x[-len(shape) :] if background is LUMPS else x - 5, shape, atol=1e-4)


@pytest.mark.slow
def test_the_lumpy_chain_gives_true_ratios_for_a_shape():
    cases = simulate(task := Task.detection(LUMPS, ELLIPSE), BLUR, 300)
    log_lr = observe("ideal", task, BLUR, cases.y)["log_lr"].values
    implied = np.mean(1 / (1 + np.exp(abs(log_lr))))
    assert np.mean((log_lr > 0) != cases.truth) == pytest.approx(implied, abs=0.05)
    assert roc(log_lr, cases.truth).auc > 0.75
