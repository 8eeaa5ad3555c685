"""The moments that follow from a model's structure: of lumps, a field or a stationary texture."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft, ndimage

from idealobs.inference.fields.anatomy import components, field_parts
from idealobs.inference.fields.component import Component
from idealobs.models.measuring import mean_measurer
from idealobs.models.moments import TaskEnsemble
from idealobs.models.objects.gaussian_fields import filtered
from idealobs.models.scene import is_lumpy, lumpy_scene
from idealobs.models.simulation import Simulator
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import Blur, Imaging
from idealobs.models.task import Task
from idealobs.observers.linear.moments import Moments, flat
from idealobs.observers.linear.sample_moments import blocks

BACKGROUNDS = 1000


def _in_parts(apply: Callable[[Any, np.ndarray], np.ndarray]) -> Callable[..., np.ndarray]:
    """The Fourier transforms of a whole stack would take many times its memory."""

    def in_turn(self: TaskEnsemble, images: np.ndarray) -> np.ndarray:
        if images.ndim == len(self.shape):
            return apply(self, images)
        parts = blocks(len(images), 2 * images[0].size)
        return np.concatenate([apply(self, images[part]) for part in parts])

    return in_turn


def _one_field(task: Task, system: System) -> bool:
    fields, imaging = field_parts(task)[0][0], system.structure(Imaging)
    return bool(fields and len(fields.weights) == 1 and imaging and imaging.noise.gaussian)


def has_moments(task: Task, system: System | None) -> bool:
    if not (system and task.spots is not None) or task.finite:  # real objects are not stationary
        return False
    return bool(system.structure(Blur)) or _one_field(task, system)


def task_ensemble(task: Task, system: System) -> TaskEnsemble:
    if not has_moments(task, system := task.bind(system)):
        raise ValueError("this needs a spot, and a Gaussian blur or one field with Gaussian noise")
    if is_lumpy(task, system):
        return lumpy_scene(task, system)
    return (FieldEnsemble if _one_field(task, system) else TextureEnsemble)(task, system)


class ExactMoments(Moments):
    """A scene's, with half the covariance of the signals where there are several."""

    def __init__(self, scene: TaskEnsemble) -> None:
        self.scene = scene

    @property
    def signal(self) -> np.ndarray:
        return self.scene.signal

    @property
    def mean_background(self) -> np.ndarray:
        return self.scene.mean_background

    @property
    def blur_width(self) -> float | None:
        return self.scene.blur_width

    def examples(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return self.scene.examples(count, seed)

    def covariance(self, images: np.ndarray) -> np.ndarray:
        signals, mean = flat(self.scene.signals), self.signal.ravel()
        each = images.reshape(-1, mean.size)
        overlaps = each @ signals.T - (each @ mean)[:, None]  # they sum to zero over the signals
        spread = (overlaps @ signals / (2 * len(signals))).reshape(images.shape)
        return self.scene.covariance(images) + spread

    def solve_each(self, images: np.ndarray) -> np.ndarray:
        if len(self.scene.signals) == 1:
            return self.scene.solve_each(images)
        return np.array([self.solve(image) for image in images])


class FieldEnsemble(TaskEnsemble):
    """Exact, for one Gaussian field under Gaussian noise."""

    @cached_property
    def _field(self) -> Component:
        (fields, modes), imaging = field_parts(self.task)[0], self.system.structure(Imaging)
        assert fields and imaging
        return components(imaging, fields, modes)[0]

    @property
    def mean_background(self) -> np.ndarray:
        return self._field.line[0]

    @_in_parts
    def covariance(self, images: np.ndarray) -> np.ndarray:
        stack, precision = images.reshape(-1, *self.shape), self._field.precision
        return (precision.data(precision.latent(stack)) + stack / self._field.weights).reshape(
            images.shape
        )

    def solve_each(self, images: np.ndarray) -> np.ndarray:
        return self._field.whitened(images)


class TextureEnsemble(TaskEnsemble):
    """From training backgrounds, taken as a stationary texture times a smooth local SD."""

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        simulator, measure = (
            Simulator(self.task, [], 0, "moments"),
            mean_measurer(self.task, self.system),
        )
        starts = range(0, BACKGROUNDS, simulator.block)
        stacks = [measure(simulator.draw(0, k, k + simulator.block).x).astype("f4") for k in starts]
        mean: Any = sum(stack.mean(0, float) for stack in stacks) / len(stacks)
        variance = sum(np.square(stack - mean).mean(0) for stack in stacks) / len(stacks)
        sd = np.sqrt(ndimage.gaussian_filter(variance, 3, mode="nearest")) + 1e-150
        # Without the taper, the edges would leak low frequencies over the whole spectrum.
        inward = ((0.5 - abs((np.arange(side) + 0.5) / side - 0.5)) / 0.35 for side in self.shape)
        taper = np.outer(*(np.sin(np.pi / 2 * np.minimum(depth, 1)) ** 2 for depth in inward))
        spectra = (fft.rfft2(taper * (stack - mean) / sd, self._padded) for stack in stacks)
        power = sum(np.square(abs(spectrum)).mean(0) for spectrum in spectra) / len(stacks)
        return mean, sd, power / np.square(taper).sum()

    @property
    def _padded(self) -> tuple[int, ...]:
        return tuple(2 * side for side in self.shape)

    @property
    def mean_background(self) -> np.ndarray:
        return self._moments[0]

    @_in_parts
    def covariance(self, images: np.ndarray) -> np.ndarray:
        (mean, sd, power), (rows, columns) = self._moments, self.shape
        padding = [(0, 0)] * (images.ndim - 2) + [(0, rows), (0, columns)]
        texture = sd * filtered(power, np.pad(sd * images, padding))[..., :rows, :columns]
        return texture + self.noise.variance(mean + self.signal / 2) * images
