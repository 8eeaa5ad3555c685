"""Photon counts: the Poisson law, kept accurate at any dose."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import PoissonRV
from scipy.special import ndtr
from scipy.stats import poisson


class CountsRV(PoissonRV):
    pass


class Counts(pm.Poisson):
    """`pm.Poisson`, with the log density arranged so that large counts do not cancel."""

    rv_op = CountsRV()

    def logp(value: TensorVariable, mu: TensorVariable) -> TensorVariable:
        y = pt.cast(value, "float64")
        reference = pt.maximum(y, 1)
        at_peak = y * pt.log(reference) - y - pt.gammaln(y + 1)
        return y * pt.log((mu + 1e-300) / reference) - (mu - y) + at_peak


def poisson_quantile(mean: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The Poisson count at the same quantile as the standard normal `z`.

    The expansion and its error bound are those of Giles (ACM TOMS 42, algorithm 955). Small
    counts, and values too near a step of the distribution function, are found exactly.
    """
    root = np.sqrt(np.maximum(mean, 1))
    count = mean + root * z + (1 / 3 + z**2 / 6) - (z / 36 + z**3 / 72) / root
    slack = (1 / 40 + z**2 / 80 + z**4 / 160) / root**2
    unsure = (np.floor(count - slack) != np.floor(count + slack)) | (np.minimum(count, mean) < 10)
    count = np.floor(count)
    count[unsure] = poisson.ppf(ndtr(z[unsure]), mean[unsure])
    return count
