"""Objects made of pixels, and the operators that image them."""

import naive_images as naive
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from idealobs.models import (
    ClusteredLumpy,
    GaussianBlur,
    GaussianNoise,
    LearnedFields,
    Operator,
    PoissonNoise,
    PowerLaw,
    Projector,
    Task,
    Transmission,
)

NOISE, FIELD = GaussianNoise(sd=1), PowerLaw(size=(9, 12), sd=1, scale_px=1)
SYSTEMS = {
    "projector": Projector(views=7, pixel_mm=2, noise=NOISE),
    "blur": GaussianBlur(width=1.3, magnitude=3, noise=NOISE),
    "sparse": Operator(matrix=sparse.random_array((20, 108), density=0.2, rng=0), noise=NOISE),
}


def radial_power(images):
    """In octave bands, from the whole field down to the pixel."""
    taper = np.outer(*(np.hanning(side) for side in images.shape[1:]))
    power = abs(np.fft.fft2(taper * (images - images.mean((1, 2), keepdims=True)))) ** 2
    f = np.hypot(*np.meshgrid(*(np.fft.fftfreq(side) for side in images.shape[1:]), indexing="ij"))
    return np.array(
        [power[:, (low <= f) & (f < 2 * low)].mean(1) for low in 0.35 / 2 ** np.arange(4)]
    )


def test_the_same_clusters_give_the_naive_image_and_spectrum():
    model, rng = ClusteredLumpy(size=(62, 75), mean_clusters=40), np.random.default_rng(0)
    ours, theirs = [], []
    for _ in range(16):
        clusters = naive.random_clusters(model, rng)
        blobs, angles = (
            np.array([len(c) for _, c in clusters]),
            np.array([a % np.pi for a, _ in clusters]),
        )
        offsets = np.array([np.resize(centres, (60, 2)) for _, centres in clusters])
        parts = len(clusters), blobs, angles, np.zeros((len(clusters), 2)), offsets
        ours.append(model._stamps.render(*(np.array([part]) for part in parts))[0])
        theirs.append(naive.clustered_lumpy(model, clusters))
    ours, theirs = np.array(ours), np.array(theirs)
    assert ours.mean() == pytest.approx(theirs.mean(), rel=1e-3)
    assert (ours - theirs).std() < 0.02 * theirs.std()
    np.testing.assert_allclose(radial_power(ours).sum(1), radial_power(theirs).sum(1), rtol=0.02)


def test_simulated_clusters_have_the_naive_mean_and_spectrum():
    model = ClusteredLumpy(size=32, mean_clusters=6, mean_blobs=8, cluster_sd=5)
    rng = np.random.default_rng(0)
    theirs = np.array(
        [naive.clustered_lumpy(model, naive.random_clusters(model, rng)) for _ in range(400)]
    )
    a, b = (np.r_[[x.mean((1, 2))], radial_power(x)] for x in (model.examples(4000), theirs))
    assert (abs(a.mean(1) - b.mean(1)) < 3.5 * b.std(1) / 19).all()


def test_a_fields_draws_have_its_declared_moments():
    x = FIELD.changed(mean=2).examples(20_000).reshape(20_000, -1)
    covariance = naive.field_covariance(FIELD.fields().spectra[0], FIELD.size)
    assert abs(x.mean(0) - 2).max() < 0.04 and abs(np.cov(x.T) - covariance).max() < 0.05
    np.testing.assert_allclose(np.diag(covariance), 1)


def test_fields_are_learned_from_images():
    truth = PowerLaw(size=24, mean=[0, 1], sd=[1, 2], exponent=[3, 1], scale_px=2, weights=[1, 3])
    learned = LearnedFields(images=truth.examples(1200), mixture_components=2).fields()
    order = learned.weights.argsort()
    np.testing.assert_allclose(learned.weights[order], [0.25, 0.75], atol=0.04)
    np.testing.assert_allclose(learned.means[order, 0, 0], [0, 1], atol=0.08)
    assert abs(np.log(learned.spectra[order] / truth.fields().spectra)).mean() < 0.05


@pytest.mark.parametrize("name", SYSTEMS)
def test_the_adjoint_and_the_graph(name):
    system, rng = Task(FIELD, FIELD).bind(SYSTEMS[name]), np.random.default_rng(0)
    forward, adjoint, _ = system.imaging()
    x, y = rng.normal(size=(3, *FIELD.size)), rng.normal(size=(3, *system.shape))
    assert np.vdot(forward(x), y) == pytest.approx(np.vdot(x, adjoint(y)), rel=1e-12)
    image = pt.matrix()
    with pm.Model():
        log_p = pm.logp(system.add(image), y[0]).sum()
    gradient = pytensor.function([image], pt.grad(log_p, image), mode="FAST_COMPILE")(x[0])
    np.testing.assert_allclose(gradient, adjoint(y - forward(x))[0], atol=1e-9)


def test_the_projection_of_a_gaussian():
    system = Projector(views=12, pixel_mm=0.5, noise=NOISE, size=48)
    sinogram = system.imaging().forward(naive.spot((48, 48), 20, 30, 4, 1).reshape(1, 48, 48))[0]
    angle, place = np.arange(12)[:, None] * np.pi / 12, np.arange(68) - 33.5
    gap = place - 4 * np.sin(angle) - 6 * np.cos(angle)
    np.testing.assert_allclose(sinogram, 2 * np.sqrt(2 * np.pi) * np.exp(-(gap**2) / 32), atol=0.04)


@pytest.mark.parametrize(
    "noise", [GaussianNoise(sd=2), PoissonNoise(), Transmission(photons=50, electronic_sd=3)]
)
def test_a_noises_numpy_form_is_its_graphs(noise):
    line, y = np.linspace(0.5, 3, 6), np.full(6, 14.0)
    with pm.Model():
        theirs = pm.logp(noise.add("y", pt.constant(line)), y).eval(mode="FAST_COMPILE")
    assert np.ptp(theirs - noise.log_p(y, line)) < 1e-9
    if hasattr(noise, "slopes"):
        below, at, above = (noise.log_p(y, line + step) for step in (-1e-4, 0, 1e-4))
        expected = (above - below) / 2e-4, (2 * at - above - below) / 1e-8
        np.testing.assert_allclose(noise.slopes(y, line)[:2], expected, rtol=1e-4)


def test_a_wrong_adjoint_is_refused():
    with pytest.raises(ValueError, match="rmatvec its adjoint"):
        Operator(matrix=LinearOperator((4, 4), np.cumsum, np.cumsum, dtype=float), noise=NOISE)
