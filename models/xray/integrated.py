"""The energy that an integrating detector collects, at any flux.

A Poisson number k of photons arrives, with mean energy Ē and variance s². Given k, the signal is
normal with mean kĒ and variance ks² + σ², where σ is the electronic noise:

    p(y) = Σ_k Poisson(k; λ) · N(y; kĒ, ks² + σ²)

One normal for all k would do only at high flux. At low flux its variance would tell more about the
patient than the photons can.
"""

from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedGrad
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from idealobs.models._core.symbolic import maths
from idealobs.models.systems.poisson import poisson_quantile

TERMS = 24  # values of k, around the one that explains y best
SERIES_REACH, MOST_SKEW = 5.0, 0.5  # in SDs; beyond them the series no longer falls off
DARK = 1e-60  # photons that are added, so that a beam that is stopped still has a mean energy


class NoGradient(DisconnectedGrad):
    """For what only chooses the terms of a sum. JAX is told too, and so traces far less."""


_vectorize_node.register(NoGradient, lambda op, node, batch: op.make_node(batch))


def _photons(energy: Any, count: Any, squares: Any) -> tuple[Any, Any, Any]:
    """λ, Ē and s², from the sums of E, 1 and E² over the absorbed photons."""
    count = count + DARK
    mean = (energy + DARK) / count
    return count, mean, abs((squares + DARK) / count - mean**2)


def integrated_quantile(energy: Any, count: Any, squares: Any, noise: Any, z: Any, own: Any) -> Any:
    """The signal for two standard normals: `z` decides the count, as it does for a counter."""
    count, mean, variance = _photons(energy, count, squares)
    k = poisson_quantile(count, z)
    return k * mean + np.sqrt(k * variance + noise**2) * own


class IntegratedRV(RandomVariable):
    name = "integrated"
    signature = "(),(),(),()->()"
    dtype = "float64"

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *arguments: Any) -> np.ndarray:
        *parameters, size = arguments
        shape = np.broadcast(*parameters).shape if size is None else size
        flat = (np.broadcast_to(value, shape).ravel() for value in parameters)
        normals = rng.standard_normal((2, int(np.prod(shape))))
        return integrated_quantile(*flat, *normals).reshape(shape)


