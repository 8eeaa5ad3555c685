"""An object model, a stage, a detector and an observer that a separate package adds to the zoo."""

from typing import Annotated, Any

import numpy as np
import pymc as pm
from pydantic import Field, PositiveFloat
from pytensor.tensor import TensorVariable

from idealobs.models import Detector, ObjectModel, Space, Spectrum, Stage, may_vary
from idealobs.observers import Observer, Source

Positive = Annotated[PositiveFloat, may_vary]  # a number, or a PyMC variable


class GammaUptake(ObjectModel):
    """activity ~ Gamma(alpha, rate)."""

    alpha: Positive
    rate: Positive
    variables: tuple[str, ...] = ("activity",)

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        p = self.in_graph(name)
        return pm.Gamma(name, p.alpha, p.rate, dims=self.space.dims(name, dims))


class Saturation(Stage):
    """A response that is linear for small inputs, and levels off at `most`."""

    most: Positive

    def apply(self, x: TensorVariable, space: Space, name: str) -> TensorVariable:
        return x / (1 + x / self.most)


class FlatCounter(Detector):
    """A counter that records the same share of the photons at every energy."""

    efficiency: Annotated[float, Field(gt=0, le=1), may_vary]

    def chances(self, beam: Spectrum, thresholds_kev: Any) -> dict[str, Any]:
        return {"": self.efficiency * np.ones(len(beam.energy_kev))}


class Total(Observer):
    """Adds up the measurements, with the sign that training cases suggest."""

    training_cases: int = 200

    def fit(self, source: Source) -> Any:
        absent, present = source.examples(self.training_cases)
        sign = np.sign(present.mean() - absent.mean())
        return lambda cases: sign * cases.data.reshape(len(cases.data), -1).sum(1)
