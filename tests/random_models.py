"""Seeded random models of a user's, in one or two dimensions, with log LRs from a dense grid.

Each law is written twice: for PyMC, and for the grid in SciPy.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from idealobs.models import BlackBoxObject, KnownSignal, PymcObject, PymcSystem, Task


def random_law(rng):
    """A function from a name to a PyMC variable, and the weights and SciPy laws of its parts."""
    a, b, nu = rng.uniform(0.3, 2), rng.normal(0, 1), rng.uniform(1.5, 6)
    count = rng.integers(2, 5)
    weights = np.r_[1, 10 ** rng.uniform(-4.5, 0, count - 1)]
    weights /= weights.sum()
    means = np.r_[0, rng.uniform(-7, 7, count - 1)]
    sds = np.r_[1, 10 ** rng.uniform(-1.7, 0.5, count - 1)]
    normals = list(map(stats.norm, means, sds))

    def switched(name):
        group = pm.Categorical(f"{name}_group", weights)
        return pm.Normal(name, pt.constant(means)[group], pt.constant(sds)[group])

    mixture = lambda name: pm.NormalMixture(name, weights, means, sds), weights, normals
    return [
        (lambda name: pm.Normal(name, b, a), [1], [stats.norm(b, a)]),
        (lambda name: pm.StudentT(name, nu, mu=b, sigma=a), [1], [stats.t(nu, b, a)]),
        (lambda name: pm.LogNormal(name, 0, a / 2), [1], [stats.lognorm(a / 2)]),
        (lambda name: pm.Laplace(name, b, a), [1], [stats.laplace(b, a)]),
        (lambda name: pm.Beta(name, nu, a + 0.7), [1], [stats.beta(nu, a + 0.7)]),
        mixture,
        mixture,
        (switched, weights, normals),
    ][rng.integers(8)]


def random_detector(rng, size):
    """Its PyMC function, and each case's log likelihood for rows of objects."""
    matrix = np.eye(size) + rng.normal(0, 0.4, (size, size))
    matrix, c = matrix[: rng.integers(1, size + 1) if rng.random() < 0.5 else size], rng.normal()
    response = [
        lambda v, m: v,
        lambda v, m: (v - c) ** 2 / 2,
        lambda v, m: v**3 / 10 - v,
        lambda v, m: m.sin(v) + v / 6,
        lambda v, m: 2 * m.tanh(v - c),
        lambda v, m: 3 * m.exp(-((v - 4 * c) ** 2) / 2) + v / 4,
    ][rng.integers(6)]
    sd, gain = 10 ** rng.uniform(-1.7 if size == 1 else -1, 0.2), 10 ** rng.uniform(0, 1.5)

    def rate(mean, m):
        return gain * (m.sqrt(1 + mean**2) + mean / 2)

    noise, log_noise = [
        (lambda mean: pm.Normal("y", mean, sd), lambda y, mean: -(((y - mean) / sd) ** 2) / 2),
        (
            lambda mean: pm.StudentT("y", 3, mu=mean, sigma=sd),
            lambda y, mean: -2 * np.log1p(((y - mean) / sd) ** 2 / 3),
        ),
        (
            lambda mean: pm.Poisson("y", rate(mean, pt)),
            lambda y, mean: y * np.log(rate(mean, np)) - rate(mean, np),
        ),
    ][rng.integers(3)]
    return (
        lambda x: noise(response(matrix @ x, pt)),
        lambda cases, x: (
            log_noise(y[:, None], mean).sum(0)
            for mean in [response(matrix @ x.T, np)]
            for y in cases
        ),
    )


def axis(weights, laws, count):
    """Cells that are fine within every part and far beyond it, and the log of each one's mass."""
    scores = np.linspace(-7, 7, count // (2 * len(laws)))
    quantiles = [
        np.r_[
            law.ppf(stats.norm.cdf(scores[scores < 0])), law.isf(stats.norm.sf(scores[scores >= 0]))
        ]
        for law in laws
    ]
    edges = np.unique(np.r_[*quantiles, 3 * np.sinh(np.linspace(-3.5, 3.5, count // 2))])
    mass = sum(
        w * np.where(edges[1:] < law.median(), np.diff(law.cdf(edges)), -np.diff(law.sf(edges)))
        for w, law in zip(weights, laws, strict=True)
    )
    return ((edges[1:] + edges[:-1]) / 2)[mass > 0], np.log(mass[mass > 0])


def log_sum(values):
    top = values.max()
    return top + np.log(np.exp(values[values > top - 30] - top).sum())


def random_model(seed):
    """The task, the system, and a function from cases and a grid's size to their log LRs."""
    rng = np.random.default_rng([seed, 2])
    size = int(rng.integers(1, 3))
    laws = [random_law(rng) for _ in range(size)]
    detector, log_likelihood = random_detector(rng, size)
    amounts = rng.choice([-1, 1], size) * 10 ** rng.uniform(-0.7, 0.8, size)
    background = PymcObject(function=lambda: [law[0](f"x{k}") for k, law in enumerate(laws)])
    if rng.random() < 0.15:

        def log_density(x):
            parts = (
                np.dot(w, [p.pdf(v) for p in ps]) for v, (_, w, ps) in zip(x.T, laws, strict=True)
            )
            return np.log(list(parts)).sum(0)

        def sampler(rng, n):
            draws = ((rng.choice(len(w), n, p=w), [p.rvs(n, rng) for p in ps]) for _, w, ps in laws)
            return np.transpose([np.choose(*pair) for pair in draws])

        background = BlackBoxObject(log_density=log_density, sampler=sampler)
    signal = KnownSignal(amounts={f"x{k + 1}": amount for k, amount in enumerate(amounts)})

    def log_lr(cases, count=1):
        axes = [axis(*law[1:], int(count * (100_000 if size == 1 else 900))) for law in laws]
        x = np.stack(np.meshgrid(*(a[0] for a in axes), indexing="ij"), -1).reshape(-1, size)
        mass = sum(np.meshgrid(*(a[1] for a in axes), indexing="ij")).ravel()
        z0, z1 = (
            np.array([log_sum(mass + v) for v in log_likelihood(cases, x + s)])
            for s in (0, amounts)
        )
        return z1 - z0

    return Task.detection(background, signal), PymcSystem(function=detector), log_lr
