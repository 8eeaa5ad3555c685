"""A small convolutional network that corrects a linear estimate of the noise.

It works on blocks of 2 × 2 cells. A layer shows each block a few channels of its eight neighbours,
and then applies a gated dense network to it, so nearly all the work is in plain matrix products.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from optax.contrib import MuonDimensionNumbers, muon
from scipy import fft

STEM, INPUTS = 6, 3  # cells along a side, and images, that the first layer sees
LEARNING_RATE, BIAS_LEARNING_RATE = 0.01, 0.003
MATRICES = ("stem", "shared", "widen", "narrow")
CELLS_AT_ONCE = 2**15

type Weights = dict[str, Any]


class Size(NamedTuple):
    """Each of the `layers` has `channels`, shows a quarter of them to its neighbours, and has
    as many gated units."""

    channels: int
    layers: int

    def products(self) -> int:
        """The multiplications for one cell."""
        return self.channels * (INPUTS * STEM**2 + self.layers * self.channels * 31 // 4) // 4


def initial(size: Size, shape: tuple[int, ...], rng: np.random.Generator) -> Weights:
    """Its correction is 0."""
    (channels, layers), shared = size, size.channels // 4

    def normal(*shape: int) -> np.ndarray:
        return rng.normal(0, shape[-2] ** -0.5, shape)

    weights = {
        "stem": normal(INPUTS * STEM**2, channels),
        "place": np.zeros((*(-(-side // 2) for side in shape), channels)),
        "shared": normal(layers, channels, shared),
        "widen": normal(layers, channels + 9 * shared, 2 * channels),
        "bias": np.zeros((layers, 2 * channels)),
        "narrow": normal(layers, channels, channels) / 2,
        "out": np.zeros((channels, 4)),
    }
    return {name: array.astype(np.float32) for name, array in weights.items()}


@jax.jit
def _network(weights: Weights, inputs: Array) -> Array:
    (cases, height, width, _), (rows, columns, channels) = inputs.shape, weights["place"].shape
    margins = [(STEM // 2 - 1, STEM // 2 - 1 + side % 2) for side in (height, width)]
    stem = weights["stem"].reshape(STEM, STEM, -1, channels)
    hidden = weights["place"] + jax.lax.conv_general_dilated(
        inputs, stem, (2, 2), margins, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    for layer in range(len(weights["bias"])):
        shared = jnp.pad(hidden @ weights["shared"][layer], ((0, 0), (1, 1), (1, 1), (0, 0)))
        around = [shared[:, i : i + rows, j : j + columns] for i in range(3) for j in range(3)]
        wide = jnp.concatenate([hidden, *around], -1) @ weights["widen"][layer]
        gates, values = jnp.split(wide + weights["bias"][layer], 2, -1)
        hidden += jax.nn.silu(gates) * values @ weights["narrow"][layer]
    blocks = (hidden @ weights["out"]).reshape(cases, rows, columns, 2, 2).swapaxes(2, 3)
    return 0.3 * blocks.reshape(cases, 2 * rows, 2 * columns)[:, :height, :width]


def correction(weights: Weights, inputs: np.ndarray) -> np.ndarray:
    """For (case, row, column, input), in batches of one size, so that it is compiled once."""
    count, batch = len(inputs), max(CELLS_AT_ONCE // inputs[0, ..., 0].size, 1)
    padded = np.pad(inputs, [(0, -count % batch), *[(0, 0)] * 3])
    weights = jax.device_put(weights)
    parts = [_network(weights, part) for part in np.split(padded, len(padded) // batch)]
    return np.concatenate(jax.device_get(parts))[:count]


def _optimiser(weights: Weights) -> optax.GradientTransformation:
    axes = {
        name: MuonDimensionNumbers(array.ndim - 2, array.ndim - 1) if name in MATRICES else None
        for name, array in weights.items()
    }
    return optax.chain(
        optax.clip_by_global_norm(1.0),
        muon(
            LEARNING_RATE,
            adam_learning_rate=BIAS_LEARNING_RATE,
            muon_weight_dimension_numbers=axes,
        ),
    )


def start(weights: Weights) -> tuple[Weights, Any]:
    return weights, jax.jit(_optimiser(weights).init)(weights)


@jax.jit
def descend(
    state: tuple[Weights, Any], inputs: Array, wanted: Array, paces: Array, emphasis: Array
) -> tuple[Weights, Any]:
    """One step for each of the batches along the first axis, at its share `paces` of the learning
    rate. The loss is the squared error in each cosine mode, times its `emphasis`."""
    rows, columns = (fft.dct(np.eye(n, dtype="f4"), norm="ortho", axis=0) for n in emphasis.shape)
    optimiser = _optimiser(state[0])

    def loss(weights: Weights, inputs: Array, wanted: Array) -> Array:
        errors = rows @ (_network(weights, inputs) - wanted) @ columns.T
        return (emphasis * errors**2).sum() / len(errors)

    def step(state: tuple[Weights, Any], batch: tuple[Array, ...]) -> tuple[Any, None]:
        (weights, moments), (inputs, wanted, pace) = state, batch
        updates, moments = optimiser.update(
            jax.grad(loss)(weights, inputs, wanted), moments, weights
        )
        return (jax.tree.map(lambda w, u: w + pace * u, weights, updates), moments), None

    return jax.lax.scan(step, state, (inputs, wanted, paces))[0]
