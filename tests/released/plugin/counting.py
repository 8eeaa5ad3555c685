"""An object model and a system that a separate package adds to the zoo."""

from typing import Any, Self

import pymc as pm
from pydantic import PositiveFloat
from pytensor.tensor import TensorVariable

from idealobs.models import ObjectModel, System
from idealobs.models.space import Space


class GammaUptake(ObjectModel):
    """activity ~ Gamma(alpha, rate)."""

    alpha: PositiveFloat
    rate: PositiveFloat
    variables: tuple[str, ...] = ("activity",)

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        return pm.Gamma(name, self.alpha, self.rate, dims=self.space.dims(name, dims))


class WellCounter(System):
    """y ~ Poisson(seconds · activity)."""

    seconds: PositiveFloat

    @property
    def coords(self) -> dict[str, Any]:
        return {"measurement": ("counts",)}

    def on(self, space: Space) -> Self:
        if len(space.variables) != 1:
            raise ValueError("a well counter sees one activity")
        return self

    def add(
        self, x: TensorVariable, observed: Any = None, name: str = "y", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        mean = pm.Data(f"{name}_seconds", self.seconds) * x
        return pm.Poisson(name, mean, observed=observed, dims=self._dims(name, dims))
