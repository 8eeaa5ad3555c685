"""Models that are only a normalised log density and a sampler, in any Python at all."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import TensorVariable

from idealobs.models.batching import in_rows, python_draws
from idealobs.models.code import Function
from idealobs.models.custom import AnyObject, AnySystem
from idealobs.models.drawing import stream


class Density(Op):
    """A log density of vectors, evaluated by Python code on all the rows at once."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def make_node(self, *vectors: TensorVariable) -> Apply:
        batch = max(vector.ndim for vector in vectors) - 1
        return Apply(self, list(vectors), [pt.tensor(shape=(None,) * batch)])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[Any]) -> None:
        values = in_rows(self.function, *inputs)
        if values.shape[-1] != 1:
            raise ValueError("log_density must give one number for each row")
        outputs[0][0] = values[..., 0]


_vectorize_node.register(Density, lambda op, node, *batches: op.make_node(*batches))


class BlackBoxObject(AnyObject):
    """`log_density(x)` takes rows of objects, and `sampler(rng, n)` draws n of them."""

    log_density: Function
    sampler: Function

    def _call(self, *inputs: TensorVariable) -> TensorVariable:
        return _variable(self, partial(self.sampler, **self.parameters))


class BlackBoxSystem(AnySystem):
    """`log_density(y, x)` takes a row of each for a case, and `sampler(rng, x)` draws y for each
    row of x."""

    log_density: Function
    sampler: Function

    def _call(self, *inputs: TensorVariable) -> TensorVariable:
        def rows(rng: np.random.Generator, count: int, x: np.ndarray) -> Any:
            return self.sampler(rng, x, **self.parameters)

        return _variable(self, rows, *inputs, examples=[np.tile(self.example, (2, 1))])


def _variable(
    box: Any, rows: Callable[..., Any], *given: TensorVariable, examples: Any = ()
) -> TensorVariable:
    length = np.size(rows(stream(0, "trial"), 2, *examples)) // 2
    density = Density(partial(box.log_density, **box.parameters))
    variable = python_draws(
        rows, length, *given, logp=lambda value, _, *given: density(value, *given)
    )
    return pm.modelcontext(None).register_rv(variable, "value")
