"""The log density of a population, with any random signal integrated out."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax import Array
from scipy.special import logsumexp

from idealobs.inference._jax.batches import map_batches
from idealobs.inference._jax.small_matrices import dot
from idealobs.inference.mixture.amplitude import integrate_quadratic, legendre
from idealobs.inference.mixture.prior import Prior
from idealobs.models._core.floats import in_float64
from idealobs.models._core.vectorize import row_function
from idealobs.models.objects.base import ObjectModel
from idealobs.models.objects.components import Components
from idealobs.models.signals.amplitude import Line
from idealobs.models.signals.base import AlongLine

NODES = (20, 32)
PANELS = (2, 4, 16, 64, 512)  # of a composite rule, for a density of unknown shape
PRECISE = 1e-3
POINTS_AT_ONCE = 2**18

type Density = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # x → log p(x), and its error


@in_float64
def has_density(population: ObjectModel) -> bool:
    if population.structure(Components) or population.space.field_of_view:
        return not population.space.field_of_view
    if shifted := population.structure(AlongLine):
        return has_density(shifted.background)
    return population.log_p(pt.vector(shape=(len(population.variables),))) is not None


@in_float64
def population_density(population: ObjectModel) -> Density:
    if parts := population.structure(Components):
        return partial(component_log_density, parts)
    if not has_density(population):
        raise ValueError("the population has no density to evaluate")
    if shifted := population.structure(AlongLine):
        return partial(_along_line, population_density(shifted.background), shifted.line)
    x = pt.vector(shape=(len(population.variables),))
    log_p = row_function([x], population.log_p(x))
    return lambda x: (np.nan_to_num(log_p(x), nan=-np.inf, neginf=-np.inf), np.zeros(len(x)))


def _along_line(background: Density, line: Line, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """E_u[p₀(x − offset − u·direction)], by ever finer rules until two agree."""
    if (law := line.amplitude) is None:
        return background(x - line.offset)
    log_p, error = np.full(len(x), np.nan), np.full(len(x), np.inf)
    (nodes, weights), (low, high) = legendre(8), np.clip(law.support, -9, 9)
    for panels in PANELS:
        even = ((np.arange(panels)[:, None] + nodes) / panels).ravel()
        u, chances = law.rule(low, high, even, np.tile(weights, panels) / panels)
        chances = chances * np.exp(-law.precision * u**2 / 2)
        open_cases = np.flatnonzero(error > PRECISE)
        for some in np.array_split(open_cases, len(open_cases) * len(u) // POINTS_AT_ONCE + 1):
            points = (x[some, None] - line.offset - u[:, None] * line.direction).reshape(
                -1, x.shape[1]
            )
            with np.errstate(all="ignore"):
                finer = logsumexp(background(points)[0].reshape(-1, len(u)), -1, chances)
                error[some] = np.nan_to_num(abs(finer - log_p[some]), nan=np.inf, posinf=np.inf)
            log_p[some] = finer
        if (error <= PRECISE).all():
            break
    return log_p, np.where(log_p == -np.inf, 0, error)


def component_log_density(parts: Components, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log p(x) for each row of `x`, and the gap between two quadrature rules."""
    return map_batches(partial(_log_density, Prior.of(parts)), x, size=1024)


@jax.jit
def _log_density(prior: Prior, x: Array) -> tuple[Array, Array]:
    offset = x.T[:, None] - prior.means
    pull = dot(prior.precisions, offset)
    terms = prior.log_peaks - dot(offset, pull) / 2
    room = x[:, prior.bounded] - prior.lower
    if (law := prior.amplitude) is None:
        return jnp.where(room >= 0, jax.nn.logsumexp(terms, 0), -jnp.inf), jnp.zeros(len(x))

    # The background, x − u·direction, must respect the bound, and that can limit u.
    step = prior.direction[prior.bounded, 0, 0]
    low = jnp.maximum(law.support[0], jnp.where(step < 0, room / step, -jnp.inf))
    high = jnp.minimum(law.support[1], jnp.where(step > 0, room / step, jnp.inf))
    possible = (low < high) & ((step != 0) | (room >= 0))
    slope = dot(prior.direction, pull)
    curvature = dot(prior.direction, dot(prior.precisions, prior.direction))
    coarse, fine = (
        jax.nn.logsumexp(terms + integrate_quadratic(law, slope, curvature, (low, high), n)[0], 0)
        for n in NODES
    )
    return jnp.where(possible, fine, -jnp.inf), jnp.where(possible, abs(fine - coarse), 0)
