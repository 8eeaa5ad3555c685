"""Trains denoisers with fresh noise. Held-out backgrounds choose the size and when to stop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from idealobs.observers.learned import denoiser
from idealobs.observers.learned.backgrounds import Backgrounds, weighted_error
from idealobs.observers.learned.denoiser import Size
from idealobs.observers.learned.grid import FEWEST_CELLS
from idealobs.observers.learned.path_integral import PathIntegral, inputs

WORK = 1.05e12  # floating-point operations of training, for each unit of effort
SEARCH = 3.5  # times as much for many signals, where the largest of many errors counts
STEPS_AT_ONCE = 25
STAGES, PATIENCE = 12, 3
CHECK_CELLS, CURVATURE_CASES = 2**18, 2048
BREADTH = 2  # of the loss, beside the signal's: the modes in which the backgrounds show
GAIN = 0.01  # the share by which a network must beat the linear denoiser
FAINT = 0.05  # a smaller share after a quarter of the work is lost in the gradient's noise
PATIENT = 0.25  # the effort from which a faint gain is sought

type Watch = Callable[[int, PathIntegral], object]


class Recipe(NamedTuple):
    """A network, the most cells of one step, and shares of the usual learning rate and work."""

    size: Size
    batch_cells: int
    pace: float = 1
    work: float = 1


SMALL, USUAL = Recipe(Size(16, 2), 2048), Recipe(Size(32, 4), 4096)
LARGE, LARGEST = Recipe(Size(48, 6), 6144), Recipe(Size(64, 8), 8192)
GENTLE = Recipe(Size(16, 3), 16_384, pace=0.4, work=0.3)


class Attempt(NamedTuple):
    """The best stage of one training. `used` is the share of its work that led there."""

    error: float
    observer: PathIntegral
    used: float


@dataclass
class Lessons:
    """`emphasis` weights the error in each cosine mode. `seen` counts the training images."""

    linear: PathIntegral
    bank: Backgrounds
    held_out: np.ndarray
    emphasis: np.ndarray
    rng: np.random.Generator
    seen: int = 0

    def __post_init__(self) -> None:
        clean = self.held_out[np.arange(CHECK_CELLS // self.emphasis.size) % len(self.held_out)]
        self.noise = self.linear.wiener.draw(clean, self.rng)
        self.noisy = clean + self.noise
        self.best = Attempt(self._error(self.linear), self.linear, 0)
        self.linear_error, clear = self.best.error, self.linear.wiener.clear
        self.trained_on = (self.emphasis + BREADTH * clear / (clear.sum() + 1e-9)).astype("f4")

    def _error(self, observer: PathIntegral) -> float:
        return weighted_error(observer.noise(self.noisy) - self.noise, self.emphasis)

    def learn(self, effort: float, watch: Watch) -> PathIntegral:
        """A network that gains little is given up for a small one with large batches. One
        that was still gaining when its work ran out is followed by a larger one, and one that
        began to learn its backgrounds by heart, by a smaller one. `watch` is now and then told
        how many images have been seen, and is given the best observer so far."""
        first = min(effort, 1) if effort >= 3 else effort
        if self.best.error > 1e-4:  # or else the background is as good as known
            usual = self._attempt(USUAL, first, watch)
            if self._faint(usual, effort):
                self._attempt(GENTLE, effort, watch)
            elif usual.used > 0.75 and effort > first:
                self._attempt(LARGE if effort < 30 else LARGEST, effort - first, watch)
            elif 0 < usual.used <= 0.5:
                self._attempt(SMALL, first * usual.used / 2, watch)
        return self._finished(self.best.observer)

    def _faint(self, attempt: Attempt, effort: float) -> bool:
        return effort >= PATIENT and attempt.error > (1 - FAINT) * self.linear_error

    def _finished(self, observer: PathIntegral) -> PathIntegral:
        """With its curvature, by Louis's identity: the information if the background were known,
        less what the denoiser's errors take away."""
        if observer.network is None or len(observer.signals) == 1:
            return observer
        wiener, clean = observer.wiener, self.bank.sample(CURVATURE_CASES, self.rng)
        noise, variance = wiener.draw(clean, self.rng), wiener.variance(clean)
        errors = observer.pull(clean + noise, 0) - (noise / variance).reshape(len(clean), -1)
        known = np.diag((1 / variance).mean(0).ravel())
        return observer._replace(curvature=known - errors.T @ errors / len(errors))

    def _attempt(self, recipe: Recipe, effort: float, watch: Watch) -> Attempt:
        cells, size = self.emphasis.size, recipe.size
        batch = 2 * max(recipe.batch_cells // max(cells, FEWEST_CELLS**2) // 2, 1)
        work = WORK * recipe.work * effort * (SEARCH if len(self.linear.signals) > 1 else 1)
        steps = work / (6 * size.products() * cells * batch)
        calls = max(round(steps / STAGES / STEPS_AT_ONCE), 1)
        done = (np.arange(steps := STAGES * calls * STEPS_AT_ONCE) + 0.5) / steps
        paces = np.float32(recipe.pace * np.minimum(done / 0.03, np.minimum(1, (1 - done) / 0.8)))
        state = denoiser.start(denoiser.initial(size, self.emphasis.shape, self.rng))
        best, own, waited = Attempt(self.linear_error, self.linear, 0), np.inf, 0
        for stage, stage_paces in enumerate(paces.reshape(STAGES, calls, -1), 1):
            for pace in stage_paces:
                batches = self._batches(len(pace), batch // 2)
                state = denoiser.descend(state, *batches, pace, self.trained_on)
            observer = self.linear._replace(network=jax.device_get(state[0]))
            error = self._error(observer)
            own, waited = min(own, error), 0 if error < own else waited + 1
            # Where the background outweighs the noise, the information is 1 − error, and is small.
            if error < best.error - (best.used == 0) * GAIN * min(best.error, abs(1 - best.error)):
                best = Attempt(error, observer, stage / STAGES)
            self.best = min(self.best, best, key=lambda attempt: attempt.error)
            futile = recipe is USUAL and stage >= STAGES // 4 and self._faint(best, effort)
            futile |= stage >= STAGES // 2 and best.used == 0
            if stage in (1, STAGES // 4, STAGES // 2, STAGES) or waited >= PATIENCE:
                watch(self.seen, self._finished(self.best.observer))
            if futile or waited >= PATIENCE:
                break
        return best

    def _batches(self, steps: int, pairs: int) -> list[np.ndarray]:
        """The network's inputs and targets. A background comes with some noise and with its
        negative, which cancels much of the noise in the gradient."""
        wiener, clean = self.linear.wiener, self.bank.sample(steps * pairs, self.rng)
        noise = wiener.draw(clean, self.rng).repeat(2, 0)
        noise[1::2] *= -1
        linear = wiener.noise(noisy := clean.repeat(2, 0) + noise)
        self.seen += len(noisy)
        arrays = inputs(wiener, noisy, linear), (noise - linear).astype(np.float32)
        return [array.reshape(steps, 2 * pairs, *array.shape[1:]) for array in arrays]
