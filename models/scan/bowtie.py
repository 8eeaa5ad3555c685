"""A filter whose thickness changes across the fan."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from idealobs.models._core.parameters import Entry, Nonnegative, Vector
from idealobs.models._core.symbolic import maths
from idealobs.models.xray.attenuation import material


class Bowtie(Entry):
    """Given by its shape, or by a table. A study file may name a file in place of this table.

    The shape evens out a round body: from the centre to the edge, its thickness rises as the
    body's chord falls.

    Parameters
    ----------
    material
        The material of a shaped bowtie.
    centre_mm
        The bowtie's thickness along the central ray, in mm.
    edge_mm
        Its thickness at the edge of the body and beyond, in mm.
    body_mm
        The diameter of that body, in mm.
    fan_angle_rad
        For a table: rising angles from the central ray, in radians. If none is negative, the bowtie
        is symmetric. Beyond them it keeps its last thickness.
    layers_mm
        For a table: each material's thickness along the rays at those angles, in mm.
    """

    fixed: ClassVar[tuple[str, ...]] = ("body_mm", "fan_angle_rad", "layers_mm")

    material: str = "Al"
    centre_mm: Nonnegative = 0
    edge_mm: Nonnegative | None = None
    body_mm: Annotated[float, Field(gt=0)] = 400
    fan_angle_rad: Vector | None = None
    layers_mm: Annotated[dict[str, Vector], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        angles, layers = self.fan_angle_rad, self.layers_mm
        if (angles is None) != (layers is None) or (layers is None) == (self.edge_mm is None):
            raise ValueError("give either edge_mm, or fan_angle_rad and layers_mm")
        if angles is not None and layers:
            if self.centre_mm:
                raise ValueError("centre_mm is for a shaped bowtie, not for a table")
            if len(angles) < 2 or (np.diff(angles) <= 0).any() or abs(angles).max() > np.pi / 2:
                raise ValueError("the fan angles must rise, and be in radians")
            if angles[0] > np.diff(angles).max() or angles[-1] <= 0:
                raise ValueError("the fan angles must reach the central ray, at 0")
            for name, thickness in layers.items():
                if thickness.shape != angles.shape or thickness.min() < 0:
                    raise ValueError(f"{name} needs a thickness of 0 or more at each angle")
        for name in self.materials:
            material(name)
        return self

    @property
    def materials(self) -> tuple[str, ...]:
        return tuple(self.layers_mm or [self.material])

    @property
    def at_centre_mm(self) -> dict[str, float]:
        if self.layers_mm is None:
            return {self.material: self.centre_mm}
        return dict(zip(self.materials, self._tabled(np.zeros(())).tolist(), strict=True))

    def beyond_centre_mm(self, fan_angle: np.ndarray, source_mm: float) -> Any:
        """(..., material): each thickness, less that along the central ray."""
        if self.edge_mm is None:
            return self._tabled(fan_angle) - self._tabled(np.zeros(()))
        offset = np.minimum(abs(2 * source_mm * np.sin(fan_angle) / self.body_mm), 1)
        rise = (1 - np.sqrt(1 - offset**2))[..., None]
        return maths(self.edge_mm, self.centre_mm).asarray(rise) * (self.edge_mm - self.centre_mm)

    def _tabled(self, fan_angle: np.ndarray) -> np.ndarray:
        angles: Any = self.fan_angle_rad
        at = abs(fan_angle) if angles[0] >= 0 else fan_angle
        return np.stack([np.interp(at, angles, mm) for mm in (self.layers_mm or {}).values()], -1)
