"""A JAX function of one vector, as a PyTensor operation that stays JAX when a model is compiled."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from pytensor.link.jax.dispatch import jax_funcify

from idealobs.models.row_op import RowOp

jax.config.update("jax_enable_x64", True)


class JaxOp(RowOp):
    def __init__(self, one: Callable[..., Any], length: int) -> None:
        def transposed(x: jax.Array, cotangent: jax.Array) -> jax.Array:
            return jax.vjp(one, x)[1](cotangent)[0]

        self.one, shape = one, jax.eval_shape(one, jnp.zeros(length)).shape
        super().__init__(jax.jit(jax.vmap(one)), (1,), shape, jax.jit(jax.vmap(transposed)))


@jax_funcify.register(JaxOp)
def _in_jax(op: JaxOp, **options: Any) -> Callable[..., Any]:
    return jnp.vectorize(op.one, signature=f"(q)->({','.join('abc'[: len(op.shape)])})")
