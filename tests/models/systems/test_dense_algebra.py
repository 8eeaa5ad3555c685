"""Gamma cameras and MRI: adjoints, priors, and the ideal observer against dense matrices."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from idealobs.models import (
    Ellipse,
    GaussianNoise,
    Mri,
    ParallelHoles,
    Pinhole,
    PlanarCamera,
    PowerLaw,
    Space,
    Spect,
    Task,
    simulate,
)
from idealobs.models._core.parts import priors_in, with_values
from idealobs.models._core.random_streams import NUMPY
from idealobs.models.moments import spot_objects
from idealobs.models.systems.mri import ring_of_coils
from idealobs.models.systems.structures import Imaging
from idealobs.observers import observe

RNG, SIZE = np.random.default_rng(0), (10, 13)
MAPS, MASK = RNG.normal(size=(3, *SIZE)) + 1j * RNG.normal(size=(3, *SIZE)), RNG.random(SIZE) < 0.4
MASK[5, 6] = True
NOISE = GaussianNoise(sd=0.7)
CAMERA = {"pixel_mm": 4, "seconds": 200, "noise": NOISE}
COLLIMATORS = {
    "holes": ParallelHoles(hole_mm=2, length_mm=25, septa_mm=0.2),
    "pinhole": Pinhole(hole_mm=3, focal_length_mm=100, opening_deg=50),
}
SYSTEMS = {
    "mri": Mri(coils=MAPS, mask=MASK, noise=NOISE),
    "ring": Mri(coils=4, acceleration=3, central_rows=2, noise=NOISE),
    **{
        f"planar {name}": PlanarCamera(collimator=own, distance_mm=60, depth_mm=20, **CAMERA)
        for name, own in COLLIMATORS.items()
    },
    **{
        f"spect {name}": Spect(collimator=own, views=7, radius_mm=60, **CAMERA)
        for name, own in COLLIMATORS.items()
    },
}
SIGNAL = Ellipse(half_axes=[3, 1], angle_deg=20, magnitude=0.6, center=[4, 7])
TASK = Task.detection(PowerLaw(size=SIZE, mean=3, sd=0.5, scale_px=2), SIGNAL)


def matrix(system):
    images = TASK.bind(system).structure(Imaging).forward(np.eye(130).reshape(-1, *SIZE))
    return images.reshape(130, -1).T


@pytest.mark.parametrize("name", SYSTEMS)
def test_every_stage_has_its_adjoint(name):
    for stage, space in TASK.bind(SYSTEMS[name])._steps:
        forward, adjoint = stage.operator(space)
        x, y = (RNG.normal(size=(2, *side.shape)) for side in (space, stage.output(space)))
        assert np.vdot(forward(x), y) == pytest.approx(np.vdot(x, adjoint(y)), rel=1e-11)


@pytest.mark.parametrize("name", SYSTEMS)
def test_the_ideal_observer_of_a_field_is_that_of_dense_algebra(name):
    system, spectrum = SYSTEMS[name], TASK.h0.textures().spectra[0]
    lags, (rows, columns) = np.fft.irfft2(spectrum, SIZE), np.indices(SIZE).reshape(2, -1)
    h, field = matrix(system), lags[rows[:, None] - rows, columns[:, None] - columns]
    s = h @ spot_objects(TASK, TASK.spots).ravel()
    template = np.linalg.solve(h @ field @ h.T + 0.7**2 * np.eye(len(h)), s)
    y = simulate(TASK, system, 4).y
    pairs = TASK.bind(system).checked(y).reshape(8, -1)
    expected = (pairs - h @ np.full(130, 3) - s / 2) @ template
    assert np.ptp(expected) > 0.5
    np.testing.assert_allclose(observe("ideal", TASK, system, y)["log_lr"], expected, atol=1e-4)


def test_mri_is_the_written_out_sum():
    (rows, columns), (k_rows, k_columns) = np.indices(SIZE).reshape(2, -1), np.nonzero(MASK)
    turns = np.outer(k_rows - 5, rows) / 10 + np.outer(k_columns - 6, columns) / 13
    expected = np.exp(-2j * np.pi * turns) / np.sqrt(130) * MAPS.reshape(3, 1, -1)
    found = matrix(SYSTEMS["mri"]).reshape(3, -1, 2, 130)
    np.testing.assert_allclose(found[:, :, 0] + 1j * found[:, :, 1], expected, atol=1e-12)


def test_a_ring_of_coils_fully_sampled_is_unitary_and_its_noise_is_complex():
    h = matrix(system := Mri(coils=5, noise=NOISE))
    np.testing.assert_allclose(h.T @ h, np.eye(130), atol=1e-12)
    cases = simulate(TASK, system, 10)
    spectra = np.fft.fft2(cases.x[:, None] * ring_of_coils(5, SIZE), norm="ortho")
    noise = (cases.y - np.fft.fftshift(spectra, (2, 3)).reshape(20, 5, -1)).ravel()
    np.testing.assert_allclose(np.cov(noise.real, noise.imag), 0.49 * np.eye(2), atol=0.025)
    assert np.flatnonzero(TASK.bind(SYSTEMS["ring"]).sampled[:, 0]).tolist() == [2, 4, 5, 8]


@pytest.mark.parametrize("name", [name for name in SYSTEMS if " " in name])
def test_a_camera_with_a_prior_on_its_hole_is_the_camera_at_each_value(name):
    system = SYSTEMS[name]
    hole = system.collimator.changed(hole_mm=pm.LogNormal.dist(1, 0.1))
    uncertain = system.changed(collimator=hole).on(Space.pixels(SIZE))
    with pm.Model() as model:
        mean = uncertain.mean(pt.constant(x := RNG.random(SIZE)))
    known = with_values(uncertain, dict.fromkeys(priors_in(uncertain), 3.3))
    expected = known.structure(Imaging).forward(x[None])[0]
    found = mean.eval({model.free_RVs[0]: 3.3}, mode=NUMPY)
    np.testing.assert_allclose(found, expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"coils": np.moveaxis(MAPS, 0, -1)}, "coil, row, column"),
        ({"coils": 0}, "from 1 to 64"),
        ({"mask": MASK[1:]}, "the mask has shape"),
        ({"mask": np.eye(*SIZE)[::-1] * 0}, "not 0 everywhere"),
        ({"mask": np.pad([[1]], [(0, 9), (0, 12)])}, "fftshift"),
        ({"mask": MASK, "acceleration": 2}, "either mask"),
        ({"noise": {"model": "poisson"}}, "cannot be counts"),
    ],
)
def test_an_mri_that_does_not_fit_is_refused(keys, words):
    with pytest.raises(ValueError, match=words):
        TASK.bind(Mri(**{"noise": NOISE} | keys))
