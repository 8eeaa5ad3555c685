"""The evidence of one normal component, by Gauss-Hermite quadrature that follows the posterior.

    Z = ∫ exp(−(x − mean)ᵀ precision (x − mean) / 2) · 1[x₀ ≥ lower] · p(y | x) dx

A Laplace fit places the nodes of the first coordinate. At each of them the other coordinates are
fitted again, and so on down. The nodes therefore stay on a curved ridge, such as the posterior of
a single exposure, which a grid laid over one Gaussian would miss. One node is Laplace's method.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri
from jax.tree_util import Partial

from idealobs.inference._jax.newton import maximise, taylor
from idealobs.inference._jax.small_matrices import dot
from idealobs.models._core.jax_precision import on_device

MAX_NODES = 65
FAR = 20.0  # further than this outside its bound, in SDs, a normal tail is simply exponential


class Rule(NamedTuple):
    """Padded to one length, so that every order runs the same compiled code."""

    size: Array
    nodes: Array
    log_weights: Array


@cache
def hermite(count: int) -> Rule:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    padded = np.pad([nodes, np.log(weights / weights.sum())], ((0, 0), (0, MAX_NODES - count)))
    return Rule(*on_device((np.int64(count), *padded)))


@partial(jax.jit, static_argnames=("order", "held"))
def component_evidence(
    log_likelihood: Partial,
    order: tuple[int, ...],
    held: int,
    rule: Rule,
    y: Array,
    mean: Array,
    precision: Array,
    lower: Array,
    start: Array,
    jitter: Array,
) -> tuple[Array, Array, Array]:
    """log Z for each row, NaN if a fit failed; the last node visited; and the relative variance of
    the integrand over the fit at the nodes, which is 0 for a normal posterior.

    The rows' coordinates are the object's variables in the given `order`. Those beyond the size of
    `precision` are agents, which stay at their `mean`. The first `held` coordinates are not
    integrated over, but stay at their `start`. `jitter` displaces the nodes, in SDs: with one node
    and normal jitter, the results are importance weights and draws.
    """
    y, precision, jitter = y.T, precision.T, jitter.T
    mean, agents = jnp.split(mean.T, [len(precision)])

    def log_joint(fixed: Array, derivatives: int) -> Callable[[Array], tuple[Array, ...]]:
        def one(free: Array, fixed: Array, agents: Array, y: Array) -> Array:
            return log_likelihood(jnp.concatenate([fixed, free, agents])[np.argsort(order)], y)

        def expand(free: Array) -> tuple[Array, ...]:
            offset, k = jnp.concatenate([fixed, free]) - mean, len(fixed)
            pull = dot(precision, offset)
            prior = dot(offset, pull) / 2, pull[k:], precision[k:, k:]
            likelihood = taylor(one, derivatives)(free, fixed, agents, y)
            return tuple(a - b for a, b in zip(likelihood, prior, strict=False))

        return expand

    powers = np.c_[1:3]  # the integrand over the fit, and its square

    def integrate(fixed: Array, free: Array) -> tuple[Array, Array]:
        if len(free) == 0:
            return powers * log_joint(fixed, 0)(free)[0], fixed
        peak = maximise(log_joint(fixed, 2), free, within=1e-6, max_steps=200)
        variance, k = peak.covariance[0, 0], len(fixed)

        def add_node(index: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            z = rule.nodes[index] + jitter[k]
            if k == 0:
                node, log_density = _truncated_normal(z, peak.x[0], variance**0.5, lower)
            else:
                node, log_density = peak.x[0] + variance**0.5 * z, _log_normal(z, variance**0.5)
            guess = peak.x[1:] + peak.covariance[0, 1:] / variance * (node - peak.x[0])
            inner, point = integrate(jnp.concatenate([fixed, node[None]]), guess)
            term = rule.log_weights[index] + inner - powers * log_density
            return jnp.logaddexp(state[0], term), point

        nothing = jnp.full((2, *variance.shape), -jnp.inf), jnp.zeros_like(mean)
        total, point = jax.lax.fori_loop(0, rule.size, add_node, nothing)
        return jnp.where(peak.converged, total, jnp.nan), point

    (log_z, squares), point = integrate(start.T[:held], start.T[held : len(mean)])
    return log_z, jnp.concatenate([point, agents]).T, jnp.expm1(squares - 2 * log_z)


def _log_normal(z: Array, sd: Array) -> Array:
    return -(z**2) / 2 - jnp.log(np.sqrt(2 * np.pi) * sd)


def _truncated_normal(z: Array, mean: Array, sd: Array, lower: Array) -> tuple[Array, Array]:
    """The point of the truncated normal at the quantile of `z`, and the log density there."""
    edge = (lower - mean) / sd
    sd = jnp.where(edge > FAR, sd * FAR / edge, sd)
    mean, edge = jnp.where(edge > FAR, lower - FAR * sd, mean), jnp.minimum(edge, FAR)
    cut, kept, left, right = ndtr(jnp.stack([edge, -edge, z, -z]))
    below, above = cut + kept * left, kept * right
    z = jnp.sign(above - below) * ndtri(jnp.minimum(below, above))
    return mean + sd * z, _log_normal(z, sd) - jnp.log(kept)
