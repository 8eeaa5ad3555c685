"""Gaussian fields with modes of anatomy.

The covariance is C = S + UUᵀ, for a stationary S and a few modes U. With C = AAᵀ, the object is A
times a white field, so the method for stationary fields applies with A as a part of the system.
"""

from functools import partial
from itertools import repeat

import numpy as np

from idealobs.inference.fields.component import Component
from idealobs.inference.fields.solver import filter_log_det
from idealobs.models.objects.base import Anatomy, Fields, ObjectModel
from idealobs.models.objects.field_fit import FLOOR
from idealobs.models.objects.gaussian_fields import filtered
from idealobs.models.systems.structures import Imaging
from idealobs.models.task import Task


class Root:
    """A = √S (I + V diag(gain) Vᵀ), where V holds the singular vectors of the whitened modes."""

    def __init__(self, spectrum: np.ndarray, modes: np.ndarray) -> None:
        self.texture = np.sqrt(spectrum + FLOOR * max(spectrum.max(), np.square(modes).sum()))
        white = filtered(1 / self.texture, modes).reshape(len(modes), -1)
        _, sizes, self.basis = np.linalg.svd(white, full_matrices=False)
        self.stretch = np.hypot(1, sizes)
        self.log_det = filter_log_det(self.texture, modes.shape[1:]) + np.log(self.stretch).sum()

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
        root = self._root = Root(spectrum, modes)
        seen = imaging._replace(
            forward=lambda white: imaging.forward(root.forward(white)),
            adjoint=lambda data: root.adjoint(imaging.adjoint(data)),
        )
        super().__init__(seen, root.inverse(mean), np.ones(spectrum.shape), like)

    def image(self, z: np.ndarray) -> np.ndarray:
        return self._root.forward(super().image(z))


def modes_of(population: ObjectModel) -> np.ndarray | None:
    return anatomy.modes if (anatomy := population.structure(Anatomy)) else None


def without_modes(task: Task) -> Task:
    return task.mapped(lambda p: a.stationary if (a := p.structure(Anatomy)) else p)


def field_parts(task: Task) -> list[tuple[Fields | None, np.ndarray | None]]:
    """Each class's stationary fields and its modes, where it has them."""
    owners = task.h0, task.h0 if task.signal else task.h1
    pairs = zip(without_modes(task).populations, owners, strict=True)
    return [(population.structure(Fields), modes_of(owner)) for population, owner in pairs]


def components(
    imaging: Imaging, fields: Fields, modes: np.ndarray | None, like: list[Component] | None = None
) -> list[Component]:
    """`like` are components with the same covariances, whose work these share."""
    kind = Component if modes is None else partial(AnatomyComponent, modes=modes)
    each = zip(fields.means, fields.spectra, like or repeat(None), strict=False)
    return [kind(imaging, mean, spectrum, like=other) for mean, spectrum, other in each]
