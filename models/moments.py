"""The first two moments of a detection task's images: all that a linear observer needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import ndimage
from scipy.sparse.linalg import LinearOperator, cg

from idealobs.models._core.floats import in_float64
from idealobs.models._core.random_streams import NUMPY
from idealobs.models._core.threads import in_threads
from idealobs.models.measuring import mean_measurer
from idealobs.models.simulation import Simulator
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import Blur, Imaging
from idealobs.models.task import Task

MAX_VALUES = 100_000_000


class Ensemble(ABC):
    """`signal` is the difference of the classes' mean images. Pixel m is centred at m + 0.5."""

    @property
    @abstractmethod
    def signal(self) -> np.ndarray: ...

    @property
    def blur_width(self) -> float | None:
        return None

    @property
    @abstractmethod
    def mean_background(self) -> np.ndarray: ...

    @property
    def shape(self) -> tuple[int, ...]:
        return self.signal.shape

    @cached_property
    def signal_centre(self) -> tuple[float, float]:
        row, column = ndimage.center_of_mass(abs(self.signal))
        return float(row) + 0.5, float(column) + 0.5

    @abstractmethod
    def covariance(self, images: np.ndarray) -> np.ndarray:
        """The covariance of the noisy images, applied to (..., row, column)."""

    @abstractmethod
    def examples(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` training images without the signal, and as many with it."""

    def solve(self, image: np.ndarray) -> np.ndarray:
        """K⁻¹ image, by conjugate gradients. K is never formed."""
        covariance = LinearOperator(
            (image.size,) * 2, lambda v: self.covariance(v.reshape(self.shape)).ravel(), dtype=float
        )
        solution, failed = cg(covariance, image.ravel(), rtol=1e-9, maxiter=50_000)
        if failed:
            raise ValueError(
                "the images' covariance is too ill-conditioned for the Hotelling observer"
            )
        return solution.reshape(self.shape)


@in_float64
def spot_objects(task: Task, spots: np.ndarray) -> np.ndarray:
    """Each spot as an object without any background: an image, or a list of blobs."""
    assert task.signal
    space, nothing = task.h0.space, [[0.0, 0.0, 1.0, 0.0]]
    shape = len(spots), *(np.shape(nothing) if space.field else (1, 1))
    empty = pt.constant(np.broadcast_to(nothing if space.field else 0.0, shape).copy())
    objects = task.signal.combine(empty, pt.constant(spots), space).eval(mode=NUMPY)
    return objects[:, 1:] if space.field else objects


def signal_images(task: Task, system: System, spots: np.ndarray) -> np.ndarray:
    """What each spot alone adds to the system's linear output."""
    if len(spots) * np.prod(system.shape) > MAX_VALUES:
        raise ValueError(f"{len(spots):,} possible signals are too many for images this large")
    if imaging := system.structure(Imaging):
        images = imaging.forward(spot_objects(task, spots))
    else:
        images = mean_measurer(task, system)(spot_objects(task, spots))
    if not images.reshape(len(spots), -1).any(1).all():
        raise ValueError("the signal and the blur are so narrow that no pixel sees the signal")
    return images


def spot_templates(
    task: Task, signals: np.ndarray, solve: Callable[[np.ndarray], np.ndarray], mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of K⁻¹s for each spot, and what to take from their outputs to get normal log LRs.

    Spots that differ only in magnitude share one solve.
    """
    spots, flat = task.signal_support(), signals.reshape(len(signals), -1)
    _, first, which = np.unique(spots[:, :3], True, True, axis=0)
    scale = spots[:, 3] / spots[first, 3][which.ravel()]
    templates = solve(signals[first]).reshape(len(first), -1)[which.ravel()] * scale[:, None]
    return templates, templates @ mean.ravel() + np.vecdot(templates, flat) / 2


@dataclass(frozen=True, eq=False)
class TaskEnsemble(Ensemble):
    """For a spot in a background. `signals` has the image of each spot that may be there."""

    task: Task
    system: System

    @cached_property
    def signals(self) -> np.ndarray:
        return signal_images(self.task, self.system, self.task.signal_support())

    @cached_property
    def signal(self) -> np.ndarray:
        return self.signals.mean(0)

    @property
    def noise(self) -> Any:
        return self.system.noise_law()

    @property
    def blur_width(self) -> float | None:
        blur = self.system.structure(Blur)
        return blur.width if blur else None

    def examples(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Each image serves in both classes, so noise does not blur their difference."""
        absent = Simulator(self.task, [self.system], seed, "channels").draw(0, 0, count).y[0]
        return absent, absent + self.signal

    def solve_each(self, images: np.ndarray) -> np.ndarray:
        return np.array([self.solve(images[0]), *in_threads(self.solve, images[1:])])

    @cached_property
    def _scanner(self) -> tuple[np.ndarray, np.ndarray]:
        return spot_templates(self.task, self.signals, self.solve_each, self.mean_background)

    def scan(self, images: np.ndarray) -> np.ndarray:
        """(image, spot): each spot's log LR if the images were normal, sᵀK⁻¹(y − b̄ − s/2)."""
        templates, constants = self._scanner
        return images.reshape(len(images), -1) @ templates.T - constants
