"""What a system can be shown to be, for the methods that work from more than its graph.

`system.structure(Blur)` gives one of these records, or None.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from idealobs.models._core.parameters import declared_by


@declared_by("linear_gaussian")
class LinearGaussian(NamedTuple):
    """y ~ N(response @ x, covariance), for a few named quantities x."""

    response: np.ndarray
    covariance: np.ndarray


@declared_by("blur")
class Blur(NamedTuple):
    """A shift-invariant Gaussian blur, followed by noise in each pixel."""

    width: float
    magnitude: float
    noise: Any


@declared_by("imaging")
class Imaging(NamedTuple):
    """A linear operator on stacks of pixel images, followed by noise in each measurement."""

    forward: Callable[[np.ndarray], np.ndarray]
    adjoint: Callable[[np.ndarray], np.ndarray]
    noise: Any


@declared_by("monotone")
class Monotone(NamedTuple):
    """Each measurement's mean rises or falls steadily along each variable, with noise that is
    nearly normal or Poisson. A posterior then has one mode, unless it reaches a fold.

    `ceiling(y)` gives, for each case, a log likelihood that no object exceeds. `near(objects)`
    gives a system that is quicker to evaluate and has the same likelihood around those objects;
    whoever uses it checks, case by case, that the two agree.
    """

    ceiling: Callable[[np.ndarray], np.ndarray]
    near: Callable[[np.ndarray], Any]


@declared_by("graph_form")
class GraphForm(NamedTuple):
    """Systems with equal `key`s add the same graph under the name `y`, but for the `values` of some
    of its `pm.Data`."""

    key: Hashable
    values: dict[str, np.ndarray]


@declared_by("one_ray")
class OneRay(NamedTuple):
    """X-rays along one ray: each exposure's spectrum as it enters the patient, and its detector's
    thresholds. `costs(objects)` gives a row for each exposure, with its amount in every unit."""

    beams: list[Any]
    thresholds_kev: list[np.ndarray | None]
    costs: Callable[[np.ndarray], list[dict[str, float]]]
