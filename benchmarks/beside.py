"""The same jobs in this environment and in another, such as that of the last release.

uv run python benchmarks/beside.py OTHER/.venv/bin/python [PART ...]

Each job runs once in each. The parts are first_runs, design, lumpy and ten_million.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from timing import REFERENCE, command, header, once, row

STUDIES = (
    *("toy", "dual-energy", "spectrum-design", "estimation", "classification", "learned-prior"),
    *("tomography", "lumpy", "localization", "clustered-lumpy", "park-clarkson"),
)
TIMES = "the other, s", "this, s", "times sooner"
JUDGING_CASES = 200_000


def run(source: str, out: str, cache: str, *words: str) -> tuple[float, float]:
    return command(*(words or ["run"]), source, "--out", out, cache=Path(cache))


def sweep(auc_se: float | None) -> tuple[float, float, int]:
    """The seconds, the largest standard error and the cases, once the code is compiled."""
    from idealobs.studies import Sweep, read_study

    study = read_study("dual-energy")
    study = study.changed(auc_se=auc_se) if auc_se else study
    low, high = (system := study.systems["80+140Sn"]).exposures

    def build(kvp: float, tin_mm: float) -> object:
        tube = high.changed(kvp=kvp, filters_mm={"Al": 2.5, "Sn": tin_mm})
        return study.changed(systems={"a": system.changed(exposures=[low, tube])})

    Sweep(build, {"kvp": [125], "tin_mm": [0.1, 0.3]}).run()
    axes = {"kvp": list(range(101, 141, 2)), "tin_mm": list(np.linspace(0.05, 0.5, 10))}
    elapsed, results = once(Sweep(build, axes).run)
    return elapsed, float(results["auc_se"].max()), results.sizes["case"] // 2


def lumpy_case() -> float:
    from idealobs.observers import ideal_observer
    from idealobs.studies import read_study

    study = read_study(REFERENCE / "lumpy" / "park.toml")
    images = np.load(REFERENCE / "lumpy" / "park.npy")
    score = partial(ideal_observer, study.task, study.systems["collimator"])
    score(images[:2])
    return once(partial(score, images))[0] / len(images)


def within(python: str, job: Any, *arguments: object) -> Any:
    """One of the functions above, in a fresh process of that environment."""
    words = python, __file__, "--job", job.__name__, json.dumps(arguments, default=str)
    return json.loads(subprocess.check_output(words).splitlines()[-1])


def times(other: float, own: float) -> tuple[str, ...]:
    return f"{other:.1f}", f"{own:.1f}", f"{other / own:.1f}"


def stated(python: str, name: str, folder: Path) -> Path:
    """That environment's own file of a built-in study."""
    words = Path(python).with_name("idealobs"), "new", name
    (file := folder / f"{name}.toml").write_bytes(subprocess.check_output(words))
    return file


def first_runs(pythons: list[str], folder: Path) -> None:
    header("`run` with an empty cache", *TIMES)
    for name in STUDIES:
        file = stated(pythons[0], name, folder)
        found = (
            within(python, run, file, folder / f"{name}{k}", folder / f"{name} cache{k}")[0]
            for k, python in enumerate(pythons)
        )
        row(f"`{name}`", *times(*found))


def design(pythons: list[str], folder: Path) -> None:
    """Both searches' best systems are judged afterwards, here, on the same further cases."""
    header("design", *TIMES, "the other's precision", "this one's precision")
    for run_name, label in ("first", ", first ever"), ("second", ""):
        outs = [folder / f"{run_name}{k}" for k in (0, 1)]
        found = [
            within(python, run, "spectrum-design", out, folder / f"cache{k}", "optimize")[0]
            for k, (python, out) in enumerate(zip(pythons, outs, strict=True))
        ]
        judged = [within(pythons[1], judge, out) for out in outs]
        row(f"`optimize spectrum-design`{label}", *times(*found), *judged)
    other = within(pythons[0], sweep, None)
    own = within(pythons[1], sweep, other[1])
    precision = (f"SE up to {se:.4f}, from {cases:,} cases" for _, se, cases in (other, own))
    row("A sweep of 200 points", *times(other[0], own[0]), *precision)


def judge(out: str) -> str:
    import pandas as pd

    from idealobs.studies import read_study, run_study, summarise

    reported = pd.read_csv(Path(out, "summary.csv")).query("system == 'best'")["auc_se"].item()
    study = read_study(Path(out, "best.toml"))
    best = {"best": study.systems["best"]}
    study = study.changed(systems=best, observers=["ideal"], cases=JUDGING_CASES, seed=1)
    return f"optimum {summarise(run_study(study))['auc'].item():.5f}, SE {reported:.4f}"


def lumpy(pythons: list[str], folder: Path) -> None:
    header("lumpy images", "the other, ms a case", "this, ms a case", "times sooner")
    row("Park and Clarkson's task", *times(*(1e3 * within(p, lumpy_case) for p in pythons)))


def ten_million(pythons: list[str], folder: Path) -> None:
    header("ten million cases a class", *TIMES, "the other, peak MB", "this, peak MB")
    words = "run", "--cases", "10000000"
    found = [
        within(python, run, "dual-energy", folder / f"huge{k}", folder / f"huge cache{k}", *words)
        for k, python in enumerate(pythons)
    ]
    elapsed, memory = zip(*found, strict=True)
    row("`run dual-energy`", *times(*elapsed), *(f"{mb:.0f}" for mb in memory))


PARTS = {part.__name__: part for part in (first_runs, design, lumpy, ten_million)}

if __name__ == "__main__":
    if len(sys.argv) < 2 or (sys.argv[1] != "--job" and set(sys.argv[2:]) - set(PARTS)):
        sys.exit(__doc__)
    if sys.argv[1] == "--job":
        print(json.dumps(globals()[sys.argv[2]](*json.loads(sys.argv[3]))))
    else:
        for name in sys.argv[2:] or PARTS:
            with TemporaryDirectory() as scratch:
                PARTS[name]([sys.argv[1], sys.executable], Path(scratch))
