"""The log likelihood ratio of y when its background is known: what is left is only the noise."""

from collections.abc import Callable

import numpy as np
import pytensor
import pytensor.tensor as pt

from idealobs.models._core.floats import in_float64
from idealobs.models._core.random_streams import NUMPY
from idealobs.models.measuring import mean_measurer, object_batch
from idealobs.models.moments import signal_images
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import Imaging
from idealobs.models.task import Task

CASES_AT_ONCE = 256

type Ratios = Callable[[np.ndarray, np.ndarray], np.ndarray]


def has_known_background(task: Task, system: System) -> bool:
    listed = task.spots is not None and system.noise_law() is not None
    return (task.known_signal and system.explicit) or listed


def known_background(task: Task, system: System) -> Ratios:
    """(y, backgrounds) → log p(y | background + signal) / p(y | background), of shape (case,
    signal), for a known signal or for each of the task's equally likely spots."""
    ratios = (_from_graph if task.known_signal else _of_spots)(task, system)

    def in_parts(y: np.ndarray, backgrounds: np.ndarray) -> np.ndarray:
        parts = (slice(start, start + CASES_AT_ONCE) for start in range(0, len(y), CASES_AT_ONCE))
        return np.concatenate([ratios(y[part], backgrounds[part]) for part in parts])

    return in_parts


@in_float64
def _from_graph(task: Task, system: System) -> Ratios:
    x, y = object_batch(task), pt.tensor("y", shape=(None, *system.shape))
    return pytensor.function([y, x], task.known_log_lr(system, x, y)[:, None], mode=NUMPY)


def _of_spots(task: Task, system: System) -> Ratios:
    signals, noise = signal_images(task, system, task.signal_support()), system.noise_law()
    imaging, flat = system.structure(Imaging), signals.reshape(len(signals), -1)
    linear = imaging.forward if imaging else mean_measurer(task, system)

    def any_noise(y: np.ndarray, backgrounds: np.ndarray) -> np.ndarray:
        absent = noise.log_p(y, mean := linear(backgrounds))
        each = [(noise.log_p(y, mean + s) - absent).reshape(len(y), -1).sum(1) for s in signals]
        return np.transpose(each)

    if not noise.gaussian:
        return any_noise
    weighted = flat / noise.variance(signals[0]).ravel()
    energies = np.vecdot(weighted, flat) / 2
    return lambda y, x: (y - linear(x)).reshape(len(y), -1) @ weighted.T - energies
