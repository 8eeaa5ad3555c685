"""A population whose density is a normalising flow, from FlowJAX."""

from functools import cached_property, partial
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import paramax
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from flowjax.bijections import RationalQuadraticSpline
from flowjax.distributions import StandardNormal
from flowjax.flows import masked_autoregressive_flow
from jax import Array
from jax.flatten_util import ravel_pytree
from pydantic import Field, NonNegativeInt
from pytensor.tensor import TensorVariable

from idealobs.models._core.jax_op import JaxOp
from idealobs.models._core.jax_precision import jax_doubles
from idealobs.models._core.parameters import Vector
from idealobs.models._core.random_streams import stream
from idealobs.models._core.vectorize import python_draws
from idealobs.models.objects.base import ObjectModel
from idealobs.models.objects.mixture import Bounded, Variables, bounded_variable
from idealobs.models.objects.truncated import SoftBound
from idealobs.models.patients.fitted import HELD_BY_ONE_FIT, shown_samples
from idealobs.models.patients.samples import SampleTable

BATCH, STAGES = 256, 20
SOFTNESS = 0.1  # of the nonnegative variable's SD: where its transform leaves the identity


def _network(size: int, key: Array) -> tuple[Array, Any]:
    """The initial weights, and the function from weights to the flow: splines, then affine maps."""
    first, second = jax.random.split(key)
    layers = partial(masked_autoregressive_flow, nn_width=32, nn_activation=jax.nn.silu)
    spline = RationalQuadraticSpline(knots=8, interval=4)
    base = StandardNormal((size,))  # type: ignore[call-arg]
    curved = layers(first, base_dist=base, transformer=spline, flow_layers=2)
    flow = layers(second, base_dist=curved, flow_layers=2)

    def frozen(leaf: Any) -> bool:
        return isinstance(leaf, paramax.NonTrainable)

    trained, fixed = eqx.partition(flow, eqx.is_inexact_array, is_leaf=frozen)
    weights, unravel = ravel_pytree(trained)
    return weights, lambda values: paramax.unwrap(eqx.combine(unravel(values), fixed))


def _opened(x: Any, bounded: int | None, softness: float) -> tuple[Array, Array]:
    """x with its nonnegative variable spread over all the reals, and the log Jacobian."""
    if bounded is None:
        return jnp.asarray(x), jnp.zeros(())
    lost = jnp.log(-jnp.expm1(-x[..., bounded] / softness))
    return jnp.asarray(x).at[..., bounded].add(softness * lost), -lost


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
    @jax_doubles
    def _functions(self) -> tuple[JaxOp, JaxOp]:
        """The log density of x, and x from standard normals."""
        initial, build = _network(len(self.variables), jax.random.key(self.seed))
        if initial.shape != self.weights.shape:
            raise ValueError(f"the flow has {len(initial)} weights, not {len(self.weights)}")
        flow, bounded = build(jnp.asarray(self.weights)).merge_transforms(), self._bounded
        softness = SOFTNESS * self.scale[bounded or 0]

        def log_p(x: Array) -> Array:
            free, log_jacobian = _opened(x, bounded, softness)
            value = flow.log_prob((free - self.centre) / self.scale) - np.log(self.scale).sum()
            return jnp.where(jnp.isfinite(log_jacobian), value + log_jacobian, -jnp.inf)

        def draw(z: Array) -> Array:
            x = flow.bijection.transform(z) * self.scale + self.centre
            return (
                x
                if bounded is None
                else x.at[bounded].set(softness * jax.nn.softplus(x[bounded] / softness))
            )

        return JaxOp(log_p, len(self.variables)), JaxOp(draw, len(self.variables))

    @property
    def _bounded(self) -> int | None:
        return bounded_variable(self.nonnegative, self.variables)

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        (log_p, draw), size, model = self._functions, len(self.variables), pm.modelcontext(None)
        start = np.asarray(draw.function(np.zeros((1, size))))[0]
        x = python_draws(
            lambda rng, count: draw.function(rng.standard_normal((count, size))),
            size,
            logp=lambda value, _: log_p(pt.specify_shape(value, (*[None] * len(dims), size))),
            support_point=lambda rv, *_: pt.broadcast_to(start, rv.shape),
            size=[model.dim_lengths[dim] for dim in dims] or None,
        )
        bound = None if (k := self._bounded) is None else SoftBound(k, 0, SOFTNESS * self.scale[k])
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
        free = np.asarray(_opened(samples, bounded, SOFTNESS * scale[bounded or 0])[0])
        standard, held = (
            (free - free.mean(0)) / scale,
            np.unique_inverse(groups)[1] % HELD_BY_ONE_FIT == 0,
        )
        initial, build = _network(len(scale), jax.random.key(self.seed))
        picks = stream(self.seed, "flow").integers(
            (~held).sum(), size=(STAGES, self.steps // STAGES, BATCH)
        )
        weights = _train(build, initial, standard[~held], standard[held], picks)
        settings = {key: getattr(self, key) for key in ("variables", "nonnegative", "seed")}
        return SavedFlow(centre=free.mean(0), scale=scale, weights=weights, **settings)

    def resolved(self) -> SavedFlow:
        return self._fitted

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        return self._fitted.add(name, dims)

    def source(self) -> xr.Dataset:
        return shown_samples(self._gather(), self.variables, "The flow")


@partial(jax.jit, static_argnames="build")
def _train(build: Any, weights: Array, training: Array, held_out: Array, picks: Array) -> Array:
    schedule = optax.cosine_onecycle_schedule(STAGES * picks.shape[1], 1e-2, pct_start=0.1)
    optimiser = optax.chain(optax.clip_by_global_norm(5), optax.adam(schedule))

    def loss(weights: Array, x: Array) -> Array:
        return -build(weights).log_prob(x).mean()

    def step(state: tuple[Array, Any], chosen: Array) -> tuple[Any, None]:
        update, memory = optimiser.update(jax.grad(loss)(state[0], training[chosen]), state[1])
        return (state[0] + update, memory), None

    def stage(state: tuple[Array, Any], chosen: Array) -> tuple[Any, Any]:
        state = jax.lax.scan(step, state, chosen)[0]
        return state, (state[0], loss(state[0], held_out))

    stages, losses = jax.lax.scan(stage, (weights, optimiser.init(weights)), picks)[1]
    return stages[jnp.nanargmin(losses)]
