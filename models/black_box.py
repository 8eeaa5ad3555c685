"""Models that are only a normalised log density and a sampler, in any Python at all."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from idealobs.models.batching import python_draws
from idealobs.models.code import Function
from idealobs.models.custom import AnyObject, AnySystem
from idealobs.models.drawing import stream
from idealobs.models.row_op import RowOp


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
    density = RowOp(partial(box.log_density, **box.parameters), (1,) * (1 + len(given)), ())
    variable = python_draws(
        rows, length, *given, logp=lambda value, _, *given: density(value, *given)
    )
    return pm.modelcontext(None).register_rv(variable, "value")
