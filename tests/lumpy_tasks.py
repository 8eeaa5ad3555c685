"""Lumpy tasks for the tests, and an exact answer for small ones."""

from itertools import product

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from idealobs.models import GaussianBlur, GaussianNoise, GaussianSignal, Lumpy, Task


def lumpy_task(size=64, lumps=5, width=7, offset=0, signal=(3, 0.2), blur=(0.5, 40), noise=None):
    """Park and Clarkson's by default. `signal` and `blur` are a width and a magnitude."""
    background = Lumpy(
        size=size, mean_lumps=lumps, lump_width=width, lump_magnitude=1, offset=offset
    )
    spot = GaussianSignal(
        width=signal[0], magnitude=signal[1], center=np.divide(background.size, 2)
    )
    system = GaussianBlur(width=blur[0], magnitude=blur[1], noise=noise or GaussianNoise(sd=20))
    return Task.detection(background, spot), system


def render(task, system, centres, width, magnitude):
    """The image of one Gaussian at each of `centres` (..., 2), pixel by pixel."""
    pixels = np.array(list(product(*map(range, task.h0.size)))) + 0.5
    variance = width**2 + system.width**2
    distance = ((pixels - np.asarray(centres)[..., None, :]) ** 2).sum(-1)
    return magnitude * system.magnitude * width**2 / variance * np.exp(-distance / (2 * variance))


def prior_average(task, system, images, channels=None, draws=200_000):
    """Each image's log LR and its error, by plain Monte Carlo over the prior, count by count."""
    lumpy, signal, rng = task.h0, task.signal, np.random.default_rng(0)
    spot = render(task, system, signal.center, signal.width, signal.magnitude)
    y, means = (
        images.reshape(len(images), -1),
        np.full((draws, spot.size), lumpy.offset * system.magnitude),
    )
    projection = (
        np.eye(spot.size)
        if channels is None
        else np.linalg.pinv(flat := channels.reshape(len(channels), -1)) @ flat
    )

    def log_likelihood(means):
        if isinstance(system.noise, GaussianNoise):
            seen = means @ projection / system.noise.sd**2
            return y @ seen.T - (seen * means).sum(1) / 2
        return y @ np.log(means + 1e-300).T - means.sum(1)

    each_draw = -np.inf
    for count in range(int(stats.poisson.isf(1e-5, lumpy.mean_lumps))):
        weight = stats.poisson.logpmf(count, lumpy.mean_lumps)
        each_draw = np.logaddexp(
            each_draw, weight + np.array([log_likelihood(means), log_likelihood(means + spot)])
        )
        means = means + render(
            task, system, rng.uniform(0, lumpy.size, (draws, 2)), lumpy.lump_width, 1
        )
    evidence = logsumexp(each_draw, -1)
    shares = np.exp(each_draw - evidence[..., None])
    return evidence[1] - evidence[0], np.sqrt(((shares[1] - shares[0]) ** 2).sum(-1))
