"""Speed and accuracy on spectral studies, beside the published method."""

from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from baselines import seconds_per_case
from timing import REFERENCE, command, header, row, seconds

STUDIES = ("smooth", "needle", "thin", "low_dose", "high_dose")
CASES = 10_000


def commands(scratch: Path) -> None:
    baseline = seconds_per_case(REFERENCE / "spectral" / "smooth.toml")
    run = partial(command, cache=scratch)
    header("command", "seconds", "peak MB", "report MB", f"× baseline ({1e3 * baseline:.1f} ms)")

    def time_run(label: str, study: object, cases: int) -> None:
        out = scratch / label
        time, memory = run("run", study, "--cases", cases, "--out", out)
        size, ratio = (out / "report.html").stat().st_size / 1e6, 6 * cases * baseline / time
        row(label, f"{time:.1f}", f"{memory:.0f}", f"{size:.2f}", f"{ratio:.0f}")

    time_run("`run dual-energy`, first ever", "dual-energy", CASES)
    time_run("`run dual-energy`", "dual-energy", CASES)
    time_run("`run dual-energy --cases 100000`", "dual-energy", 100_000)
    stem = REFERENCE / "spectral" / "smooth"
    lines = stem.with_suffix(".counts.csv").read_text().splitlines(keepends=True)[1:]
    (scratch / "many.csv").write_text("".join(lines * 2500))
    others = {
        "`run toy`": ("run", "toy", "--out", scratch / "toy"),
        "`score`, 400 cases": ("score", f"{stem}.toml", f"{stem}.counts.csv"),
        "`score`, 1,000,000 cases": ("score", f"{stem}.toml", scratch / "many.csv"),
        "`fit`": ("fit", "--out", scratch / "fit.json"),
    }
    for label, words in others.items():
        time, memory = run(*words)
        row(label, f"{time:.1f}", f"{memory:.0f}", "", "")


def reference_studies() -> None:
    from idealobs.models import simulate
    from idealobs.observers import algorithm_1, ideal_observer
    from idealobs.studies import read_study

    header(
        "study", "baseline, ms", "ours, µs", "× baseline", "× on 400 cases",
        "median error", "worst error", "honest", "Algorithm 1: median, worst",
    )  # fmt: skip
    for name in STUDIES:
        stem = REFERENCE / "spectral" / name
        study = read_study(f"{stem}.toml")
        (system,) = study.systems.values()
        y, expected = (
            np.loadtxt(f"{stem}.{k}.csv", delimiter=",", skiprows=1) for k in ("counts", "expected")
        )
        score = partial(ideal_observer, study.task, system)
        found = score(y)
        error = abs(found["log_lr"].values - expected[:, 1])
        published = abs(algorithm_1(study.task, system, y)["log_lr"].values - expected[:, 1])
        fresh = simulate(study.task, system, CASES, seed=1).y
        baseline = seconds_per_case(stem.with_suffix(".toml"))
        many, few = (seconds(partial(score, data)) / len(data) for data in (fresh, y))
        row(
            f"`{name}`", f"{1e3 * baseline:.1f}", f"{1e6 * many:.1f}", f"{baseline / many:.0f}",
            f"{baseline / few:.0f}", f"{np.median(error):.5f}", f"{error.max():.4f}",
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
        "five energy bins": (task, counting),
        "five bins, three materials": (Task.detection(with_bone, task.signal), counting),
    }
    header("library call, generated torsos, 20,000 cases", "µs a case")
    jobs = {
        f"`ideal_observer`, {name}": partial(ideal_observer, *pair, simulate(*pair, CASES).y)
        for name, pair in problems.items()
    }
    cases, seeds = simulate(task, system, CASES), count(1)  # a seed's objects are remembered
    jobs |= {
        "`intrinsic_observer`": partial(intrinsic_observer, task, cases.x),
        "`simulate`": lambda: simulate(task, system, CASES, next(seeds)),
        "`laplace`, 200 draws": partial(
            laplace, task.model(system, cases.y[0]), {"measured": cases.y}, 50
        ),
        "`algorithm_1`": partial(algorithm_1, task, system, cases.y),
        "`roc`": partial(roc, cases.x[:, 1], cases.truth),
    }
    for label, job in jobs.items():
        row(label, f"{1e6 * seconds(job, 1) / (2 * CASES):.1f}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        commands(Path(folder))
    reference_studies()
    other_work()
