"""Models that are only a normalised log density and a sampler, in any Python at all."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from idealobs.models._core.ops import RowOp
from idealobs.models._core.parameters import checksum
from idealobs.models._core.random_streams import stream
from idealobs.models._core.vectorize import python_draws
from idealobs.models.custom.from_pymc import AnyObject, AnySystem
from idealobs.models.custom.functions import Function


def _behaviour(log_densities: Any) -> str:
    """A function may depend on more than its source, and no simulated case would show it."""
    return checksum(np.asarray(log_densities, np.float32))


class BlackBoxObject(AnyObject):
    """A population that is only a density and a sampler, in any Python.

    Parameters
    ----------
    log_density
        `log_density(x)` gives the normalised log density of each row of x.
    sampler
        `sampler(rng, n)` draws n objects, as rows.
    variables
        The name of each entry of x. They are x1, x2, … if it is left out.
    parameters
        Values that are passed to the functions by name.
    """

    log_density: Function
    sampler: Function

    @property
    def code_digest(self) -> str:
        x = self.examples(16)
        return super().code_digest + _behaviour(self.log_density(x, **self.parameters))

    def _call(self, *inputs: TensorVariable) -> TensorVariable:
        return _variable(self, partial(self.sampler, **self.parameters))


class BlackBoxSystem(AnySystem):
    """A system that is only a density and a sampler, in any Python. An image is one row of pixels.

    Parameters
    ----------
    log_density
        `log_density(y, x)` gives the normalised log density of each row of y, given that row of x.
    sampler
        `sampler(rng, x)` draws a row of measurements for each row of x.
    variables
        The names of the object's entries. They are taken from the object if it is left out.
    parameters
        Values that are passed to the functions by name.
    """

    log_density: Function
    sampler: Function

    @property
    def code_digest(self) -> str:
        if not self.example:
            return super().code_digest
        x = np.tile(self.example, (16, 1))
        y = np.reshape(self.sampler(stream(0, "trial"), x, **self.parameters), (16, -1))
        return super().code_digest + _behaviour(self.log_density(y, x, **self.parameters))

    def _call(self, *inputs: TensorVariable) -> TensorVariable:
        def rows(rng: np.random.Generator, count: int, x: np.ndarray) -> Any:
            return self.sampler(rng, x, **self.parameters)

        return _variable(
            self,
            rows,
            *(x if x.ndim == 1 else x.ravel() for x in inputs),
            examples=[np.tile(self.example, (2, 1))],
        )


def _variable(
    box: Any, rows: Callable[..., Any], *given: TensorVariable, examples: Any = ()
) -> TensorVariable:
    length = np.size(rows(stream(0, "trial"), 2, *examples)) // 2
    density = RowOp(partial(box.log_density, **box.parameters), (1,) * (1 + len(given)), ())
    variable = python_draws(
        rows, length, *given, logp=lambda value, _, *given: density(value, *given)
    )
    return pm.modelcontext(None).register_rv(variable, "value")
