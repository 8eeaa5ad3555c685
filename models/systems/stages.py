"""A stage maps one space to another, without noise. A system is stages and a noise law."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from idealobs.models._core.floats import in_float64
from idealobs.models._core.ops import linear_map
from idealobs.models._core.parameters import Entry, Positive
from idealobs.models._core.prior_graphs import model_data
from idealobs.models._core.random_streams import NUMPY
from idealobs.models.signals.spots import blob_image
from idealobs.models.space import PIXELS, Space


class LinearMap(NamedTuple):
    """A linear function and its adjoint, on NumPy stacks."""

    forward: Callable[[np.ndarray], np.ndarray]
    adjoint: Callable[[np.ndarray], np.ndarray]


class Stage(Entry):
    """One step from an object towards its mean measurements.

    A subclass writes `apply`, and `output` if it changes the axes. If it sets `linear`, its adjoint
    is found from its graph, and the methods for linear systems can use it.
    """

    linear: ClassVar[bool] = False
    takes_blobs: ClassVar[bool] = False  # for any other stage, blobs are first made into pixels

    def output(self, space: Space) -> Space:
        """The space that it makes of this one, or an error if it cannot take that."""
        return space

    @abstractmethod
    def apply(self, x: TensorVariable, space: Space, name: str) -> TensorVariable:
        """x has any leading axes, and then those of `space`. Uncertain parameters are tensors by
        now, and `name` should lead the name of anything that is added to the model."""

    @in_float64
    def operator(self, space: Space) -> LinearMap:
        """A linear stage in NumPy."""
        x, y = (pt.tensor(shape=(None, *side.shape)) for side in (space, self.output(space)))
        with pm.Model(model=None):
            mapped = self.apply(x, space, "stage")
        forward = pytensor.function([x], mapped, mode=NUMPY)
        pulled = pt.grad(None, x, known_grads={mapped: y})
        back = pytensor.function([x, y], pulled, mode=NUMPY, on_unused_input="ignore")
        lock = Lock()  # a compiled function keeps its inputs and outputs in itself

        def call(function: Any, *arrays: np.ndarray) -> np.ndarray:
            with lock:
                return np.array(function(*arrays))

        return LinearMap(
            partial(call, forward), lambda y: call(back, np.zeros((len(y), *space.shape)), y)
        )

    def _need_pixels(self, space: Space) -> None:
        if space.kind != PIXELS:
            raise ValueError(f"{type(self).__name__} takes {PIXELS}, and is given {space}")


class ArrayStage(Stage):
    """A linear stage that is written in NumPy, as a function of stacks and its adjoint."""

    linear = True

    @abstractmethod
    def forward(self, stack: np.ndarray, space: Space) -> np.ndarray: ...

    @abstractmethod
    def adjoint(self, stack: np.ndarray, space: Space) -> np.ndarray:
        """`space` is that of the stage's input here too."""

    def operator(self, space: Space) -> LinearMap:
        return LinearMap(partial(self.forward, space=space), partial(self.adjoint, space=space))

    def apply(self, x: TensorVariable, space: Space, name: str) -> TensorVariable:
        return linear_map(*self.operator(space), x, space.shape, self.output(space).shape)


class Rasterize(Stage):
    """Turns blobs into pixels, by their sum at each pixel's centre."""

    takes_blobs = True

    def output(self, space: Space) -> Space:
        return Space.pixels(space.field or ())

    def apply(self, x: TensorVariable, space: Space, name: str) -> TensorVariable:
        return blob_image(x, space.field or ())


class Gain(Stage):
    """Multiplies every value by one number, such as a sensitivity or an exposure time.

    Parameters
    ----------
    factor
        The output for each unit of the input.
    """

    linear = True

    factor: Positive

    def apply(self, x: TensorVariable, space: Space, name: str) -> TensorVariable:
        return model_data(f"{name}_factor", self.factor) * x

    def operator(self, space: Space) -> LinearMap:
        return LinearMap(*[partial(np.multiply, self.factor)] * 2)
