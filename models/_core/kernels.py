"""Numba's compilation, with a cache that may be damaged or have nowhere to go.

With `cache=True`, numba fails on import if it can write nowhere, and runs what a file holds
unchecked. It has no public way to replace its files, so this sets two private attributes.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from idealobs.models._core.sealed import SealedFiles


class _Files:
    """In place of numba's index and data files."""

    def __init__(self, cache: Any) -> None:
        edition = repr((numba.__version__, cache._impl.locator.get_source_stamp()))
        self.files = SealedFiles(Path(cache.cache_path), f"{cache._impl.filename_base}.", edition)

    def load(self, key: Any) -> Any:
        saved = self.files.get(repr(key))
        return saved and pickle.loads(saved)

    def save(self, key: Any, compiled: Any) -> None:
        self.files.put(repr(key), dumps(compiled))


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Use it in place of `numba.njit(cache=True, **options)`."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(**options)(function)
        with suppress(RuntimeError):  # numba found no folder that it can write to
            cache = FunctionCache(function)
            cache._cache_file, compiled._cache = _Files(cache), cache
        return compiled

    return compile_lazily
