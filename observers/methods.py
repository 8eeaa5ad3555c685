"""What an observer is made of: methods, each with what it needs of the task and the system."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from idealobs.inference.conjugate import plain_mixture
from idealobs.inference.density import has_density
from idealobs.inference.per_component import MAX_VARIABLES
from idealobs.models.noise import GaussianNoise
from idealobs.models.scene import Scene, is_lumpy, lumpy_scene
from idealobs.models.signals import FixedSignal
from idealobs.models.space import QUANTITIES
from idealobs.models.task import Task
from idealobs.observers.channels import Channels, SvdChannels
from idealobs.observers.training import Training

OBJECTS, DATA, BACKGROUND = "objects", "data", "data and the true background"


@dataclass(frozen=True, eq=False)
class Setup:
    """All that an observer may know before it sees a case."""

    task: Task
    system: Any
    seed: int = 0
    channels: Channels = field(default_factory=SvdChannels)
    training: Training = field(default_factory=Training)

    @cached_property
    def scene(self) -> Scene:
        return lumpy_scene(self.task, self.system)

    @cached_property
    def templates(self) -> np.ndarray:
        return self.channels.build(self.task, self.system, self.seed)


class Reading(NamedTuple):
    """Cases to rate. `background` is None unless the observer is declared to see it."""

    data: np.ndarray
    background: Any
    tolerance: float
    seed: int


type Scorer = Callable[[Reading], xr.Dataset]


class Need(NamedTuple):
    words: str
    met: Callable[[Task, Any], bool]


@dataclass(frozen=True)
class Method:
    """`prepare` does the work that all cases share, such as training.

    `tolerance` is the default error in log LR; without one, no error is too large. A `random`
    method gives other ratings with another seed, so its repeats can serve as readers.
    """

    name: str
    needs: tuple[Need, ...]
    prepare: Callable[[Setup], Scorer]
    tolerance: float | None = None
    random: bool = False


@dataclass(frozen=True)
class Observer:
    """The first of its `methods` whose needs are met is the one used."""

    sees: str
    about: str
    methods: tuple[Method, ...]
    channelized: bool = False


COMPONENTS = Need(
    "populations of normal components",
    lambda task, _: all(population.components() for population in task.populations),
)
NO_AMPLITUDE = Need(
    "normal components with a known or normal signal",
    lambda task, _: all((c := p.components()) and not c.amplitude for p in task.populations),
)
PLAIN = Need(
    "untruncated Gaussian mixtures under both hypotheses",
    lambda task, _: all(plain_mixture(population) for population in task.populations),
)
VECTORS = Need(f"objects that are {QUANTITIES}", lambda task, _: task.h0.space.kind == QUANTITIES)
DENSITIES = Need(
    "populations with a density", lambda task, _: all(map(has_density, task.populations))
)
EXPLICIT = Need("a likelihood without hidden variables", lambda _, system: system.explicit)
UNIMODAL = Need("a system with one solution for each object", lambda _, system: system.unimodal)
NO_AGENTS = Need("a signal made of the background's materials", lambda task, _: not task.agents)
AGENTS = Need(
    "a signal with a material that the background lacks", lambda task, _: bool(task.agents)
)
FEW_VARIABLES = Need(
    f"at most {MAX_VARIABLES} variables", lambda task, _: len(task.variables) <= MAX_VARIABLES
)
LINEAR = Need("a linear system", lambda _, system: system.linear_gaussian() is not None)
SIGNAL = Need("a background and a signal", lambda task, _: task.signal is not None)
KNOWN_SIGNAL = Need("a known signal", lambda task, _: isinstance(task.signal, FixedSignal))
LUMPY = Need("a lumpy background with a known signal, seen through a Gaussian blur", is_lumpy)
GAUSSIAN_NOISE = Need(
    "Gaussian noise", lambda _, system: isinstance(system.blur().noise, GaussianNoise)
)
