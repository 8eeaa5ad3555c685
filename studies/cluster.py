"""Rates chunks on Dask workers, which get all that they need over the wire."""

import inspect
import os
import pickle
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import Any
from uuid import uuid4

import cloudpickle
from distributed import KilledWorker, as_completed, get_worker

from idealobs.models._core.parameters import Entry
from idealobs.models._core.parts import has_own_code, is_ours, own_parts
from idealobs.models._core.threads import share_gpu, using_cores
from idealobs.models.custom.functions import Code
from idealobs.studies.chunks import Chunk, Span, Work
from idealobs.studies.fingerprints import package_version

QUEUED = 4  # jobs for each worker, so that none waits for the client

_one_at_a_time = Lock()  # a compiled PyTensor function is not safe in threads


def on_workers(client: Any, jobs: list[tuple[Work, Span]]) -> Generator[Any]:
    """Each job with its chunk, as they finish. Dask repeats the chunk of a worker that dies."""

    @lru_cache(1)
    def sent(work: Work) -> Any:  # as a task, so that it outlives any worker that holds it
        return client.submit(bytes, _payload(work.portable))

    return _dealt(client, (((work, span), _rate, sent(work), span) for work, span in jobs))


def each_on_workers(client: Any, do: Any, works: dict[str, Work]) -> Generator[Any]:
    """Each work's name with the result of `do(work)`, as they finish."""
    return _dealt(client, ((name, _do, _payload(work), do) for name, work in works.items()))


def _dealt(client: Any, calls: Iterator[tuple]) -> Generator[Any]:
    """Each call is a label, a function and its arguments, and goes to the least busy worker.

    Dask itself would count each of a worker's threads as free, though one call uses them all.
    """
    finished = as_completed(loop=client.loop)
    running: dict[Any, tuple[Any, str | None]] = {}

    def top_up() -> None:
        loads = Counter(dict.fromkeys(client.nthreads() or [None], 0))
        loads.update(worker for _, worker in running.values() if worker in loads)
        while min(loads.values()) < QUEUED and (call := next(calls, None)):
            worker = min(loads, key=loads.__getitem__)
            place = {"workers": [worker], "allow_other_workers": True} if worker else {}
            future = client.submit(_alone, package_version(), *call[1:], pure=False, **place)
            running[future] = call[0], worker
            loads[worker] += 1
            finished.add(future)

    try:
        top_up()
        for future in finished:
            yield running[future][0], future.result()
            del running[future]
            top_up()
    except KilledWorker as error:
        raise OSError(
            "one job killed several workers in turn; they may need more memory"
        ) from error
    except CancelledError as error:
        raise OSError("the connection to the Dask scheduler was lost") from error
    finally:
        for future in running:
            future.release()


def _alone(wanted: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if (own := package_version()) != wanted:
        raise ValueError(f"a worker has idealobs {own}, and the client {wanted}")
    share_gpu()
    with _one_at_a_time, using_cores(get_worker().state.nthreads):
        return function(*arguments)


def _do(payload: bytes, do: Any) -> Any:
    return do(pickle.loads(payload)[0])


def _payload(work: Work) -> bytes:
    """Workers reuse what they made of an equal payload, so one with a user's code equals none."""
    if not has_own_code(sent := work.sent):
        return cloudpickle.dumps((work, None))
    with ExitStack() as stack, suppress(pickle.PicklingError, TypeError):
        for module in _own_modules(sent):  # a worker's own import may predate an edit
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps((work, uuid4()))
    return cloudpickle.dumps((work, uuid4()))  # such as a module that holds an open file


def _own_modules(study: Any) -> list[ModuleType]:
    """The modules in the folders of the user's code, apart from installed ones."""
    parts = [part for _, part in own_parts(study) if isinstance(part, Entry)]
    code: list[Any] = [type(part) for part in parts if not is_ours(type(part))]
    code += [value.function for part in parts for _, value in part if isinstance(value, Code)]
    files = (getattr(inspect.getmodule(item), "__file__", None) or "notebook" for item in code)
    folders = tuple({f"{Path(file).absolute().parent}{os.sep}" for file in files})
    installed = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    skipped = cloudpickle.list_registry_pickle_by_value()
    return [
        module
        for name, module in list(sys.modules.items())
        if (file := str(getattr(module, "__dict__", {}).get("__file__"))).endswith(".py")
        and file.startswith(folders)
        and not (file.startswith(installed) or "site-packages" in file)
        and name.partition(".")[0] != "idealobs"
        and name == module.__name__
        and name not in skipped
    ]


def _rate(payload: bytes, span: Span) -> Chunk:
    return _rater(payload)(span)


@lru_cache(4)
def _rater(payload: bytes) -> Callable[[Span], Chunk]:
    return pickle.loads(payload)[0].rater()
