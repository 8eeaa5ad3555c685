"""A user's own Python function as a processing step."""

from math import prod
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from idealobs.models._core.parameters import listed
from idealobs.models.custom.from_pymc import UsersCode
from idealobs.models.custom.functions import Function
from idealobs.models.processing.base import Process, Step
from idealobs.models.space import Axis, Space, as_complex, as_pairs
from idealobs.models.systems.base import System
from idealobs.models.systems.operators import MAX_MEASUREMENTS, _one_at_a_time


class PythonStep(UsersCode, Step):
    """`function(data, **parameters)`, in any Python at all, such as a trained denoiser.

    It is given a NumPy array of its own, which is complex for MRI.

    Parameters
    ----------
    function
        The function. A study file gives "module:function" or "path.py:function".
    parameters
        Values that are passed to the function by name.
    shape
        The shape of one case's result, which is then real. Without it, the result must have the
        shape of the data.
    takes
        With "stack", it is given many cases along a first axis, and must treat each by itself.
    """

    function: Function
    shape: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=4), listed] | None = (
        None
    )
    takes: Literal["case", "stack"] = "case"

    def output(self, space: Space, system: System) -> Space:
        if self.shape is None:
            return space
        if prod(self.shape) > MAX_MEASUREMENTS:
            raise ValueError(f"a result may have at most {MAX_MEASUREMENTS:,} values")
        if len(self.shape) == 2:
            return Space.pixels(self.shape)
        return Space(tuple(Axis(f"axis_{k}", range(n)) for k, n in enumerate(self.shape)))

    def prepare(self, space: Space, system: System) -> Process:
        output = self.output(space, system)
        shape = output.shape[:-1] if output.is_complex else output.shape

        def process(stack: np.ndarray) -> np.ndarray:
            data = as_complex(stack) if space.is_complex else np.array(stack, float)
            with _one_at_a_time:
                if self.takes == "stack":
                    found = self._result(data, (len(data), *shape), output.is_complex)
                else:
                    found = np.array([self._result(one, shape, output.is_complex) for one in data])
            return as_pairs(found) if output.is_complex else found

        return process

    def _result(self, data: np.ndarray, shape: tuple[int, ...], may_be_complex: bool) -> Any:
        result, name = self.function(data, **self.parameters), self.function.name
        try:
            array = np.asarray(result)
        except (TypeError, ValueError, RuntimeError):
            array = np.asarray(None)
        if array.dtype.kind not in "biufc":
            raise ValueError(f"{name} must return an array of numbers, not {type(result).__name__}")
        if array.shape != shape:
            own = list(array.shape[self.takes == "stack" :])
            advice = f"; if that is meant, state shape = {own}" * bool(own and not self.shape)
            raise ValueError(f"{name} returned shape {array.shape} in place of {shape}{advice}")
        if array.dtype.kind == "c" and not may_be_complex:
            raise ValueError(f"{name} returned complex numbers; return their magnitude or a part")
        if bad := np.count_nonzero(~np.isfinite(array)):
            raise ValueError(f"{name} returned NaN or infinity in {bad:,} of {array.size:,} values")
        return array.astype(complex if may_be_complex else float)
