"""A population whose density is a normalising flow."""

from functools import cached_property, partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from jax import Array
from pydantic import Field, NonNegativeInt
from pytensor.tensor import TensorVariable

from idealobs.models._core.jax_op import JaxOp
from idealobs.models._core.jax_precision import jax_doubles
from idealobs.models._core.parameters import Vector
from idealobs.models._core.random_streams import stream
from idealobs.models._core.vectorize import python_draws
from idealobs.models.objects._flow_network import from_normals, initial_weights, layers, log_density
from idealobs.models.objects.base import ObjectModel
from idealobs.models.objects.mixture import Bounded, Variables, bounded_variable
from idealobs.models.objects.truncated import SoftBound
from idealobs.models.patients.fitted import HELD_BY_ONE_FIT, shown_samples
from idealobs.models.patients.samples import SampleTable

BATCH, STAGES = 256, 20
SOFTNESS = 0.1  # of the nonnegative variable's SD: where its transform leaves the identity


def _opened(x: Any, bounded: int | None, softness: float) -> tuple[Any, Any]:
    """x with its nonnegative variable spread over all the reals, and the log Jacobian."""
    if bounded is None:
        return x, 0.0
    xp = x.__array_namespace__()
    lost = xp.log(-xp.expm1(-x[..., bounded] / softness))
    return x + softness * lost[..., None] * np.eye(x.shape[-1])[bounded], -lost


class SavedFlow(ObjectModel):
    """A fitted normalising flow, as results store it.

    Parameters
    ----------
    variables
        The name of each quantity, such as the basis materials. For X-rays, their unit is mm × g/ml.
    nonnegative
        At most one variable that cannot be below zero. By default it is `water`, if there is one;
        an empty list means none.
    centre
        What is taken from each variable before the network sees it, in the variable's unit.
    scale
        What each variable is then divided by, in the same unit.
    weights
        The network's weights, as one list. They have no unit.
    seed
        The seed that laid out the network.
    """

    fixed = ("centre", "scale", "weights")

    variables: Variables
    nonnegative: Bounded = None
    centre: Vector
    scale: Vector
    weights: Vector = Field(repr=False)
    seed: NonNegativeInt = 0

    @cached_property
    def _layers(self) -> Any:
        return layers(self.weights, len(self.variables), self.seed)

    @property
    def _softness(self) -> float:
        return SOFTNESS * self.scale[self._bounded or 0]

    @np.errstate(all="ignore")
    def _log_p(self, x: Any) -> Any:
        xp, (free, log_jacobian) = (
            x.__array_namespace__(),
            _opened(x, self._bounded, self._softness),
        )
        value = log_density(self._layers, (free - self.centre) / self.scale)
        value += log_jacobian - np.log(self.scale).sum()
        return xp.where(xp.isfinite(value), value, -np.inf)

    @cached_property
    def _density(self) -> JaxOp:
        return JaxOp(self._log_p, len(self.variables), in_numpy=True)

    def _from_normals(self, z: np.ndarray) -> np.ndarray:
        x = from_normals(self._layers, z) * self.scale + self.centre
        if (k := self._bounded) is not None:
            x[:, k] = self._softness * np.logaddexp(x[:, k] / self._softness, 0)
        return x

    @property
    def _bounded(self) -> int | None:
        return bounded_variable(self.nonnegative, self.variables)

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        log_p, size, model = self._density, len(self.variables), pm.modelcontext(None)
        start = self._from_normals(np.zeros((1, size)))[0]
        x = python_draws(
            lambda rng, count: self._from_normals(rng.standard_normal((count, size))),
            size,
            logp=lambda value, _: log_p(pt.specify_shape(value, (*[None] * len(dims), size))),
            support_point=lambda rv, *_: pt.broadcast_to(start, rv.shape),
            size=[model.dim_lengths[dim] for dim in dims] or None,
        )
        bound = None if (k := self._bounded) is None else SoftBound(k, 0, self._softness)
        return model.register_rv(x, name, dims=self.space.dims(name, dims), default_transform=bound)


class Flow(SampleTable):
    """A masked autoregressive flow, fitted to a table of samples by maximum likelihood.

    A fifth of the patients is held out, and the stage of training that suits them best is kept.

    Parameters
    ----------
    nonnegative
        At most one variable that cannot be below zero. By default it is `water`, if there is one;
        an empty list means none.
    steps
        The number of training steps.
    """

    nonnegative: Bounded = None
    steps: Annotated[int, Field(ge=STAGES, le=200_000)] = 3000

    @cached_property
    @jax_doubles
    def _fitted(self) -> SavedFlow:
        samples, groups, _ = self._gather()
        bounded, scale = bounded_variable(self.nonnegative, self.variables), samples.std(0)
        if not (scale > 0).all():
            raise ValueError(f"{self.variables[scale.argmin()]} is constant")
        if bounded is not None and samples[:, bounded].min() <= 0:
            raise ValueError(f"{self.variables[bounded]} must be above 0, unless nonnegative = []")
        free = _opened(samples, bounded, SOFTNESS * scale[bounded or 0])[0]
        standard, held = (
            (free - free.mean(0)) / scale,
            np.unique_inverse(groups)[1] % HELD_BY_ONE_FIT == 0,
        )
        initial = initial_weights(len(scale), stream(self.seed, "flow weights"))
        picks = stream(self.seed, "flow").integers(
            (~held).sum(), size=(STAGES, self.steps // STAGES, BATCH)
        )
        weights = _train(self.seed, initial, standard[~held], standard[held], picks)
        settings = {key: getattr(self, key) for key in ("variables", "nonnegative", "seed")}
        return SavedFlow(centre=free.mean(0), scale=scale, weights=weights, **settings)

    def resolved(self) -> SavedFlow:
        return self._fitted

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        return self._fitted.add(name, dims)

    def source(self) -> xr.Dataset:
        return shown_samples(self._gather(), self.variables, "The flow")


@partial(jax.jit, static_argnames="seed")
def _train(seed: int, weights: Array, training: Array, held_out: Array, picks: Array) -> Array:
    schedule = optax.cosine_onecycle_schedule(STAGES * picks.shape[1], 1e-2, pct_start=0.1)
    optimiser = optax.chain(optax.clip_by_global_norm(5), optax.adam(schedule))

    def loss(weights: Array, x: Array) -> Array:
        return -log_density(layers(weights, x.shape[1], seed), x).mean()

    def step(state: tuple[Array, Any], chosen: Array) -> tuple[Any, None]:
        update, memory = optimiser.update(jax.grad(loss)(state[0], training[chosen]), state[1])
        return (state[0] + update, memory), None

    def stage(state: tuple[Array, Any], chosen: Array) -> tuple[Any, Any]:
        state = jax.lax.scan(step, state, chosen)[0]
        return state, (state[0], loss(state[0], held_out))

    stages, losses = jax.lax.scan(stage, (weights, optimiser.init(weights)), picks)[1]
    return stages[jnp.nanargmin(losses)]
