"""What the benchmarks share: timers, peak memory, and a Markdown table. They need Linux."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "reference"
sys.path.append(str(ROOT / "tests"))  # for the independent answers that the tests use


def once[Result](work: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The median time, after one call that may compile."""
    work()
    return sorted(once(work)[0] for _ in range(repeats))[repeats // 2]


def peak_mb() -> str:
    """Of this process, since the last call."""
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    Path("/proc/self/clear_refs").write_text("5")
    return f"{int(peak) / 1024:.0f}"


def command(*words: object, cache: Path) -> tuple[float, float]:
    """The seconds and peak megabytes of an `idealobs` command with compiled code in `cache`.

    Call it before any heavy import: a child reports its parent's memory if that is larger.
    """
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


def commands(title: str, scratch: Path, jobs: dict[str, tuple[object, ...]]) -> None:
    header(title, "seconds", "peak MB")
    for label, words in jobs.items():
        elapsed, memory = command(*words, cache=scratch)
        row(label, f"{elapsed:.1f}", f"{memory:.0f}")


def header(*names: str) -> None:
    print()
    row(*names)
    print("|" + "---|" * len(names))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
