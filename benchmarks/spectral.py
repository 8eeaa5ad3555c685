"""Speed and accuracy on spectral studies, beside the published method."""

from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from baselines import seconds_per_case
from timing import REFERENCE, command, header, once, row, seconds

STUDIES = ("smooth", "needle", "thin", "low_dose", "high_dose")
SCORED = ("smooth", "low_dose")
CASES = 10_000  # in each class
MANY, ROWS, FEW_ROWS = 100_000, 400_000, 400


def commands(scratch: Path) -> None:
    header("command on one ray", "seconds", "peak MB")
    jobs = {
        "`run dual-energy`, first ever": ("run", "dual-energy"),
        "`run dual-energy`": ("run", "dual-energy"),
        "`run dual-energy --cases 100000`": ("run", "dual-energy", "--cases", 100_000),
        "`run toy`": ("run", "toy"),
        "`fit`": ("fit",),
    }
    for number, (label, words) in enumerate(jobs.items()):
        time, memory = command(*words, "--out", scratch / f"out{number}", cache=scratch)
        row(label, f"{time:.1f}", f"{memory:.0f}")


def fresh_study(name: str) -> tuple[Any, Any]:
    """New objects, for which nothing is remembered."""
    from idealobs.studies import read_study

    study = read_study(REFERENCE / "spectral" / f"{name}.toml")
    return study.task, study.task.bind(*study.systems.values())


