"""A channelized ideal observer learned from an ensemble of backgrounds of any kind.

The channel outputs are whitened for the noise and rotated so that the signal moves only the last,
t, by d. The others, u, show the background alone. The likelihood ratio of the outputs is then

    Λ = p(t − d | u) / p(t | u),

so all there is to learn is one conditional density. Under Poisson noise the signal also changes the
noise, so the density is learned for each class; what that change does to u alone is not used.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import numpy as np
import xarray as xr
from jax import Array
from scipy.linalg import null_space
from threadpoolctl import threadpool_limits

from idealobs.inference._jax.batches import map_batches
from idealobs.models._core.checks import checked_images, refuse
from idealobs.models._core.random_streams import stream
from idealobs.models.systems.noise import GaussianNoise, PoissonNoise
from idealobs.observers.learned.network import Ensemble, Layers, log_density, train
from idealobs.observers.learned.training import (
    BACKGROUNDS_PER_CHANNEL,
    CHANNELS,
    LARGE_AT_ONCE,
    SAMPLE_VALUES,
    SMALL,
    check_training_size,
    leading_sample,
    windowed_components,
)
from idealobs.observers.linear.channels import independent
from idealobs.observers.scores import scores

SKETCH = 8  # noise vectors kept for each background, where the noise depends on it


@dataclass(frozen=True, eq=False)
class LearnedCio:
    """Call it on images. `templates` give u, standardised, and t less its linear prediction."""

    channels: np.ndarray
    templates: np.ndarray
    centre: np.ndarray
    shift: float
    layers: Layers

    @classmethod
    @threadpool_limits.wrap(1)  # threads change BLAS's last digits, and training magnifies those
    def fit(
        cls,
        backgrounds: np.ndarray | Iterable[np.ndarray],
        signal: np.ndarray,
        noise: GaussianNoise | PoissonNoise,
        channels: np.ndarray | int = CHANNELS,
        seed: int = 0,
    ) -> Self:
        """`backgrounds` is a stack of noise-free images, or several stacks in turn.

        `channels` is a matrix, or a number of them to find by `windowed_components`.
        """
        stacks = [backgrounds] if isinstance(backgrounds, np.ndarray) else backgrounds
        batches: Iterator[np.ndarray] = (
            checked_images(part, signal.shape) for stack in stacks for part in _parts(stack, signal)
        )
        count = channels if isinstance(channels, int) else len(channels)
        if not (1 <= count <= signal.size and signal.any()):
            raise ValueError(
                f"cio needs a signal that is not zero, and from 1 to {signal.size} channels"
            )
        if count > (most := SAMPLE_VALUES // signal.size // BACKGROUNDS_PER_CHANNEL):
            raise ValueError(f"on images this large, cio's limit is {most} channels")
        sample, batches = leading_sample(batches)
        check_training_size(len(sample), count)
        if not isinstance(channels, np.ndarray):
            channels = windowed_components(sample, signal, channels, seed)
        channels = independent(channels, signal.shape)
        templates, shift = _standardised(channels, sample, signal, noise)

        # Of Poisson noise, each background's sketch has what both classes share.
        rng, outputs, sketches, flat_signal = stream(seed, "network"), [], [], signal.ravel()
        deficit = np.maximum(-flat_signal, 0)
        for batch in batches:
            flat = batch.reshape(len(batch), -1)
            outputs.append(flat @ templates.T)
            if noise.depends_on_mean:
                refuse(
                    batch,
                    batch < 0,
                    "is negative, and a mean count cannot be; raise the population's mean",
                )
                sketches.append(_sketch(templates, np.maximum(flat - deficit, 0), rng))
        shared = np.array(
            [_root(templates, noise.variance(mean)) for mean in (deficit, deficit + flat_signal)]
        )
        stacked = np.concatenate(outputs)
        centre = stacked.mean(0)
        ensemble = Ensemble(
            stacked - centre, shared, np.concatenate(sketches) if sketches else None
        )
        return cls(channels, templates, centre, shift, train(ensemble, rng))

    def __call__(self, images: np.ndarray) -> xr.Dataset:
        """`error` is NaN: how far a learned ratio is from the true one is not known."""
        images = checked_images(images, self.channels.shape[1:])
        outputs = images.reshape(len(images), -1) @ self.templates.T - self.centre
        log_lr = map_batches(partial(_log_lr, self.layers, self.shift), outputs)
        return scores(log_lr, np.full(len(log_lr), np.nan))


def _parts(stack: np.ndarray, signal: np.ndarray) -> list[np.ndarray]:
    """A stack of large images is never made float64 whole."""
    if signal.size <= SMALL or np.ndim(stack) < 3:
        return [stack]
    return np.array_split(stack, len(stack) // LARGE_AT_ONCE + 1)


def _standardised(
    channels: np.ndarray,
    sample: np.ndarray,
    signal: np.ndarray,
    noise: GaussianNoise | PoissonNoise,
) -> tuple[np.ndarray, float]:
    """Templates for outputs with unit covariance, of which the signal moves only the last."""
    flat, sample = channels.reshape(len(channels), -1), sample.reshape(len(sample), -1)
    variance = noise.variance(abs(sample.mean(0, float)))
    parts = np.array_split(sample, 1 if signal.size <= SMALL else len(sample) // LARGE_AT_ONCE + 1)
    outputs = np.hstack([flat @ part.T for part in parts])
    covariance = np.atleast_2d(np.cov(outputs)) + (flat * variance) @ flat.T
    white = np.linalg.solve(np.linalg.cholesky(covariance), flat)
    moved = white @ signal.ravel()
    if not (shift := float(np.linalg.norm(moved))) > 0:
        raise ValueError("the channels do not see the signal")
    return np.vstack([null_space(moved[None]).T, moved / shift]) @ white, shift


def _sketch(templates: np.ndarray, variance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(background, channel, SKETCH): normal draws of each background's channel noise."""
    noisy = np.empty((len(templates), SKETCH, templates.shape[1]), np.float32)
    np.multiply(templates[:, None], rng.standard_normal(noisy.shape[1:]), out=noisy)
    signs = 2 * rng.integers(0, 2, variance.shape, np.int8) - 1  # so that backgrounds share no draw
    draws = signs * np.sqrt(variance, dtype=np.float32) @ noisy.reshape(-1, templates.shape[1]).T
    return draws.reshape(len(variance), len(templates), SKETCH)


def _root(templates: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """A square root of the channels' noise covariance, which may be singular."""
    values, vectors = np.linalg.eigh(templates * variance @ templates.T)
    return vectors * np.sqrt(np.maximum(values, 0))


@jax.jit
def _log_lr(layers: Layers, shift: float, outputs: Array) -> Array:
    return log_density(layers, outputs.at[:, -1].add(-shift), 1) - log_density(layers, outputs, 0)
