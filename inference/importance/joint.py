"""One hypothesis's joint density of the data and all its latent variables, as a function of z.

z is one unconstrained vector. A discrete variable k enters it as k + a narrow normal, which leaves
every integral as it was and makes each value of k a mode of its own.
"""

from collections.abc import Callable
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from jax import Array
from jax.tree_util import Partial
from pymc.pytensorf import replace_vars_in_graphs

from idealobs.inference._jax.compile import to_jax
from idealobs.inference.engine import BACKGROUND, SIGNAL
from idealobs.inference.importance.prior_parts import chosen_parts, gridded_parts
from idealobs.inference.importance.student_mixture import Proposal
from idealobs.models._core.floats import in_float64
from idealobs.models._core.jax_precision import jax_doubles
from idealobs.models._core.parts import priors_in
from idealobs.models._core.prior_graphs import in_model, random_sources
from idealobs.models._core.random_streams import drawer, stream
from idealobs.models._core.vectorize import (
    independent_draws,
    one_draw,
    pieces,
    row_function,
    with_even_choices,
)
from idealobs.models.objects.base import MAX_LATENT
from idealobs.models.systems.base import System
from idealobs.models.task import LOG_RATIO, MEASURED, Task

POOL = 8192
BLOCK = 1024  # points in one evaluation
DISCRETE_SD = 0.1


