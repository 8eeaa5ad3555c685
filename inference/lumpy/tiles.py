"""Vectors of 16 and tiles of 16 × 16 single-precision numbers, which numba keeps in registers.

numba vectorises only long loops, and these are short. LLVM maps the operations to whatever vector
instructions the processor has. An `array` is C-contiguous float32, and `at` indexes its leading
axes, without any check: what follows them must be a vector or a tile.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

SIDE = 16
_ROW = ir.VectorType(ir.FloatType(), SIDE)
_FUSED = ("contract",)


class _Registers(numba.types.Type):
    def __init__(self, name: str, llvm: ir.Type) -> None:
        super().__init__(name)
        self.llvm = llvm


@register_model(_Registers)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Registers) -> None:
        super().__init__(manager, kind, kind.llvm)


VECTOR, TILE = _Registers("vector", _ROW), _Registers("tile", ir.ArrayType(_ROW, SIDE))


def aligned(values: np.ndarray) -> np.ndarray:
    """A float32 copy that starts on a cache line; a vector that straddles two loads slowly."""
    space = np.empty(values.size + SIDE, np.float32)
    copy = space[-space.ctypes.data // 4 % SIDE :][: values.size].reshape(values.shape)
    copy[...] = values
    return copy


def tiled(matrices: np.ndarray) -> np.ndarray:
    """(..., row, column), in whole tiles, as (..., tile down, tile across, row, column)."""
    *leading, rows, _ = matrices.shape
    return aligned(matrices.reshape(*leading, rows // SIDE, SIDE, -1, SIDE).swapaxes(-2, -3))


class _Code:
    """Writes the instructions of one operation."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.kinds, self.values = (
            context,
            builder,
            signature.args,
            values,
        )

    def address(self, argument: int, offset: int = 0, of: ir.Type = _ROW) -> Any:
        """`offset` items past the place that this argument and the next one name."""
        kind, builder = self.kinds[argument], self.builder
        array = self.context.make_array(kind)(self.context, builder, self.values[argument])
        given = cgutils.unpack_tuple(builder, self.values[argument + 1]), self.kinds[argument + 1]
        at = [self.context.cast(builder, *index, numba.intp) for index in zip(*given, strict=True)]
        at += [cgutils.intp_t(0)] * (kind.ndim - len(at))
        first = cgutils.get_item_pointer(self.context, builder, kind, array, at)
        return builder.gep(builder.bitcast(first, of.as_pointer()), [cgutils.intp_t(offset)])

    def load(self, argument: int, row: int = 0) -> Any:
        return self.builder.load(self.address(argument, row), align=4)

    def spread(self, number: Any) -> Any:
        one = self.builder.insert_element(_ROW(ir.Undefined), number, cgutils.int32_t(0))
        return self.builder.shuffle_vector(one, one, ir.VectorType(cgutils.int32_t, SIDE)(None))

    def number(self, argument: int) -> Any:
        value, kind = self.values[argument], self.kinds[argument]
        return self.spread(self.context.cast(self.builder, value, kind, numba.float32))

    def entries(self, argument: int) -> list[Any]:
        places = (self.address(argument, k, ir.FloatType()) for k in range(SIDE))
        return [self.spread(self.builder.load(place)) for place in places]

    def rows(self, argument: int) -> list[Any]:
        value = self.values[argument]
        return (
            cgutils.unpack_tuple(self.builder, value) if self.kinds[argument] == TILE else [value]
        )

    def packed(self, rows: list[Any]) -> Any:
        return cgutils.pack_array(self.builder, rows) if len(rows) > 1 else rows[0]

    def times(self, one: Any, other: Any, plus: Any = None) -> Any:
        product = self.builder.fmul(one, other, flags=_FUSED)
        return product if plus is None else self.builder.fadd(product, plus, flags=_FUSED)

    def total(self, row: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _ROW])
        name = f"llvm.vector.reduce.fadd.v{SIDE}f32"
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, [ir.FloatType()(-0.0), row], fastmath=("fast",))

    def sum_of_products(self, ones: list[Any], others: list[Any]) -> Any:
        """In two halves, which the processor can work on side by side."""
        halves = [None, None]
        for k, (one, other) in enumerate(zip(ones, others, strict=True)):
            halves[k % 2] = self.times(one, other, halves[k % 2])
        return self.builder.fadd(*halves) if len(ones) > 1 else halves[0]


def _written(signature: Any, write: Callable[[_Code], Any]) -> Any:
    return signature, lambda *state: write(_Code(*state))


@intrinsic
def vector(typing: Any, array: Any, at: Any) -> Any:
    return _written(VECTOR(array, at), lambda code: code.load(0))


@intrinsic
def tile(typing: Any, array: Any, at: Any) -> Any:
    return _written(TILE(array, at), lambda c: c.packed([c.load(0, k) for k in range(SIDE)]))


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    def write(code: _Code) -> None:
        for k, row in enumerate(code.rows(2)):
            code.builder.store(row, code.address(0, k), align=4)

    return _written(numba.void(array, at, value), write)


@intrinsic
def plus(typing: Any, first: Any, number: Any, second: Any) -> Any:
    """first + number · second."""

    def write(code: _Code) -> Any:
        pairs = zip(code.rows(0), code.rows(2), strict=True)
        return code.packed([code.times(code.number(1), b, a) for a, b in pairs])

    return _written(first(first, number, second), write)


@intrinsic
def times(typing: Any, first: Any, second: Any) -> Any:
    """Entry by entry."""
    signature = first(first, second)
    return _written(signature, lambda c: c.packed([*map(c.times, c.rows(0), c.rows(1))]))


@intrinsic
def total(typing: Any, values: Any) -> Any:
    """Of a vector."""
    return _written(numba.float32(values), lambda code: code.total(code.values[0]))


@intrinsic
def dot(typing: Any, first: Any, second: Any) -> Any:
    """The total of `times`."""
    signature = numba.float32(first, second)
    return _written(signature, lambda c: c.total(c.sum_of_products(c.rows(0), c.rows(1))))


@intrinsic
def plus_outer(typing: Any, matrix: Any, number: Any, array: Any, at: Any, across: Any) -> Any:
    """matrix + number · array[at] ⊗ across."""

    def write(code: _Code) -> Any:
        scaled = code.times(code.number(1), code.values[4])
        pairs = zip(code.entries(2), code.rows(0), strict=True)
        return code.packed([code.times(entry, scaled, row) for entry, row in pairs])

    return _written(TILE(matrix, number, array, at, across), write)


@intrinsic
def through(typing: Any, array: Any, at: Any, matrix: Any) -> Any:
    """array[at] @ matrix."""
    return _written(VECTOR(array, at, matrix), lambda c: c.sum_of_products(c.entries(0), c.rows(2)))
