"""Start-up, and Dask workers."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import header, once, row, seconds

BIN = Path(sys.executable).parent
LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def start_up() -> None:
    header("start-up", "seconds")
    starts = {
        "`idealobs --help`": [BIN / "idealobs", "--help"],
        "`import pymc`": [sys.executable, "-c", "import pymc"],
    }
    for label, words in starts.items():
        row(
            label,
            f"{seconds(partial(subprocess.run, words, check=True, capture_output=True), 5):.2f}",
        )


def workers(folder: Path) -> None:
    """Each worker is held to one core."""
    from distributed import Client

    from idealobs.studies import read_study, run_study

    studies = {
        "`lumpy`, `ideal` alone, 1,024 pairs": read_study("lumpy").changed(
            observers=["ideal"], cases=1024
        ),
        "`dual-energy`, 500,000 pairs": read_study("dual-energy").changed(cases=500_000),
    }
    file, times = ("--scheduler-file", folder / "scheduler.json"), []
    start = partial(subprocess.Popen, stderr=subprocess.DEVNULL)
    processes = [start([BIN / "dask", "scheduler", "--port", "0", *LOCAL, *file])]
    try:
        with Client(scheduler_file=file[1]) as client:
            for count, core in enumerate(sorted(os.sched_getaffinity(0))[:2], 1):
                words = BIN / "dask", "worker", "--nthreads", "1", "--no-nanny", *LOCAL, *file
                processes.append(start(["taskset", "-c", str(core), *words]))
                client.wait_for_workers(count)
                for study in studies.values():  # so that every worker has compiled
                    run_study(study.changed(cases=study.cases // 10), client)
                times.append([once(partial(run_study, s, client))[0] for s in studies.values()])
    finally:
        for process in processes:
            process.kill()
            process.wait()
    header("study", "one worker, s", "two workers, s", "ratio")
    for label, one, two in zip(studies, *times, strict=True):
        row(label, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}")


if __name__ == "__main__":
    start_up()
    with TemporaryDirectory() as name:
        workers(Path(name))
