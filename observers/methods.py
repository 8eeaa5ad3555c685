"""What an observer is made of: methods, each with what it needs of the task and the system."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from idealobs.inference.fields.anatomy import field_parts
from idealobs.inference.fields.evidence import is_field_task
from idealobs.inference.mixture.closed_form import plain_mixture
from idealobs.inference.mixture.density import has_density
from idealobs.inference.mixture.evidence import MAX_VARIABLES
from idealobs.models.objects.base import MAX_LATENT
from idealobs.models.objects.components import Components
from idealobs.models.scene import is_lumpy
from idealobs.models.systems.structures import Blur, LinearGaussian, Monotone
from idealobs.models.task import Task
from idealobs.observers.learned.training import Training
from idealobs.observers.linear.channels import Channels, SvdChannels
from idealobs.observers.linear.moments import has_moments, task_ensemble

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
    def scene(self) -> Any:
        return task_ensemble(self.task, self.system)

    @cached_property
    def templates(self) -> np.ndarray:
        return self.channels.on(self.scene, self.seed)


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
    method gives other ratings with another seed, so its repeats can serve as readers. A slow one
    sets `cases_at_once`, so that an interrupted run loses little.
    """

    name: str
    needs: tuple[Need, ...]
    prepare: Callable[[Setup], Scorer]
    tolerance: float | None = None
    random: bool = False
    cases_at_once: int | None = None

    def limit(self, asked: float | None) -> float:
        return np.inf if self.tolerance is None else self.tolerance if asked is None else asked


@dataclass(frozen=True)
class Observer:
    """The first of its `methods` whose needs are met is the one used. The ratings of an `exact`
    observer are true log likelihood ratios of what it sees."""

    sees: str
    about: str
    methods: tuple[Method, ...]
    channelized: bool = False
    exact: bool = False


COMPONENTS = Need(
    "populations of normal components",
    lambda task, _: all(population.structure(Components) for population in task.populations),
)
NO_AMPLITUDE = Need(
    "normal components with a known or normal signal",
    lambda task, _: all(
        (c := p.structure(Components)) and not c.amplitude for p in task.populations
    ),
)
PLAIN = Need(
    "untruncated Gaussian mixtures under both hypotheses",
    lambda task, _: all(plain_mixture(population) for population in task.populations),
)
FEW_LATENTS = Need(
    f"at most {MAX_LATENT} latent numbers",
    lambda task, _: all(p.few_latents for p in task.populations),
)
DENSITIES = Need(
    "populations with a density", lambda task, _: all(map(has_density, task.populations))
)
EXPLICIT = Need("a likelihood without hidden variables", lambda _, system: system.explicit)
MONOTONE = Need("a linear or spectral system", lambda _, system: bool(system.structure(Monotone)))
NO_AGENTS = Need("a signal made of the background's materials", lambda task, _: not task.agents)
AGENTS = Need(
    "a signal with a material that the background lacks", lambda task, _: bool(task.agents)
)
FEW_VARIABLES = Need(
    f"at most {MAX_VARIABLES} variables", lambda task, _: len(task.variables) <= MAX_VARIABLES
)
LINEAR = Need("a linear system", lambda _, system: system.structure(LinearGaussian) is not None)
SIGNAL = Need("a background and a signal", lambda task, _: task.signal is not None)
KNOWN_SIGNAL = Need("a known signal", lambda task, _: task.known_signal)
NO_GOAL = Need("nothing to estimate", lambda task, _: task.goal is None)
LINE = Need("a signal along a line", lambda task, _: bool(task.line))
NOISE_LAW = Need("a blur or a linear operator", lambda _, system: system.noise_law() is not None)
SPOT = Need("a spot in an image", lambda task, _: task.spots is not None)
LUMPY = Need("a lumpy background seen through a Gaussian blur", is_lumpy)
BLUR = Need("a Gaussian blur", lambda _, system: system.structure(Blur) is not None)
MOMENTS = Need(
    "a spot, seen through a blur or in one Gaussian field with Gaussian noise", has_moments
)
FIELDS = Need(
    "Gaussian fields with Gaussian noise, or a known signal and transmission noise", is_field_task
)
ONE_FIELD = Need(
    "one field", lambda task, _: len(getattr(field_parts(task)[0][0], "weights", ())) == 1
)
GAUSSIAN_NOISE = Need(
    "Gaussian noise", lambda _, system: bool((n := system.noise_law()) and n.gaussian)
)
