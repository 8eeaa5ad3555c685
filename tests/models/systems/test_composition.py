"""Objects, stages and noise laws combine freely, and `add` finds out what it is given."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from zoo_examples import EXAMPLES, example

from idealobs import models as m
from idealobs.inference import laplace
from idealobs.models._core.vectorize import one_draw
from idealobs.models.measuring import mean_measurer
from idealobs.models.systems.structures import Blur, Imaging, LinearGaussian
from idealobs.observers import ideal_observer

NOISE = m.GaussianNoise(sd=0.5)
FIELD = m.PowerLaw(size=(6, 8), mean=10, sd=1, scale_px=1)
LUMPS = m.Lumpy(size=(6, 8), mean_lumps=3, lump_width=1.5, lump_magnitude=2, offset=1)
SPOT = m.GaussianSignal(width=1, magnitude=1, center=[3, 4])
RAY = example("object", "normal")


def mean_of(y):
    return y.owner.op.dist_params(y.owner)[0]


def naive_pixels(blobs, size):
    image = np.zeros(size)
    for row, column in np.ndindex(size):
        for r, c, width, magnitude in blobs:
            squared = (row + 0.5 - r) ** 2 + (column + 0.5 - c) ** 2
            image[row, column] += magnitude * np.exp(-squared / (2 * width**2))
    return image


@pytest.mark.parametrize("population", [FIELD, LUMPS])
@pytest.mark.parametrize(
    "system",
    [
        m.GaussianBlur(width=0.7, magnitude=1, noise=NOISE),
        m.Projector(views=3, noise=m.Transmission(photons=1e4), pixel_mm=0.01),
        m.Linear(matrix=np.ones((2, 48)), noise_sd=1),
    ],
)
def test_a_system_added_by_hand_is_the_one_that_a_task_binds(population, system):
    with pm.Model(coords={"case": range(2)}):
        x = population.add("x", dims=("case",))
        objects, means = one_draw([x, mean_of(system.add(x, dims=("case",)))])
        one = one_draw([x, mean_of(system.add(x[1], name="one"))])
    bound = mean_measurer(m.Task(population, population), system)
    np.testing.assert_allclose(means, bound(objects))
    np.testing.assert_allclose(one[1], bound(one[0])[1])


def test_a_blur_keeps_a_flat_image_flat_however_it_is_given():
    blur = m.GaussianBlur(width=0.7, magnitude=1, noise=m.GaussianNoise(sd=0.01))
    with pm.Model():
        field = m.PowerLaw(size=8, mean=10, sd=0.01).add("x")
        other = m.PowerLaw(size=12, mean=10, sd=0.01).add("other")
        inputs = [field, 2 * field - 10, other, pm.Normal("own", 10, 0.01, shape=(8, 8))]
        images = [blur.add(x, name=f"y{k}") for k, x in enumerate([*inputs, np.full((9, 8), 10)])]
    images = one_draw(images)
    assert [image.shape for image in images] == [(8, 8), (8, 8), (12, 12), (8, 8), (9, 8)]
    np.testing.assert_allclose([image[4, 4] for image in images], 10, atol=0.1)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda: example("system", "spectral").add(FIELD.add()), "but x is an image of pixels"),
        (lambda: example("system", "projector").add(FIELD.add()), "the system has size"),
        (lambda: example("system", "projector").add(RAY.add()), "but x is a few named"),
        (lambda: example("system", "linear").add(np.ones(3)), "weighs 2 variables"),
        (lambda: example("system", "spectral").add(np.ones(3)), "but x has shape"),
        (lambda: example("system", "linear").add(RAY.add(dims=("n",))), "dims must name"),
        (
            lambda: m.GaussianBlur(width=1, magnitude=1, noise=NOISE).add(np.ones((9, 4))),
            "blobs or",
        ),
        (
            lambda: example("system", "linear").add(
                RAY.add() + RAY.changed(variables=["iodine", "bone"]).add("z")
            ),
            "mixes objects that differ",
        ),
        (
            lambda: m.Pipeline(stages=[m.Fourier()], noise=m.PoissonNoise()).add(FIELD.add()),
            "cannot be counts",
        ),
        (
            lambda: m.Pipeline(stages=[m.ParallelBeam(views=2)] * 2, noise=NOISE).add(FIELD.add()),
            "is given an array over view, bin",
        ),
    ],
)
def test_a_mismatch_is_an_error(add, message):
    with pm.Model(coords={"n": range(2)}), pytest.raises(ValueError, match=message):
        add()


def test_lumps_through_a_projector_are_its_pixels_through_it():
    system, blobs = m.Projector(views=5, pixel_mm=2, noise=NOISE), LUMPS.examples(2)
    pixels = np.array([naive_pixels(one, LUMPS.size) for one in blobs])
    np.testing.assert_allclose(
        mean_measurer(m.Task(LUMPS, LUMPS), system)(blobs),
        mean_measurer(m.Task(FIELD, FIELD), system)(pixels),
        atol=1e-12,
    )


def test_one_lumpy_class_against_another():
    task = m.Task(LUMPS, LUMPS.changed(mean_lumps=9))
    cases = m.simulate(task, m.Pipeline(noise=NOISE), 3)
    pixels = [naive_pixels(blobs, LUMPS.size) for blobs in cases.x]
    assert stats.kstest(((cases.y - pixels) / NOISE.sd).ravel(), "norm").pvalue > 0.001


@pytest.mark.parametrize("population", [FIELD, LUMPS])
def test_an_image_goes_into_a_users_system(population):
    system = m.PymcSystem(function=lambda x: pm.Normal("y", x[::2] + x[1::2], 1e-6))
    cases = m.simulate(task := m.Task.detection(population, SPOT), system, 2)
    x = cases.x if population is FIELD else np.array([naive_pixels(b, (6, 8)) for b in cases.x])
    np.testing.assert_allclose(cases.y, x[:, ::2] + x[:, 1::2], atol=1e-4)
    assert task.model(system, cases.y[0]).observed_RVs[0].type.shape == (3, 8)


def test_users_models_take_several_objects_and_need_no_binding():
    prior = m.PymcObject(function=lambda: pm.Normal("x", 0, 2, shape=1))
    system = m.PymcSystem(function=lambda x: pm.Normal("y", x, 1))
    with pm.Model(coords={"ray": range(3)}):
        system.add(prior.add(dims=("ray",)), observed=[[1.0], [2.0], [5.0]], dims=("ray",))
        np.testing.assert_allclose(laplace(draws=1)["fit"]["mode"], [0.8, 1.6, 4], rtol=1e-6)


@pytest.mark.parametrize("name", [k for k in EXAMPLES["stage"] if example("stage", k).linear])
def test_a_linear_stage_has_its_adjoint_and_is_its_graph(name):
    stage, rng = example("stage", name), np.random.default_rng(0)
    space = RAY.space if name == "matrix" else m.Space.pixels((8, 8))
    x, y = (rng.normal(size=(3, *side.shape)) for side in (space, stage.output(space)))
    own, from_graph = stage.operator(space), m.Stage.operator(stage, space)
    assert np.vdot(own.forward(x), y) == pytest.approx(np.vdot(x, own.adjoint(y)))
    np.testing.assert_allclose(own.forward(x), from_graph.forward(x), atol=1e-12)
    np.testing.assert_allclose(own.adjoint(y), from_graph.adjoint(y), atol=1e-12)


def test_structure_follows_from_the_parts():
    def structures(population, *stages, noise=NOISE):
        system = m.Task(population, population).bind(m.Pipeline(stages=stages, noise=noise))
        return [kind for kind in (Blur, Imaging, LinearGaussian) if system.structure(kind)]

    spread, gain = m.GaussianSpread(width=1), m.Gain(factor=3)
    assert structures(LUMPS, spread, gain) == [Blur]
    assert structures(FIELD, spread, gain) == [Blur, Imaging]
    assert structures(FIELD, spread, m.ParallelBeam(views=2)) == [Imaging]
    assert structures(FIELD, spread, noise=m.Transmission(photons=9)) == [Imaging]
    assert structures(LUMPS, m.ParallelBeam(views=2)) == []
    assert structures(RAY, gain) == [LinearGaussian]
    assert structures(RAY, gain, noise=m.PoissonNoise()) == []
    assert structures(RAY, m.BeerLambert(energy_kev=[50])) == []
    bound = m.Task(LUMPS, LUMPS).bind(m.Pipeline(stages=[spread, gain], noise=NOISE))
    assert bound.structure(Blur) == (1, 3, NOISE)


def test_complex_data_give_the_ratio_of_dense_algebra():
    mask = np.random.default_rng(0).random((6, 8)) < 0.5
    system = m.Pipeline(stages=[m.GaussianSpread(width=0.5), m.Fourier(mask=mask)], noise=NOISE)
    cases = m.simulate(task := m.Task.detection(FIELD, SPOT), system, 3)
    assert cases.y.dtype == complex and cases.y.shape == (6, mask.sum())

    blur = mean_measurer(task, m.GaussianBlur(width=0.5, magnitude=1, noise=NOISE))
    waves = np.fft.fftshift(np.fft.fft2(blur(np.eye(48).reshape(48, 6, 8))), (1, 2))[:, mask]
    matrix = np.c_[waves.real, waves.imag].T / np.sqrt(48)
    lags = np.fft.irfft2(FIELD.fields().spectra[0], (6, 8))
    covariance = np.array([np.roll(lags, at, (0, 1)).ravel() for at in np.ndindex(6, 8)])
    spread = matrix @ covariance @ matrix.T + NOISE.sd**2 * np.eye(len(matrix))
    h0, h1 = (
        stats.multivariate_normal(matrix @ mean.ravel(), spread).logpdf(
            np.c_[cases.y.real, cases.y.imag]
        )
        for mean in (np.full(48, 10), 10 + naive_pixels(SPOT.spots, (6, 8)))
    )
    np.testing.assert_allclose(ideal_observer(task, system, cases.y)["log_lr"], h1 - h0, atol=1e-6)
    with pytest.raises(ValueError, match="the data are complex"):
        ideal_observer(task, m.Pipeline(noise=NOISE), np.ones((6, 8), complex))


def test_a_sampler_may_propose_a_spot_that_does_not_exist():
    task = m.Task.detection(FIELD, example("signal", "random-spot"))
    model = task.model(m.Pipeline(noise=NOISE), np.ones((6, 8)), hypothesis=1)
    point = model.initial_point() | {"x_signal_choice": np.array(99)}
    assert model.compile_logp(mode="FAST_COMPILE")(point) == -np.inf
