"""From a task and a system to a linear denoiser, and to what a network needs to improve on it."""

from functools import partial
from typing import Any

import numpy as np

from idealobs.observers.learned import undoing
from idealobs.observers.learned.backgrounds import Backgrounds, best_linear, signal_weights
from idealobs.observers.learned.denoiser_training import Lessons
from idealobs.observers.learned.grid import Grid, grid_for
from idealobs.observers.learned.path_integral import PathIntegral
from idealobs.observers.learned.simulated import TRAINING, VALIDATION, Simulated
from idealobs.observers.learned.trained import Denoising

BANK_VALUES = 2**27
HELD_OUT, SHOWN_SIGNALS = 1024, 128
SMALLEST_SIDE = 4


def linear_denoiser(cases: Simulated, rng: np.random.Generator) -> tuple[Denoising, Lessons] | None:
    """None unless a signal is added to a field, which is seen through noise of a known variance."""
    task, imaging, field = cases.task, cases.imaging, cases.task.h0.space.field_of_view
    sides = field if field and imaging else cases.raw.shape
    if not (task.signal and field and cases.measure.law and len(sides) == 2):
        return None
    stacks = (cases.mean_and_sd(x) for x, _ in cases.objects(TRAINING, cases.sampled))
    clean, sds = map(np.concatenate, zip(*stacks, strict=True))
    variance = np.square(sds).mean(0)
    some = cases.signals(lambda data: data, min(cases.sampled, SHOWN_SIGNALS))
    if min(sides) < SMALLEST_SIDE or not (some.any() and variance.mean() > 1e-200):
        return None
    sd = np.sqrt(np.maximum(variance, 1e-3 * variance.mean()))
    noisy = clean + sd * rng.standard_normal(clean.shape)
    grid = grid_for(noisy, some, _weights(sd, imaging), sd, imaging)
    signals = cases.signals(partial(grid.cells, adjoint=cases.adjoint))
    gain = np.zeros(signals.shape[1:]) if imaging else _gain(grid, clean, sds / sd)
    origin = float(grid.surroundings(clean[:8], cases.adjoint).mean())

    def bank(purpose: str, count: int) -> Backgrounds:
        count = min(count, BANK_VALUES // (len(grid.rows) * len(grid.columns)))
        stacks = (cases.mean_and_sd(x)[0] for x, _ in cases.objects(purpose, count))
        cells = [(grid.surroundings(s, cases.adjoint) - origin).astype("f4") for s in stacks]
        return Backgrounds(np.concatenate(cells), origin, grid)

    checked, emphasis = bank(VALIDATION, min(cases.validating, HELD_OUT)), signal_weights(signals)
    held_out = checked.sample(len(checked.surroundings), rng)
    training, wiener = best_linear(bank(TRAINING, cases.count), held_out, gain, emphasis, rng)
    path = PathIntegral(wiener, None, signals, wiener.inverse, training.symmetries)
    listed = task.goal is not None and task.spots is not None
    part = Denoising(grid, _undoing(cases, grid) if cases.processed else None, path, listed)
    return part, Lessons(path, training, held_out, emphasis, rng)


def _weights(sd: np.ndarray, imaging: Any) -> np.ndarray:
    """An image is whitened, and other data are weighted as their likelihood weights them. Counts
    behind an exponential, whose law has no `variance` of its input, already are."""
    if imaging is None:
        return 1 / sd
    return sd**-2 if hasattr(imaging.noise, "variance") else np.ones_like(sd)


def _gain(grid: Grid, clean: np.ndarray, relative_sds: np.ndarray) -> np.ndarray:
    """How the noise's variance in each cell grows with the background there."""
    if not np.ptp(relative_sds, 0).any():
        return np.zeros(grid.window[2:])
    cells = grid.cells(clean, None)
    rows, columns = np.square(grid.rows), np.square(grid.columns)
    variances, cells = grid.cut(rows @ np.square(relative_sds) @ columns.T), cells - cells.mean(0)
    return (variances * cells).mean(0) / (np.square(cells).mean(0) + 1e-12)


def _undoing(cases: Simulated, grid: Grid) -> undoing.Undoing:
    cells = partial(grid.cells, adjoint=cases.adjoint)
    raw, data = map(np.concatenate, zip(*cases.before_and_after(cases.sampled), strict=True))
    reader = undoing.reader_for(data, raw, cells(raw))
    count = min(undoing.cases_needed(reader), 8 * cases.count)
    read = [(reader(data), cells(raw)) for raw, data in cases.before_and_after(count)]
    return undoing.undoing(reader, *map(np.concatenate, zip(*read, strict=True)))
