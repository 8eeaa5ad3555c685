"""Photon counts: the Poisson law, kept accurate at any dose."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import PoissonRV
from scipy.special import ndtr, pdtr

from idealobs.models._core.checks import refuse
from idealobs.models._core.kernels import kernel
from idealobs.models._core.symbolic import maths

MAX_COUNT = 1e14
SMALL_MEAN = 40


def poisson_log_p(y: Any, mean: Any) -> Any:
    """The log density less its value at a mean of y, so that large counts do not cancel."""
    xp = maths(y, mean)
    return y * xp.log((mean + 1e-300) / xp.maximum(y, 1)) - (mean - y)


class CountsRV(PoissonRV):
    pass


class Counts(pm.Poisson):
    """`pm.Poisson`, with the log density arranged so that large counts do not cancel."""

    rv_op = CountsRV()

    def logp(value: TensorVariable, mu: TensorVariable) -> TensorVariable:
        y = pt.cast(value, "float64")
        return poisson_log_p(y, mu) + y * pt.log(pt.maximum(y, 1)) - y - pt.gammaln(y + 1)


def check_counts(y: np.ndarray) -> None:
    refuse(y, y < 0, "is negative, and counts cannot be")
    refuse(y, y != np.floor(y), "is not a whole number, and counts must be")
    refuse(y, y > MAX_COUNT, f"is above the limit of {MAX_COUNT:g} counts")


def check_means(mean: np.ndarray) -> None:
    if not ((mean >= 0) & (mean <= MAX_COUNT)).all():
        raise ValueError(
            f"expected counts must be from 0 to {MAX_COUNT:g}, but some simulated objects give "
            f"{mean.min() if mean.min() < 0 else mean.max():.3g}; check the population's units"
        )


def poisson_quantile(mean: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The Poisson count at the same quantile as the standard normal `z`."""
    check_means(mean)
    count, small = np.empty(mean.shape), mean < SMALL_MEAN
    if small.any():
        count[small] = _counted_up(mean[small], ndtr(z[small]))
    count[~small] = _expanded(mean[~small], z[~small])
    return count


@kernel(nogil=True)
def _counted_up(means: np.ndarray, levels: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(means))
    for index, mean in enumerate(means):
        term = total = np.exp(-mean)
        while total < levels[index] and term > 1e-300:
            counts[index] += 1
            term *= mean / counts[index]
            total += term
    return counts


def _expanded(mean: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Giles's expansion (ACM TOMS algorithm 955), checked exactly where it is too near a step."""
    root = np.sqrt(mean)
    value = mean + root * z + (1 / 3 + z * z / 6) - z * (1 / 36 + z * z / 72) / root
    slack = (1 / 40 + z * z / 80 + (z * z) ** 2 / 160) / mean
    count = np.floor(value + slack)
    unsure = np.floor(value - slack) != count
    count[unsure] -= pdtr(count[unsure] - 1, mean[unsure]) >= ndtr(z[unsure])
    if (beyond := value < 10).any():  # where his error bound stops
        count[beyond] = scipy.stats.poisson.ppf(ndtr(z[beyond]), mean[beyond])
    return count
