"""A PyTensor operation that is ordinary array code, called on all the cases at once."""

from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor import TensorVariable

MAX_DENSE = 2**22  # entries in the matrix that stands for a linear map in JAX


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


class LinearOp(RowOp):
    """A linear function from arrays of that `size` to ones of that `shape`, with its adjoint."""

    def __init__(
        self,
        forward: Callable[..., Any],
        adjoint: Callable[..., Any],
        size: tuple[int, ...],
        shape: tuple[int, ...],
    ) -> None:
        super().__init__(forward, (len(size),), shape)
        self.adjoint, self.size = adjoint, size

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[TensorVariable]:
        return [linear_map(self.adjoint, self.function, cotangents[0], self.shape, self.size)]

    @cached_property
    def matrix(self) -> np.ndarray:
        """Of shape (*size, *shape)."""
        inputs, outputs = int(np.prod(self.size)), int(np.prod(self.shape))
        if inputs * outputs > MAX_DENSE:
            raise NotImplementedError(
                f"a linear operator from {inputs:,} numbers to {outputs:,} is too large for JAX, "
                f"where its matrix may have {MAX_DENSE:,} entries; use FieldEvidence or pm.sample"
            )
        if inputs <= outputs:
            rows = self.function(np.eye(inputs).reshape(-1, *self.size))
        else:
            rows = self.adjoint(np.eye(outputs).reshape(-1, *self.shape)).reshape(outputs, -1).T
        return np.reshape(rows, self.size + self.shape).astype(float)


def linear_map(
    forward: Callable[..., Any],
    adjoint: Callable[..., Any],
    x: TensorVariable,
    size: tuple[int, ...],
    shape: tuple[int, ...],
) -> TensorVariable:
    """`forward` of x, whose last axes have that `size`. Both functions take stacks."""
    sized = pt.specify_shape(x, (*[None] * (x.ndim - len(size)), *size))
    return LinearOp(forward, adjoint, tuple(size), tuple(shape))(sized)


def _translate_on_demand(backend: str) -> None:
    """A backend takes long to import, so it learns of these operations when it first meets one."""

    @node_rewriter([RowOp])
    def load(fgraph: Any, node: Apply) -> None:
        import_module(f"idealobs.models._core.{backend}_op")

    optdb.register(f"idealobs_{backend}_ops", in2out(load), backend, position=100)


_translate_on_demand("jax")
_translate_on_demand("numba")
