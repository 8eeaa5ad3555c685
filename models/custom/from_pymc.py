"""A user's own PyMC prior or likelihood, written as a function for one case."""

import hashlib
import warnings
from functools import cached_property
from pickle import PicklingError
from typing import Any, Self

import joblib
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pydantic import Field, field_serializer, model_validator
from pydantic_core import to_jsonable_python
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.logprob import conditional_logp
from pytensor.graph import clone_replace
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.random.op import RandomVariable

from idealobs.models._core.checks import refuse
from idealobs.models._core.floats import in_float64
from idealobs.models._core.parameters import Entry
from idealobs.models._core.vectorize import (
    check_spread,
    elementary,
    has_point_mass,
    independent_draws,
    one_draw,
)
from idealobs.models.custom.functions import Code, Function
from idealobs.models.objects.base import ObjectModel
from idealobs.models.objects.mixture import Variables
from idealobs.models.space import Space
from idealobs.models.systems.base import System


def _checksum(value: Any) -> str:
    try:
        return f"checksum {joblib.hash(value)}"
    except (PicklingError, TypeError, AttributeError):  # such as a lambda
        return f"a {type(value).__name__}"


class UsersCode(Entry):
    """`parameters` are passed to the user's functions by name."""

    parameters: dict[str, Any] = Field(default_factory=dict)

    @field_serializer("parameters")
    def _stated(self, parameters: dict[str, Any]) -> Any:
        """Arrays and other objects are stated by their checksums."""
        return to_jsonable_python(parameters, fallback=_checksum)

    @property
    def code_digest(self) -> str:
        sources = (value.source for _, value in self if isinstance(value, Code))
        return super().code_digest + "".join(
            hashlib.sha256(source).hexdigest() for source in sources
        )

    def _call(self, *inputs: TensorVariable) -> Any:
        """Floats go in as `pm.Data`, so that other values of them compile nothing."""
        given = {
            k: pm.Data(k, v) if isinstance(v, float) else v for k, v in self.parameters.items()
        }
        return dict(self)["function"](*inputs, **given)

    def _graph(self, *inputs: TensorVariable) -> tuple[pm.Model, list[TensorVariable]]:
        """What the function returns, in a model of its own."""
        with pm.Model(model=None) as model, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No safe default transform")
            try:
                result = self._call(*inputs)
            except ValueError as error:
                if floats := "Tensor" in str(error) and [
                    k for k, v in self.parameters.items() if isinstance(v, float)
                ]:
                    raise ValueError(f"{error} ({', '.join(floats)} arrives as pm.Data)") from error
                raise
        results = list(result) if isinstance(result, list | tuple) else [result]
        if not results or not all(isinstance(part, TensorVariable) for part in results):
            raise ValueError(
                f"the function must return PyMC variables, not {type(result).__name__}"
            )
        if model.potentials or model.observed_RVs:
            raise ValueError("a model with a pm.Potential or observed data cannot be simulated")
        return model, results


def _flat(parts: list[TensorVariable]) -> TensorVariable:
    if len(parts) == 1 and parts[0].ndim == 1:
        return parts[0]
    return pt.concatenate([part.ravel().astype("float64") for part in parts])


def _adopt(own: pm.Model, variables: list[TensorVariable], prefix: str) -> None:
    for variable in variables:
        transform = own.rvs_to_transforms[variable]
        pm.modelcontext(None).register_rv(
            variable, f"{prefix}_{variable.name}", default_transform=transform
        )


class AnyObject(UsersCode, ObjectModel):
    """Without `variables`, the entries of x are named x1, x2, …"""

    variables: Variables = ()

    @model_validator(mode="after")
    @in_float64
    def _check(self) -> Self:
        own, parts = self._graph()
        x = one_draw(_flat(parts))
        check_spread(own.free_RVs)
        if not self.variables:
            object.__setattr__(self, "variables", tuple(f"x{k + 1}" for k in range(x.size)))
        if x.size != len(self.variables):
            raise ValueError(f"an object has {x.size} values, but {len(self.variables)} variables")
        return self

    @cached_property
    @in_float64
    def _has_point_mass(self) -> bool:
        return has_point_mass(self._graph()[0].free_RVs)

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        """With `dims`, the objects can be simulated, but are not variables of the model."""
        own, parts = self._graph()
        x = pt.specify_shape(_flat(parts).astype("float64"), len(self.variables))
        if dims:
            lengths = [pm.modelcontext(None).dim_lengths[dim] for dim in dims]
            x = independent_draws(x, pt.prod(lengths)).reshape((*lengths, len(self.variables)))
        elif self._has_point_mass:  # x has no density, but the draws that it is made from do
            x, sources = elementary(x)
            for number, source in enumerate(sources, 1):
                pm.modelcontext(None).register_rv(source, f"{name}_source_{number}")
        else:
            _adopt(own, own.free_RVs, name)
        return pm.Deterministic(name, x, dims=self.space.dims(name, dims))

    def log_p(self, x: TensorVariable) -> TensorVariable | None:
        """If the object is its own random variables, one after another."""
        own, parts = self._graph()
        if len(parts) == 1 and isinstance(parts[0].owner.op, Join | MakeVector):
            parts = [part for part in parts[0].owner.inputs if part in own.free_RVs]
        if set(parts) != set(own.free_RVs) or own.discrete_value_vars or self._has_point_mass:
            return None
        shapes = [value.shape for value in one_draw(parts)]
        if sum(int(np.prod(shape)) for shape in shapes) != len(self.variables):
            return None
        values = dict(zip(parts, pieces(x, shapes), strict=True))
        return pt.add(*(term.sum() for term in conditional_logp(values).values()), 0)


