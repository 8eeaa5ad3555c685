"""Linear algebra on many tiny matrices at once.

The matrix axes come first and the batch axes last, so every step is an element-wise operation on
long contiguous rows. LAPACK, called once for each 2 × 2 matrix, is far slower.
"""

import jax
import jax.numpy as jnp
from jax import Array

UNROLL = 8


def dot(a: Array, b: Array) -> Array:
    """Contract the first axis of `a` with that of `b`. The rest broadcast from the right."""
    if len(a) > UNROLL:
        return jax.vmap(jnp.multiply)(a, b).sum(0)
    return sum((a[k] * b[k] for k in range(1, len(a))), a[0] * b[0])


def outer(a: Array, b: Array) -> Array:
    return a[:, None] * b[None]


def invert(matrix: Array) -> tuple[Array, Array]:
    """The inverse of a symmetric matrix (d, d, ...), and its pivots (d, ...), by sweeping.

    A negative pivot is returned as it is but used as if positive. That inverts a nearby positive
    definite matrix, so Newton's step still points uphill.
    """
    size = len(matrix)
    index = jnp.arange(size).reshape(-1, *[1] * (matrix.ndim - 2))

    def sweep(swept: Array, k: Array | int) -> tuple[Array, Array]:
        row, pivot = jnp.where(index == k, -1, swept[k]), swept[k, k]
        crossed = (index == k)[:, None] | (index == k)[None]
        return jnp.where(crossed, 0, swept) - outer(row, row) / abs(pivot), pivot

    if size > UNROLL:
        matrix, stacked = jax.lax.scan(sweep, matrix, jnp.arange(size))
        return -matrix, stacked
    pivots = []
    for k in range(size):
        matrix, pivot = sweep(matrix, k)
        pivots.append(pivot)
    return -matrix, jnp.stack(pivots)


def cholesky_columns(matrix: Array) -> Array:
    """`columns[k]` is column k of the lower Cholesky factor. The matrix may be singular."""
    columns = []
    for k in range(len(matrix)):
        columns.append(jnp.where(matrix[k, k] > 0, matrix[k] * jax.lax.rsqrt(matrix[k, k]), 0))
        matrix = matrix - outer(columns[-1], columns[-1])
    return jnp.stack(columns)
