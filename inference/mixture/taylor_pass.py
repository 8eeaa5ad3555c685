"""The fast first pass of per-component Laplace: one expansion of the likelihood for each case.

The log likelihood is expanded to third order about one point. Under its quadratic part, each
component's evidence is Gaussian in x and a one-dimensional integral in the signal's amplitude. The
cubic part enters as its posterior mean. The true likelihood is then evaluated around each
hypothesis's posterior, and what the expansion misses there is the error estimate.
"""

from itertools import combinations
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from idealobs.inference._jax.newton import maximise, taylor
from idealobs.inference._jax.small_matrices import cholesky_columns, dot, invert, outer
from idealobs.inference.mixture.amplitude import integrate_quadratic
from idealobs.inference.mixture.prior import Prior
from idealobs.models._core.jax_precision import on_device
from idealobs.models.objects.components import Components

STARTS = 128
UNCANCELLED = 0.1  # this much of the omitted terms counts as error even where they seem to cancel
AMPLITUDE_NODES = 20
AMPLITUDE_ERROR = 1e-4  # a bound on that rule's error, which a test checks over all shapes


class Envelope(NamedTuple):
    """One broad normal over both populations, and starting points drawn from their components."""

    mean: Array
    precision: Array
    starts: Array


class _Evidence(NamedTuple):
    log_z: Array
    error: Array
    omitted: Array  # signed next-order terms: only their change between hypotheses affects a ratio
    mean: Array


def envelope(populations: list[Components]) -> Envelope:
    # The starts are plausible objects, so that a second solution beyond them all is not found.
    rng, each = np.random.default_rng(0), STARTS // len(populations)
    points = np.concatenate(
        [p.scattered(rng.normal(size=(each, p.free)), rng.uniform(size=each)) for p in populations]
    )
    covariance = np.cov(points.T) + np.mean([p.covariances.mean(0) for p in populations], 0)
    broad = (points.mean(0)[:, None], np.linalg.inv(covariance)[..., None], points)
    return Envelope(*on_device(broad))


@jax.jit
def shared_fit(
    log_likelihood: Partial, priors: list[Prior], broad: Envelope, y: Array
) -> tuple[Array, Array, Array, Array]:
    """For each row of `y`: each hypothesis's log evidence, the error of their difference, the point
    of expansion, and each hypothesis's posterior mean."""
    centre = _centre(log_likelihood, broad, y)
    expansion = taylor(log_likelihood, 3)(centre, y.T)
    h0, h1 = (_evidence(log_likelihood, prior, centre, expansion, y) for prior in priors)
    error = h0.error + h1.error + abs(h1.omitted - h0.omitted).sum(0) + AMPLITUDE_ERROR
    error = jnp.where(jnp.isfinite(h0.log_z + h1.log_z + error), error, jnp.inf)
    return jnp.stack([h0.log_z, h1.log_z], 1), error, centre.T, jnp.stack([h0.mean.T, h1.mean.T], 1)


@jax.jit
def peaks(log_likelihood: Partial, broad: Envelope, y: Array) -> Array:
    return _centre(log_likelihood, broad, y, within=1e-6).T


def _centre(log_likelihood: Partial, broad: Envelope, y: Array, within: float = 0.5) -> Array:
    """Near the peak of the likelihood; the envelope decides wherever the data cannot."""

    def expand(x: Array) -> tuple[Array, Array, Array]:
        value, gradient, hessian = taylor(log_likelihood, 2)(x, y.T)
        pull = dot(broad.precision, x - broad.mean)
        return value - dot(x - broad.mean, pull) / 2, gradient - pull, hessian - broad.precision

    # The expected counts at the starts do not depend on the case, so JAX computes them once.
    scores = jax.vmap(jax.vmap(log_likelihood, (None, 0)), (0, None))(broad.starts, y)
    offset = broad.starts.T - broad.mean
    scores -= dot(offset, dot(broad.precision, offset))[:, None] / 2
    start = broad.starts[jnp.nanargmax(scores, 0)].T
    peak = maximise(expand, start, within, max_steps=12 if within > 0.1 else 100)
    return jnp.where(peak.converged, peak.x, start)


