"""Compares the structure that a user's class declares with its own PyMC graph.

Fast methods work from declarations, such as "this system is linear". A subclass inherits them, even
if it changes the graph. A part whose declarations cannot be shown to hold is wrapped so that only
its graph shows, and gets the methods that follow that. Tests hold the zoo's classes to the same.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import scipy
from pytensor.tensor import TensorVariable

from idealobs.models._core.floats import in_float64
from idealobs.models._core.parameters import Entry
from idealobs.models._core.parts import is_ours, own_parts
from idealobs.models._core.random_streams import NUMPY, sampler, stream
from idealobs.models._core.recent import for_same_objects
from idealobs.models._core.vectorize import row_function
from idealobs.models.custom.graph_only import GraphObject, GraphSignal, GraphSystem
from idealobs.models.measuring import Measurer, object_batch
from idealobs.models.objects.base import Fields, Lumps, ObjectModel
from idealobs.models.objects.components import Components
from idealobs.models.objects.gaussian_fields import FieldMixture, GivenFields
from idealobs.models.objects.lumpy import Lumpy
from idealobs.models.objects.truncated import truncated_mixture
from idealobs.models.signals.base import FixedSignal, Signal
from idealobs.models.signals.spots import Spot
from idealobs.models.systems.base import System
from idealobs.models.systems.blur import GaussianBlur
from idealobs.models.systems.structures import Blur, Imaging, LinearGaussian, Monotone
from idealobs.models.task import Task

OBJECTS, IMAGES, SIGNALS = 4096, 8, 400_000  # drawn for a comparison
KOLMOGOROV = 3.0  # times 1/√n: a true law exceeds this gap once in thirty million


@for_same_objects
@in_float64
def as_in_graph(task: Task, system: Any) -> tuple[Task, Any]:
    """The task, and the system (or None) bound to it, without any false declaration."""
    system = system and task.bind(system)
    if system and not (_is_stock(system) or system_holds(task, system)):
        system = GraphSystem(inner=system)
    return _task_in_graph(task), system


def _task_in_graph(task: Task) -> Task:
    def checked(population: ObjectModel) -> ObjectModel:
        holds = _is_stock(population) or object_holds(population)
        return population if holds else GraphObject(inner=population)

    if (signal := task.signal) is None:
        h0, h1 = map(checked, task.populations)
        return task if h0 is task.h0 and h1 is task.h1 else Task(h0, h1, task.goal)
    background = checked(task.background)
    if not (_is_stock(signal) or signal_holds(task, signal)):
        signal = GraphSignal(inner=signal)
    same = background is task.background and signal is task.signal
    return task if same else Task.detection(background, signal, task.goal)


def _is_stock(entry: Entry) -> bool:
    return all(is_ours(type(part)) for _, part in own_parts(entry))


def _inherits(entry: Entry, *methods: str) -> bool:
    """Whether no user's class, in the entry or its parts, has its own version of these."""
    classes = (type(part) for _, part in own_parts(entry))
    return all(is_ours(getattr(c, name)) for c in classes for name in methods if hasattr(c, name))


def _close(first: Any, second: Any) -> bool:
    return np.shape(first) == np.shape(second) and np.allclose(
        first, second, 1e-7, 1e-9 * abs(np.nan_to_num(second, posinf=0, neginf=0)).max()
    )


class _Mixture(ObjectModel):
    """The graph that a population's declared components stand for."""

    of: ObjectModel

    @property
    def variables(self) -> tuple[str, ...]:
        return self.of.variables

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        parts: Any = self.of.structure(Components)
        return truncated_mixture(name, parts, self.space.dims(name, dims))


def object_holds(population: ObjectModel) -> bool:
    """It must have the density of the zoo's model with that structure, or the same draws."""
    twins: list[ObjectModel] = []
    if parts := population.structure(Components):
        if parts.amplitude or parts.agents:
            return False
        twins.append(_Mixture(of=population))
    if lumps := population.structure(Lumps):
        stated: dict[str, Any] = {"mean_lumps": lumps.mean_count, "offset": lumps.offset}
        stated |= {"lump_width": lumps.width, "lump_magnitude": lumps.magnitude}
        stated["size"] = population.space.field_of_view
        twins.append(Lumpy(**stated))
    if isinstance(population, FieldMixture):
        twins.append(GivenFields(**population.textures()._asdict(), modes=population.anatomy()))
    if fields := population.structure(Fields):
        twins.append(GivenFields(**fields._asdict()))
    log_p = type(population).log_p
    if log_p is not ObjectModel.log_p and is_ours(log_p) and not _inherits(population, "add"):
        return False
    return all(_same_law(population, twin) for twin in twins)


