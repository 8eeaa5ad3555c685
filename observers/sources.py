"""What an observer is fitted to: a model that can be simulated, or two stacks of images."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from idealobs.models.custom.declarations import as_in_graph
from idealobs.models.moments import TaskEnsemble
from idealobs.models.simulation import Simulator
from idealobs.models.task import Task
from idealobs.observers.base import BACKGROUND, DATA, OBJECTS
from idealobs.observers.linear.exact_moments import ExactMoments, has_moments, task_ensemble
from idealobs.observers.linear.moments import MAX_EXAMPLE_VALUES, Moments
from idealobs.observers.linear.simulated_moments import SimulatedMoments
from idealobs.observers.linear.stack_moments import StackMoments


class Source(ABC):
    """All that an observer may know before it sees a case. No case that it will rate is in it.

    Attributes
    ----------
    seed
        For anything random in the fit.
    has_model
        Whether it is a `Simulation`, and so has a `task` and a `system`.
    """

    has_model: ClassVar[bool] = False
    task: Any
    system: Any
    seed: int

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one case's data."""

    @property
    def shows(self) -> tuple[str, ...]:
        """What an observer of it can be given to see."""
        return (DATA,)

    @abstractmethod
    def examples(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The noisy data of up to `count` training cases of H0, and of as many of H1."""

    @abstractmethod
    def moments(self, cases: int | None = None) -> Moments:
        """The data's means and covariance. `cases` is how many to simulate, where any are."""

    def remembered[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """Work that the observers of one source share."""
        known = vars(self).setdefault("_remembered", {})
        if key not in known:
            known[key] = make()
        return known[key]


@dataclass(frozen=True, eq=False)
class Simulation(Source):
    """A task and a system, as a source. Training cases come from random streams of their own.

    Parameters
    ----------
    task
        The two populations.
    system
        The system, set up by `task.bind`, or None for an observer that sees the objects.
    seed
        Of the training cases and of random methods.
    """

    task: Task
    system: Any
    seed: int = 0
    has_model = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.system.shape if self.system else (len(self.task.variables),)

    @property
    def shows(self) -> tuple[str, ...]:
        return (OBJECTS, DATA, BACKGROUND) if self.system else (OBJECTS,)

    @cached_property
    def _in_graph(self) -> Self | None:
        task, system = as_in_graph(self.task, self.system)
        same = task is self.task and system is self.system
        return None if same else replace(self, task=task, system=system)

    def verified(self) -> Self:
        """Without any structure that a user's class declares and its graph does not have."""
        return self._in_graph or self

    def examples(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        count = min(count, MAX_EXAMPLE_VALUES // (2 * prod(self.shape)))
        simulator = Simulator(self.task, [self.system] * bool(self.system), self.seed, "examples")
        absent, present = (simulator.draw(truth, 0, count) for truth in (0, 1))
        return (absent.y[0], present.y[0]) if self.system else (absent.x, present.x)

    @cached_property
    def scene(self) -> TaskEnsemble:
        """The moments that follow from the model's structure, where `has_moments`."""
        return task_ensemble(self.task, self.system)

    def moments(self, cases: int | None = None) -> Moments:
        if has_moments(self.task, self.system):
            return self.remembered("moments", lambda: ExactMoments(self.scene))
        return self.remembered(
            ("moments", cases), lambda: SimulatedMoments(self.task, self.system, self.seed, cases)
        )


@dataclass(frozen=True, eq=False)
class TrainingImages(Source):
    """Each class's images as (image, region, row, column). `centre` finds the signal's place."""

    stacks: Sequence[np.ndarray]
    centre: Callable[[], tuple[float, float]]
    seed: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stacks[0].shape[2:]

    def examples(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        return self.moments().examples(count, self.seed)

    def moments(self, cases: int | None = None) -> Moments:
        return self.remembered("moments", lambda: StackMoments(self.stacks, self.centre))
