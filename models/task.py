"""A binary task: which of two populations did this object come from?"""

from dataclasses import dataclass
from typing import Self

import pymc as pm
from numpy.typing import ArrayLike

from idealobs.models.objects import ObjectModel
from idealobs.models.signals import Signal, WithSignal
from idealobs.models.systems import System

MEASURED = "measured"


@dataclass(frozen=True, eq=False)
class Task:
    """`Task(h0=benign, h1=malignant)`, or `Task.detection(background, signal)`."""

    h0: ObjectModel
    h1: ObjectModel

    def __post_init__(self) -> None:
        if self.h0.variables != self.h1.variables:
            raise ValueError(
                "both populations need the same variables in the same order, not "
                f"({', '.join(self.h0.variables)}) and ({', '.join(self.h1.variables)})"
            )

    @classmethod
    def detection(cls, background: ObjectModel, signal: Signal) -> Self:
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
    def signal(self) -> Signal | None:
        """The signal, if H1 is H0 plus one."""
        added = isinstance(self.h1, WithSignal) and self.h1.background is self.h0
        return self.h1.signal if added else None  # type: ignore[attr-defined]

    def model(self, system: System, y: ArrayLike, hypothesis: int = 0) -> pm.Model:
        """The model of pr(x | y, H) for one case. `y` is its `pm.Data` named `measured`."""
        system = system.on(self.variables)
        cases = system.checked(y)
        if len(cases) != 1:
            raise ValueError(f"a model takes the measurements of one case, not {len(cases)}")
        if hypothesis not in (0, 1):
            raise ValueError(f"the hypothesis is 0 or 1, not {hypothesis!r}")
        with pm.Model(model=None) as model:
            x = self.populations[hypothesis].add("x")
            system.add(x, observed=pm.Data(MEASURED, cases[0]))
        return model
