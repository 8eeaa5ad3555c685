"""Speed and accuracy on lumpy backgrounds, beside the published method."""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from baselines import seconds_per_case
from timing import REFERENCE, commands, header, row, seconds

FOLDER = REFERENCE / "lumpy"


def whole_commands(scratch: Path) -> None:
    score = ("score", FOLDER / "park.toml", FOLDER / "park.npy")
    jobs = {
        "`score`, 100 images, first ever": score,
        "`score`, 100 images": score,
        "`run lumpy`, first ever": ("run", "lumpy", "--out", scratch / "a"),
        "`run lumpy`": ("run", "lumpy", "--out", scratch / "b"),
        "`run park-clarkson`": ("run", "park-clarkson", "--out", scratch / "d"),
    }
    commands(scratch, jobs)


def reference_studies() -> None:
    from idealobs.observers import observe
    from idealobs.studies import read_study

    header(
        "study", "baseline, s", "ours, ms", "× baseline", "median error", "worst error",
        "within two stated errors", "`kupinski`: median, worst",
    )  # fmt: skip
    for name in "park", "wide_signal":
        study, images = read_study(FOLDER / f"{name}.toml"), np.load(FOLDER / f"{name}.npy")
        expected = np.loadtxt(FOLDER / f"{name}.expected.csv", delimiter=",", skiprows=1)[:, 1]
        score = partial(observe, task=study.task, system=study.systems["collimator"], data=images)
        found = score("ideal")
        error, plain = (abs(s["log_lr"].values - expected) for s in (found, score("kupinski")))
        baseline, ours = (
            seconds_per_case(FOLDER / f"{name}.toml"),
            seconds(partial(score, "ideal")) / len(images),
        )
        row(
            f"`{name}`", f"{baseline:.2f}", f"{1e3 * ours:.1f}", f"{baseline / ours:.0f}",
            f"{np.median(error):.3f}", f"{error.max():.2f}",
            f"{np.mean(error <= 2 * found['error'].values):.0%}",
            f"{np.median(plain):.2f}, {plain.max():.1f}",
        )  # fmt: skip


def other_tasks() -> None:
    from idealobs.models import PoissonNoise, Task, simulate
    from idealobs.observers import ideal_observer
    from idealobs.studies import read_study

    study = read_study("lumpy")
    lumps, signal, system = study.task.h0, study.task.signal, study.systems["collimator"]
    assert signal is not None
    large = signal.changed(center=(64, 64))
    tasks = {
        "The paper's": (lumps, signal, system, 250),
        "Poisson noise, offset 10 (the same noise variance)": (
            lumps.changed(offset=10), signal, system.changed(noise=PoissonNoise()), 40,
        ),
        "20 lumps": (lumps.changed(mean_lumps=20), signal, system, 25),
        "128 × 128": (lumps.changed(size=128), large, system, 100),
        "128 × 128, 20 lumps": (lumps.changed(size=128, mean_lumps=20), large, system, 50),
        "A signal of magnitude 0.45": (lumps, signal.changed(magnitude=0.45), system, 100),
    }  # fmt: skip
    header("`ideal_observer` on fresh images", "images", "ms an image", "largest stated error")
    for label, (background, spot, imager, pairs) in tasks.items():
        task = Task.detection(background, spot)
        images = simulate(task, imager, pairs, seed=31).y
        ideal_observer(task, imager, images[0])
        start = time.perf_counter()
        found = ideal_observer(task, imager, images)
        each = (time.perf_counter() - start) / len(images)
        row(label, len(images), f"{1e3 * each:.1f}", f"{found['error'].max().item():.2f}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        whole_commands(Path(folder))
    reference_studies()
    other_tasks()
