"""The log density of a population with normal components, any random signal integrated out."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from idealobs.inference.algebra import dot
from idealobs.inference.amplitude import integrate_quadratic
from idealobs.inference.batches import map_batches
from idealobs.inference.prior import Prior
from idealobs.models.components import Components

NODES = (20, 32)


def component_log_density(parts: Components, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log p(x) for each row of `x`, and the gap between two quadrature rules."""
    return map_batches(partial(_log_density, Prior.of(parts)), x, size=1024)


@jax.jit
def _log_density(prior: Prior, x: Array) -> tuple[Array, Array]:
    offset = x.T[:, None] - prior.means
    pull = dot(prior.precisions, offset)
    terms = prior.log_peaks - dot(offset, pull) / 2
    room = x[:, prior.bounded] - prior.lower
    if (law := prior.amplitude) is None:
        return jnp.where(room >= 0, jax.nn.logsumexp(terms, 0), -jnp.inf), jnp.zeros(len(x))

    # The background, x − u·direction, must respect the bound, and that can limit u.
    step = prior.direction[prior.bounded, 0, 0]
    low = jnp.maximum(law.support[0], jnp.where(step < 0, room / step, -jnp.inf))
    high = jnp.minimum(law.support[1], jnp.where(step > 0, room / step, jnp.inf))
    possible = (low < high) & ((step != 0) | (room >= 0))
    slope = dot(prior.direction, pull)
    curvature = dot(prior.direction, dot(prior.precisions, prior.direction))
    coarse, fine = (
        jax.nn.logsumexp(terms + integrate_quadratic(law, slope, curvature, (low, high), n)[0], 0)
        for n in NODES
    )
    return jnp.where(possible, fine, -jnp.inf), jnp.where(possible, abs(fine - coarse), 0)
