"""A system's quicker likelihood for one task, and what it gets wrong for each case."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from idealobs.inference._jax.batches import CPU_BATCH, map_batches
from idealobs.inference._jax.compile import log_likelihood
from idealobs.models.objects.components import Components
from idealobs.models.systems.structures import Monotone

OBJECTS = 256  # from each population
REACH = 6.0  # in SDs


def shortcut(system: Monotone, populations: list[Components]) -> Partial:
    """The log likelihood, made to hold well beyond any object that the populations give."""
    rng, objects = np.random.default_rng(0), []
    for parts in populations:
        noise = rng.normal(size=(OBJECTS, parts.free))
        noise *= REACH * np.cbrt(rng.random((OBJECTS, 1))) / np.linalg.norm(noise, axis=1)[:, None]
        low, high = np.clip(parts.amplitude.support if parts.amplitude else (0, 0), -REACH, REACH)
        objects.append(parts.scattered(noise, rng.uniform(low, high, OBJECTS)))
    return log_likelihood(system.near(rng.permutation(np.concatenate(objects))))


def mismatch(full: Partial, quick: Partial, places: np.ndarray, y: np.ndarray) -> np.ndarray:
    """How far the shortcut moves each case's two log evidences, in all.

    To first order, one moves as the log likelihood does where its posterior lies. `places` holds
    those objects, as (case, hypothesis, variable).
    """
    return map_batches(partial(_gap, full, quick), places, y, size=4 * CPU_BATCH)


@jax.jit
@partial(jax.vmap, in_axes=(None, None, 0, 0))
def _gap(full: Partial, quick: Partial, places: Array, y: Array) -> Array:
    return jnp.sum(jax.vmap(lambda x: abs(full(x, y) - quick(x, y)))(places))
