"""A channelized ideal observer learned from an ensemble of backgrounds of any kind.

The channel outputs are whitened for the noise and rotated so that the signal moves only the last,
t, by d. The others, u, show the background alone. The likelihood ratio of the outputs is then

    Λ = p(t − d | u) / p(t | u),

so all there is to learn is one conditional density under H0. A small network gives it as a mixture
of normals, trained with fresh noise on every pass.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
import xarray as xr
from jax import Array
from scipy.linalg import null_space

from idealobs.inference.batches import map_batches
from idealobs.models.checks import checked_images
from idealobs.models.noise import Noise
from idealobs.models.simulation import stream
from idealobs.observers.channels import independent
from idealobs.observers.scores import scores
from idealobs.observers.training import (
    CHANNEL_BACKGROUNDS,
    CHANNELS,
    check_training_size,
    windowed_components,
)

SKETCH = 8  # noise vectors kept for each background, where the noise depends on it
HIDDEN, NORMALS = 128, 4
BATCH, PASSES, MAX_STEPS = 256, 30, 20_000
STAGES, HELD_OUT = 20, 8000
LEARNING_RATE, WEIGHT_DECAY = 6e-3, 0.02

type Layers = list[tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class LearnedCio:
    """Call it on images. `templates` give u, standardised, and t less its linear prediction."""

    channels: np.ndarray
    templates: np.ndarray
    centre: np.ndarray
    shift: float
    extra_variance: float
    layers: Layers

    @classmethod
    def fit(
        cls,
        backgrounds: np.ndarray | Iterable[np.ndarray],
        signal: np.ndarray,
        noise: Noise,
        channels: np.ndarray | int = CHANNELS,
        seed: int = 0,
    ) -> Self:
        """`backgrounds` is a stack of noise-free images, or several stacks in turn.

        `channels` is a matrix, or a number of them to find by `windowed_components`.
        """
        stacks = [backgrounds] if isinstance(backgrounds, np.ndarray) else backgrounds
        batches = (checked_images(stack, signal.shape) for stack in stacks)
        count = channels if isinstance(channels, int) else len(channels)
        first: list[np.ndarray] = []
        while (
            sum(map(len, first)) < CHANNEL_BACKGROUNDS
            and (batch := next(batches, None)) is not None
        ):
            first.append(batch)
        check_training_size(sum(map(len, first)), count)
        sample = np.concatenate(first)[:CHANNEL_BACKGROUNDS]
        if not isinstance(channels, np.ndarray):
            channels = windowed_components(sample, signal, channels, seed)
        channels = independent(channels, signal.shape)
        templates, shift = _standardised(channels, sample, signal, noise)

        rng, outputs, roots = stream(seed, "network"), [], []
        for batch in chain(first, batches):
            flat = batch.reshape(len(batch), -1)
            outputs.append(flat @ templates.T)
            if noise.depends_on_mean:
                roots.append(_sketch(templates, noise.variance(flat), rng))
        if not noise.depends_on_mean:
            roots.append(
                np.linalg.cholesky(noise.variance(templates) * templates @ templates.T)[None]
            )
        centre = np.concatenate(outputs).mean(0)
        layers = _train(np.concatenate(outputs) - centre, np.concatenate(roots), rng)
        added = noise.variance(signal.ravel()) - noise.variance(0 * signal.ravel())
        return cls(channels, templates, centre, shift, float(added @ templates[-1] ** 2), layers)

    def __call__(self, images: np.ndarray) -> xr.Dataset:
        """`error` is NaN: how far a learned ratio is from the true one is not known."""
        images = checked_images(images, self.channels.shape[1:])
        outputs = images.reshape(len(images), -1) @ self.templates.T - self.centre
        log_lr = map_batches(
            partial(_log_lr, self.layers, self.shift, self.extra_variance), outputs
        )
        return scores(log_lr, np.full(len(log_lr), np.nan))


def _standardised(
    channels: np.ndarray, sample: np.ndarray, signal: np.ndarray, noise: Noise
) -> tuple[np.ndarray, float]:
    """Templates for outputs with unit covariance, of which the signal moves only the last."""
    flat, sample = channels.reshape(len(channels), -1), sample.reshape(len(sample), -1)
    variance = noise.variance(sample.mean(0))
    covariance = np.atleast_2d(np.cov(flat @ sample.T)) + (flat * variance) @ flat.T
    white = np.linalg.solve(np.linalg.cholesky(covariance), flat)
    moved = white @ signal.ravel()
    if not (shift := float(np.linalg.norm(moved))) > 0:
        raise ValueError("the channels do not see the signal")
    return np.vstack([null_space(moved[None]).T, moved / shift]) @ white, shift


def _sketch(templates: np.ndarray, variance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(background, channel, SKETCH): independent normal draws of each background's channel noise.

    Any unit-length blend of them is another such draw. They are smaller than a covariance.
    """
    noisy = (templates[:, None] * rng.standard_normal((SKETCH, templates.shape[1]))).astype(
        np.float32
    )
    signs = 2 * rng.integers(0, 2, variance.shape, np.int8) - 1  # so that backgrounds share no draw
    draws = signs * np.sqrt(variance, dtype=np.float32) @ noisy.reshape(-1, templates.shape[1]).T
    return draws.reshape(len(variance), len(templates), SKETCH)


