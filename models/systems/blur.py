"""A continuous-to-discrete system with Gaussian blur, such as a parallel-hole collimator."""

from typing import Self

from pydantic import model_validator

from idealobs.models._core.parameters import Positive
from idealobs.models._core.priors import scaled
from idealobs.models.space import Space
from idealobs.models.systems.spread import GaussianSpread
from idealobs.models.systems.staged import ImageSystem
from idealobs.models.systems.stages import Stage


class GaussianBlur(ImageSystem):
    """Pixel m sees the object through magnitude / (2π width²) · exp(−|r − r_m|² / (2 width²)).

    It is the stage `GaussianSpread` and a noise law.

    Parameters
    ----------
    width
        The SD of the blur, in pixels.
    magnitude
        The sensitivity: the mean measurement of a uniform object of value 1, in the data's units.
    magnitude_per_width2
        In place of `magnitude`, that value in the data's units for each square pixel of `width`. A
        collimator's sensitivity grows so, and changing `width` then trades resolution for counts.
    noise
        The law of each pixel's measurement.
    size
        The image's rows and columns. It is taken from the object if it is left out.
    """

    width: Positive
    magnitude: Positive | None = None
    magnitude_per_width2: Positive | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.magnitude is None) == (self.magnitude_per_width2 is None):
            raise ValueError("give either magnitude or magnitude_per_width2")
        return self

    def chain(self) -> tuple[Stage, ...]:
        per_width2 = self.magnitude_per_width2
        magnitude = self.magnitude if per_width2 is None else per_width2 * self.width**2
        return (GaussianSpread.model_construct(width=self.width, magnitude=magnitude),)

    @property
    def input_space(self) -> Space:
        return super().input_space if self.takes else Space.blobs(self.size)

    @property
    def omits(self) -> list[str]:
        return ["attenuation", "scatter", "blur that changes with depth", "correlated noise"]

    def at_dose(self, factor: float) -> Self:
        if not self.noise.stationary:
            return super().at_dose(factor)
        if not self.noise.depends_on_mean:
            raise ValueError("a blur has a dose only under Poisson noise")
        key = "magnitude" if self.magnitude else "magnitude_per_width2"
        return self.changed(**{key: scaled(getattr(self, key), factor)})
