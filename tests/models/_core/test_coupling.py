"""A user's system keeps its noise when one of its parameters moves."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from idealobs.models import BlackBoxSystem, KnownSignal, PymcObject, PymcSystem, Task, simulate

LAWS = {  # PyMC's, and SciPy's
    "poisson": (lambda m: pm.Poisson("a", 20 * m), lambda m: stats.poisson(20 * m)),
    "binomial": (lambda m: pm.Binomial("a", 200, m / 9), lambda m: stats.binom(200, m / 9)),
    "negative binomial": (
        lambda m: pm.NegativeBinomial("a", n=5 * m, p=0.2),
        lambda m: stats.nbinom(5 * m, 0.2),
    ),
    "gamma": (lambda m: pm.Gamma("a", m, 4), lambda m: stats.gamma(m, scale=0.25)),
    "beta": (lambda m: pm.Beta("a", m, 3), lambda m: stats.beta(m, 3)),
    "t": (lambda m: pm.StudentT("a", 4 * m, mu=m, sigma=2), lambda m: stats.t(4 * m, m, 2)),
}


@pytest.fixture(scope="module")
def task():
    objects = PymcObject(function=lambda: pm.Uniform("x", 1, 2))
    return Task.detection(objects, KnownSignal(amounts={"x1": 0.5}))


def assert_coupled(task, system_at, law):
    rng, levels = np.random.default_rng(0), []
    jitter = rng.random(4000)
    for gain in 1.0, 1.02:
        cases = simulate(task, system_at(gain), 2000)
        exact, y = law(gain * cases.x[:, 0]), cases.y[:, 0]
        levels.append(exact.cdf(y) - (jitter * exact.pmf(y) if hasattr(exact.dist, "pmf") else 0))
        assert stats.kstest(levels[-1], "uniform").pvalue > 0.001
    assert np.corrcoef(levels)[0, 1] > 0.99


@pytest.mark.parametrize("name", LAWS)
def test_each_law_is_right_and_shares_its_quantiles(task, name):
    variable, law = LAWS[name]

    def system(x, gain):
        return [variable(gain * x), pm.Normal("b", x)]

    assert_coupled(task, lambda gain: PymcSystem(function=system, parameters={"gain": gain}), law)


def test_a_black_box_that_uses_its_rng_shares_them_too(task):
    box = BlackBoxSystem(
        log_density=lambda y, x, gain: stats.poisson.logpmf(y, 20 * gain * x).sum(1),
        sampler=lambda rng, x, gain: rng.poisson(20 * gain * x),
    )
    assert_coupled(task, lambda gain: box.changed(parameters={"gain": gain}), LAWS["poisson"][1])


def test_invalid_parameters_are_not_drawn_from(task):
    system = PymcSystem(function=lambda x: pm.Binomial("y", 10, x / 2.2))
    with pytest.raises(ValueError, match="invalid parameters to a binom"):
        simulate(task, system, 100)
