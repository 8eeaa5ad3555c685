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
from idealobs.models._core.random_streams import NUMPY
from idealobs.models._core.vectorize import (
    check_spread,
    elementary,
    has_point_mass,
    independent_draws,
    one_draw,
    pieces,
)
from idealobs.models.custom.functions import Code, Function
from idealobs.models.objects.base import ObjectModel
from idealobs.models.objects.mixture import Variables
from idealobs.models.signals.spots import blob_image
from idealobs.models.space import BLOBS, PIXELS, QUANTITIES, Space
from idealobs.models.systems.base import System


def _checksum(value: Any) -> str:
    try:
        return f"checksum {joblib.hash(value)}"
    except (PicklingError, TypeError, AttributeError):  # such as a lambda
        return f"a {type(value).__name__}"


class UsersCode(Entry):
    """A model that calls functions of the user's.

    Parameters
    ----------
    parameters
        Values that are passed to the functions by name.
    """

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
        """With `dims`, the model's variables are the plain draws that the objects are made of."""
        own, parts = self._graph()
        x = pt.specify_shape(_flat(parts).astype("float64"), len(self.variables))
        if dims:
            lengths = [pm.modelcontext(None).dim_lengths[dim] for dim in dims]
            x = independent_draws(x, pt.prod(lengths)).reshape((*lengths, len(self.variables)))
        if dims or self._has_point_mass:  # x has no density then, but those draws do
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
    """A task sets `variables` to its object's, and `example` to one of its objects. Blobs reach the
    user's function as pixels."""

    kinds = (QUANTITIES, BLOBS, PIXELS)

    variables: tuple[str, ...] = ()
    example: tuple[float, ...] = Field((), exclude=True, repr=False)

    @property
    def input_space(self) -> Space:
        return self.takes or Space.quantities(self.variables)

    @property
    def _one(self) -> TensorVariable:
        """A symbolic object, as the user's function gets it."""
        space = self.input_space
        return pt.tensor("x", shape=space.field_of_view or space.shape)

    @property
    def _example(self) -> np.ndarray:
        return np.reshape(self.example, self._one.type.shape)

    def _seen(self, x: Any) -> Any:
        field = self.input_space.field
        return blob_image(x, field) if field else x

    @cached_property
    @in_float64
    def _trial(self) -> tuple[list[np.ndarray], bool]:
        """A draw of each measured variable, and whether they are the only random ones."""
        if not self.example:
            raise ValueError("the system needs to know its objects; use `task.bind(system)`")
        own, parts = self._graph(x := self._one)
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
            [clone_replace(v, {x: pt.constant(self._example, dtype="float64")}) for v in hidden]
        ):
            raise ValueError(
                "a hidden variable has a point mass; build it from a pm.Bernoulli instead"
            )
        drawn = one_draw(parts, given := {x: self._example})
        check_spread(own.free_RVs, given)
        return drawn, not hidden

    @property
    def coords(self) -> dict[str, Any]:
        """One image of an image stays one. Anything else becomes a row of measurements."""
        first, *others = self._trial[0]
        if self.input_space.field_of_view and first.ndim == 2 and not others:
            return dict(zip(("row", "column"), map(range, first.shape), strict=True))
        count = sum(part.size for part in self._trial[0])
        return {"measurement": tuple(f"y{k + 1}" for k in range(count))}

    @property
    def explicit(self) -> bool:
        return self._trial[1] and [part.shape for part in self._trial[0]] == [self.shape]

    def on(self, space: Space) -> Self:
        system = self._taking("variables", space.variables) if space.kind == QUANTITIES else self
        if system.takes == space:
            return system
        return system.changed(takes=space, example=() if system.takes else system.example)

    def _unlabelled(self, shape: tuple[int, ...]) -> Space:
        named = shape == (len(self.variables),)
        return Space.quantities(self.variables) if named else super()._unlabelled(shape)

    def given(self, population: ObjectModel) -> Self:
        return self if self.example else self._shown(population.examples(1)[0])

    def _shown(self, one: np.ndarray) -> Self:
        return self.changed(example=self._seen(one).ravel().tolist())

    def check(self) -> None:
        self._trial  # noqa: B018

    def add(
        self, x: TensorVariable, observed: Any = None, name: str = "y", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        """With `dims`, the function is called for each object, and its variables are numbered."""
        system = self.on_input(x := pt.as_tensor(x), dims)
        if not system.example:
            system = system._shown(one_draw(x)[(0,) * len(dims)])
        x, observed = system._seen(x), None if observed is None else pt.as_tensor(observed)
        lengths = [int(pm.modelcontext(None).dim_lengths[dim].eval(mode=NUMPY)) for dim in dims]
        each = [
            system._add_one(
                x[index] if dims else x,
                None if observed is None else observed[index],
                "_".join(map(str, (name, *index))),
            )
            for index in np.ndindex(*lengths)
        ]
        return pt.stack(each).reshape((*lengths, *system.shape)) if dims else each[0]

    def _add_one(self, x: TensorVariable, observed: Any, name: str) -> TensorVariable:
        own, parts = self._graph(pt.specify_shape(x, self._one.type.shape))
        _adopt(own, [variable for variable in own.free_RVs if variable not in parts], name)
        values = [None] * len(parts)
        if observed is not None:
            values = pieces(observed.ravel(), [part.shape for part in self._trial[0]])
        for number, (part, value) in enumerate(zip(parts, values, strict=True), 1):
            label = name if len(parts) == 1 else f"{name}_{number}"
            pm.modelcontext(None).register_rv(part, label, observed=value)
        return parts[0] if len(self.shape) == 2 else _flat(parts)

    def conditional(self, x: TensorVariable) -> TensorVariable:
        """Each case has its own draw of any hidden variable."""
        batch = pt.specify_shape(self._seen(x), (None, *(one := self._one).type.shape))
        parts = self._graph(one)[1]
        y = parts[0] if len(self.shape) == 2 else _flat(parts)
        y = y if y.type.shape == self.shape else pt.specify_shape(y, self.shape)
        return independent_draws(y, x.shape[0], {one: batch})

    def checked(self, y: ArrayLike) -> np.ndarray:
        values = super().checked(y)
        whole = np.concatenate(
            [np.full(p.size, p.dtype.kind != "f") for p in self._trial[0]]
        ).reshape(self.shape)
        refuse(values, whole & (values != np.floor(values)), "is not a whole number")
        return values


class PymcObject(AnyObject):
    """`function(**parameters)` makes one object's PyMC variables, and returns x or its parts.

    >>> PymcObject(function=lambda: pm.LogNormal("x", 0, 0.5, shape=2)).variables
    ('x1', 'x2')

    Parameters
    ----------
    function
        The function that makes the prior of one object.
    variables
        The name of each entry of x. They are x1, x2, … if it is left out.
    parameters
        Values that are passed to the functions by name.
    """

    function: Function


class PymcSystem(AnySystem):
    """`function(x, **parameters)` returns the distribution of one object's measurements, or a list
    of several. Any other random variable that it makes is integrated out.

    Parameters
    ----------
    function
        The function that makes the likelihood. Its x is a vector, or an image of pixels.
    variables
        The names of the object's entries. They are taken from the object if it is left out.
    parameters
        Values that are passed to the functions by name.
    """

    function: Function
