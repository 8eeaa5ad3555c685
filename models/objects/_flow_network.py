"""A masked autoregressive flow: two affine layers, and then two of rational quadratic splines.

Its weights are laid out as FlowJAX lays out the same flow's, and a test holds the two equal. Here
the layers are plain arithmetic on (..., variable), in NumPy or JAX. So draws and densities compile
nothing, and the Hessian that the ideal observer needs compiles several times sooner.
"""

from collections.abc import Callable, Iterator
from functools import cache
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np

WIDTH, REPEATS = 32, 2  # hidden units in a layer, and layers of each kind
BINS, REACH = 9, 4.0  # of a spline, which is the identity beyond ± that
LEAST_BIN, LEAST_SLOPE, LEAST_SCALE = 1e-3, 1e-3, 1e-2


def _positive(raw: Any, least: float) -> Any:
    """1 where `raw` is 0."""
    return least + raw.__array_namespace__().logaddexp(raw + np.log(np.expm1(1 - least)), 0)


def _affine(x: Any, numbers: Any, back: bool) -> tuple[Any, Any]:
    shift, scale = numbers[..., 0], _positive(numbers[..., 1], LEAST_SCALE)
    return (x - shift) / scale if back else x * scale + shift, scale


def _spline(x: Any, numbers: Any, back: bool) -> tuple[Any, Any]:
    """Durkan and others' monotone spline. `numbers` gives the bins' widths, heights and slopes."""
    xp = numbers.__array_namespace__()
    raw = numbers[..., : 2 * BINS].reshape(*numbers.shape[:-1], 2, BINS)
    sizes = xp.exp(raw - raw.max(-1, keepdims=True))
    sizes = LEAST_BIN + (2 * REACH - BINS * LEAST_BIN) * sizes / sizes.sum(-1, keepdims=True)
    inside = abs(x) <= REACH
    at = xp.where(inside, x, 0) + REACH
    ends = sizes[..., int(back), :] @ np.triu(np.ones((BINS, BINS - 1)))
    offset = np.arange(BINS) - (ends < at[..., None]).sum(-1, keepdims=True)
    starts, spans = (
        xp.where(own[..., None, :], sizes, 0).sum(-1) for own in (offset < 0, offset == 0)
    )
    left, right = (
        _positive(xp.where(offset == 0, numbers[..., k : k + BINS], 0).sum(-1), LEAST_SLOPE)
        for k in (2 * BINS, 2 * BINS + 1)
    )
    mean = spans[..., 1] / spans[..., 0]
    bend, t = left + right - 2 * mean, (at - starts[..., int(back)]) / spans[..., int(back)]
    if back:
        b = left - t * bend
        t = 2 * mean * t / (b + xp.sqrt(b * b + 4 * (mean - b) * mean * t))
    under = mean + bend * t * (1 - t)
    share = t if back else t * (mean * t + left * (1 - t)) / under
    y = starts[..., 1 - back] + spans[..., 1 - back] * share - REACH
    slope = (mean / under) ** 2 * (left + t * (2 * (mean - left) + bend * t))
    return xp.where(inside, y, x), xp.where(inside, slope, 1)


KINDS = (_spline, 3 * BINS + 1), (_affine, 2)  # in the weights' order, each with its numbers


class Layer(NamedTuple):
    """`transform(x, numbers, back)` gives each variable's image, and the forward slope."""

    transform: Callable[..., tuple[Any, Any]]
    arrays: tuple[Any, ...]
    order: np.ndarray

    def numbers(self, x: Any) -> Any:
        """(..., variable, number): each variable's depend only on those before it."""
        first, first_bias, second, second_bias = self.arrays
        hidden = x @ first.T + first_bias
        hidden = hidden * (1 + hidden.__array_namespace__().tanh(hidden / 2)) / 2  # SiLU
        return (hidden @ second.T + second_bias).reshape(*x.shape, -1)


def _shapes(size: int) -> Iterator[tuple[tuple[int, ...], int]]:
    """Of each array among the weights, with the number of inputs that it serves."""
    for _, count in KINDS:
        yield from (((REPEATS, WIDTH, size), size), ((REPEATS, WIDTH), size))
        yield from (((REPEATS, size * count, WIDTH), WIDTH), ((REPEATS, size * count), WIDTH))


def initial_weights(size: int, rng: np.random.Generator) -> np.ndarray:
    parts = (rng.uniform(-1, 1, prod(shape)) / inputs**0.5 for shape, inputs in _shapes(size))
    return np.concatenate([*parts])


@cache
def _order(size: int, seed: int, kind: int, repeat: int) -> np.ndarray:
    """Of the variables, after a layer."""
    if size <= 2:
        return np.arange(size)[::-1]
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        key = jax.random.split(jax.random.split(jax.random.key(seed))[kind], REPEATS)[repeat]
        return np.asarray(jax.random.permutation(jax.random.split(key)[1], size))


def layers(weights: Any, size: int, seed: int) -> list[Layer]:
    """In turn, from x to the standard normal."""
    shapes = [shape for shape, _ in _shapes(size)]
    ends = np.cumsum([0, *map(prod, shapes)])
    if ends[-1] != len(weights):
        raise ValueError(f"the flow has {ends[-1]} weights, not {len(weights)}")
    arrays = [weights[ends[k] : ends[k + 1]].reshape(shape) for k, shape in enumerate(shapes)]
    ranks, variables, found = np.arange(WIDTH) % max(size - 1, 1), np.arange(size), []
    for kind, (transform, count) in reversed([*enumerate(KINDS)]):
        for repeat in range(REPEATS):
            first, first_bias, second, second_bias = (a[repeat] for a in arrays[4 * kind :][:4])
            first = first * (ranks[:, None] >= variables)
            second = second * (variables.repeat(count)[:, None] > ranks)
            own = first, first_bias, second, second_bias
            found.append(Layer(transform, own, _order(size, seed, kind, repeat)))
    return found


def log_density(flow: list[Layer], x: Any) -> Any:
    xp, slopes = x.__array_namespace__(), 1
    for layer in flow:
        x, slope = layer.transform(x, layer.numbers(x), False)
        x, slopes = x @ np.eye(len(layer.order))[:, layer.order], slopes * slope
    return (xp.log(slopes) - x * x / 2 - np.log(2 * np.pi) / 2).sum(-1)


def from_normals(flow: list[Layer], z: np.ndarray) -> np.ndarray:
    for layer in reversed(flow):
        target = z = z[..., np.argsort(layer.order)]
        for _ in layer.order:  # each pass settles one more variable
            z = layer.transform(target, layer.numbers(z), True)[0]
    return z
