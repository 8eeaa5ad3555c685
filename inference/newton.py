"""Newton's method on a batch of problems, with the batch along the last axis."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from idealobs.inference.algebra import dot, invert

BOLD_STEPS = 20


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


def maximise(
    expand: Callable[[Array], tuple[Array, ...]], start: Array, within: float, max_steps: int
) -> Peak:
    """Climb from `start` (d, batch) until the value is expected to be `within` of its maximum.

    `expand(x)` gives the value, gradient and Hessian. A problem stops as soon as it has converged,
    so its result does not depend on the others in the batch.
    """

    def advance(state: tuple[int, _Point]) -> tuple[int, _Point]:
        count, old = state
        value, gradient, hessian = expand(old.x + old.step)
        covariance, pivots = invert(-hessian)
        step = dot(covariance, gradient)
        new = _Point(old.x + old.step, value, step, dot(step, gradient) / 2, covariance, pivots)
        # A full step along a narrow curved ridge falls off it, and the next one climbs back. So a
        # fall is accepted, early on, if the peak that it predicts agrees with the last prediction.
        drift = abs(new.value + new.gain - old.value - old.gain)
        on_course = (drift < old.gain / 2 + within) & (count < BOLD_STEPS)
        accept = (new.value > old.value) | on_course
        accept &= jnp.isfinite(new.gain) & ~(old.gain < within)
        shorter = old._replace(step=jnp.where(old.gain < within, old.step, old.step / 4))
        return count + 1, jax.tree.map(lambda a, b: jnp.where(accept, a, b), new, shorter)

    def unfinished(state: tuple[int, _Point]) -> Array:
        count, point = state
        return (count < max_steps) & ((count == 0) | (jnp.isfinite(point.gain) & (point.gain >= within)).any())

    endless, blank = jnp.full(start.shape[1:], jnp.inf), jnp.full(start.shape, jnp.nan)
    first = _Point(start, -endless, jnp.zeros_like(start), endless, blank[:, None] * blank, blank)
    _, last = jax.lax.while_loop(unfinished, advance, (0, jax.tree.map(_float64, first)))
    converged = last.gain < within
    return Peak(last.x + last.step, last.value + last.gain, last.covariance, last.pivots, converged)


def _float64(array: Array) -> Array:
    return array.astype(jnp.float64)
