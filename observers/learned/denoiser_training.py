"""Trains denoisers with fresh noise. Held-out backgrounds choose the size and when to stop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from idealobs.observers.learned import denoiser
from idealobs.observers.learned.backgrounds import Backgrounds, weighted_error
from idealobs.observers.learned.denoiser import Size
from idealobs.observers.learned.path_integral import PathIntegral, inputs

WORK = 0.8e12  # floating-point operations of training, for each unit of effort
SMALL, USUAL, LARGE, LARGEST = Size(16, 2), Size(32, 4), Size(48, 6), Size(64, 8)
BATCH_CELLS, STEPS_AT_ONCE = 4096, 25
STAGES, PATIENCE = 12, 3
CHECK_CELLS = 2**18
GAIN = 0.99  # of the least error so far, below which a network counts as better

type Watch = Callable[[int, PathIntegral], object]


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

    def _error(self, observer: PathIntegral) -> float:
        return weighted_error(observer.noise(self.noisy) - self.noise, self.emphasis)

    def learn(self, effort: float, watch: Watch) -> PathIntegral:
        """A network that was still gaining when its work ran out is followed by a larger one, and
        one that began to learn its backgrounds by heart, by a smaller one. `watch` is now and
        then told how many images have been seen, and is given the best observer so far."""
        first = min(effort, 1) if effort >= 3 else effort
        if self.best.error > 1e-4:  # or else the background is as good as known
            used = self._attempt(USUAL, first, watch).used
            if used > 0.75 and effort > first:
                self._attempt(LARGE if effort < 30 else LARGEST, effort - first, watch)
            elif 0 < used <= 0.5:
                self._attempt(SMALL, first * used / 2, watch)
        best = self.best.observer
        if best.network is None or len(best.signals) == 1:
            return best
        pulls = best.pull(self.noisy, 0)
        return best._replace(curvature=_curvature(self.linear.curvature, pulls, best.signals))

    def _attempt(self, size: Size, effort: float, watch: Watch) -> Attempt:
        cells, wiener = self.emphasis.size, self.linear.wiener
        batch = max(BATCH_CELLS * size.channels // USUAL.channels // cells, 2)
        steps = WORK * effort / (6 * size.products() * cells * batch)
        calls = max(round(steps / STAGES / STEPS_AT_ONCE), 1)
        done = (np.arange(steps := STAGES * calls * STEPS_AT_ONCE) + 0.5) / steps
        paces = np.minimum(done / 0.03, np.minimum(1, (1 - done) / 0.8)).astype(np.float32)
        state = denoiser.start(denoiser.initial(size, self.emphasis.shape, self.rng))
        best, waited = Attempt(self._error(self.linear), self.linear, 0), 0
        for stage, stage_paces in enumerate(paces.reshape(STAGES, calls, -1), 1):
            for pace in stage_paces:
                clean = self.bank.sample(batch * len(pace), self.rng)
                linear = wiener.noise(noisy := clean + (noise := wiener.draw(clean, self.rng)))
                arrays = inputs(wiener, noisy, linear), (noise - linear).astype(np.float32)
                batches = (array.reshape(len(pace), batch, *array.shape[1:]) for array in arrays)
                state = denoiser.descend(state, *batches, pace, self.emphasis.astype(np.float32))
                self.seen += len(clean)
            observer = self.linear._replace(network=jax.device_get(state[0]))
            error, waited = self._error(observer), waited + 1
            if error < best.error * (GAIN if best.used == 0 else 1):
                best, waited = Attempt(error, observer, stage / STAGES), 0
            self.best = min(self.best, best, key=lambda attempt: attempt.error)
            if stage in (1, STAGES // 4, STAGES // 2, STAGES) or waited >= PATIENCE:
                watch(self.seen, self.best.observer)
            if waited >= PATIENCE:
                break
        return best


def _curvature(linear: np.ndarray, pulls: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """The linear denoiser's, raised by as much as the network adds to the signals' information."""
    flat = signals.reshape(len(signals), -1)
    return linear * np.square(pulls @ flat.T).mean() / np.vecdot(flat @ linear, flat).mean()
