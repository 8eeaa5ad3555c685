"""Our PyTensor operations in JAX: a JAX function of one vector, and a linear map as a matrix."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from idealobs.models._core.jax_precision import jax_doubles, jax_funcify
from idealobs.models._core.ops import LinearOp, RowOp


class JaxOp(RowOp):
    """With `in_numpy`, the function also takes rows in NumPy, which then compile nothing."""

    @jax_doubles
    def __init__(self, one: Callable[..., Any], length: int, in_numpy: bool = False) -> None:
        def transposed(x: jax.Array, cotangent: jax.Array) -> jax.Array:
            return jax.vjp(one, x)[1](cotangent)[0]

        self.one, shape = one, jax.eval_shape(one, jnp.zeros(length)).shape
        rows, gradients = (jax_doubles(jax.jit(jax.vmap(f))) for f in (one, transposed))
        super().__init__(one if in_numpy else rows, (1,), shape, gradients)


@jax_funcify.register(JaxOp)
def _in_jax(op: JaxOp, **options: Any) -> Callable[..., Any]:
    return jnp.vectorize(op.one, signature=f"(q)->({','.join('abc'[: len(op.shape)])})")


@jax_funcify.register(LinearOp)
def _as_matrix(op: LinearOp, **options: Any) -> Callable[..., Any]:
    matrix = op.matrix
    return lambda x: jnp.tensordot(x, matrix, len(op.size))
