"""The moments of a task's images, exact where the population allows and otherwise estimated."""

from functools import cached_property

import numpy as np
from scipy import fft, ndimage

from idealobs.inference.fields.component import Component
from idealobs.models.ensemble import TaskEnsemble
from idealobs.models.fields import filtered
from idealobs.models.measuring import mean_measurer
from idealobs.models.noise import GaussianNoise
from idealobs.models.scene import is_lumpy, lumpy_scene
from idealobs.models.simulation import Simulator
from idealobs.models.spots import Spot
from idealobs.models.systems import System
from idealobs.models.task import Task

BACKGROUNDS = 1000


def _one_field(task: Task, system: System) -> bool:
    fields, imaging = task.h0.fields(), system.imaging()
    return bool(
        fields and len(fields.weights) == 1 and imaging and isinstance(imaging.noise, GaussianNoise)
    )


def has_moments(task: Task, system: System | None) -> bool:
    if not (system and isinstance(task.signal, Spot)):
        return False
    return bool(system.blur()) or _one_field(task, system)


def task_ensemble(task: Task, system: System) -> TaskEnsemble:
    if not has_moments(task, system := task.bind(system)):
        raise ValueError("this needs a spot, and a Gaussian blur or one field with Gaussian noise")
    if is_lumpy(task, system):
        return lumpy_scene(task, system)
    return (FieldEnsemble if _one_field(task, system) else TextureEnsemble)(task, system)


class FieldEnsemble(TaskEnsemble):
    """Exact, for one Gaussian field under Gaussian noise."""

    @cached_property
    def _field(self) -> Component:
        fields, imaging = self.task.h0.fields(), self.system.imaging()
        assert fields and imaging
        return Component(imaging, fields.means[0], fields.spectra[0])

    @property
    def mean_background(self) -> np.ndarray:
        return self._field.line[0]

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
        mean = np.mean([stack.mean(0, float) for stack in stacks], 0)
        variance = np.mean([np.square(stack - mean).mean(0) for stack in stacks], 0)
        sd = np.sqrt(ndimage.gaussian_filter(variance, 3, mode="nearest")) + 1e-150
        # Without the taper, the edges would leak low frequencies over the whole spectrum.
        inward = ((0.5 - abs((np.arange(side) + 0.5) / side - 0.5)) / 0.35 for side in self.shape)
        taper = np.outer(*(np.sin(np.pi / 2 * np.minimum(depth, 1)) ** 2 for depth in inward))
        spectra = (fft.rfft2(taper * (stack - mean) / sd, self._padded) for stack in stacks)
        power = np.mean([np.square(abs(spectrum)).mean(0) for spectrum in spectra], 0)
        return mean, sd, power / np.square(taper).sum()

    @property
    def _padded(self) -> tuple[int, ...]:
        return tuple(2 * side for side in self.shape)

    @property
    def mean_background(self) -> np.ndarray:
        return self._moments[0]

    def covariance(self, images: np.ndarray) -> np.ndarray:
        (mean, sd, power), (rows, columns) = self._moments, self.shape
        padding = [(0, 0)] * (images.ndim - 2) + [(0, rows), (0, columns)]
        texture = sd * filtered(power, np.pad(sd * images, padding))[..., :rows, :columns]
        return texture + self.noise.variance(mean + self.signal / 2) * images
