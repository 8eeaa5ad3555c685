"""Work on every core, for compiled code that releases the interpreter's lock."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController, threadpool_limits

_cores: ContextVar[int] = ContextVar("cores", default=0)
_machine_cores = cache(cpu_count)  # which reads several files


@contextmanager
def using_cores(count: int) -> Iterator[None]:
    """For a process that shares its machine."""
    token = _cores.set(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        _cores.reset(token)


def share_gpu() -> None:
    """Before JAX first computes. It would claim 75% of a GPU that other processes need too."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def one_blas_thread() -> AbstractContextManager[Any]:
    """`threadpool_limits(1)`, without its search of the loaded libraries, which takes 4 ms."""
    return _pools().limit(limits=1)


@cache
def _pools() -> ThreadpoolController:
    import_module("scipy.linalg")  # so that its BLAS is found, as NumPy's is
    return ThreadpoolController()


def in_threads[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """A call from within one of the threads runs there alone."""
    if (count := _cores.get() or _machine_cores()) == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(count, initializer=_cores.set, initargs=(1,)) as threads:
        return list(threads.map(work, items))
