import numpy as np
import pytest
from scipy import stats

from idealobs.models.xray.readout import Counter, SharingCounter

# Photons leave these counts in three bins, with these chances.
OUTCOMES = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [2, 0, 0], [1, 1, 0], [1, 0, 1]])
CHANCES = np.array([0.15, 0.25, 0.3, 0.05, 0.15, 0.05])


def sharing(outcomes=OUTCOMES):
    products = np.array([np.outer(k, k)[np.triu_indices(3)] for k in outcomes])
    return SharingCounter(("a", "b", "c"), np.c_[outcomes, products].T.astype(float))


@pytest.mark.parametrize("photons", [30, 1e3, 1e9])
def test_draws_have_the_stated_mean_and_covariance(photons):
    readout, cases = sharing(), 100_000
    sums = readout.weights @ CHANCES * photons
    y = readout.draw(np.tile(sums, (cases, 1)), np.random.default_rng(0))
    covariance = photons * OUTCOMES.T * CHANCES @ OUTCOMES
    sd = np.sqrt(covariance.diagonal())
    readout.check(y)
    assert abs((y.mean(0) - photons * CHANCES @ OUTCOMES) / sd).max() < 4 / np.sqrt(cases)
    assert abs((np.cov(y.T) - covariance) / np.outer(sd, sd)).max() < 0.015


def test_the_density_sums_to_one_and_is_that_of_the_draws():
    readout = sharing()
    sums = readout.weights @ CHANCES * 20
    grid = np.indices((40, 35, 30)).reshape(3, -1).T.astype(float)
    chances = np.exp(readout.log_p(grid, sums)).reshape(40, 35, 30)
    assert chances.sum() == pytest.approx(1, abs=0.003)
    y = readout.draw(np.tile(sums, (200_000, 1)), np.random.default_rng(1)).astype(int)
    seen = np.bincount(np.ravel_multi_index(y.T, chances.shape), minlength=chances.size)
    usual = (expected := len(y) * chances.ravel()) > 10
    assert stats.chi2.sf(((seen - expected) ** 2 / expected)[usual].sum(), usual.sum()) > 1e-3


@pytest.mark.parametrize("photons", [0.3, 20, 1e6])
def test_without_double_counts_the_law_is_poissons_with_the_same_noise(photons):
    readout, means = sharing(OUTCOMES[:3]), np.tile(photons * CHANCES[:3], (2000, 1))
    sums = means @ readout.weights.T
    y = readout.draw(sums, np.random.default_rng(2))
    same = Counter(readout.labels, np.eye(3)).draw(means, np.random.default_rng(2))
    assert (y == same).mean() > 0.999
    np.testing.assert_allclose(readout.log_p(y, sums), stats.poisson.logpmf(y, means).sum(1), 1e-7)
