"""The learned observer beside the exact one, the other observers and a plain network.

uv run python benchmarks/learned.py [PART ...]

Times are processor seconds, summed over the cores, so a second core earns no credit.
"""

import sys
from collections.abc import Callable
from functools import partial
from time import process_time
from typing import Any

import numpy as np
import plain_network
from baselines import seconds_per_case
from timing import REFERENCE, header, peak_mb, row

from idealobs import models as m
from idealobs.models.measuring import mean_measurer
from idealobs.observers import Learned, Simulation, compare, observe, roc
from idealobs.observers.linear.stacks import Stacks
from idealobs.studies import read_study, run_study, summarise

SEED = 1503
LUMPS = m.Lumpy(size=64, mean_lumps=5, lump_width=7, lump_magnitude=1)
BLUR = m.GaussianBlur(width=0.5, magnitude=40, noise=m.GaussianNoise(sd=20))
NETWORK_SECONDS = 50, 150


def spot(width: float, magnitude: float, center: tuple[int, int] = (32, 32)) -> m.GaussianSignal:
    return m.GaussianSignal(width=width, magnitude=magnitude, center=center)


PAPER = LUMPS, spot(3, 0.2), BLUR, 10_000
OTHERS = {
    "Poisson noise, 32 × 32": (
        m.Lumpy(size=32, mean_lumps=4, lump_width=4, lump_magnitude=1, offset=0.5),
        spot(2, 0.12, (16, 16)),
        BLUR.changed(noise=m.PoissonNoise()),
        2000,
    ),
    "Eight narrow lumps, more blur, off centre": (
        LUMPS.changed(mean_lumps=8, lump_width=5),
        spot(2, 0.35, (24, 40)),
        BLUR.changed(width=1.5),
        2000,
    ),
    "The paper's, through a wider collimator": (
        LUMPS,
        spot(3, 0.2),
        BLUR.changed(width=4, magnitude=80),
        2000,
    ),
    "Twenty lumps": (LUMPS.changed(mean_lumps=20), spot(3, 0.2), BLUR, 500),
    "Three wide lumps, 48 × 48, less noise": (
        LUMPS.changed(size=48, mean_lumps=3, lump_width=9),
        spot(4, 0.08, (24, 24)),
        BLUR.changed(noise=m.GaussianNoise(sd=12)),
        2000,
    ),
    "A signal that is wider than the lumps": (LUMPS, spot(10, 0.06), BLUR, 1000),
}


def timed[Result](work: Callable[[], Result]) -> tuple[float, Result]:
    start = process_time()
    result = work()
    return process_time() - start, result


def trained(task: m.Task, system: Any, effort: float = 1) -> tuple[float, Learned]:
    source = Simulation(task, task.bind(system))
    elapsed, result = timed(partial(Learned(effort=effort).train, source))
    return elapsed, Learned(training_result=result)


def drawn(background: Any, signal: Any, system: Any, pairs: int) -> tuple[m.Task, m.Cases]:
    task = m.Task.detection(background, signal)
    return task, m.simulate(task, system, pairs, SEED)


def against_exact(setup: tuple, *efforts: float) -> Any:
    """For each effort, the training time and the cells of a row."""
    (task, cases), system = drawn(*setup), setup[2]
    observers = [trained(task, system, effort) for effort in efforts]
    ideal = observe("ideal", task, system, cases.y)
    for elapsed, observer in observers:
        found = observe(observer, task, system, cases.y)
        ours, best = (roc(ratings, cases.truth) for ratings in (found, ideal))
        gap, error = compare(best, ours), abs(found["log_lr"] - ideal["log_lr"]).median()
        cells = f"{ours.auc:.4f}", f"{best.auc:.4f}", f"{gap.difference:.4f} ± {gap.se:.4f}"
        yield elapsed, (*cells, f"{error:.2f}")


GAPS = "`learned`", "`ideal`", "gap ± SE", "median error in log LR"


def paper() -> None:
    chain = timed(partial(seconds_per_case, REFERENCE / "lumpy" / "park.toml"))[0] / 2
    header("effort", "training, s", "as long as the published chain takes for", *GAPS)
    efforts = 1, 0.1, 10  # the default is first, so that it pays for compiling
    for effort, (elapsed, cells) in zip(efforts, against_exact(PAPER, *efforts), strict=True):
        row(effort, f"{elapsed:.0f}", f"{elapsed / chain:.0f} images", *cells)


