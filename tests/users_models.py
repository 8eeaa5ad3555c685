"""Models that are not in the zoo, each with its log LR by an integration that shares no code.

Each has independent coordinates, or is conditionally normal, so that the reference is a sum of
one-dimensional integrals or a closed form. The product is not told that.
"""

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import logsumexp

from idealobs.models import KnownSignal, PymcObject, PymcSystem, Task


def detection(prior, amounts):
    signal = KnownSignal(amounts={f"x{k + 1}": amount for k, amount in enumerate(amounts)})
    return Task.detection(PymcObject(function=prior), signal)


def by_coordinate(law, log_likelihood, amounts, y):
    """Each coordinate's integral, on a grid that is even in the prior's normal scores."""
    scores = np.linspace(-8, 8, 16_001)
    x = np.where(scores < 0, law.ppf(stats.norm.cdf(scores)), law.isf(stats.norm.sf(scores)))
    return sum(
        sign * logsumexp(log_likelihood(column[:, None], x + shift) - scores**2 / 2, -1)
        for column, amount in zip(y.T, amounts, strict=True)
        for sign, shift in ((1, amount), (-1, 0))
    )


def log_normal_counts(size):
    amounts = np.full(size, 0.6 / size**0.5)
    task = detection(lambda: pm.LogNormal("x", 0, 0.6, shape=size), amounts)
    system = PymcSystem(function=lambda x: pm.Poisson("y", 8 * x))
    return (
        task,
        system,
        lambda y: by_coordinate(
            stats.lognorm(0.6), lambda y, x: stats.poisson.logpmf(y, 8 * x), amounts, y
        ),
    )


def student(size):
    """Heavy tails in both, so an outlier can be the object's or the noise's: two modes."""
    amounts, turn = np.full(size, 1.5 / size**0.5), stats.ortho_group.rvs(size, random_state=0)
    task = detection(lambda: turn @ pm.StudentT("x", 3, shape=size), turn @ amounts)
    system = PymcSystem(function=lambda x: pm.StudentT("y", 4, mu=turn.T @ x, sigma=0.6))
    return (
        task,
        system,
        lambda y: by_coordinate(stats.t(3), lambda y, x: stats.t.logpdf(y, 4, x, 0.6), amounts, y),
    )


def squared(size, folded=1):
    """The detector loses the sign of the first coordinates, so there are 2**folded modes."""
    amounts, power = np.full(size, 1 / size**0.5), 1 + (np.arange(size) < folded)
    task = detection(lambda: pm.Normal("x", 0.3, 1.5, shape=size), amounts)
    system = PymcSystem(function=lambda x: pm.Normal("y", x**power, 0.3))

    def log_lr(y):
        return sum(
            by_coordinate(
                stats.norm(0.3, 1.5),
                lambda y, x, p=p: stats.norm.logpdf(y, x**p, 0.3),
                amounts[power == p],
                y[:, power == p],
            )
            for p in (1, 2)
        )

    return task, system, log_lr


def two_groups(size):
    """A discrete variable picks the group, and the detector sees only some of the object."""
    rng = np.random.default_rng(size)
    means, matrix = rng.normal(0, 1.5, (2, size)), rng.normal(size=(size // 2, size))
    means[1] -= np.linalg.pinv(matrix) @ matrix @ (means[1] - means[0]) * 0.8
    amounts = np.full(size, 0.8 / size**0.5)

    def prior():
        group = pm.Bernoulli("group", 0.3)
        return pm.Normal("x", pm.math.switch(group, means[1], means[0]), 0.5)

    spread = 0.25 * matrix @ matrix.T + 0.04 * np.eye(len(matrix))

    def log_p(y, shift):
        terms = [stats.multivariate_normal(matrix @ (m + shift), spread).logpdf(y) for m in means]
        return logsumexp(np.log([[0.7], [0.3]]) + terms, 0)

    system = PymcSystem(function=lambda x: pm.Normal("y", matrix @ x, 0.2))
    return detection(prior, amounts), system, lambda y: log_p(y, amounts) - log_p(y, 0)