def fresh_cases(name: str, count: int, seed: int) -> np.ndarray:
    from idealobs.models import simulate

    return simulate(*fresh_study(name), count // 2, seed).y


def first_and_next(name: str, first: np.ndarray, further: np.ndarray) -> tuple[float, float]:
    """The seconds of a new observer, which has compiled code and no table, and of its next call."""
    from idealobs.observers import ideal_observer, observe

    task, system = fresh_study(name)
    observe("ideal", task, system, first[:1], one_ray="case-by-case")
    first_call, next_call = (partial(ideal_observer, task, system, y) for y in (first, further))
    return once(first_call)[0], once(next_call)[0]


def speeds() -> dict[str, float]:
    """Gives each study's baseline, in seconds a case."""
    header(
        "study", "baseline, ms a case", "100,000 cases with the table, µs a case", "× baseline",
        "the next 100,000, µs a case", "× baseline", "400 cases with the table, ms",
    )  # fmt: skip
    baselines = {}
    np.ones(30 * 2**17)  # malloc now keeps large blocks, which makes the baseline twice as fast
    for name in STUDIES:
        first, further = (fresh_cases(name, MANY, seed) for seed in (1, 2))
        first_and_next(name, first, further)  # which compiles
        times = np.median([first_and_next(name, first, further) for _ in range(3)], 0) / MANY
        few = first_and_next(name, first[:: MANY // FEW_ROWS], further[:1])[0]
        baseline = baselines[name] = seconds_per_case(REFERENCE / "spectral" / f"{name}.toml")
        cells = (cell for t in times for cell in (f"{1e6 * t:.2f}", f"{baseline / t:,.0f}"))
        row(f"`{name}`", f"{1e3 * baseline:.1f}", *cells, f"{1e3 * few:.0f}")
    return baselines


def scoring(scratch: Path, baselines: dict[str, float]) -> None:
    header(
        "`score` on a CSV", "400 rows, s", "400,000 rows, s", "each further row, µs", "× baseline"
    )
    for name in SCORED:
        y, times = fresh_cases(name, ROWS, seed=3), []
        for rows in y[:: ROWS // FEW_ROWS], y:
            np.savetxt(table := scratch / "y.csv", rows, "%d", ",", header="y0,y1", comments="")
            words = "score", REFERENCE / "spectral" / f"{name}.toml", table
            times.append(min(command(*words, cache=scratch)[0] for _ in range(3)))
        each = (times[1] - times[0]) / (ROWS - FEW_ROWS)
        cells = f"{1e6 * each:.1f}", f"{baselines[name] / each:,.0f}"
        row(f"`{name}`", *(f"{time:.1f}" for time in times), *cells)


def accuracy() -> None:
    from idealobs.observers import algorithm_1, ideal_observer

    header("study", "median error", "worst error", "honest", "Algorithm 1: median, worst")
    for name in STUDIES:
        stem = REFERENCE / "spectral" / name
        y, expected = (
            np.loadtxt(f"{stem}.{k}.csv", delimiter=",", skiprows=1) for k in ("counts", "expected")
        )
        found, papers = (rate(*fresh_study(name), y) for rate in (ideal_observer, algorithm_1))
        error, published = (abs(own["log_lr"].values - expected[:, 1]) for own in (found, papers))
        row(
            f"`{name}`", f"{np.median(error):.6f}", f"{error.max():.4f}",
            f"{np.mean(error <= 2 * found['error'].values + 0.002):.0%}",
            f"{np.median(published):.2f}, {published.max():.1f}",
        )  # fmt: skip


def other_work() -> None:
    from idealobs.inference import laplace
    from idealobs.models import Exposure, GaussianMixture, Spectral, Task, simulate
    from idealobs.observers import algorithm_1, ideal_observer, intrinsic_observer, roc
    from idealobs.studies import read_study

    study = read_study("dual-energy")
    task, system, torso = study.task, study.systems["80+140Sn"], study.task.h0.components()
    tube = partial(Exposure, filters_mm={"Al": 2.5})
    covariances = np.pad(torso.covariances, ((0, 0), (0, 1), (0, 1))) + np.diag([0, 0, 9])
    with_bone = GaussianMixture(
        variables=("water", "iodine", "bone"),
        weights=np.exp(torso.log_weights),
        means=np.pad(torso.means, ((0, 0), (0, 1)), constant_values=15),
        covariances=covariances,
    )
    counting = Spectral(exposures=[tube(kvp=120, photons=4e6, thresholds_kev=[20, 35, 50, 65, 85])])
    problems = {
        "80+120": (task, study.systems["80+120"]),
        "one exposure": (task, Spectral(exposures=[tube(kvp=120, photons=4e6)])),
        "300 photons": (task, Spectral(exposures=[tube(kvp=k, photons=300) for k in (80, 140)])),
        "three exposures": (
            task,
            Spectral(exposures=[tube(kvp=k, photons=2e6) for k in (80, 100, 140)]),
        ),
        "five energy bins": (task, counting),
        "five bins, three materials": (Task.detection(with_bone, task.signal), counting),
    }
    header("library call, generated torsos, 20,000 cases", "µs a case")
    for name, (own, imager) in problems.items():
        y = simulate(own, imager, CASES).y
        ideal_observer(own, imager.changed(), y)  # compiles, but only for a copy's table
        time = once(partial(ideal_observer, own, imager, y))[0]
        row(f"`ideal_observer`, {name}", f"{1e6 * time / len(y):.1f}")
    cases, seeds = simulate(task, system, CASES), count(1)  # a seed's objects are remembered
    jobs = {
        "`intrinsic_observer`": partial(intrinsic_observer, task, cases.x),
        "`simulate`": lambda: simulate(task, system, CASES, next(seeds)),
        "`roc`": partial(roc, cases.x[:, 1], cases.truth),
    }
    for label, job in jobs.items():
        row(label, f"{1e6 * seconds(job, 1) / (2 * CASES):.1f}")
    few = cases.y[::40]
    slow = {
        "`laplace`, 200 draws": partial(laplace, task.model(system, few[0]), {"measured": few}, 50),
        "`algorithm_1`": partial(algorithm_1, task, system, few),
    }
    for label, job in slow.items():
        row(f"{label}, on {len(few)} of them", f"{1e6 * seconds(job, 1) / len(few):.0f}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        commands(Path(folder))
        scoring(Path(folder), speeds())
    accuracy()
    other_work()
