"""A binary task: which of two populations did this object come from?"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from idealobs.models.agents import WithoutAgents, new_agents
from idealobs.models.drawing import sampler, stream
from idealobs.models.objects import ObjectModel
from idealobs.models.signals import FixedSignal, Signal, WithSignal
from idealobs.models.systems import System

MEASURED = "measured"
LOG_RATIO = "log_ratio"


@dataclass(frozen=True, eq=False)
class Task:
    """`Task(h0=benign, h1=malignant)`, or `Task.detection(background, signal)`."""

    h0: ObjectModel
    h1: ObjectModel

    def __post_init__(self) -> None:
        if self.h0.space != self.h1.space:
            raise ValueError(
                "both populations need the same variables in the same order, and the same size, "
                f"not ({', '.join(self.h0.variables)}) and ({', '.join(self.h1.variables)})"
            )

    @classmethod
    def detection(cls, background: ObjectModel, signal: Signal) -> Self:
        """A material that the signal adds and the background lacks becomes a further variable."""
        if signal.kind != (kind := background.space.kind):
            raise ValueError(f"this signal is added to {signal.kind}, but the object is {kind}")
        if agents := new_agents(signal.adds_to, background.variables):
            background = WithoutAgents(background=background, agents=agents)
        with pm.Model(model=None):
            signal.add(background.variables)  # a signal that does not fit fails here
        return cls(background, WithSignal(background=background, signal=signal))

    @property
    def variables(self) -> tuple[str, ...]:
        return self.h0.variables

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
    def refit_count(self) -> int:
        return max(self.background.refit_count, self.h1.refit_count)

    def refitted(self, number: int) -> "Task":
        if self.signal:
            return Task.detection(self.background.refitted(number), self.signal)
        return Task(self.h0.refitted(number), self.h1.refitted(number))

    def bind(self, system: System) -> System:
        """The system, set up for this task's objects."""
        if system.kind != (kind := self.h0.space.kind):
            raise ValueError(f"this system images {system.kind}, but the object is {kind}")
        return system.on(self.h0.space).given(self._example)

    def _example(self) -> np.ndarray:
        return sampler(partial(self.h0.add, "x"), 1)(stream(0, "example"))[0]

    def model(self, system: System, y: ArrayLike, hypothesis: int = 0) -> pm.Model:
        """The model of pr(x | y, H) for one case. `y` is its `pm.Data` named `measured`.

        With a known signal, `log_ratio` is the log LR of y if each draw's background were known.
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
            if isinstance(self.signal, FixedSignal) and system.explicit:
                background = model["x_background"] if hypothesis else x
                pm.Deterministic(
                    LOG_RATIO, self.known_log_lr(system, background[None], measured[None])[0]
                )
        return model

    def known_log_lr(
        self, system: System, backgrounds: TensorVariable, y: TensorVariable
    ) -> TensorVariable:
        """log p(y | background + signal) / p(y | background), for a batch of cases."""
        if not isinstance(signal := self.signal, FixedSignal):
            raise ValueError("the task's signal is not known exactly")
        present = signal.combine(backgrounds, pt.constant(signal.value(self.variables)))
        h0, h1 = (pm.logp(system.distribution(x), y) for x in (backgrounds, present))
        return (h1 - h0).sum(tuple(range(1, y.ndim)))
