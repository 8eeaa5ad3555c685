"""A system's measurements of a batch of objects, from its PyMC graph."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import LaplaceRV, NormalRV, PoissonRV

from idealobs.models._core.common_noise import COUPLED
from idealobs.models._core.floats import in_float64
from idealobs.models._core.random_streams import drawer
from idealobs.models.processing.system import processing_of
from idealobs.models.systems.base import System
from idealobs.models.systems.non_gaussian import laplace_quantile
from idealobs.models.systems.poisson import CountsRV, poisson_quantile
from idealobs.models.systems.shared_graphs import DataFunction, Values, for_form
from idealobs.models.task import Task
from idealobs.models.xray.correlated import CorrelatedCountsRV, correlated_quantile
from idealobs.models.xray.integrated import (
    IntegratedRV,
    LayeredRV,
    integrated_quantile,
    layered_quantile,
)


class Law(NamedTuple):
    """Functions of a noise law's parameters. `information` is Fisher's, for each of them, and
    `quantile` takes so many standard `normals` after them. If the measurements are `mixed`, the
    last parameter is the matrix that makes them uncorrelated, and the information is theirs then.
    """

    quantile: Callable[..., np.ndarray]
    information: Callable[..., list[np.ndarray]]
    normals: int = 1
    efficiency: float = 1  # 1 / (the variance times the information in the mean)
    mixed: bool = False


def _in_the_mean(mean: Any, count: Any, squares: Any, noise: Any, *_: Any) -> list[np.ndarray]:
    """An integrator's other parameters add as much information as about one photon."""
    return [1 / (squares + noise**2), *[np.zeros_like(mean)] * 3]


POISSON = Law(poisson_quantile, lambda mean: [1 / np.maximum(mean, 1e-300)])
LAWS = {
    NormalRV: Law(lambda mean, sd, z: mean + sd * z, lambda mean, sd: [1 / sd**2, 2 / sd**2]),
    LaplaceRV: Law(laplace_quantile, lambda mean, b: [1 / b**2] * 2, efficiency=0.5),
    CountsRV: POISSON,
    PoissonRV: POISSON,
    IntegratedRV: Law(integrated_quantile, _in_the_mean, normals=2),
    LayeredRV: Law(layered_quantile, _in_the_mean, normals=2, mixed=True),
    CorrelatedCountsRV: Law(correlated_quantile, lambda mean, by, _: [1 / (by * mean)], mixed=True),
}


def object_batch(task: Task) -> TensorVariable:
    """A symbolic input for any number of the task's objects."""
    return pt.tensor("x", shape=(None,) * (1 + task.h0.space.ndim))


def _compiled(task: Task, system: System, values: Values) -> tuple[Law | None, Any]:
    """The system's law and the function that gives its parameters, or else one that draws y."""
    y = system.distribution(x := object_batch(task))
    law = LAWS.get(type(y.owner.op))
    if law and not rvs_in_graph(parameters := list(y.owner.op.dist_params(y.owner))):
        return law, DataFunction(x, parameters, list(values))
    assert not values, "a system that declares a form must have one of the LAWS"
    return None, drawer(y, [x], COUPLED)


class Measurer:
    """(objects, rng) → y. Under one of the `LAWS`, all systems turn an rng into the same noise
    quantiles, and `parameters(objects)` gives the law's parameters, the mean first."""

    @in_float64
    def __init__(self, task: Task, system: System) -> None:
        system = task.bind(system)
        self._processed = processing_of(system)
        if self._processed:  # the raw system draws the noise, so both see the same cases
            self.shape, self.law = system.shape, None
            self._raw = Measurer(task, self._processed.raw)
            return
        self.shape = system.shape
        purpose = "measuring", task.h0.space.ndim
        (self.law, made), values = for_form(system, purpose, partial(_compiled, task, system))
        if self.law:
            self.parameters = partial(made, values)
        else:
            self._draw = made

    def __call__(self, objects: np.ndarray, rng: np.random.Generator, wanted: slice) -> np.ndarray:
        """The `wanted` ones of a block, with the noise that they have when all are measured."""
        if self._processed:
            return self._processed.apply(self._raw(objects, rng, wanted))
        if self.law is None:
            return np.asarray(self._draw(rng, objects), float)[wanted]
        normals = [self._normals(rng, len(objects), wanted) for _ in range(self.law.normals)]
        return self.law.quantile(*self._broadcast(objects[wanted]), *normals)

    def _broadcast(self, objects: np.ndarray) -> list[np.ndarray]:
        shape, values = (len(objects), *self.shape), self.parameters(objects)
        matrix = [values.pop()] if self.law and self.law.mixed else []
        return [*(np.broadcast_to(value, shape) for value in values), *matrix]

    def whitened(self, objects: np.ndarray, at: np.ndarray) -> np.ndarray:
        """(object, value): the law's parameters, in units in which their Fisher matrix at the
        object `at` is the identity."""
        assert self.law is not None
        values, there = self._broadcast(objects), [v[0] for v in self._broadcast(at[None])]
        if self.law.mixed:
            values[0] = np.matvec(there[-1], values[0])
        pairs = zip(values, self.law.information(*there), strict=False)
        return np.hstack([(value * np.sqrt(by)).reshape(len(objects), -1) for value, by in pairs])

    @property
    def independent(self) -> bool:
        """Whether `mean_and_sd` gives the whole covariance of the noise."""
        return self.law is not None and not self.law.mixed

    def mean_and_sd(self, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of correlated measurements, the SD is each one's given those before it."""
        assert self.law is not None
        parameters = self.parameters(objects)
        return parameters[0], (self.law.efficiency * self.law.information(*parameters)[0]) ** -0.5

    def _normals(self, rng: np.random.Generator, cases: int, wanted: slice) -> np.ndarray:
        """With the cases last, systems of different sizes share their first measurements' noise."""
        slabs = np.array_split(np.arange(count := np.prod(self.shape)), count * cases // 2**22 + 1)
        z = np.vstack([rng.standard_normal((len(slab), cases))[:, wanted].copy() for slab in slabs])
        return np.ascontiguousarray(z.T.reshape(-1, *self.shape))


def mean_measurer(task: Task, system: System) -> Callable[[np.ndarray], np.ndarray]:
    """The function from objects to their noise-free measurements, processed like any others."""
    if processed := processing_of(task.bind(system)):
        raw = mean_measurer(task, processed.raw)
        return lambda objects: processed.apply(raw(objects))
    parameters = Measurer(task, system).parameters
    return lambda objects: parameters(objects)[0]
