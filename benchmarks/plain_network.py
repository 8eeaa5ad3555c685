"""A plain convolutional classifier, of the kind that is published for learning the ideal observer.

It has layers of 32 filters of 5 × 5 with leaky ReLUs, one 2 × 2 max pooling and one dense unit.
Adam minimises the cross-entropy, with fresh noise on a fixed set of backgrounds.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

FILTERS, KERNEL, LAYERS = 32, 5, 5
PAIRS, LEARNING_RATE = 32, 3e-4


def logits(weights: Any, images: Any) -> Any:
    hidden = images[..., None]
    for kernel, bias in weights[:-1]:
        hidden = jax.lax.conv_general_dilated(
            hidden, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        hidden = jax.nn.leaky_relu(hidden + bias)
    cases, rows, columns, _ = hidden.shape
    pooled = hidden.reshape(cases, rows // 2, 2, columns // 2, 2, FILTERS).max((2, 4))
    return pooled.reshape(cases, -1) @ weights[-1][0] / (rows * columns) ** 0.5 + weights[-1][1]


def binned(images: np.ndarray, side: int) -> np.ndarray:
    """Sums of `side` × `side` pixels, scaled so that white noise keeps its SD."""
    cases, rows, columns = images.shape
    return images.reshape(cases, rows // side, side, columns // side, side).sum((2, 4)) / side


def train(backgrounds: np.ndarray, signal: np.ndarray, sd: float, steps: int) -> Iterator[Any]:
    """After every so many `steps`, the function that rates images."""
    rng, optimiser = np.random.default_rng(0), optax.adam(LEARNING_RATE)
    centre, scale = float(backgrounds[:1000].mean()), float(np.hypot(backgrounds[:1000].std(), sd))
    shapes = [(KERNEL, KERNEL, FILTERS if layer else 1, FILTERS) for layer in range(LAYERS)]
    weights = [(rng.normal(0, (2 / np.prod(s[:3])) ** 0.5, s), np.zeros(FILTERS)) for s in shapes]
    weights.append((np.zeros(signal.size // 4 * FILTERS), np.zeros(())))
    weights, bank, signal = jax.tree.map(jnp.float32, (weights, backgrounds, signal))
    truth = np.arange(2 * PAIRS, dtype="f4") % 2

    def loss(weights: Any, bank: Any, key: Any) -> Any:
        pick, noise = jax.random.split(key)
        images = bank[jax.random.randint(pick, (PAIRS,), 0, len(bank))].repeat(2, 0)
        images += truth[:, None, None] * signal + sd * jax.random.normal(noise, images.shape, "f4")
        rated = logits(weights, (images - centre) / scale)
        return optax.sigmoid_binary_cross_entropy(rated, truth).mean()

    @jax.jit
    def step(weights: Any, moments: Any, bank: Any, number: int) -> tuple[Any, Any]:
        key = jax.random.fold_in(jax.random.key(0), number)
        updates, moments = optimiser.update(jax.grad(loss)(weights, bank, key), moments)
        return optax.apply_updates(weights, updates), moments

    def rate(weights: Any, images: np.ndarray) -> np.ndarray:
        parts = np.array_split(((images - centre) / scale).astype("f4"), len(images) // 100 or 1)
        return np.concatenate([jax.jit(logits)(weights, part) for part in parts])

    moments, done = optimiser.init(weights), 0
    while True:
        for number in range(done, done := done + steps):
            weights, moments = step(weights, moments, bank, number)
        yield partial(rate, jax.block_until_ready(weights))
