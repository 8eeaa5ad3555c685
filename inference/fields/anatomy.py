"""The evidence ratio for Gaussian fields with modes of anatomy.

The covariance is C = S + UUᵀ, for a stationary S and a few modes U. With C = AAᵀ, the object is A
times a white field, so the method for stationary fields applies with A as a part of the system.
"""

import numpy as np

from idealobs.inference.fields.component import Component
from idealobs.inference.fields.evidence import FieldEvidence, is_field_task
from idealobs.models.objects.base import Anatomy, Fields, ObjectModel
from idealobs.models.objects.field_fit import FLOOR
from idealobs.models.objects.gaussian_fields import filtered
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import Imaging
from idealobs.models.task import Task


class _Root:
    """A = √S (I + V diag(gain) Vᵀ), where V holds the singular vectors of the whitened modes."""

    def __init__(self, spectrum: np.ndarray, modes: np.ndarray) -> None:
        self.texture = np.sqrt(spectrum + FLOOR * max(spectrum.max(), np.square(modes).sum()))
        white = filtered(1 / self.texture, modes).reshape(len(modes), -1)
        _, sizes, self.basis = np.linalg.svd(white, full_matrices=False)
        self.stretch = np.hypot(1, sizes)

    def _stretched(self, images: np.ndarray, factors: np.ndarray) -> np.ndarray:
        scores = images.reshape(-1, self.basis.shape[1]) @ self.basis.T
        return images + (scores * (factors - 1) @ self.basis).reshape(images.shape)

    def forward(self, white: np.ndarray) -> np.ndarray:
        return filtered(self.texture, self._stretched(white, self.stretch))

    def adjoint(self, images: np.ndarray) -> np.ndarray:
        return self._stretched(filtered(self.texture, images), self.stretch)

    def inverse(self, images: np.ndarray) -> np.ndarray:
        return self._stretched(filtered(1 / self.texture, images), 1 / self.stretch)


class AnatomyComponent(Component):
    """One field with its modes. Its `mean` and its latent field are in the white coordinates."""

    def __init__(
        self,
        imaging: Imaging,
        mean: np.ndarray,
        spectrum: np.ndarray,
        modes: np.ndarray,
        like: Component | None = None,
    ) -> None:
        root = self._root = _Root(spectrum, modes)
        seen = imaging._replace(
            forward=lambda white: imaging.forward(root.forward(white)),
            adjoint=lambda data: root.adjoint(imaging.adjoint(data)),
        )
        super().__init__(seen, root.inverse(mean), np.ones(spectrum.shape), like)

    def draws(self, y: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._root.forward(super().draws(y, count, rng))


def modes_of(population: ObjectModel) -> np.ndarray | None:
    return anatomy.modes if (anatomy := population.structure(Anatomy)) else None


def without_modes(task: Task) -> Task:
    return task.mapped(lambda p: a.stationary if (a := p.structure(Anatomy)) else p)


def is_anatomy_task(task: Task, system: System | None) -> bool:
    some = any(modes_of(population) is not None for population in task.populations)
    return some and is_field_task(without_modes(task), system)


class AnatomyEvidence(FieldEvidence):
    """As `FieldEvidence`, for populations of which some have modes."""

    def __init__(self, task: Task, system: System) -> None:
        super().__init__(without_modes(task), task.bind(system))
        imaging, owners = (
            self.system.structure(Imaging),
            (task.h0, task.h0 if task.signal else task.h1),
        )
        for truth, (owner, population) in enumerate(
            zip(owners, self.task.populations, strict=True)
        ):
            if (
                imaging
                and (fields := population.structure(Fields))
                and (modes := modes_of(owner)) is not None
            ):
                shared = truth and task.signal
                self.components[truth] = [
                    AnatomyComponent(
                        imaging, *parts, modes, self.components[0][c] if shared else None
                    )
                    for c, parts in enumerate(zip(fields.means, fields.spectra, strict=True))
                ]
