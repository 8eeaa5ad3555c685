"""Array functions that serve NumPy and PyTensor alike, so that an equation is written once."""

import sys
from typing import Any

import numpy as np
import scipy


def is_tensor(value: Any) -> bool:
    """Whether it is a PyTensor variable, or a list that holds one."""
    if isinstance(value, list | tuple):
        return any(map(is_tensor, value))
    graph = sys.modules.get("pytensor.graph")  # with no tensor made yet, it need not load
    return graph is not None and isinstance(value, graph.Variable)


class _Arrays:
    def __getattr__(self, name: str) -> Any:
        return getattr(np, name, None) or getattr(scipy.special, name)


class _Tensors:
    def __getattr__(self, name: str) -> Any:
        import pytensor.tensor as pt

        return getattr(pt, name)

    def asarray(self, values: Any) -> Any:
        nested = isinstance(values, list | tuple)
        return self.stack([*map(self.asarray, values)]) if nested else self.as_tensor(values)

    def ndtr(self, z: Any) -> Any:
        return self.erfc(-z / np.sqrt(2)) / 2

    def log_ndtr(self, z: Any) -> Any:
        return self.log(self.ndtr(z))


def maths(*values: Any) -> Any:
    """PyTensor's functions if any value is a tensor, and otherwise NumPy's and SciPy's."""
    return _Tensors() if is_tensor(values) else _Arrays()
