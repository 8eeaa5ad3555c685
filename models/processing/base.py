"""The interface of a processing step."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from idealobs.models._core.parameters import Entry
from idealobs.models.space import Space
from idealobs.models.systems.base import System

type Process = Callable[[np.ndarray], np.ndarray]


class Step(Entry):
    """Something that is done to each case's noisy data. It can be simulated, and has no density.

    A subclass writes `prepare`, and `output` if it changes the axes. `system` is the one that made
    the data, set up for its objects, and `space` that of the step's input.
    """

    def output(self, space: Space, system: System) -> Space:
        """The space of its results, or an error if it cannot take that one."""
        return space

    @abstractmethod
    def prepare(self, space: Space, system: System) -> Process:
        """The function of a stack of cases. No case's result may depend on another case."""

    def _need_image(self, space: Space) -> None:
        if space.ndim != 2 or space.is_complex:
            raise ValueError(
                f"{type(self).__name__} takes real data with two axes, and is given {space}; put a "
                "reconstruction before it"
            )
