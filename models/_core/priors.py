"""Parameters that are PyMC variables.

Such a field holds a typical number, so that checks, labels and sizes need no graph, and that number
carries the variable. A model's `add` takes the tensors from `in_graph`, and `structure` declares
nothing, so no fast method works from the typical numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import ValidationError
from pydantic_core import core_schema

from idealobs.models._core.symbolic import is_tensor, maths


@dataclass(frozen=True, eq=False)
class Prior:
    """A PyMC `variable`, some `draws` of it, and how a study file `stated` it, if one did."""

    variable: Any
    draws: np.ndarray
    stated: Any = None

    @property
    def typical(self) -> Any:
        """A number's median, or an array's mean, which keeps weights summing to one."""
        return float(np.median(self.draws)) if self.draws.ndim == 1 else self.draws.mean(0)

    @property
    def statement(self) -> Any:
        """What is saved. No study file accepts the words that stand for a Python variable."""
        mean, sd = (np.array2string(v, precision=6) for v in (self.typical * np.ones(()), self._sd))
        return self.stated or f"a PyMC variable around {mean}, with SD {sd}"

    @property
    def _sd(self) -> np.ndarray:
        return np.asarray(self.draws.std(0))


class _Number(float):
    prior: Prior

    def __repr__(self) -> str:
        return f"<{self.prior.statement}>"


class _Array(np.ndarray):
    prior: Prior | None = None  # what is computed from it is plain numbers

    def __reduce__(self) -> Any:
        return (carrying, (self.prior,)) if self.prior else np.asarray(self).__reduce__()


def carrying(prior: Prior) -> Any:
    value: Any = _Number(prior.typical) if prior.draws.ndim == 1 else prior.typical.view(_Array)
    value.prior = prior
    return value


def prior_of(value: Any) -> Prior | None:
    """Of a field's value, or of the tensor that `in_graph` puts in its place."""
    if isinstance(value, _Number | _Array):
        return value.prior
    return getattr(getattr(value, "tag", None), "prior", None)


def nominal(value: Any) -> Any:
    """A parameter as plain numbers, for a label or for choosing a branch."""
    return prior.typical if (prior := prior_of(value)) else value


def span(value: Any) -> tuple[float, float]:
    """The range that a table or a list of slots must cover: for a normal, about five SDs."""
    if (prior := prior_of(value)) is None:
        return value, value
    low, high = prior.draws.min(), prior.draws.max()
    return low - (high - low) / 4, high + (high - low) / 4


def scaled(value: Any, factor: float) -> Any:
    """`factor * value`, which stays uncertain if the value is."""
    if (prior := prior_of(value)) is None:
        return factor * value
    stated = prior.stated and {**prior.stated, "times": factor * prior.stated.get("times", 1)}
    return carrying(
        replace(prior, variable=factor * prior.variable, draws=factor * prior.draws, stated=stated)
    )


def _is_stated(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_stated, value))
    return isinstance(value, dict) and "prior" in value


def _validated(value: Any, check: Callable[[Any], Any]) -> Any:
    if isinstance(value, _Number | _Array):
        check(value)
        return value
    if not (is_tensor(value) or _is_stated(value)):
        return check(value)
    from idealobs.models._core.prior_graphs import drawn, stated_variable

    variable = stated_variable(value)
    variable = maths(variable).asarray(variable)
    stated = value if isinstance(value, dict) or not is_tensor(value) else None
    prior = Prior(variable, drawn(variable), stated)
    if np.shape(check(prior.typical)) != prior.draws.shape[1:]:
        raise ValueError(f"its prior has the wrong shape, {prior.draws.shape[1:]}")
    if prior.draws.ndim == 1 and (lowest := float(prior.draws.min())) < 0:
        try:
            check(lowest)
        except ValidationError:
            raise ValueError(
                f"its prior reaches {lowest:.3g}; use one that stays positive, such as LogNormal"
            ) from None
    return carrying(prior)


def _saved(value: Any, save: Callable[[Any], Any]) -> Any:
    return prior.statement if (prior := prior_of(value)) else save(value)


class _MayVary:
    """Marks a field that also takes a PyMC variable: `width: Annotated[PositiveFloat, may_vary]`.

    A study file states one as `{ prior = "LogNormal", mu = 0, sigma = 0.1 }`.
    """

    def __get_pydantic_core_schema__(self, kind: Any, handler: Any) -> Any:
        inner = handler(kind)
        saved = core_schema.wrap_serializer_function_ser_schema(_saved, schema=inner)
        return core_schema.no_info_wrap_validator_function(_validated, inner, serialization=saved)


may_vary = _MayVary()
