"""What the benchmarks share: timers, and a Markdown table."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

REFERENCE = Path(__file__).parents[1] / "tests" / "reference"


def seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The median time, after one call that may compile."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return sorted(times)[repeats // 2]


def command(*words: object, cache: Path) -> tuple[float, float]:
    """The seconds and peak megabytes of an `idealobs` command with compiled code in `cache`."""
    caches = {"IDEALOBS_CACHE": f"{cache}/idealobs", "NUMBA_CACHE_DIR": f"{cache}/numba"}
    start = time.perf_counter()
    process = subprocess.Popen(
        [Path(sys.executable).with_name("idealobs"), *map(str, words)],
        env=os.environ | caches,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"idealobs {words} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def header(*names: str) -> None:
    print()
    row(*names)
    print("|" + "---|" * len(names))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