def others() -> None:
    header("lumpy task", "pairs", "training, s", *GAPS)
    for name, setup in OTHERS.items():
        ((elapsed, cells),) = against_exact(setup, 1)
        row(name, f"{setup[3]:,}", f"{elapsed:.0f}", *cells)


def localization() -> None:
    study = read_study("localization").changed(seed=SEED + 1, cases=1000)
    results = run_study(study.changed(observers=("ideal", "learned", "scanning-hotelling")))
    header("observer of `localization`", "AUC", "LROC area")
    for _, one in summarise(results).iterrows():
        row(f"`{one['observer']}`", f"{one['auc']:.3f}", f"{one['lroc_area']:.3f}")


def texture() -> None:
    results = run_study(read_study("clustered-lumpy").changed(seed=SEED, cases=10_000))
    rated, truth = results["log_lr"].values[:, 0], results["truth"].values
    curves = dict(zip(results["observer"].values, (roc(r, truth) for r in rated), strict=True))
    header("observer of `clustered-lumpy`", "AUC", "lead of `learned` ± SE")
    for name, curve in curves.items():
        lead = compare(curves["learned"], curve)
        gap = f"{lead.difference:.4f} ± {lead.se:.4f}" if name != "learned" else ""
        row(f"`{name}`", f"{curve.auc:.4f}", gap)


def network() -> None:
    task, cases = drawn(*PAPER[:3], 1000)
    measure = mean_measurer(task, BLUR)
    header("trained on Park and Clarkson's task", "training, s", "AUC")
    elapsed, observer = trained(task, BLUR, 0.1)
    auc = roc(observe(observer, task, BLUR, cases.y), cases.truth).auc
    row("`learned`, at an effort of 0.1", f"{elapsed:.0f}", f"{auc:.3f}")
    examples = m.simulate(task, BLUR, 20_000, SEED + 1)
    signal = measure(examples.x[-1:]) - measure(examples.background[-1:])
    stacks = measure(examples.background[:20_000]), signal, cases.y
    for label, side in ("on the images", 1), ("on images binned 4 × 4", 4):
        bank, (spot,), y = (plain_network.binned(stack, side) for stack in stacks)
        stages, spent = plain_network.train(bank, spot, 20, side**2), 0.0
        for limit in NETWORK_SECONDS:
            while spent < limit:
                elapsed, rate = timed(partial(next, stages))
                spent += elapsed
            auc = roc(rate(y), cases.truth).auc
            row(f"The plain network, {label}", f"{spent:.0f}", f"{auc:.3f}")


def stacks() -> None:
    header(
        "images in a class", "peak and width", "`hotelling`", "matched filter", "`learned`",
        "exact", "training, s",
    )  # fmt: skip
    rng, squares = np.random.default_rng(0), np.square(np.indices((32, 32)) - 15.5).sum(0)
    for count, peak, width in (6000, 0.25, 3), (6000, 0.6, 1.5), (50, 0.35, 3), (6000, 0, 3):
        signal = peak * np.exp(-squares / (2 * width**2))
        absent, present = rng.laplace(0, 2**-0.5, (2, count, 32, 32))
        split = Stacks.split(absent, present := present + signal)
        elapsed, learned = timed(partial(split.test, "learned"))
        start = 0 if split.cross_validated else count // 2
        y, truth = np.r_[absent[start:], present[start:]], np.repeat([0, 1], count - start)
        told, best = (roc(t.sum((1, 2)), truth).auc for t in (y * signal, abs(y) - abs(y - signal)))
        aucs = (f"{a:.3f}" for a in (split.test("hotelling").roc.auc, told, learned.roc.auc, best))
        row(f"{count:,}", f"{peak}, {width}" if peak else "No spot", *aucs, f"{elapsed:.0f}")


def memory() -> None:
    header("lumpy images of 256 × 256", "training, s", "peak MB")
    task = m.Task.detection(LUMPS.changed(size=256, mean_lumps=80), spot(3, 0.2, (128, 128)))
    for name, noise in ("Gaussian noise", BLUR.noise), ("Laplace noise", m.LaplaceNoise(sd=20)):
        peak_mb()
        row(name, f"{trained(task, BLUR.changed(noise=noise))[0]:.0f}", peak_mb())


PARTS = {f.__name__: f for f in (memory, paper, others, localization, texture, network, stacks)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
