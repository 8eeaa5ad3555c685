"""The stages that a scan has beside those of one ray."""

from typing import Annotated, Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pydantic import Field
from pytensor.tensor import TensorVariable

from idealobs.models._core.prior_graphs import model_data
from idealobs.models.scan.fan import Fan
from idealobs.models.space import FIELD, MAPS, Axis, Space
from idealobs.models.systems.stages import ArrayStage, Stage


class FanProjection(ArrayStage):
    """Material maps → (view, channel, quantity): each ray's thicknesses, in mm × g/ml."""

    fixed: ClassVar[tuple[str, ...]] = ("fan", "grid_mm")

    fan: Fan
    grid_mm: Annotated[float, Field(gt=0)]

    def output(self, space: Space) -> Space:
        if space.kind != MAPS:
            raise ValueError(f"a fan beam takes {MAPS}, and is given {space}")
        rays = Axis("view", range(self.fan.views)), Axis("channel", range(self.fan.channels))
        return Space((*rays, *space.axes[len(FIELD) :]))

    def forward(self, stack: np.ndarray, space: Space) -> np.ndarray:
        return _unstacked(self.fan.project(np.concatenate(stack, -1), self.grid_mm), len(stack))

    def adjoint(self, stack: np.ndarray, space: Space) -> np.ndarray:
        maps = self.fan.backproject(np.concatenate(stack, -1), space.shape[:2], self.grid_mm)
        return _unstacked(maps, len(stack))


def _unstacked(side_by_side: np.ndarray, count: int) -> np.ndarray:
    return np.array(np.split(side_by_side, count, -1))


class Illumination(Stage):
    """transmitted · bowtie · current + scatter, as shares of the central ray's air count.

    `bowtie` is (channel, energy), `current` (view,) and `scatter` (view, energy).
    """

    bowtie: Any
    current: Any
    scatter: Any

    def apply(self, x: TensorVariable, space: Space, name: str) -> TensorVariable:
        bowtie, current, scatter = (model_data(f"{name}_{key}", value) for key, value in self)
        return x * bowtie * current[:, None, None] + scatter[:, None]


class Switching(Stage):
    """Gathers the views into turns of one for each exposure. Each of the sums on the last axis
    keeps the view of the exposure that `owners` names for it."""

    owners: tuple[int, ...]

    def output(self, space: Space) -> Space:
        turns = range(space.shape[0] // (max(self.owners) + 1))
        return Space((Axis("view", turns), *space.axes[1:]))

    def apply(self, x: TensorVariable, space: Space, name: str) -> TensorVariable:
        count, owners = max(self.owners) + 1, np.array(self.owners)
        return pt.add(*(x[..., k::count, :, :] * (owners == k) for k in range(count)))
