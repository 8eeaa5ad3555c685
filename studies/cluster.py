"""Rates chunks on Dask workers, which get all that they need over the wire."""

import pickle
from collections.abc import Generator
from concurrent.futures import CancelledError
from functools import lru_cache
from itertools import islice
from threading import Lock
from typing import Any

import cloudpickle
from distributed import KilledWorker, as_completed, get_worker

from idealobs.models.threads import using_cores
from idealobs.studies.chunks import Chunk, Rater, Span, Work
from idealobs.studies.study import package_version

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
                payload = cloudpickle.dumps(work.portable)
                sent[work] = client.submit(bytes, payload)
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


def _rate(wanted: str, payload: bytes, span: Span) -> Chunk:
    if (own := package_version()) != wanted:
        raise ValueError(f"a worker has idealobs {own}, and the client {wanted}")
    with _one_at_a_time, using_cores(get_worker().state.nthreads):
        return _rater(payload)(span)


@lru_cache(4)
def _rater(payload: bytes) -> Rater:
    return Rater(pickle.loads(payload))
