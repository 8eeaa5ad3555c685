"""A classifier of a few features: the best linear one, and a dense network that corrects it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from idealobs.observers.learned.blending import balanced, calibration, log_losses

RIDGES = np.geomspace(1e-9, 10, 31)  # for each case
NETWORK_CASES = 1000  # with fewer, there is no network
WIDTHS = (32, 128)
BATCH, STAGES, STAGE_STEPS, PATIENCE = 128, 20, 150, 4
LEARNING_RATE, WEIGHT_DECAY = 4e-3, 0.1
CLIP = 8  # SDs, beyond which the network sees no change in a feature

type Layers = list[list[np.ndarray]]


class Examples(NamedTuple):
    """`targets` are the labels, or each case's chance of H1 had its background been known."""

    features: np.ndarray
    truth: np.ndarray
    targets: np.ndarray


class Classifier(NamedTuple):
    """The first column of `mixing` gives the linear log LR, and all give the network's inputs."""

    centre: np.ndarray
    mixing: np.ndarray
    constant: float
    layers: Layers | None = None

    def mixed(self, features: np.ndarray) -> np.ndarray:
        mixed = (features - self.centre) @ self.mixing
        mixed[:, 0] += self.constant
        return mixed

    def __call__(self, features: np.ndarray) -> np.ndarray:
        mixed = self.mixed(features)
        return mixed[:, 0] if self.layers is None else _logits(self.layers, mixed, np)


def linear_classifier(examples: Examples) -> Classifier:
    """Ridge regression, whose ridge and scale come from leaving out each case in turn."""
    features, truth, targets = examples
    centre, sd = features.mean(0), features.std(0)
    scale = np.divide(1, sd, np.zeros_like(sd), where=sd > 1e-12 * abs(centre))
    left, singular, right = np.linalg.svd((features - centre) * scale, full_matrices=False)
    wanted = targets - targets.mean()
    kept = singular**2 / (singular**2 + len(truth) * RIDGES[:, None])
    leverage, fitted = kept @ np.square(left).T, (kept * (wanted @ left)) @ left.T
    left_out = (fitted - leverage * wanted) / (1 - leverage)
    best = np.square(left_out - wanted).sum(1).argmin()
    template = (singular * (wanted @ left) / (singular**2 + len(truth) * RIDGES[best])) @ right
    blend = calibration(left_out[best, :, None], truth, targets)[0]
    # Nearly white inputs, in which a direction that hardly varies is not magnified without limit.
    white = right.T / np.sqrt(singular**2 / len(truth) + 1e-8)
    mixing = scale[:, None] * np.c_[template * blend.weights, white]
    return Classifier(centre, mixing, blend.constant)


def corrected(
    linear: Classifier,
    training: Examples,
    validation: Examples,
    effort: float,
    rng: np.random.Generator,
    watch: Callable[[int, Classifier], object],
) -> Classifier:
    """With the network, of any width and at any stage, that does best on `validation`, if one beats
    the linear start. `watch` is told of each stage and the cases that it has seen."""

    def loss(classifier: Classifier) -> float:
        logits = classifier(validation.features)
        return balanced(validation.truth) @ log_losses(logits, validation.targets)

    best, least, seen = linear, loss(linear), 0
    if len(training.truth) < NETWORK_CASES:
        return best
    arrays = linear.mixed(training.features), training.targets, balanced(training.truth)
    stages = max(round(STAGES * effort**0.5), 2)
    steps = int(np.clip(2 * len(training.truth) // BATCH, 20, STAGE_STEPS))
    for width in WIDTHS:
        layers = _initial([arrays[0].shape[1], width, width, 1], rng)
        state, own, waited = (layers, _optimiser(1).init(layers)), np.inf, 0
        for stage in range(stages):
            picks = rng.integers(len(training.truth), size=(steps, BATCH))
            batches = [array[picks].astype(np.float32) for array in arrays]
            state = _stage(state, batches, np.float32(1 - stage / stages))
            now, seen = linear._replace(layers=jax.device_get(state[0])), seen + picks.size
            value = loss(now)
            own, waited = min(own, value), 0 if value < own else waited + 1
            if value < least:
                best, least = now, value
            watch(seen, best)
            if waited >= PATIENCE:
                break
    return best


def _initial(sizes: list[int], rng: np.random.Generator) -> Layers:
    scales = zip(sizes, sizes[1:], (0.5, 1, 0), strict=False)
    return [
        [rng.normal(0, scale / inputs**0.5, (inputs, size)).astype("f4"), np.zeros(size, "f4")]
        for inputs, size, scale in scales
    ]


def _logits(layers: Layers, mixed: Any, xp: Any) -> Any:
    hidden = xp.clip(mixed, -CLIP, CLIP)
    for weights, bias in layers[:-1]:
        hidden = hidden @ weights + bias
        hidden = hidden * (1 + xp.tanh(hidden / 2)) / 2
    return mixed[:, 0] + (hidden @ layers[-1][0] + layers[-1][1])[:, 0]


def _optimiser(pace: Any) -> optax.GradientTransformation:
    return optax.adamw(LEARNING_RATE * pace, weight_decay=WEIGHT_DECAY)


@jax.jit
def _stage(state: Any, batches: list[np.ndarray], pace: Any) -> Any:
    def loss(layers: Layers, mixed: Any, targets: Any, share: Any) -> Any:
        logits = _logits(layers, mixed, jnp)
        return (share * optax.sigmoid_binary_cross_entropy(logits, targets)).mean()

    def step(state: Any, batch: Any) -> tuple[Any, None]:
        updates, moments = update(jax.grad(loss)(state[0], *batch), state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), None

    update = _optimiser(pace).update
    return jax.lax.scan(step, state, batches)[0]
