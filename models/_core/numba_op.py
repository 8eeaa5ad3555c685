"""Our PyTensor operations under PyMC's default backend, numba."""

import warnings
from typing import Any

from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify

from idealobs.models._core.ops import RowOp


@numba_funcify.register(RowOp)
def _by_calling_python(op: RowOp, node: Any, **options: Any) -> Any:
    """PyTensor warns of such a call as slow, but this one hands whole arrays to compiled code."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return generate_fallback_impl(op, node, **options)
