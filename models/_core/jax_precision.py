"""JAX in double precision for our own calls, leaving the user's own JAX code as it was."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from sys import modules
from typing import Any

import jax
import pytensor
from pytensor.graph import FunctionGraph

DISPATCH = "pytensor.link.jax.dispatch"


def jax_doubles[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """JAX keeps the setting for each thread, so it goes around the call that uses JAX."""

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with jax.enable_x64(True):
            return function(*arguments, **options)

    return call


on_device = jax_doubles(jax.device_put)


def _pytensor_translator() -> Any:
    """PyTensor sets JAX's precision for the whole program when its JAX backend loads.

    If we load it, that is put off until the user's own PyMC code needs the backend, and so would
    have loaded it anyway.
    """
    if DISPATCH in modules:
        return modules[DISPATCH].jax_funcify
    before = jax.enable_x64.get_global()
    translator = import_module(DISPATCH).jax_funcify
    jax.config.update("jax_enable_x64", before)
    translate = translator.dispatch(FunctionGraph)

    @translator.register(FunctionGraph)
    def when_first_used(graph: FunctionGraph, *arguments: Any, **options: Any) -> Any:
        if not jax.enable_x64.value and pytensor.config.floatX == "float64":
            jax.config.update("jax_enable_x64", True)
        return translate(graph, *arguments, **options)

    return translator


jax_funcify = _pytensor_translator()
