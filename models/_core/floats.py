"""Graphs in float64, whatever PyTensor's `floatX` is for the user's own models."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import pytensor


def in_float64[Function: Callable[..., Any]](function: Function) -> Function:
    """For every function that starts a graph or a `pm.Model` of its own, or compiles one.

    A model's `add` goes without it, and so follows the model that it is called in.
    """

    @wraps(function)
    def precise(*arguments: Any, **options: Any) -> Any:
        if pytensor.config.floatX == "float64":  # so threads within such a call set nothing
            return function(*arguments, **options)
        with pytensor.config.change_flags(floatX="float64"):
            return function(*arguments, **options)

    return precise  # type: ignore[return-value]
