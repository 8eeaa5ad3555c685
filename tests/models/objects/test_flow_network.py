from functools import partial

import equinox as eqx
import jax
import numpy as np
import paramax
import pytest
from flowjax.bijections import RationalQuadraticSpline
from flowjax.distributions import StandardNormal
from flowjax.flows import masked_autoregressive_flow
from jax.flatten_util import ravel_pytree

from idealobs.models.objects._flow_network import from_normals, initial_weights, layers, log_density


def flowjax_flow(weights, size, seed):
    first, second = jax.random.split(jax.random.key(seed))
    made = partial(
        masked_autoregressive_flow, nn_width=32, nn_activation=jax.nn.silu, flow_layers=2
    )
    spline = RationalQuadraticSpline(knots=8, interval=4)
    flow = made(
        second, base_dist=made(first, base_dist=StandardNormal((size,)), transformer=spline)
    )
    trained, fixed = eqx.partition(
        flow, eqx.is_inexact_array, is_leaf=lambda leaf: isinstance(leaf, paramax.NonTrainable)
    )
    return eqx.combine(ravel_pytree(trained)[1](weights), fixed)


@pytest.mark.slow
def test_stored_weights_mean_what_they_do_in_flowjax():
    rng = np.random.default_rng(1)
    weights, x = 2 * initial_weights(4, rng), 3 * rng.normal(size=(200, 4))
    with jax.enable_x64(True):
        expected = jax.jit(lambda: flowjax_flow(weights, 4, 5).log_prob(x))()
    np.testing.assert_allclose(log_density(layers(weights, 4, 5), x), expected, 1e-9)


@pytest.mark.parametrize("size", [1, 2])
def test_the_density_is_that_of_the_map_from_normals(size):
    rng = np.random.default_rng(size)
    flow, z = layers(2 * initial_weights(size, rng), size, 0), 2.5 * rng.normal(size=(200, size))
    steps = 1e-6 * np.eye(size)[:, None]
    jacobians = (from_normals(flow, z + steps) - from_normals(flow, z - steps)) / 2e-6
    expected = (
        -(z * z + np.log(2 * np.pi)).sum(1) / 2 - np.linalg.slogdet(jacobians.swapaxes(0, 1))[1]
    )
    np.testing.assert_allclose(log_density(flow, from_normals(flow, z)), expected, atol=1e-5)
