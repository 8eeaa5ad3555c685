"""Whole counts with a given mean and covariance.

The bins are taken in turn. Given those before it, a bin has the mean c and the variance φ·c of a
linear regression on them, and Efron's double Poisson law:

    log p(y) = log Poisson(y; y) − (y·log(y / c) − y + c) / φ − ½·log φ + a small normaliser

So the counts are skewed as photon counts are, a rare bin does no harm, and independent Poisson
counts are the special case. A normal law would instead find information in its own variance.
The normaliser needs a few counts, so φ fades to 1 as c falls below about one.
"""

from math import lgamma
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from scipy.special import ndtr

from idealobs.models._core.kernels import kernel
from idealobs.models.systems.poisson import check_means

LEAST = 0.1  # of its own mean: where the regression is bent, so that it stays positive
COUNTED_UP = 30  # below this many counts a quantile is found exactly
TINY = 1e-300


def _given(mean: Any, shift: Any, dispersion: Any, xp: Any) -> tuple[Any, Any]:
    """c and φ, for a bin whose mean the bins before it move by `shift`."""
    ratio = 1 + shift / mean
    centre = mean * xp.where(
        ratio > LEAST, ratio, LEAST**2 / (2 * LEAST - xp.minimum(ratio, LEAST))
    )
    return centre, dispersion + (1 - dispersion) / (1 + centre**2)


def correlated_quantile(mean: Any, dispersion: Any, unmixing: Any, z: np.ndarray) -> np.ndarray:
    """The counts for a standard normal in each bin. Uncorrelated, they are the Poisson law's."""
    check_means(mean)
    y = np.empty(z.shape)
    for i in range(z.shape[-1]):
        shift = -np.vecdot(unmixing[..., i, :i], y[..., :i] - mean[..., :i])
        centre, spread = _given(mean[..., i], shift, dispersion[..., i], np)
        y[..., i] = _quantile(*np.broadcast_arrays(centre, spread, z[..., i]))
    return y


def _quantile(centre: np.ndarray, dispersion: np.ndarray, z: np.ndarray) -> np.ndarray:
    """By Cornish and Fisher's expansion, with Sheppard's correction, or else by counting up."""
    sd, few = np.sqrt(centre * dispersion), centre < COUNTED_UP * dispersion
    skew = dispersion * (z * z - 1) / 6 + (dispersion**2 * (z - z**3) / 72 - z / 24) / sd
    count = np.array(np.maximum(np.floor(centre + sd * z + skew + 0.5), 0))
    if few.any():
        count[few] = _counted_up(centre[few], dispersion[few], ndtr(z[few]))
    return count


@kernel(nogil=True)
def _counted_up(centres: np.ndarray, dispersions: np.ndarray, levels: np.ndarray) -> np.ndarray:
    ends = (centres + 7 * np.sqrt(centres * dispersions) + 10 * dispersions + 2).astype(np.int64)
    entropy, peak, below = np.zeros(ends.max()), np.zeros(ends.max()), np.empty(ends.max())
    for y in range(1, len(peak)):
        entropy[y] = y * np.log(y) - y
        peak[y] = entropy[y] - lgamma(y + 1)
    counts = np.zeros(len(centres))
    for index, centre in enumerate(centres):
        total, log_centre = 0.0, np.log(centre)
        for y in range(ends[index]):
            total += np.exp(peak[y] - (entropy[y] - y * log_centre + centre) / dispersions[index])
            below[y] = total
        for y in range(ends[index] - 1):
            counts[index] += below[y] < levels[index] * total
    return counts


class CorrelatedCountsRV(RandomVariable):
    name = "correlated_counts"
    signature = "(m),(m),(m,m)->(m)"
    dtype = "int64"

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *arguments: Any) -> np.ndarray:
        mean, dispersion, unmixing, size = arguments
        shape = mean.shape if size is None else (*size, mean.shape[-1])
        return correlated_quantile(mean, dispersion, unmixing, rng.standard_normal(shape))


class CorrelatedCounts(pm.Discrete):
    """The `mean`, the `unmixing` matrix that `decorrelated` gives for the covariance, and the
    variances that it leaves, as multiples of the mean."""

    rv_op = CorrelatedCountsRV()

    @classmethod
    def dist(cls, mean: Any, dispersion: Any, unmixing: Any, **options: Any) -> Any:
        return super().dist([mean, dispersion, unmixing], **options)

    def support_point(rv: TensorVariable, size: Any, mean: Any, *_: Any) -> TensorVariable:
        return pt.broadcast_to(pt.floor(mean), rv.shape)

    def logp(value: TensorVariable, mean: Any, dispersion: Any, unmixing: Any) -> TensorVariable:
        y = pt.cast(value, "float64")
        shift = (unmixing * (mean - y)[..., None, :]).sum(-1) - (mean - y)
        centre, spread = _given(mean, shift, dispersion, pt)
        reference = pt.maximum(y, 1)
        at_peak = y * pt.log(reference) - y - pt.gammaln(y + 1)
        fall = y * pt.log((centre + TINY) / reference) - (centre - y)
        normaliser = (spread - 1) * (centre + spread) / (12 * centre**2 + 18 * spread**2)
        return (at_peak + fall / spread - pt.log(spread) / 2 - normaliser).sum(-1)
