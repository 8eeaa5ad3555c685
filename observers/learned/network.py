"""A small network for the density of one channel output, t, given the others, u.

It gives a mixture of normals, and is trained with fresh noise on every pass. Where the noise
depends on the class, the class is one more input.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from idealobs.models._core.jax_cache import keep_compiled_code
from idealobs.models._core.jax_precision import jax_doubles

HIDDEN, NORMALS = 128, 4
BATCH, PASSES, MAX_STEPS = 256, 30, 20_000
STAGES, HELD_OUT = 20, 8000
LEARNING_RATE, WEIGHT_DECAY = 6e-3, 0.02

type Layers = list[tuple[Array, Array]]

keep_compiled_code()


class Ensemble(NamedTuple):
    """Noise-free `outputs` (background, channel), with t last, and how to add noise to them.

    `shared` (class, channel, channel) is a root of the noise covariance that all of them have.
    `own` (background, channel, draw), if any, holds independent normal draws of each one's further
    noise. Any unit-length blend of them is another such draw.
    """

    outputs: Any
    shared: Any
    own: Any = None


def log_density(layers: Layers, outputs: Array, hypothesis: Array | float) -> Array:
    """log p(t | u), up to a constant."""
    hidden = outputs.at[:, -1].set(hypothesis)
    for weights, bias in layers[:-1]:
        hidden = jax.nn.silu(hidden @ weights + bias)
    logits, means, spreads = jnp.split(hidden @ layers[-1][0] + layers[-1][1], 3, -1)
    variance = jax.nn.softplus(spreads) ** 2 + 1e-4
    misfit = (outputs[:, -1:] - means) ** 2 / variance + jnp.log(variance)
    return jax.nn.logsumexp(jax.nn.log_softmax(logits) - misfit / 2, -1)


@jax_doubles
def train(ensemble: Ensemble, rng: np.random.Generator) -> Layers:
    count, channels = ensemble.outputs.shape
    sizes = [channels, HIDDEN, HIDDEN, 3 * NORMALS]
    layers = [
        (rng.normal(0, scale / inputs**0.5, (inputs, size)), np.zeros(size))
        for inputs, size, scale in zip(sizes, sizes[1:], (1, 1, 0.1), strict=False)
    ]
    layers[0][0][-1] = 0  # the classes start alike, and stay so if their noise is the same
    arrays = jax.tree.map(lambda array: np.asarray(array, np.float32), (layers, ensemble))
    steps = min(PASSES * count // BATCH + 1000, MAX_STEPS)
    return _descend(*arrays, jax.random.key(rng.integers(2**31), impl="rbg"), steps)


def _loss(layers: Layers, ensemble: Ensemble, chosen: Array, key: Array) -> Array:
    first, second = jax.random.split(key)
    outputs = ensemble.outputs[chosen]
    z = jax.random.normal(first, outputs.shape, jnp.float32)
    if ensemble.own is None:
        return -log_density(layers, outputs + z @ ensemble.shared[0].T, 0).mean()
    blend = jax.random.normal(second, (len(chosen), ensemble.own.shape[-1]), jnp.float32)
    blend /= jnp.linalg.norm(blend, axis=1, keepdims=True)
    outputs += (ensemble.own[chosen] * blend[:, None]).sum(-1)
    return -jnp.stack(
        [log_density(layers, outputs + z @ ensemble.shared[h].T, h) for h in (0, 1)]
    ).mean()


@partial(jax.jit, static_argnames="steps")
def _descend(layers: Layers, ensemble: Ensemble, key: Array, steps: int) -> Layers:
    """Adam on all but the last backgrounds. The network that fits those best is the one kept."""
    schedule = optax.cosine_onecycle_schedule(steps, LEARNING_RATE, pct_start=0.1)
    optimiser = optax.adamw(schedule, weight_decay=WEIGHT_DECAY)
    held_out = min(len(ensemble.outputs) // 10 + 1, HELD_OUT)
    training, (key, fixed) = len(ensemble.outputs) - held_out, jax.random.split(key)

    def step(state: tuple[Layers, Any], key: Array) -> tuple[tuple[Layers, Any], None]:
        pick, draw = jax.random.split(key)
        chosen = jax.random.randint(pick, (BATCH,), 0, training)
        gradient = jax.grad(_loss)(state[0], ensemble, chosen, draw)
        updates, moments = optimiser.update(gradient, state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), None

    def stage(state: tuple[Layers, Any], key: Array) -> tuple[tuple[Layers, Any], Any]:
        state = jax.lax.scan(step, state, jax.random.split(key, steps // STAGES))[0]
        loss = _loss(state[0], ensemble, training + jnp.arange(HELD_OUT) % held_out, fixed)
        return state, (state[0], loss)

    start = layers, optimiser.init(layers)
    networks, losses = jax.lax.scan(stage, start, jax.random.split(key, STAGES))[1]
    return jax.tree.map(lambda array: array[jnp.nanargmin(losses)], networks)