class Integrated(pm.Continuous):
    """The sums of E, 1 and E² over the absorbed photons, and the electronic noise, in keV."""

    rv_op = IntegratedRV()

    @classmethod
    def dist(cls, energy: Any, count: Any, squares: Any, noise: Any, **options: Any) -> Any:
        return super().dist([energy, count, squares, noise], **options)

    def support_point(rv: TensorVariable, size: Any, energy: Any, *_: Any) -> TensorVariable:
        return pt.broadcast_to(energy, rv.shape)

    def logp(y: Any, energy: Any, count: Any, squares: Any, noise: Any) -> TensorVariable:
        y, noise, count, mean, variance = (
            pt.expand_dims(value, -1) for value in (y, noise, *_photons(energy, count, squares))
        )
        middle, sd = _likeliest_count(*map(NoGradient(), (y, count, mean, variance, noise**2)))
        # Where many values of k matter, evenly spaced ones have the same sum.
        stride = pt.maximum(pt.floor(0.85 * sd), 1)
        k = pt.maximum(pt.floor(middle) - (TERMS // 2 - 1) * stride, 0) + stride * np.arange(TERMS)
        spread = k * variance + noise**2
        terms = _log_poisson(k, count) - ((y - k * mean) ** 2 / spread + pt.log(spread)) / 2
        return (pt.logsumexp(terms, -1, keepdims=True) + pt.log(stride / np.sqrt(2 * np.pi)))[
            ..., 0
        ]


class BrightRV(IntegratedRV):
    pass


class Bright(Integrated):
    """`Integrated` by Edgeworth's series for its logarithm, to the order λ^(−3/2). That needs many
    photons, and its derivatives take a fraction of the time to compile and to evaluate."""

    rv_op = BrightRV()

    def logp(y: Any, energy: Any, count: Any, squares: Any, noise: Any) -> TensorVariable:
        precision = 1 / (squares + noise**2 + DARK)
        mean, root = energy / (count + DARK), pt.sqrt(precision)
        z, skew = (y - energy) * root, mean * (3 * squares - 2 * energy * mean) * precision * root
        # The standardised cumulants. How the higher ones change with the object is of higher order.
        photons, m, v = _photons(*map(NoGradient(), (energy, count, squares)))
        m, v = m * NoGradient()(root), v * NoGradient()(precision)
        g3 = NoGradient()(skew)
        g4 = photons * (m**4 + 6 * m**2 * v + 3 * v**2)
        g5 = photons * m * (m**4 + 10 * m**2 * v + 15 * v**2)
        series = (
            g4 / 8 - 5 * g3**2 / 24,
            g5 / 8 - 2 * g3 * g4 / 3 + 5 * g3**3 / 8 - skew / 2,
            g3**2 / 2 - g4 / 4,
            7 * g3 * g4 / 12 - g5 / 12 - 2 * g3**3 / 3 + skew / 6,
            g4 / 24 - g3**2 / 8,
            g5 / 120 - g3 * g4 / 12 + g3**3 / 8,
        )
        near = pt.clip(z, -SERIES_REACH, SERIES_REACH)
        correction = reduce(lambda total, term: total * near + term, series[::-1])
        correction = pt.switch(g3 < MOST_SKEW, correction, 0)
        return correction + (pt.log(precision / (2 * np.pi)) - z * z) / 2


def layered_quantile(
    energy: Any, count: Any, squares: Any, noise: Any, unmixing: Any, z: Any, own: Any
) -> np.ndarray:
    parts = integrated_quantile(*_unmixed(energy, count, squares, unmixing), noise, z, own)
    return np.linalg.solve(unmixing, parts[..., None])[..., 0]


def _unmixed(energy: Any, count: Any, squares: Any, unmixing: Any) -> tuple[Any, Any, Any]:
    energy = (unmixing * energy[..., None, :]).sum(-1)
    return energy, maths(energy).maximum(count, energy**2 / (squares + DARK)), squares


class LayeredRV(RandomVariable):
    name = "layered"
    signature = "(m),(m),(m),(m),(m,m)->(m)"
    dtype = "float64"

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *arguments: Any) -> np.ndarray:
        *vectors, unmixing, size = arguments
        shape = np.broadcast(*vectors).shape if size is None else (*size, unmixing.shape[-1])
        vectors = [np.broadcast_to(vector, shape) for vector in vectors]
        return layered_quantile(*[*vectors, unmixing, *rng.standard_normal((2, *shape))])


class Layered(pm.Continuous):
    """Layers that share photons: `unmixing @ y` has independent `Integrated` parts, whose sums of
    E² are `squares`."""

    rv_op = LayeredRV()

    @classmethod
    def dist(cls, *parameters: Any, **options: Any) -> Any:
        return super().dist([*parameters], **options)

    def support_point(rv: TensorVariable, size: Any, energy: Any, *_: Any) -> TensorVariable:
        return pt.broadcast_to(energy, rv.shape)

    def logp(y: Any, energy: Any, count: Any, squares: Any, noise: Any, unmixing: Any) -> Any:
        parts = (unmixing * y[..., None, :]).sum(-1)
        return Integrated.logp(parts, *_unmixed(energy, count, squares, unmixing), noise).sum(-1)


class BrightLayeredRV(LayeredRV):
    pass


class BrightLayered(Layered):
    rv_op = BrightLayeredRV()

    def logp(y: Any, energy: Any, count: Any, squares: Any, noise: Any, unmixing: Any) -> Any:
        parts = (unmixing * y[..., None, :]).sum(-1)
        return Bright.logp(parts, *_unmixed(energy, count, squares, unmixing), noise).sum(-1)


def _likeliest_count(y: Any, count: Any, mean: Any, variance: Any, noise: Any) -> tuple[Any, Any]:
    """The peak of the terms in k, by Newton's method in log(k + ½), and their width."""
    gain = count * mean / (count * (mean**2 + variance) + noise)
    k = pt.maximum(count + gain * (y - count * mean), 0)
    for _ in range(3):
        spread = k * variance + noise
        pull = (y - k * mean) / spread
        slope = pt.log(count / (k + 0.5)) + pull * (mean + variance * pull / 2)
        curvature = 1 + (k + 0.5) * (mean + variance * pull) ** 2 / spread
        k = pt.maximum((k + 0.5) * pt.exp(pt.clip(slope / curvature, -2, 2)) - 0.5, 0)
    return k, pt.sqrt((k + 0.5) / curvature)


def _log_poisson(k: Any, mean: Any) -> Any:
    """With Stieltjes's fraction for log k!, which is within 5e-5 and has no large terms."""
    n = pt.maximum(k, 1)
    rest = pt.log(2 * np.pi * n) / 2 + 1 / (12 * n + 2 / (5 * n + 53 / (42 * n + 1170 / (53 * n))))
    return k * pt.log(mean / n) - (mean - k) - pt.switch(k > 0, rest, 0)
