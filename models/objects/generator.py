"""A background that is any differentiable function of a latent normal vector."""

from functools import cached_property, partial
from typing import Annotated, Any, Self

import pymc as pm
import pytensor.tensor as pt
from pydantic import Field, model_validator
from pytensor.tensor import TensorVariable

from idealobs.models._core.jax_op import JaxOp
from idealobs.models.custom.from_pymc import UsersCode
from idealobs.models.custom.functions import Function
from idealobs.models.objects.base import MAX_LATENT, PixelObject
from idealobs.models.space import Space


class Generator(UsersCode, PixelObject):
    """x = function(z, **parameters), z ~ N(0, I) of length `latent`, with the function in JAX.

    It gives one image, or one vector of `variables`. Inference is over z, so x needs no density.

    Parameters
    ----------
    function
        The JAX function from z to one object.
    latent
        The number of standard normal variables in z.
    variables
        For a vector, the name of each entry. They are x1, x2, … if it is left out.
    parameters
        Values that are passed to the functions by name.
    """

    function: Function
    latent: Annotated[int, Field(ge=1, le=100_000)]
    variables: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        shape = self._op.shape
        if len(shape) == 1 and not self.variables:
            object.__setattr__(self, "variables", tuple(f"x{k + 1}" for k in range(shape[0])))
        if (len(self.variables),) != shape and (len(shape) != 2 or self.variables):
            raise ValueError(f"the function must give an image or its variables, not shape {shape}")
        return self

    @cached_property
    def _op(self) -> Any:
        return JaxOp(partial(self.function, **self.parameters), self.latent)

    @property
    def space(self) -> Space:
        return Space.quantities(self.variables) if self.variables else Space.pixels(self._op.shape)

    @property
    def few_latents(self) -> bool:
        return self.latent <= MAX_LATENT

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        pm.modelcontext(None).add_coord(f"{name}_latent", range(self.latent))
        z = pm.Normal(f"{name}_z", dims=(*dims, f"{name}_latent"))
        x = self._op(pt.specify_shape(z, (*[None] * len(dims), self.latent)))
        return pm.Deterministic(name, x, dims=self.space.dims(name, dims))