def _same_law(population: ObjectModel, twin: ObjectModel) -> bool:
    count = IMAGES if twin.space.field_of_view else OBJECTS
    drawn, expected = population.examples(count), twin.examples(count)
    x = pt.vector(shape=drawn.shape[-1:])
    if (log_p := ObjectModel.log_p(population, x)) is None:
        return _close(drawn, expected)
    points = np.r_[drawn, expected, expected + 2 * (expected - expected[::-1])]
    return _close(*(row_function([x], graph)(points) for graph in (log_p, twin.log_p(x))))


def signal_holds(task: Task, signal: Signal) -> bool:
    """Its draws must follow the declared law, and be added to the background as declared."""
    variables, rng = task.variables, stream(0, "declared")
    drawn = sampler(lambda dims: signal.add(variables, dims=dims), SIGNALS)(rng)
    if isinstance(signal, FixedSignal) and not _close(drawn, signal.value(variables) + 0 * drawn):
        return False
    if isinstance(signal, Spot):
        spots, shares = np.unique(signal.spots, axis=0, return_counts=True)
        seen, counts = np.unique(drawn, axis=0, return_counts=True)
        if (
            not _close(seen, spots)
            or scipy.stats.chisquare(counts, SIGNALS * shares / shares.sum())[1] < 1e-7
        ):
            return False
    if line := signal.line(variables):
        u = (drawn - line.offset) @ np.linalg.pinv(line.direction[None])[:, 0]
        chances = line.binned(u, np.ones(SIGNALS), np.zeros(1, int), 1)[0]
        beyond = line.amplitude and not _close(u.clip(*line.amplitude.support), u)
        if beyond or not _close(drawn, line.offset + u[:, None] * line.direction):
            return False
        if abs((chances - line.chances()).cumsum()).max() > KOLMOGOROV / np.sqrt(SIGNALS):
            return False
    if not (line or isinstance(signal, Spot)):
        return True
    parts = pt.constant(task.h0.examples(IMAGES)), pt.constant(drawn[:IMAGES]), task.h0.space
    usual = next(filter(is_ours, type(signal).__mro__)).combine(signal, *parts)  # type: ignore[attr-defined]
    return _close(*(graph.eval(mode=NUMPY) for graph in (signal.combine(*parts), usual)))


def system_holds(task: Task, system: System) -> bool:
    """Each declared form must give the graph's log likelihood, at some of the task's objects."""
    linear, blur, imaging = (
        system.structure(LinearGaussian),
        system.structure(Blur),
        system.structure(Imaging),
    )
    if system.structure(Monotone) and not (
        linear or _inherits(system, "add", "monotone", "chain", "law", "apply")
    ):
        return False
    if not (linear or blur or imaging):
        return True
    if (noise := system.noise_law()) and not _inherits(noise, "add", "log_p", "slopes", "variance"):
        return False
    x = task.h1.examples(IMAGES if task.h0.space.field_of_view else OBJECTS)
    y = Measurer(task, system)(x, rng := stream(0, "declared"), slice(None))
    x, y = np.r_[x, x[::-1]], np.r_[y, y]  # each case's data with its own object, and another's
    if (actual := _log_likelihoods(task, system, x, y)) is None:
        return False
    holds = []
    if linear:
        noise = scipy.stats.multivariate_normal(cov=linear[1])
        holds.append(_close(actual, noise.logpdf(y - x @ linear[0].T)))
    if blur:
        holds.append(_close(actual, _log_likelihoods(task, GaussianBlur(**blur._asdict()), x, y)))
    if imaging:  # the noise's own density leaves out what depends on y alone
        line = imaging.forward(x)
        stated = imaging.noise.log_p(y, line).reshape(len(y), -1).sum(1)
        holds.append(_close(*(np.subtract(*np.split(v, 2)) for v in (actual, stated))))
        probe = rng.normal(size=line.shape)
        gap = np.vdot(probe, line) - np.vdot(imaging.adjoint(probe), x)
        holds.append(abs(gap) <= 1e-5 * np.linalg.norm(line))
    return all(holds)


def _log_likelihoods(task: Task, system: System, x: np.ndarray, y: np.ndarray) -> Any:
    """None if y has no density of its own, as when the system has a hidden random variable."""
    objects, data = object_batch(task), pt.tensor(shape=(None,) * y.ndim)
    with suppress(NotImplementedError, ValueError):
        log_p = pm.logp(task.bind(system).distribution(objects), data, warn_rvs=False)
        return (
            pytensor.function([objects, data], log_p, mode=NUMPY)(x, y).reshape(len(y), -1).sum(1)
        )
    return None