def _log_density(layers: Layers, u: Array, t: Array, extra_variance: Array | float = 0.0) -> Array:
    """log p(t | u), up to a constant."""
    for weights, bias in layers[:-1]:
        u = jax.nn.silu(u @ weights + bias)
    logits, means, spreads = jnp.split(u @ layers[-1][0] + layers[-1][1], 3, -1)
    variance = jnp.maximum(jax.nn.softplus(spreads) ** 2 + extra_variance, 1e-4)
    misfit = (t[..., None] - means) ** 2 / variance + jnp.log(variance)
    return jax.nn.logsumexp(jax.nn.log_softmax(logits) - misfit / 2, -1)


@jax.jit
def _log_lr(layers: Layers, shift: float, extra_variance: float, outputs: Array) -> Array:
    u, t = outputs[:, :-1], outputs[:, -1]
    return _log_density(layers, u, t - shift, extra_variance) - _log_density(layers, u, t)


def _train(outputs: np.ndarray, roots: np.ndarray, rng: np.random.Generator) -> Layers:
    """`roots` holds one Cholesky factor of the channel noise, or each background's sketch."""
    sizes = [outputs.shape[1] - 1, HIDDEN, HIDDEN, 3 * NORMALS]
    layers = [
        (rng.normal(0, scale / max(inputs, 1) ** 0.5, (inputs, size)), np.zeros(size))
        for inputs, size, scale in zip(sizes, sizes[1:], (1, 1, 0.1), strict=False)
    ]
    arrays = jax.tree.map(lambda array: np.asarray(array, np.float32), (layers, outputs, roots))
    steps = min(PASSES * len(outputs) // BATCH + 1000, MAX_STEPS)
    return _descend(*arrays, jax.random.key(rng.integers(2**31), impl="rbg"), steps)


@partial(jax.jit, static_argnames="steps")
def _descend(layers: Layers, outputs: Array, roots: Array, key: Array, steps: int) -> Layers:
    """Adam on all but the last backgrounds. The network that fits those best is the one kept."""
    schedule = optax.cosine_onecycle_schedule(steps, LEARNING_RATE, pct_start=0.1)
    optimiser = optax.adamw(schedule, weight_decay=WEIGHT_DECAY)
    held_out = min(len(outputs) // 10 + 1, HELD_OUT)
    training, (key, fixed) = len(outputs) - held_out, jax.random.split(key)

    def loss(layers: Layers, chosen: Array, key: Array) -> Array:
        z = jax.random.normal(key, (len(chosen), roots.shape[-1]), jnp.float32)
        if len(roots) == 1:
            noisy = outputs[chosen] + z @ roots[0].T
        else:
            blend = z / jnp.linalg.norm(z, axis=1, keepdims=True)
            noisy = outputs[chosen] + (roots[chosen] * blend[:, None]).sum(-1)
        return -_log_density(layers, noisy[:, :-1], noisy[:, -1]).mean()

    def step(state: tuple[Layers, Any], key: Array) -> tuple[tuple[Layers, Any], None]:
        pick, draw = jax.random.split(key)
        gradient = jax.grad(loss)(state[0], jax.random.randint(pick, (BATCH,), 0, training), draw)
        updates, moments = optimiser.update(gradient, state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), None

    def stage(
        state: tuple[Layers, Any], key: Array
    ) -> tuple[tuple[Layers, Any], tuple[Layers, Array]]:
        state = jax.lax.scan(step, state, jax.random.split(key, steps // STAGES))[0]
        return state, (state[0], loss(state[0], training + jnp.arange(HELD_OUT) % held_out, fixed))

    start = layers, optimiser.init(layers)
    networks, losses = jax.lax.scan(stage, start, jax.random.split(key, STAGES))[1]
    return jax.tree.map(lambda array: array[jnp.nanargmin(losses)], networks)
