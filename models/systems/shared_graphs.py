"""Compiled graphs that serve every system of one form.

Building a system's graph costs as much as rating thousands of cases, and the systems of a sweep or
a search differ only in the values of their `pm.Data`.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from threading import Lock
from typing import Any

import numpy as np
import pytensor
from pytensor.compile import SharedVariable
from pytensor.graph import clone_replace, graph_inputs
from pytensor.tensor import TensorVariable

from idealobs.models._core.random_streams import NUMPY
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import GraphForm

type Values = dict[str, np.ndarray]


@lru_cache(64)
def _shelf(key: Hashable) -> list[Any]:
    return []


def for_form[Made](
    system: System, purpose: Hashable, make: Callable[[Values], Made]
) -> tuple[Made, Values]:
    """`make(values)`, or what it gave for an earlier system of this form, and this one's values.
    What it makes must take those `pm.Data` as inputs, by name."""
    if (form := system.structure(GraphForm)) is None:
        return make({}), {}
    if not (shelf := _shelf((purpose, form.key))):
        shelf.append(make(form.values))
    return shelf[0], form.values


class DataFunction:
    """(values, x) → the outputs, in NumPy. It holds its own work, so threads take turns."""

    def __init__(
        self, x: TensorVariable, outputs: list[TensorVariable], names: Sequence[str]
    ) -> None:
        shared = (v for v in graph_inputs(outputs) if isinstance(v, SharedVariable))
        fresh = {v: v.type() for v in shared if v.name in names}
        self.names, self._lock = [v.name for v in fresh], Lock()
        graph = clone_replace(outputs, fresh) if fresh else outputs
        self._function = pytensor.function([x, *fresh.values()], graph, mode=NUMPY)

    def __call__(self, values: Values, x: np.ndarray) -> list[np.ndarray]:
        with self._lock:
            return self._function(x, *(values[name] for name in self.names))
