"""Lumpy tasks for the tests, and an exact answer for small ones."""

from itertools import product

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from idealobs.inference import LumpyChains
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


def singly(task, system):
    """The engine as it is for small lumps, which move one at a time."""
    chains = LumpyChains(task, system)
    chains.glider = None
    return chains


def assert_agree(found, expected, expected_error, share=0.7):
    usable = (expected_error < 0.05) & (abs(expected) < 100)
    gap = (found["log_lr"].values - expected)[usable]
    z = gap / np.hypot(found["error"].values, expected_error)[usable]
    assert usable.mean() > share  # elsewhere it is the brute force that is too noisy
    assert np.median(abs(gap)) < 0.05 and abs(gap).max() < 0.3
    assert np.mean(abs(z) < 2) >= 0.85 and abs(z.mean()) < 3 / np.sqrt(len(z))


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