def _evidence(
    log_likelihood: Partial, prior: Prior, centre: Array, expansion: tuple[Array, ...], y: Array
) -> _Evidence:
    value = expansion[0]
    gradient, hessian, cubic = (part[..., None, :] for part in expansion[1:])

    def cubed(a: Array) -> Array:
        return dot(dot(dot(cubic, a), a), a)

    # Each component's posterior for x − centre is N(mean + u·drift, covariance).
    offset = prior.means - centre[:, None]
    pull = dot(prior.precisions, offset)
    covariance, pivots = invert((prior.precisions - hessian)[: prior.free, : prior.free])
    terms = prior.log_peaks - dot(offset, pull) / 2 - jnp.log(pivots).sum(0) / 2
    force = gradient + pull
    if agents := len(centre) - prior.free:  # they are not integrated over, but held where they are
        covariance = jnp.pad(covariance, ((0, agents), (0, agents), (0, 0), (0, 0)))
        held, moved = (v.at[: prior.free].set(0) for v in (offset, prior.direction))
        terms += dot(held, gradient + dot(hessian, held) / 2)
        force += dot(hessian, held)
    mean = dot(covariance, force)
    terms += dot(mean, force) / 2
    mean = mean + held if agents else mean
    skew, room = jnp.zeros(()), mean[prior.bounded] + centre[prior.bounded] - prior.lower
    if law := prior.amplitude:
        push = dot(prior.precisions, prior.direction)
        drift = dot(covariance, push)
        slope, curvature = dot(push, mean - offset), dot(push, prior.direction - drift)
        if agents:
            drift += moved + dot(covariance, dot(hessian, moved))
            slope += dot(moved, gradient + dot(hessian, mean))
            curvature = dot(push, prior.direction - drift) - dot(moved, dot(hessian, drift))
        log_mean, u, weights = integrate_quadratic(
            law, slope, curvature, law.support, AMPLITUDE_NODES
        )
        u_mean = (weights * u).sum(0)
        u_variance, u_skew = ((weights * (u - u_mean) ** k).sum(0) for k in (2, 3))
        terms += log_mean
        mean += u_mean * drift
        covariance += u_variance * outer(drift, drift)
        skew = u_skew * cubed(drift)
        step = prior.direction[prior.bounded]
        room += u_mean * drift[prior.bounded] - (u_mean * step + 4 * abs(step) * u_variance**0.5)
    log_evidence = jax.nn.logsumexp(terms, 0)
    share = jnp.exp(terms - log_evidence)

    bend = dot(cubic, mean)
    push = dot(bend, mean) / 2
    corrections = (2 * dot(push, mean) + 3 * dot(bend, covariance).sum(0) + skew) / 6
    correction = (share * corrections).sum(0)

    # What is left out: the truncation, second order in the cubic part, and all higher parts.
    cut_off = jnp.exp(-(jnp.maximum(room, 0) ** 2) / covariance[prior.bounded, prior.bounded] / 2)
    # A component far along a curved ridge may hold much more than the expansion gives it.
    doubt = abs(corrections - correction) + dot(push, dot(covariance, push)) / 2
    error = (share * (cut_off - 1 - doubt) + jnp.exp(terms - log_evidence + doubt)).sum(0)
    overall = (share * mean).sum(1, keepdims=True)
    spread = (share * (covariance + outer(mean - overall, mean - overall))).sum(2, keepdims=True)
    probes = overall + dot(cholesky_columns(spread), _directions(len(centre))[..., None])
    true = jax.vmap(taylor(log_likelihood, 0), (1, None))(centre[:, None] + probes, y.T)[0]
    third = cubed(probes) / 6
    expanded = value + dot(probes, gradient + dot(hessian, probes) / 2) + third
    omitted = jnp.stack([(true - expanded).mean(0), third.var(0) / 2])
    error += UNCANCELLED * (abs(true - expanded).mean(0) + omitted[1])
    log_evidence += value + prior.free * np.log(2 * np.pi) / 2  # which all the terms have
    return _Evidence(log_evidence + correction, error, omitted, centre + overall[:, 0])


def _directions(size: int) -> Array:
    """(size, probes): along each axis and diagonal, at the radius that matches E|z|⁶."""
    axes = np.eye(size)
    diagonals = [(a + sign * b) / 2**0.5 for a, b in combinations(axes, 2) for sign in (1, -1)]
    half = np.array([*axes, *diagonals]) * (size * (size + 2) * (size + 4)) ** (1 / 6)
    return jnp.asarray(np.concatenate([half, -half]).T)
