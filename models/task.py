"""A binary task: which of two populations did this object come from?"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import permutations
from math import prod
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from idealobs.models._core.floats import in_float64
from idealobs.models._core.parts import priors_in, with_values
from idealobs.models._core.prior_graphs import random_sources
from idealobs.models._core.priors import Prior
from idealobs.models.objects.base import ObjectModel
from idealobs.models.objects.stack import Finite
from idealobs.models.signals.amplitude import Line
from idealobs.models.signals.base import FixedSignal, Signal, WithSignal
from idealobs.models.signals.contrast_agents import WithoutAgents, new_agents
from idealobs.models.signals.spots import Spot
from idealobs.models.systems.base import System
from idealobs.models.zoo import entries, entry_class

if TYPE_CHECKING:
    from idealobs.models.goals import Goal

MEASURED = "measured"
LOG_RATIO = "log_ratio"
HYPOTHESIS = "hypothesis"
MAX_RATIO_VALUES = 10_000_000  # possible spots times measurements, for a model's `log_ratio`


@dataclass(frozen=True, eq=False)
class Task:
    """`Task(h0=benign, h1=malignant)`, or `Task.detection(background, signal)`.

    Parameters
    ----------
    h0, h1
        The two populations. Their objects must have the same variables and size.
    goal
        Something about a signal that is present which must also be estimated.
    """

    h0: ObjectModel
    h1: ObjectModel
    goal: "Goal | None" = None

    def __post_init__(self) -> None:
        if self.goal is not None:
            values = self.goal.parameter(self.signal_support(), self.signal_variables)
            if not np.ptp(values, 0).any():
                raise ValueError(
                    "that is the same in every signal, so there is nothing to estimate"
                )
        if self.h0.space != self.h1.space:
            raise ValueError(
                "both populations need the same variables in the same order, and the same size, "
                f"not {self.h0.space} and {self.h1.space}"
            )

    @classmethod
    @in_float64
    def detection(cls, background: ObjectModel, signal: Signal, goal: "Goal | None" = None) -> Self:
        """A material that the signal adds and the background lacks becomes a further variable."""
        if populations := getattr(signal, "populations", None):  # it chooses the background's form
            h0, h1 = populations(background)
            return cls(h0, h1, goal)
        if (kind := background.space.kind) not in signal.kinds:
            raise ValueError(
                f"this signal is added to {' or '.join(signal.kinds)}, but {_for('signal', kind)}"
            )
        if agents := new_agents(signal.adds_to, background.space.variables):
            background = WithoutAgents(background=background, agents=agents)
        with pm.Model(model=None):
            signal.add(background.space.variables)  # a signal that does not fit fails here
        return cls(background, WithSignal(background=background, signal=signal), goal)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.h0.space.variables

    @property
    def populations(self) -> tuple[ObjectModel, ObjectModel]:
        return self.h0, self.h1

    @property
    def agents(self) -> tuple[str, ...]:
        """The last variables, if they are materials that only the signal contains."""
        return self.h0.agents if isinstance(self.h0, WithoutAgents) else ()

    @property
    def background(self) -> ObjectModel:
        """H0 as it was stated, without any agents."""
        return self.h0.background if isinstance(self.h0, WithoutAgents) else self.h0

    @property
    def signal(self) -> Signal | None:
        """The signal, if H1 is H0 plus one."""
        if isinstance(self.h1, WithSignal) and self.h1.background is self.h0:
            return self.h1.signal
        return None

    @property
    def known_signal(self) -> bool:
        """Whether H1 is H0 plus a signal that is known exactly."""
        return isinstance(self.signal, FixedSignal) and not self.signal.uncertain

    @property
    def spots(self) -> np.ndarray | None:
        """Rows of (row, column, width, magnitude), if the signal is one of such equally likely
        Gaussian spots."""
        listed = isinstance(signal := self.signal, Spot) and not signal.uncertain
        return signal.spots if listed else None  # type: ignore[union-attr]

    @property
    def line(self) -> Line | None:
        """The signal as a point or a random place on a line, if it has that structure."""
        signal = self.signal
        return signal.line(self.variables) if signal and not signal.uncertain else None

    def mapped(self, change: Callable[[ObjectModel], ObjectModel]) -> "Task":
        """The same task with its background changed, or each of its two classes."""
        if self.signal:
            background = change(self.background)
            same = background is self.background
            return self if same else Task.detection(background, self.signal, self.goal)
        h0, h1 = map(change, self.populations)
        return self if h0 is self.h0 and h1 is self.h1 else Task(h0, h1, self.goal)

    def with_values(self, numbers: Mapping[Prior, Any]) -> "Task":
        """With each of its priors replaced by that number."""
        if self.signal is None:
            return self.mapped(lambda population: with_values(population, numbers))
        parts = (with_values(part, numbers) for part in (self.background, self.signal))
        return Task.detection(next(parts), next(parts), self.goal)

    @cached_property
    def finite(self) -> tuple[Finite, ...]:
        """For each population that has only so many objects, which must not both train and test."""
        stated = [self.background] if self.signal else self.populations
        found = tuple(filter(None, (population.structure(Finite) for population in stated)))
        for one, other in permutations(found, 2):
            if one.members("testing") & (other.members("training") | other.members("validation")):
                raise ValueError(
                    "an image or a patient would train in one class and test in the other; give "
                    "both classes the same patients in the same order, or none in common"
                )
        return found

    def only(self, part: str) -> "Task":
        """With each finite population's objects for "training", "validation" or "testing"."""
        return self.mapped(lambda p: own.only(part) if (own := p.structure(Finite)) else p)

    @property
    def refit_count(self) -> int:
        return max(self.background.refit_count, self.h1.refit_count)

    def refitted(self, number: int) -> "Task":
        return self.mapped(lambda population: population.refitted(number))

    @property
    def signal_variables(self) -> tuple[str, ...]:
        return self.signal.variables_for(self.variables) if self.signal else ()

    def signal_support(self) -> np.ndarray:
        if (
            self.signal is None
            or self.signal.uncertain
            or (support := self.signal.support(self.variables)) is None
        ):
            raise ValueError("this needs a signal whose possible values can be listed")
        return support

    @cached_property
    def resolved(self) -> "Task":
        """With each population as it was fitted."""
        return self.mapped(lambda population: population.resolved())

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def bind(self, system: System) -> System:
        """The system, set up for this task's objects."""
        if (kind := self.h0.space.kind) not in system.kinds:
            raise ValueError(
                f"this system images {' or '.join(system.kinds)}, but {_for('system', kind)}"
            )
        if system.uncertain and _sources(system) & _sources(self):
            raise ValueError(
                "the objects and the system share an uncertain parameter, but a task draws them "
                "apart; join them in a PyMC model of your own"
            )
        return system.on(self.h0.space).given(self.h0)

    @in_float64
    def model(self, system: System, y: ArrayLike, hypothesis: int = 0) -> pm.Model:
        """The model of pr(x | y, H) for one case. `y` is its `pm.Data` named `measured`.

        With a known signal or a list of spots, `log_ratio` is the log LR of y if each draw's
        background and uncertain parameters were known.
        """
        system = self.bind(system)
        cases = system.checked(y)
        if len(cases) != 1:
            raise ValueError(f"a model takes the measurements of one case, not {len(cases)}")
        if hypothesis not in (0, 1):
            raise ValueError(f"the hypothesis is 0 or 1, not {hypothesis!r}")
        with pm.Model(model=None) as model:
            x, measured = self.populations[hypothesis].add("x"), pm.Data(MEASURED, cases[0])
            system.add(x, observed=measured)
            pm.Data(HYPOTHESIS, float(hypothesis))
            if self.signal and (system.explicit or system.uncertain):
                background = model.named_vars.get("x_background") if hypothesis else x
                self._add_log_ratio(system, background, measured)
        return model

    def _add_log_ratio(self, system: System, background: TensorVariable, y: TensorVariable) -> None:
        if isinstance(signal := self.signal, FixedSignal):
            values = signal.in_graph("x_signal").value(self.variables)[None]
        elif self.spots is not None and len(self.spots) * prod(system.shape) <= MAX_RATIO_VALUES:
            values, background = self.spots, pt.repeat(background[None], len(self.spots), 0)
        else:
            return
        ratios = self._log_lr(
            system, pt.atleast_Nd(background, n=1 + self.h0.space.ndim), y[None], values
        )
        pm.Deterministic(LOG_RATIO, pt.logsumexp(ratios) - pt.log(ratios.size))

    def known_log_lr(
        self, system: System, backgrounds: TensorVariable, y: TensorVariable
    ) -> TensorVariable:
        """log p(y | background + signal) / p(y | background), for a batch of cases."""
        if not self.known_signal:
            raise ValueError("the task's signal is not known exactly")
        return self._log_lr(system, backgrounds, y, self.signal.value(self.variables))  # type: ignore[union-attr]

    def _log_lr(self, system: System, backgrounds: Any, y: Any, signals: Any) -> TensorVariable:
        present = self.signal.combine(backgrounds, pt.as_tensor(signals), self.h0.space)  # type: ignore[union-attr]
        h0, h1 = (pm.logp(system.conditional(x), y) for x in (backgrounds, present))
        return (h1 - h0).sum(tuple(range(1, h1.ndim)))


def _sources(part: Any) -> set[TensorVariable]:
    return {source for prior in priors_in(part) for source in random_sources(prior.variable)}


def _for(role: str, kind: str) -> str:
    fitting = [
        name for name in entries(role) if kind in getattr(entry_class(role, name), "kinds", ())
    ]
    return f"the object is {kind}; for that there is {', '.join(fitting)}"