class AnySystem(UsersCode, System):
    """A task sets `variables` to its object's, and `example` to one of its objects."""

    variables: tuple[str, ...] = ()
    example: tuple[float, ...] = Field((), exclude=True, repr=False)

    @cached_property
    @in_float64
    def _trial(self) -> tuple[list[np.ndarray], bool]:
        """A draw of each measured variable, and whether they are the only random ones."""
        if not self.example:
            raise ValueError("the system needs to know its objects; use `task.bind(system)`")
        own, parts = self._graph(x := pt.vector("x", shape=(len(self.variables),)))
        for part in parts:
            if not isinstance(
                part.owner and part.owner.op, RandomVariable | SymbolicRandomVariable
            ):
                raise ValueError(
                    "the function must return the measurements' distribution, such as "
                    'pm.Normal("y", mean, sd), and not an expression of one'
                )
        hidden = [variable for variable in own.free_RVs if variable not in parts]
        if has_point_mass(
            [clone_replace(v, {x: pt.constant(self.example, dtype="float64")}) for v in hidden]
        ):
            raise ValueError(
                "a hidden variable has a point mass; build it from a pm.Bernoulli instead"
            )
        drawn = one_draw(parts, given := {x: np.array(self.example)})
        check_spread(own.free_RVs, given)
        return drawn, not hidden

    @property
    def coords(self) -> dict[str, Any]:
        count = sum(part.size for part in self._trial[0])
        return {"measurement": tuple(f"y{k + 1}" for k in range(count))}

    @property
    def explicit(self) -> bool:
        return self._trial[1] and [part.ndim for part in self._trial[0]] == [1]

    def on(self, space: Space) -> Self:
        return self._taking("variables", space.variables)

    def given(self, population: ObjectModel) -> Self:
        return self if self.example else self.changed(example=population.examples(1)[0].tolist())

    def check(self) -> None:
        self._trial  # noqa: B018

    def add(
        self, x: TensorVariable, observed: Any = None, name: str = "y", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        if dims:
            raise ValueError("this system images one object; call its function for each")
        own, parts = self._graph(pt.specify_shape(x, len(self.variables)))
        _adopt(own, [variable for variable in own.free_RVs if variable not in parts], name)
        values = [None] * len(parts)
        if observed is not None:
            values = pieces(pt.as_tensor(observed), [part.shape for part in self._trial[0]])
        for number, (part, value) in enumerate(zip(parts, values, strict=True), 1):
            label = name if len(parts) == 1 else f"{name}_{number}"
            pm.modelcontext(None).register_rv(part, label, observed=value)
        return _flat(parts)

    def distribution(self, x: TensorVariable) -> TensorVariable:
        one = pt.vector("x", shape=(len(self.variables),))
        batch = pt.specify_shape(x, (None, len(self.variables)))
        y = _flat(self._graph(one)[1])
        y = y if y.type.shape == self.shape else pt.specify_shape(y, self.shape)
        return independent_draws(y, x.shape[0], {one: batch})

    def checked(self, y: ArrayLike) -> np.ndarray:
        values = super().checked(y)
        whole = np.concatenate([np.full(p.size, p.dtype.kind != "f") for p in self._trial[0]])
        refuse(values, whole & (values != np.floor(values)), "is not a whole number")
        return values


def pieces(vector: TensorVariable, shapes: list[tuple[int, ...]]) -> list[TensorVariable]:
    """Consecutive stretches of a vector, in those shapes."""
    ends = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in shapes)]).tolist()
    return [vector[a:b].reshape(s) for a, b, s in zip(ends, ends[1:], shapes, strict=False)]


class PymcObject(AnyObject):
    """`function(**parameters)` makes one object's PyMC variables, and returns x or its parts.

    >>> PymcObject(function=lambda: pm.LogNormal("x", 0, 0.5, shape=2)).variables
    ('x1', 'x2')
    """

    function: Function


class PymcSystem(AnySystem):
    """`function(x, **parameters)` returns the distribution of one object's measurements, or a list
    of several. Any other random variable that it makes is integrated out."""

    function: Function
