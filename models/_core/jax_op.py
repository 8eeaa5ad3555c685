"""A JAX function of one vector, as a PyTensor operation that stays JAX when a model is compiled."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from idealobs.models._core.jax_precision import jax_doubles, jax_funcify
from idealobs.models._core.ops import RowOp


class JaxOp(RowOp):
    @jax_doubles
    def __init__(self, one: Callable[..., Any], length: int) -> None:
        def transposed(x: jax.Array, cotangent: jax.Array) -> jax.Array:
            return jax.vjp(one, x)[1](cotangent)[0]

        self.one, shape = one, jax.eval_shape(one, jnp.zeros(length)).shape
        rows, gradients = (jax_doubles(jax.jit(jax.vmap(f))) for f in (one, transposed))
        super().__init__(rows, (1,), shape, gradients)


@jax_funcify.register(JaxOp)
def _in_jax(op: JaxOp, **options: Any) -> Callable[..., Any]:
    return jnp.vectorize(op.one, signature=f"(q)->({','.join('abc'[: len(op.shape)])})")
