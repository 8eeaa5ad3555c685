"""The Dask cluster that `--workers` starts, or that `--scheduler` joins."""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from idealobs.studies.cli.terminal import note

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 4


@contextmanager
def dask_client(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    """None, unless one of the two is given."""
    if not (workers or scheduler):
        yield None
        return
    if workers and scheduler:
        raise ValueError("give either --workers or --scheduler")
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise ValueError('this needs Dask: pip install "idealobs[cluster]"') from None
    from joblib import cpu_count

    from idealobs.models._core.threads import share_gpu

    share_gpu()
    # Workers inherit this. Ctrl-C then reaches only the client, which shuts them down in order.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        client = (
            Client(scheduler, timeout=CONNECT_SECONDS)
            if scheduler
            else Client(
                n_workers=workers,
                threads_per_worker=max(1, cpu_count() // (workers or 1)),
                memory_limit=0,
                host=LOOPBACK,
                dashboard_address=f"{LOOPBACK}:0",
                worker_dashboard_address=f"{LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        )
    except (OSError, ValueError) as error:
        failed = f"no Dask scheduler answers at {scheduler}" if scheduler else "no workers started"
        raise ValueError(f"{failed} ({error})") from error
    finally:
        signal.signal(signal.SIGINT, handler)
    with client:
        if not client.nthreads():
            note("The scheduler has no workers yet; the run will start when one joins.")
        yield client
