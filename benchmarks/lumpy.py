"""Speed and accuracy on lumpy backgrounds, beside the published method."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from baselines import seconds_per_case
from timing import REFERENCE, commands, header, once, row, seconds

FOLDER = REFERENCE / "lumpy"
FRESH = 2027  # a seed that no setting was chosen on


def whole_commands(scratch: Path) -> None:
    score = ("score", FOLDER / "park.toml", FOLDER / "park.npy")
    jobs = {"`score`, 100 images, first ever": score, "`score`, 100 images": score}
    commands("command on lumpy images", scratch, jobs)


def reference_studies(baseline: float) -> None:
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
        theirs = baseline if name == "park" else seconds_per_case(FOLDER / f"{name}.toml")
        ours = seconds(partial(score, "ideal")) / len(images)
        row(
            f"`{name}`", f"{theirs:.2f}", f"{1e3 * ours:.1f}", f"{theirs / ours:.0f}",
            f"{np.median(error):.3f}", f"{error.max():.2f}",
            f"{np.mean(error <= 2 * found['error'].values):.0%}",
            f"{np.median(plain):.2f}, {plain.max():.1f}",
        )  # fmt: skip


def other_tasks(baseline: float) -> None:
    """Each image is rated again with another seed, to see whether its stated error holds."""
    from idealobs.models import PoissonNoise, Task, simulate
    from idealobs.observers import ideal_observer
    from idealobs.studies import read_study

    study = read_study("lumpy")
    lumps, signal, system = study.task.h0, study.task.signal, study.systems["collimator"]
    assert signal is not None
    large, counting = signal.changed(center=(64, 64)), system.changed(noise=PoissonNoise())
    tasks = {
        "The paper's": (lumps, signal, system, 500),
        "Poisson noise, offset 10 (the same noise variance)": (
            lumps.changed(offset=10), signal, counting, 150,
        ),
        "20 lumps": (lumps.changed(mean_lumps=20), signal, system, 150),
        "128 × 128": (lumps.changed(size=128), large, system, 100),
        "128 × 128, 20 lumps": (lumps.changed(size=128, mean_lumps=20), large, system, 40),
        "A signal of magnitude 0.45": (lumps, signal.changed(magnitude=0.45), system, 150),
        "3,174 possible signals, as in `localization`": (
            lumps, read_study("localization").task.signal, system, 75,
        ),
        "Poisson noise and no offset, so one lump moves at a time": (
            lumps, signal.changed(magnitude=0.02), counting, 6,
        ),
    }  # fmt: skip
    header(
        "`ideal_observer` on fresh images", "images", "ms an image",
        "× baseline on the paper's task", "largest stated error", "two seeds within two errors",
    )  # fmt: skip
    for label, (background, spot, imager, pairs) in tasks.items():
        task = Task.detection(background, spot)
        images = simulate(task, imager, pairs, seed=FRESH).y
        again = ideal_observer(task, imager, images, seed=1)
        elapsed, found = once(partial(ideal_observer, task, imager, images))
        gaps = abs(found["log_lr"] - again["log_lr"]) / np.hypot(found["error"], again["error"])
        each = elapsed / len(images)
        row(
            label, f"{len(images):,}", f"{1e3 * each:.1f}", f"{baseline / each:.0f}",
            f"{found['error'].max().item():.2f}", f"{(gaps <= 2).mean().item():.0%}",
        )  # fmt: skip


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        whole_commands(Path(folder))
    baseline = seconds_per_case(FOLDER / "park.toml")
    reference_studies(baseline)
    other_tasks(baseline)
