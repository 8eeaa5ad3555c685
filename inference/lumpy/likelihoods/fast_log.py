"""A logarithm that LLVM can vectorise. The C library's is called once for each pixel."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

ROOT_HALF_BITS = int(np.float64(np.sqrt(0.5)).view(np.int64))


@intrinsic
def _reinterpret(typing_context: Any, value: Any) -> Any:
    """The bits of a float64 as an int64, or the reverse."""
    other = numba.int64 if value == numba.float64 else numba.float64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(other))

    return other(value), generate


@numba.njit(inline="always")
def fast_log(x: float) -> float:
    """log x to 1e-13, for a positive normal number: x = 2^e · m with m in [√½, √2)."""
    bits = _reinterpret(x)
    exponent = (bits - ROOT_HALF_BITS) >> 52
    m = _reinterpret(bits - (exponent << 52))
    z = (m - 1) / (m + 1)
    w = z * z
    series = 2 / 9 + w * (2 / 11 + w * (2 / 13 + w * (2 / 15)))
    series = 2 + w * (2 / 3 + w * (2 / 5 + w * (2 / 7 + w * series)))
    return np.int32(exponent) * np.log(2.0) + z * series
