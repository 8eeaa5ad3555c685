"""Systems that are stages followed by a noise law. Their structure follows from those parts."""

from abc import abstractmethod
from functools import cached_property, reduce
from math import prod
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pydantic import Field
from pytensor.tensor import TensorVariable

from idealobs.models._core.floats import in_float64
from idealobs.models._core.parts import at_typical
from idealobs.models._core.random_streams import NUMPY, drawer, stream
from idealobs.models.objects.base import ObjectModel
from idealobs.models.space import BLOB_VARIABLES, BLOBS, MAPS, PIXELS, QUANTITIES, Size, Space
from idealobs.models.systems.base import System
from idealobs.models.systems.noise import AnyNoise, NoiseLaw
from idealobs.models.systems.spread import GaussianSpread
from idealobs.models.systems.stages import Gain, LinearMap, Rasterize, Stage
from idealobs.models.systems.structures import Blur, Imaging, LinearGaussian, Monotone
from idealobs.models.zoo import registered

MAX_STAGES = 32
TYPICAL_OBJECTS = 200


class StagedSystem(System):
    """A subclass gives its `chain` of stages and its noise `law`."""

    kinds: ClassVar[tuple[str, ...]] = (QUANTITIES, BLOBS, PIXELS, MAPS)

    # Objects whose mean output sets the noise, for a law that needs it.
    typical: np.ndarray | None = Field(default=None, exclude=True, repr=False)

    @abstractmethod
    def chain(self) -> tuple[Stage, ...]:
        """The stages in order. This is also called on the copy that `in_graph` makes."""

    @abstractmethod
    def law(self) -> NoiseLaw: ...

    def _graph_chain(self, name: str) -> tuple[Stage, ...]:
        return self.in_graph(name).chain()

    @cached_property
    def _steps(self) -> list[tuple[Stage, Space]]:
        """Each stage with the space of its input."""
        stages, space, steps = self.chain(), self.input_space, []
        if space.kind == BLOBS and not (stages and stages[0].takes_blobs):
            stages = (Rasterize(), *stages)
        for stage in stages:
            steps.append((stage, space))
            space = stage.output(space)
        return steps

    @cached_property
    def _output(self) -> Space:
        space = self._steps[-1][0].output(self._steps[-1][1]) if self._steps else self.input_space
        return self.law().output(space)

    @property
    def coords(self) -> dict[str, Any]:
        if (space := self._output).ndim == 1:
            return {"measurement": space.axes[0].labels}
        return {axis.name.removeprefix("field_"): axis.labels for axis in space.axes}

    def on(self, space: Space) -> Self:
        system = self if self.takes == space else self.changed(takes=space, typical=None)
        system.coords  # noqa: B018 (a stage that does not fit fails here)
        return system

    def given(self, population: ObjectModel) -> Self:
        if not self.law().needs_mean:
            return self
        exact = getattr(population, "mean_image", None)
        typical = exact()[None] if exact else population.examples(TYPICAL_OBJECTS)
        return self if np.array_equal(typical, self.typical) else self.changed(typical=typical)  # type: ignore[arg-type]

    def mean(self, x: TensorVariable, name: str = "y") -> TensorVariable:
        """What the last stage makes of x, in the current model."""
        stages = self._graph_chain(name)
        stages = (*(stage for stage, _ in self._steps[: len(self._steps) - len(stages)]), *stages)
        for number, (stage, (_, space)) in enumerate(zip(stages, self._steps, strict=True), 1):
            x = stage.apply(x, space, self._stage_name(name, number))
        return x

    def _stage_name(self, name: str, number: int) -> str:
        return name

    def add(
        self, x: TensorVariable, observed: Any = None, name: str = "y", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        system = self.on_input(x := pt.as_tensor(x), dims)
        if system.typical is None and system.law().needs_mean:
            draw, rng = drawer(x), stream(0, "examples")
            objects = np.array([draw(rng) for _ in range(TYPICAL_OBJECTS)])
            system = system.changed(typical=objects.reshape(-1, *objects.shape[1 + len(dims) :]))
        law, mean = system._law.in_graph(f"{name}_noise"), system.mean(x, name)
        if law.needs_mean and system.uncertain:  # the mean input moves with the stages' parameters
            law = law.around(system.mean(pt.constant(system.typical), f"{name}_typical").mean(0))
        return law.add(
            name,
            mean,
            observed=system.as_pairs(observed),
            dims=system._dims(name, dims),
        )

    @cached_property
    @in_float64
    def _law(self) -> NoiseLaw:
        if not (law := self.law()).needs_mean:
            return law
        if self.typical is None:
            raise ValueError("this noise needs the mean object; use `task.bind(system)`")
        numbers = at_typical(self)
        with pm.Model(model=None):
            outputs = numbers.mean(x := pt.tensor(shape=(None,) * self.typical.ndim))
        return law.around(pytensor.function([x], outputs, mode=NUMPY)(self.typical).mean(0))

    def checked(self, y: ArrayLike) -> np.ndarray:
        values = super().checked(y)
        self.law().check(values)
        return values

    @cached_property
    def _operator(self) -> LinearMap | None:
        if not (self.law().pointwise and all(stage.linear for stage, _ in self._steps)):
            return None
        if self.input_space.kind == BLOBS:
            return None
        maps = [stage.operator(space) for stage, space in self._steps]
        return LinearMap(
            lambda x: reduce(lambda x, each: each.forward(x), maps, x),
            lambda y: reduce(lambda y, each: each.adjoint(y), maps[::-1], y),
        )

    def imaging(self) -> Imaging | None:
        operator = self.input_space.kind == PIXELS and self._operator
        return Imaging(operator.forward, operator.adjoint, self._law) if operator else None

    def blur(self) -> Any:
        """A Gaussian spread, then any gains, and then noise that is uniform or Poisson."""
        stages = self.chain() if self.input_space.kind in (BLOBS, PIXELS) else ()
        if not (stages and isinstance(stages[0], GaussianSpread) and self.law().stationary):
            return None
        if not all(isinstance(stage, Gain) for stage in stages[1:]):
            return None
        gain = prod(stage.factor for stage in stages[1:])  # type: ignore[attr-defined]
        return Blur(stages[0].width, gain * stages[0].magnitude, self.law())

    def linear_gaussian(self) -> LinearGaussian | None:
        space = self.input_space
        if not (space.kind == QUANTITIES and self.law().gaussian and self._operator):
            return None
        response = self._operator.forward(np.eye(space.shape[0]))
        if response.ndim != 2:
            return None
        return LinearGaussian(response.T, np.diag(self._law.variance(response[0])))  # type: ignore[attr-defined]

    def monotone(self) -> Monotone | None:
        if (linear := self.linear_gaussian()) is None:
            return None
        peak = -np.linalg.slogdet(2 * np.pi * linear.covariance)[1] / 2
        return Monotone(lambda y: np.full(len(y), peak), lambda objects: self)


class Pipeline(StagedSystem):
    """Any stages in turn, and then any noise.

    >>> from idealobs.models import Fourier, GaussianNoise, Space
    >>> Pipeline(stages=[Fourier()], noise=GaussianNoise(sd=1)).on(Space.pixels((8, 8))).shape
    (8, 8, 2)

    Parameters
    ----------
    stages
        The steps from the object to the mean measurements. With none, the object is measured.
    noise
        The law of the measurements, given the last stage's output.
    """

    stages: Annotated[
        tuple[Annotated[Stage, registered("stage")], ...], Field(max_length=MAX_STAGES)
    ] = ()
    noise: AnyNoise

    def chain(self) -> tuple[Stage, ...]:
        return self.stages

    def law(self) -> NoiseLaw:
        return self.noise

    def _stage_name(self, name: str, number: int) -> str:
        return f"{name}_stage_{number}"

    def at_dose(self, factor: float) -> Self:
        if self.noise.stationary and self.noise.depends_on_mean:
            return self.changed(stages=(*self.stages, Gain(factor=factor)))
        return self.changed(noise=self.noise.at_dose(factor))


class ImageSystem(StagedSystem):
    """A named system for images. A task sets `size` to its object's."""

    kinds = (BLOBS, PIXELS)

    noise: AnyNoise
    size: Size = (64, 64)

    def law(self) -> NoiseLaw:
        return self.noise

    @property
    def input_space(self) -> Space:
        known = self.takes and self.takes.field_of_view == self.size
        return self.takes if known and self.takes else Space.pixels(self.size)

    def on(self, space: Space) -> Self:
        return StagedSystem.on(self._taking("size", space.field_of_view), space)

    def _unlabelled(self, shape: tuple[int, ...]) -> Space:
        """Rows of four numbers are blobs if they cannot be an image of the stated size."""
        stated = "size" in self.model_fields_set
        if shape[1:] == (len(BLOB_VARIABLES),) and shape != (self.size if stated else shape[::-1]):
            if not stated:
                raise ValueError(
                    "x may be a list of blobs or a narrow image; give the system a size"
                )
            return Space.blobs(self.size)
        return super()._unlabelled(shape)

    def at_dose(self, factor: float) -> Self:
        return self.changed(noise=self.noise.at_dose(factor))
