import numpy as np
import pytest
from scipy.special import ndtr

from idealobs.observers import roc
from idealobs.observers.statistics.site_roc import SiteRoc, pooled_detectability


def population(d, group):
    return SiteRoc(d, np.zeros_like(d), np.ones_like(d), group)


def test_the_area_and_the_curve_are_those_of_pooled_ratings():
    rng, d, weight = np.random.default_rng(0), np.array([0.3, 1.2, 3]), np.array([0.2, 0.5, 0.3])
    own, truth = rng.choice(d, 200_000, p=weight), np.arange(200_000) % 2
    counted = roc(rng.normal((truth - 0.5) * own**2, own), truth)
    found = SiteRoc(d, 0 * d, weight, np.arange(3))
    assert abs(found.auc - counted.auc) < 3 * counted.se
    assert np.trapezoid(*found.curve()[::-1]) == pytest.approx(found.auc, abs=1e-3)


@pytest.mark.parametrize("d", [1e-3, 1, 300])
def test_equal_sites_keep_their_d(d):
    assert pooled_detectability(np.full(3, d), np.ones(3)) == pytest.approx(d)


def test_many_sites_have_the_area_of_the_plain_sum():
    d = np.random.default_rng(2).lognormal(0.5, 0.7, 1500)
    plain = ndtr(np.hypot(d[:, None], d) / 2).mean()
    assert population(d, np.arange(1500) // 7).auc == pytest.approx(plain, abs=2e-5)


def test_the_jackknife_leaves_out_whole_patients():
    d, group = np.random.default_rng(1).lognormal(size=12), np.arange(12) // 3
    naive = [pooled_detectability(d[group != k], np.ones(9)) for k in range(4)]
    assert np.exp(population(d, group).without_each) == pytest.approx(naive)


@pytest.mark.parametrize("patients", [2, 5])
def test_intervals_cover_the_population_however_few_the_patients(patients):
    rng = np.random.default_rng(patients)

    def drawn(count):
        logs = np.repeat(rng.normal(0.4, 0.3, count), 3) + rng.normal(0, 0.1, 3 * count)
        return population(np.exp(logs), np.arange(3 * count) // 3)

    truth = np.log(drawn(600).detectability)
    ends = np.array([drawn(patients).log_detectability.interval() for _ in range(200)])
    assert 0.9 < np.mean((ends[:, 0] < truth) & (truth < ends[:, 1])) < 0.99


def test_p_agrees_with_the_interval():
    rng, group = np.random.default_rng(3), np.arange(6)
    for _ in range(20):
        a, b = (
            SiteRoc(rng.lognormal(k, 0.2, 6), np.full(6, 0.05), np.ones(6), group)
            for k in (0, 0.25)
        )
        test = a.log_ratio_to(b)
        assert (test.p < 0.05) == (np.prod(test.interval()) > 0)
