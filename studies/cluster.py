"""Rates chunks on Dask workers, which get all that they need over the wire."""

import inspect
import os
import pickle
import sys
import sysconfig
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import Any
from uuid import uuid4

import cloudpickle
from distributed import KilledWorker, as_completed, get_worker

from idealobs.models._core.parameters import Entry
from idealobs.models._core.parts import has_own_code, is_ours, own_parts
from idealobs.models._core.threads import using_cores
from idealobs.models.custom.functions import Code
from idealobs.studies.chunks import Chunk, Span, Work
from idealobs.studies.fingerprints import package_version

QUEUED_PER_THREAD = 2

_one_at_a_time = Lock()  # a compiled PyTensor function is not safe in threads


def on_workers(client: Any, jobs: list[tuple[Work, Span]]) -> Generator[Any]:
    """Each job with its chunk, as they finish. Dask repeats the chunk of a worker that dies."""
    waiting, finished = iter(jobs), as_completed(loop=client.loop)
    sent: dict[Work, Any] = {}
    running: dict[Any, tuple[Work, Span]] = {}

    def top_up() -> None:
        room = QUEUED_PER_THREAD * max(sum(client.nthreads().values()), 8) - len(running)
        for work, span in islice(waiting, max(room, 0)):
            if work not in sent:  # as a task, so that it outlives any worker that holds it
                sent.clear()
                sent[work] = client.submit(bytes, _payload(work.portable))
            future = client.submit(_rate, package_version(), sent[work], span, pure=False)
            running[future] = work, span
            finished.add(future)

    try:
        top_up()
        for future in finished:
            yield running[future], future.result()
            del running[future]
            top_up()
    except KilledWorker as error:
        raise OSError(
            "one chunk killed several workers in turn; they may need more memory"
        ) from error
    except CancelledError as error:
        raise OSError("the connection to the Dask scheduler was lost") from error
    finally:
        for future in running:
            future.release()


def each_on_workers(client: Any, do: Any, works: dict[str, Work]) -> Generator[Any]:
    """Each work's name with the result of `do(work)`, as they finish."""
    submit = partial(client.submit, _do, package_version(), do, pure=False)
    names = {submit(_payload(work)): name for name, work in works.items()}
    try:
        for future in as_completed(names, loop=client.loop):
            yield names[future], future.result()
    except (KilledWorker, CancelledError) as error:
        raise OSError("a worker or the scheduler was lost while an observer trained") from error
    finally:
        for future in names:
            future.release()


def _do(wanted: str, do: Any, payload: bytes) -> Any:
    if (own := package_version()) != wanted:
        raise ValueError(f"a worker has idealobs {own}, and the client {wanted}")
    with _one_at_a_time, using_cores(get_worker().state.nthreads):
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


def _rate(wanted: str, payload: bytes, span: Span) -> Chunk:
    if (own := package_version()) != wanted:
        raise ValueError(f"a worker has idealobs {own}, and the client {wanted}")
    with _one_at_a_time, using_cores(get_worker().state.nthreads):
        return _rater(payload)(span)


@lru_cache(4)
def _rater(payload: bytes) -> Callable[[Span], Chunk]:
    return pickle.loads(payload)[0].rater()
