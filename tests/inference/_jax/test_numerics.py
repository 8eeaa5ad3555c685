import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate

from idealobs.inference._jax.batches import map_batches
from idealobs.inference._jax.newton import maximise, taylor
from idealobs.inference._jax.small_matrices import cholesky_columns, invert
from idealobs.inference.mixture.amplitude import integrate_quadratic
from idealobs.inference.mixture.taylor_pass import AMPLITUDE_ERROR, AMPLITUDE_NODES
from idealobs.models.objects.components import Chord, StandardNormal


@pytest.fixture(autouse=True)
def doubles():
    """The engines turn this on around these kernels."""
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("size", [1, 2, 5, 12])
def test_small_matrix_algebra_matches_lapack(size):
    roots = np.random.default_rng(size).normal(size=(7, size, size + 2))
    matrices = roots @ roots.mT
    inverse, pivots = invert(jnp.asarray(matrices.T))
    np.testing.assert_allclose(inverse.T, np.linalg.inv(matrices), rtol=1e-8, atol=1e-12)
    np.testing.assert_allclose(pivots.prod(0), np.linalg.det(matrices))
    columns = cholesky_columns(jnp.asarray(matrices.T))
    np.testing.assert_allclose(columns.T, np.linalg.cholesky(matrices), atol=1e-10)


def test_newton_follows_a_narrow_curved_ridge():
    def rosenbrock(x, stiffness):
        return -((1 - x[0]) ** 2) - stiffness * (x[1] - x[0] ** 2) ** 2

    stiffness, start = jnp.array([1e0, 1e2, 1e6, 1e10]), jnp.tile(jnp.array([[-1.2], [1.0]]), 4)
    peak = maximise(lambda x: taylor(rosenbrock, 2)(x, stiffness), start, 1e-10, 50)
    assert peak.converged.all()
    np.testing.assert_allclose(peak.x, 1, atol=1e-5)


def test_the_chord_rule_is_within_its_stated_bound_for_every_shape():
    rng = np.random.default_rng(0)
    sd = 10 ** rng.uniform(-3.5, 1, 400)
    centre = rng.choice([0, 0.5, 1], 400) + sd * rng.normal(0, 5, 400) * rng.choice([1, 10], 400)
    found = integrate_quadratic(
        Chord(), jnp.array(centre / sd**2), jnp.array(sd**-2), (0, 1), AMPLITUDE_NODES
    )[0]
    angle = np.linspace(0, np.pi / 2, 400_001)
    fine = np.r_[angle[:-200], np.linspace(angle[-200], np.pi / 2, 100_001)]
    u = np.cos(fine)
    for value, m, s in zip(found, centre, sd, strict=True):
        exponent = u * (m - u / 2) / s**2
        top = exponent.max()
        expected = top + np.log(integrate.simpson(u * np.exp(exponent - top), x=fine))
        assert abs(value - expected) < AMPLITUDE_ERROR


def test_the_normal_rule_matches_its_closed_form():
    slope, curvature = jnp.array([0.0, 3, -400, 1e4]), jnp.array([0.0, 1, 2, 1e6])
    law = StandardNormal()
    found = integrate_quadratic(law, slope, curvature, law.support, AMPLITUDE_NODES)[0]
    expected = slope**2 / (2 + 2 * curvature) - np.log1p(curvature) / 2
    np.testing.assert_allclose(found, expected, atol=AMPLITUDE_ERROR)


def test_batches_have_one_size_and_keep_their_order():
    sizes = set()
    doubled = map_batches(lambda x: sizes.add(len(x)) or 2 * x, np.arange(1000.0))
    np.testing.assert_array_equal(doubled, 2 * np.arange(1000))
    assert len(sizes) == 1


@pytest.mark.parametrize(("count", "sizes"), [(3, [4]), (10, [16]), (300, [256, 256])])
def test_an_accelerator_gets_batches_that_suit_the_rows(monkeypatch, count, sizes):
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    seen, rows = [], np.arange(count)
    doubled = map_batches(lambda part: seen.append(len(part)) or 2 * part, rows, size=4)
    assert seen == sizes and (doubled == 2 * rows).all()