class Joint:
    """`pool` holds draws of z from the prior. `compiled` is (z, y) → [log prior, log likelihood] in
    JAX, or None if the graph has no JAX form with a gradient."""

    @in_float64
    def __init__(self, task: Task, system: System, hypothesis: int) -> None:
        model, population = _model(task, system, hypothesis), task.populations[hypothesis]
        latent, drawn = model.free_RVs, []
        for variable in latent:
            transform = model.rvs_to_transforms[variable]
            value = transform.forward(variable, *variable.owner.inputs) if transform else variable
            if variable.dtype.startswith(("int", "bool")):
                value = value + pm.Normal.dist(0, DISCRETE_SD, size=value.shape)
            drawn.append(value)
        shapes = [value.shape for value in one_draw(drawn)]
        if not 0 < (size := sum(int(np.prod(shape)) for shape in shapes)) <= MAX_LATENT:
            raise ValueError(f"a model needs from 1 to {MAX_LATENT} latent numbers, not {size}")
        vector = pt.specify_shape(pt.concatenate([value.ravel() for value in drawn]), size)
        with np.errstate(all="ignore"):
            self.pool = drawer(independent_draws(vector, POOL))(stream(0, "pool"))

        z, y = pt.vector("z", shape=(size,)), pt.tensor("y", shape=system.shape)
        values, smoothing = {model[MEASURED]: y}, 0
        for variable, piece in zip(model.value_vars, pieces(z, shapes), strict=True):
            if variable.dtype.startswith(("int", "bool")):
                smoothing += pm.logp(pm.Normal.dist(0, DISCRETE_SD), piece - piece.round()).sum()
                piece = piece.round().astype(variable.dtype)
            values[variable] = piece
        parts = [model.logp(latent), model.logp(model.observed_RVs)]
        with model:
            priors = [in_model(prior, "") for prior in priors_in((population, system))]
        sources = {source for prior in priors for source in random_sources(prior)}
        names = ["x", BACKGROUND, SIGNAL, LOG_RATIO, *(rv.name for rv in latent if rv in sources)]
        named = {name: model[name] for name in names if name in model.named_vars}
        self._prior, self._likelihood, *graphs = replace_vars_in_graphs(
            [*parts, *model.replace_rvs_by_values(list(named.values()))], values
        )
        self._graphs = dict(zip(named, graphs, strict=True))
        self.reported = [name for name in named if name != SIGNAL]
        self._functions: dict[str, Callable[..., np.ndarray]] = {}
        self._prior, self._inputs = self._prior + smoothing, [z, y]
        possible = np.isfinite(self.pool).all(1)
        possible[possible] = np.isfinite(self.log_prior(self.pool[possible]))
        if possible.mean() < 0.999:
            raise ValueError(
                "the prior's draws fall where its density is zero, so the two disagree; an "
                "ordering transform, for one, changes the density and not the draws"
            )
        self.pool, self._vector = self.pool[possible], vector
        low, self.middle, high = np.quantile(self.pool, [0.005, 0.5, 0.995], axis=0)
        self.spread = (
            high - low
        ) / 5  # an SD, from the tails, since most draws may lie in one peak
        kinds = [variable.dtype.startswith("float") for variable in latent]
        self.continuous = np.repeat(kinds, [int(np.prod(shape)) for shape in shapes])

    @cached_property
    @jax_doubles
    def compiled(self) -> Partial | None:
        try:
            function = to_jax(self._inputs, [self._prior, self._likelihood])
            y = np.zeros(self._inputs[1].type.shape)
            jax.eval_shape(jax.hessian(lambda z: sum(function(z, y))), self.pool[0])
        except (NotImplementedError, TypeError, ValueError):
            return None
        return function

    @cached_property
    def log_prior(self) -> Callable[..., np.ndarray]:
        return row_function(self._inputs[:1], self._prior)

    def values(self, name: str, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A variable of the model at rows of z, for one case."""
        if name not in self._functions:
            self._functions[name] = row_function(self._inputs, self._graphs[name])
        values = self._functions[name](z, np.broadcast_to(y, (len(z), *y.shape)))
        return np.broadcast_to(
            values, (len(z), *values.shape[values.ndim - self._graphs[name].ndim :])
        )

    @cached_property
    def _log_likelihood(self) -> Callable[..., np.ndarray]:
        return row_function(self._inputs, self._likelihood)

    def log_densities(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The log prior and log likelihood, (2, rows of z). In JAX the rows are whole blocks."""
        if self.compiled:
            blocks = z.reshape(-1, BLOCK, z.shape[1])
            return np.hstack([_on_block(self.compiled, block, y) for block in blocks])
        values = np.stack([self.log_prior(z), np.full(len(z), -np.inf)])
        if (possible := np.isfinite(values[0])).any():
            values[1, possible] = self._log_likelihood(
                z[possible], np.broadcast_to(y, (possible.sum(), *y.shape))
            )
        return np.where(np.isfinite(values), values, -np.inf)

    @cached_property
    @in_float64
    def parts(self) -> Proposal | None:
        """The prior's declared components, or failing those its separate peaks."""
        if (vector := with_even_choices(self._vector)) is not None:
            vector = pt.specify_shape(vector, one_draw(vector).size)
            with np.errstate(all="ignore"):
                draws = drawer(independent_draws(vector, POOL))(stream(0, "parts"))
            z, choices = np.hsplit(draws, [self.pool.shape[1]])
            if parts := chosen_parts(z, choices, self.log_prior):
                return parts
        return gridded_parts(self.middle, self.spread, self.log_prior)

    @cached_property
    def explorer(self) -> Proposal:
        """It reaches each part of the prior, and far beyond the prior's draws."""
        roots = np.array([np.diag(self.spread * (1 + k * self.continuous)) for k in (1, 5)])
        wide = Proposal(np.full(2, 0.5), np.tile(self.middle, (2, 1)), roots)
        return wide.blended(self.parts.levelled(0), 0.5) if self.parts else wide


def _model(task: Task, system: System, hypothesis: int) -> pm.Model:
    """The task's own has `log_ratio`, which only a graph can give if parameters of it vary."""
    if task.signal and (system.uncertain or task.signal.uncertain):
        return task.model(system, np.zeros(system.shape), hypothesis)
    with pm.Model(model=None) as model:
        x = task.populations[hypothesis].add("x")
        system.add(x, observed=pm.Data(MEASURED, np.zeros(system.shape)))
    return model


@jax_doubles
@jax.jit
def _on_block(compiled: Partial, z: Array, y: Array) -> Array:
    values = jnp.stack(jax.vmap(compiled, (0, None))(z, y))
    return jnp.where(jnp.isfinite(values), values, -jnp.inf)
