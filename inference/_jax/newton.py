"""Newton's method on a batch of problems, with the batch along the last axis."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from idealobs.inference._jax.small_matrices import dot, invert, outer

PATIENCE = 3
ROUNDING = 0.1  # a converged point may look this much lower than its predecessor


class Peak(NamedTuple):
    """`x` is the estimated maximum, and `covariance` the inverse of the negative Hessian there."""

    x: Array
    value: Array
    covariance: Array
    pivots: Array
    converged: Array


class _Point(NamedTuple):
    x: Array
    value: Array
    step: Array
    gain: Array  # what the quadratic model expects of the step
    covariance: Array
    pivots: Array


class _Search(NamedTuple):
    steps: Array | int
    best: _Point
    trial: Array
    length: Array  # the fraction of the best point's step that is being tried
    failures: Array


def taylor(function: Callable[..., Array], order: int) -> Callable[..., tuple[Array, ...]]:
    """A batched function giving the value and the first `order` derivatives in x."""

    def derivatives(x: Array, *rest: Any, order: int = order) -> tuple[Array, ...]:
        if order == 0:
            return (function(x, *rest),)

        def along(v: Array) -> Any:
            return jax.jvp(lambda x: derivatives(x, *rest, order=order - 1), (x,), (v,))

        lower, slopes = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(x)))
        return (*lower, slopes[-1])

    return jax.vmap(derivatives, in_axes=-1, out_axes=-1)


def second_order(function: Callable[..., Array]) -> Callable[..., tuple[Array, ...]]:
    """As `taylor` of order 2, but in reverse mode for many variables, and with data in rows."""

    def expand(x: Array, *data: Array) -> tuple[Array, ...]:
        def slope(x: Array) -> tuple[Array, tuple[Array, Array]]:
            value, gradient = jax.value_and_grad(function)(x, *data)
            return gradient, (value, gradient)

        hessian, lower = jax.jacfwd(slope, has_aux=True)(x)
        return *lower, hessian

    return lambda x, *data: jax.vmap(expand, (-1, *[0] * len(data)), -1)(x, *data)


def maximise(
    expand: Callable[[Array], tuple[Array, ...]], start: Array, within: float, max_steps: int
) -> Peak:
    """Climb from `start` (d, batch) until the value is expected to be `within` of its maximum.

    `expand(x)` gives the value, gradient and Hessian. A problem stops as soon as it has converged,
    so its result does not depend on the others in the batch.
    """

    def advance(state: _Search) -> _Search:
        best = state.best
        value, gradient, hessian = expand(state.trial)
        covariance, pivots = invert(-hessian)
        step = dot(covariance, gradient)
        new = _Point(state.trial, value, step, dot(step, gradient) / 2, covariance, pivots)
        usable = jnp.isfinite(new.value + new.gain) & (best.gain >= within)
        needed = jnp.where(new.gain < within, -ROUNDING, state.length * best.gain / 100)
        accept = usable & ((state.steps == 0) | (new.value > best.value + needed))
        # A full step along a narrow curved ridge falls off it, and the next ones climb back
        # higher up. So a step is shortened only after a few more have failed to redeem it.
        persist = usable & ~accept & (state.failures < PATIENCE)
        best = jax.tree.map(lambda a, b: jnp.where(accept, a, b), new, best)
        length = jnp.where(accept, 1, jnp.where(persist, state.length, state.length / 4))
        trial = jnp.where(persist, new.x + new.step, best.x + length * best.step)
        return _Search(state.steps + 1, best, trial, length, persist * (state.failures + 1))

    def unfinished(state: _Search) -> Array:
        climbing = jnp.isfinite(state.best.gain) & (state.best.gain >= within)
        return (state.steps == 0) | ((state.steps < max_steps) & climbing.any())

    zeros, nowhere = jnp.zeros(start.shape[1:]), jnp.zeros(start.shape)
    first = _Point(start, zeros, nowhere, zeros + jnp.inf, outer(nowhere, nowhere), nowhere)
    best = jax.lax.while_loop(unfinished, advance, _Search(0, first, start, zeros, zeros)).best
    converged = best.gain < within
    return Peak(best.x + best.step, best.value + best.gain, best.covariance, best.pivots, converged)
