"""The learned observer beside the exact one, today's others and a plain convolutional network.

uv run python benchmarks/learned.py [PART ...]
"""

import sys
import time
from functools import cache
from typing import Any

import numpy as np
import plain_network
from baselines import seconds_per_case
from timing import REFERENCE, header, once, peak_mb, row

from idealobs import models as m
from idealobs.models.measuring import mean_measurer
from idealobs.observers import Learned, Simulation, compare, observe, roc
from idealobs.observers.linear.stacks import Stacks
from idealobs.studies import read_study

SEED = 1501
LUMPS = m.Lumpy(size=64, mean_lumps=5, lump_width=7, lump_magnitude=1)
BLUR = m.GaussianBlur(width=0.5, magnitude=40, noise=m.GaussianNoise(sd=20))


def spot(width: float, magnitude: float, center: tuple[int, int] = (32, 32)) -> m.GaussianSignal:
    return m.GaussianSignal(width=width, magnitude=magnitude, center=center)


PAPER = "The paper's"
TASKS = {
    PAPER: (LUMPS, spot(3, 0.2), BLUR, 10_000),
    "Poisson noise, 32 × 32": (
        m.Lumpy(size=32, mean_lumps=4, lump_width=4, lump_magnitude=1, offset=0.5),
        spot(2, 0.12, (16, 16)),
        BLUR.changed(noise=m.PoissonNoise()),
        1000,
    ),
    "Eight narrow lumps, more blur, off centre": (
        LUMPS.changed(mean_lumps=8, lump_width=5),
        spot(2, 0.35, (24, 40)),
        BLUR.changed(width=1.5),
        1000,
    ),
    "A signal wider than the lumps": (LUMPS, spot(10, 0.06), BLUR, 2000),
}


@cache
def exact(name: str) -> tuple[m.Task, Any, m.Cases, Any]:
    background, signal, system, pairs = TASKS[name]
    cases = m.simulate(task := m.Task.detection(background, signal), system, pairs, SEED)
    return task, system, cases, observe("ideal", task, system, cases.y)


def trained(task: m.Task, system: Any, effort: float = 1) -> tuple[float, Learned]:
    source = Simulation(task, task.bind(system))
    elapsed, result = once(lambda: Learned(effort=effort).train(source))
    return elapsed, Learned(training_result=result)


def lumpy() -> None:
    chain = seconds_per_case(REFERENCE / "lumpy" / "park.toml")
    header(
        "task", "pairs", "effort", "training, s", "baseline images", "AUC", "exact", "gap ± SE",
        "median error in log LR",
    )  # fmt: skip
    for name, effort in [*((name, 1) for name in TASKS), (PAPER, 10)]:
        task, system, cases, ideal = exact(name)
        elapsed, observer = trained(task, system, effort)
        found = observe(observer, task, system, cases.y)
        ours, best = (roc(ratings, cases.truth) for ratings in (found, ideal))
        gap = compare(best, ours)
        row(
            name, len(cases.y) // 2, effort, f"{elapsed:.0f}", f"{elapsed / chain:.1f}",
            f"{ours.auc:.4f}", f"{best.auc:.4f}", f"{gap.difference:.4f} ± {gap.se:.4f}",
            f"{abs(found['log_lr'] - ideal['log_lr']).median():.2f}",
        )  # fmt: skip


def built_in() -> None:
    from idealobs.studies import run_study, summarise

    header("study", "observer", "AUC", "LROC area")
    for name in "localization", "clustered-lumpy":
        study = read_study(name).changed(seed=SEED)
        study = study.changed(observers=tuple({*study.observers, "learned"} - {"bke"}))
        for _, one in summarise(run_study(study)).iterrows():
            area = f"{one['lroc_area']:.3f}" if "lroc_area" in one else ""
            row(name, one["observer"], f"{one['auc']:.4f}", area)


def network(times: int = 10) -> None:
    """The plain network gets so many `times` the default effort's training time."""
    task, system, cases, _ = exact(PAPER)
    some = np.r_[:2000, -2000:0]
    y, truth, measure = cases.y[some], cases.truth[some], mean_measurer(task, system)
    header("observer", "training, s", "AUC")
    for effort in 0.1, 1:
        elapsed, observer = trained(task, system, effort)
        auc = roc(observe(observer, task, system, y), truth).auc
        row(f"`learned`, effort {effort}", f"{elapsed:.0f}", f"{auc:.4f}")
    examples = m.simulate(task, system, 20_000, SEED + 1)
    signal = (measure(examples.x[-1:]) - measure(examples.background[-1:]))[0]
    stages, spent = plain_network.train(measure(examples.background), signal, 20, 10), 0.0
    for share in 0.5, 1:
        start = time.perf_counter()
        while spent + time.perf_counter() - start < share * times * elapsed:
            rate = next(stages)
        spent += time.perf_counter() - start
        row("The plain network", f"{spent:.0f}", f"{roc(rate(y), truth).auc:.4f}")


def stacks() -> None:
    header("images", "spot", "training, s", "`hotelling`", "told the signal", "`learned`", "exact")
    rng, squares = np.random.default_rng(0), np.square(np.indices((32, 32)) - 15.5).sum(0)
    for count, peak, width in (6000, 0.25, 3), (6000, 0.6, 1.5), (50, 0.35, 3), (6000, 0, 3):
        signal = peak * np.exp(-squares / (2 * width**2))
        absent, present = rng.laplace(0, 2**-0.5, (2, count, 32, 32))
        split = Stacks.split(absent, present := present + signal)
        elapsed, learned = once(lambda split=split: split.test("learned"))
        start = 0 if split.cross_validated else count // 2
        y, truth = np.r_[absent[start:], present[start:]], np.repeat([0, 1], count - start)
        told, best = (roc(t.sum((1, 2)), truth).auc for t in (y * signal, abs(y) - abs(y - signal)))
        aucs = split.test("hotelling").roc.auc, told, learned.roc.auc, best
        row(count, f"{peak}, width {width}", f"{elapsed:.0f}", *(f"{auc:.3f}" for auc in aucs))


def memory() -> None:
    header("256 × 256", "training, s", "peak MB")
    task = m.Task.detection(LUMPS.changed(size=256, mean_lumps=80), spot(3, 0.2, (128, 128)))
    for name, noise in ("Gaussian noise", BLUR.noise), ("Laplace noise", m.LaplaceNoise(sd=20)):
        peak_mb()
        row(name, f"{trained(task, BLUR.changed(noise=noise))[0]:.0f}", peak_mb())


PARTS = {part.__name__: part for part in (memory, stacks, lumpy, built_in, network)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
