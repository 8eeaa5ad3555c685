"""Laplace and Poisson-Gaussian noise, against SciPy."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from idealobs.models import Flat, LaplaceNoise, Pipeline, PoissonGaussianNoise, Task, simulate
from idealobs.models.measuring import Measurer

COUNTS = np.arange(3000)[:, None]


def mixture(law, mean, y, part="logpdf"):
    weights = stats.poisson.logpmf(COUNTS, mean / law.gain)
    return logsumexp(weights + getattr(stats.norm, part)(y, law.gain * COUNTS, law.sd), 0)


@pytest.mark.parametrize(
    "law", [LaplaceNoise(sd=2), PoissonGaussianNoise(sd=0.3, gain=2), PoissonGaussianNoise(sd=4)]
)
def test_draws_follow_the_law_and_have_its_variance(law):
    task, system = Task(*[Flat(size=8, level=5)] * 2), Pipeline(noise=law)
    y = simulate(task, system, 20).y.ravel()
    laplace = stats.laplace(5, law.sd / np.sqrt(2)).cdf
    cdf = (lambda v: np.exp(mixture(law, 5, v, "logcdf"))) if law.depends_on_mean else laplace
    assert stats.kstest(y, cdf).pvalue > 0.001
    sd = Measurer(task, system).mean_and_sd(np.full((1, 8, 8), 5.0))[1]
    np.testing.assert_allclose(sd**2, law.variance(np.array(5.0)))
    assert y.var() == pytest.approx(sd.max() ** 2, rel=0.15)


@pytest.mark.parametrize(("mean", "gain", "sd"), [(0.2, 1, 0.2), (30, 0.5, 3), (2000, 1, 10)])
def test_the_poisson_gaussian_density_is_the_whole_sum(mean, gain, sd):
    law = PoissonGaussianNoise(sd=sd, gain=gain)
    y = mean + np.linspace(-3, 5, 30) * np.sqrt(gain * mean + sd**2)
    np.testing.assert_allclose(law.log_p(y, mean), mixture(law, mean, y), atol=3e-4)


def test_the_laplace_density_is_scipys():
    y, law = np.linspace(-5, 5, 9), stats.laplace(1, np.sqrt(2))
    np.testing.assert_allclose(LaplaceNoise(sd=2).log_p(y, 1), law.logpdf(y) - law.logpdf(1))
