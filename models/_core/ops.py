"""A PyTensor operation that is ordinary array code, called on all the cases at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import TensorVariable


def in_rows(
    function: Callable[..., Any], arrays: list[np.ndarray], ndims: tuple[int, ...], batch: Any = ()
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Call a function of stacks. The arrays' axes before their last `ndims` broadcast to
    `batch`."""
    splits = [
        (a.shape[: a.ndim - n], a.shape[a.ndim - n :]) for a, n in zip(arrays, ndims, strict=True)
    ]
    batch = np.broadcast_shapes(tuple(batch), *(leading for leading, _ in splits))
    rows = [
        np.broadcast_to(array, batch + core).reshape(-1, *core)
        for array, (_, core) in zip(arrays, splits, strict=True)
    ]
    result, count = np.asarray(function(*rows), float), len(rows[0])
    if count > 1 and result.shape[:1] != (count,):
        raise ValueError(f"a function gave shape {result.shape} for {count} rows, not one to a row")
    return result, batch


class RowOp(Op):
    """`function` takes stacks of arrays with `ndims` axes each, and gives a stack of that `shape`.

    `transposed(x, cotangent)`, also on stacks, is the gradient in a single input.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        ndims: tuple[int, ...],
        shape: tuple[int, ...],
        transposed: Callable[..., Any] | None = None,
    ) -> None:
        self.function, self.ndims, self.shape, self.transposed = function, ndims, shape, transposed

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(value) for value in inputs]
        batch = max(tensor.ndim - n for tensor, n in zip(tensors, self.ndims, strict=True))
        return Apply(self, tensors, [pt.tensor(shape=(None,) * batch + self.shape)])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[Any]) -> None:
        result, batch = in_rows(self.function, inputs, self.ndims)
        if result.size != np.prod(batch + self.shape):
            raise ValueError(
                f"a function must give shape {self.shape} for each row, not {result.shape[1:]}"
            )
        outputs[0][0] = result.reshape(batch + self.shape)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[TensorVariable]:
        if self.transposed is None:
            return [grad_not_implemented(self, k, value) for k, value in enumerate(inputs)]
        shape = inputs[0].type.shape[inputs[0].ndim - self.ndims[0] :]
        return [RowOp(self.transposed, (*self.ndims, len(self.shape)), shape)(*inputs, *cotangents)]


_vectorize_node.register(RowOp, lambda op, node, *batches: op.make_node(*batches))


def linear_map(
    forward: Callable[..., Any],
    adjoint: Callable[..., Any],
    x: TensorVariable,
    size: tuple[int, ...],
    shape: tuple[int, ...],
) -> TensorVariable:
    """A linear function of images of that `size`, whose gradient is its adjoint."""
    sized = pt.specify_shape(x, (None,) * (x.ndim - 2) + size)
    return RowOp(forward, (2,), shape, lambda _, cotangent: adjoint(cotangent))(sized)
