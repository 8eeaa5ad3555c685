"""A round of Newton climbs for every case: first under a tether, and then on the posterior itself.

A batch takes as long as its slowest climb, and most starts end at one place. So the slow climbs are
gathered into batches of their own, and of the starts that have met only one goes on.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from idealobs.inference._jax.batches import map_batches
from idealobs.inference._jax.newton import maximise, second_order
from idealobs.inference.importance.joint import Joint
from idealobs.inference.importance.starts import STARTS, Round

STEPS = (16, 30)  # under the tether, and free
FIRST_STEPS = 6
MET = (0.1, 0.01)  # two peaks are within so much of their own SD, and of the prior's spread

type Peaks = list[np.ndarray]  # the places, Laplace's log masses or −∞, and the covariances' roots


def climbs(joint: Joint, starts: Round, y: np.ndarray) -> tuple[Peaks, Peaks]:
    """The tethered peaks and then the free ones, along (case, start)."""
    size = max(1, 16 // max(1, joint.pool.shape[1] // 8) ** 2)
    z = map_batches(partial(_best_candidates, joint.compiled, starts), y, size=size)
    centres = np.where((starts.part >= 0)[:, None], starts.centres, z)

    def climb(z: np.ndarray, chosen: np.ndarray, free: bool, found: Peaks) -> None:
        shares = np.maximum(starts.prior_share, free)

        def some(with_prior: bool, steps: int, case: np.ndarray, start: np.ndarray) -> tuple:
            tether = centres[case, start], starts.precisions[start] * (not free)
            return _climb(with_prior, joint.compiled, z[case, start], y[case], *tether, steps)

        for with_prior in False, True:
            rows = np.nonzero(chosen & ((shares > 0) == with_prior))
            for steps in FIRST_STEPS, STEPS[free]:
                if len(rows[0]):
                    peaks = map_batches(partial(some, with_prior, steps), *rows, size=size * STARTS)
                    for whole, part in zip(found, peaks, strict=True):
                        whole[rows] = part
                    rows = tuple(index[~np.isfinite(peaks[1])] for index in rows)

    tethered, free = (
        [np.empty(shape) for shape in (z.shape, z.shape[:2], (*z.shape, z.shape[2]))] for _ in STEPS
    )
    climb(z, np.ones(z.shape[:2], bool), False, tethered)
    leaders = _leaders(tethered, joint.spread)
    climb(tethered[0], leaders == np.arange(STARTS), True, free)
    return tethered, [part[np.arange(len(y))[:, None], leaders] for part in free]


def _leaders(peaks: Peaks, spread: np.ndarray) -> np.ndarray:
    """For each (case, start), the first start that reached the same peak."""
    z, log_mass, roots = peaks
    good, leaders = np.isfinite(log_mass), np.tile(np.arange(STARTS), (len(z), 1))
    for first in range(STARTS - 1):
        cases = np.flatnonzero(good[:, first] & (leaders[:, first] == first))
        gaps = z[cases, first + 1 :] - z[cases, first, None]
        own = np.linalg.norm(np.linalg.solve(roots[cases, first], gaps.mT), axis=1)
        met = good[cases, first + 1 :] & (own < MET[0]) & (abs(gaps) < MET[1] * spread).all(-1)
        later = leaders[cases, first + 1 :]
        leaders[cases, first + 1 :] = np.where(met & (later > first), first, later)
    return leaders


@jax.jit
def _best_candidates(compiled: Partial, starts: Round, y: Array) -> Array:
    def height(z: Array, y: Array, share: Array, centre: Array, precision: Array) -> Array:
        log_prior, log_likelihood = compiled(z, y)
        tether = (z - centre) @ precision @ (z - centre) / 2
        return log_likelihood + jnp.where(share > 0, log_prior, 0) - tether

    at_candidates = jax.vmap(jax.vmap(height, (0, *[None] * 4)), (0, None, 0, 0, 0))
    tethers = starts.centres, starts.precisions * (starts.part >= 0)[:, None, None]
    of_cases = jax.vmap(lambda y: at_candidates(starts.candidates, y, starts.prior_share, *tethers))
    best = jnp.nan_to_num(of_cases(y), nan=-jnp.inf).argmax(-1)
    # Plain draws too, since the best ones favour the same modes.
    best = jnp.where((jnp.arange(STARTS) % 2 == 0) & (starts.prior_share > 0), 0, best)
    return starts.candidates[jnp.arange(STARTS), best]


@partial(jax.jit, static_argnums=0)
def _climb(
    with_prior: bool,
    compiled: Partial,
    z: Array,
    y: Array,
    centres: Array,
    precisions: Array,
    steps: int,
) -> tuple[Array, Array, Array]:
    def height(z: Array, y: Array, centre: Array, precision: Array) -> Array:
        log_prior, log_likelihood = compiled(z, y)
        tether = (z - centre) @ precision @ (z - centre) / 2
        return log_likelihood - tether + (log_prior if with_prior else 0)

    peak = maximise(lambda z: second_order(height)(z, y, centres, precisions), z.T, 0.03, steps)
    roots = jnp.linalg.cholesky(jnp.moveaxis(peak.covariance, -1, 0))
    log_mass = peak.value - jnp.log(peak.pivots).sum(0) / 2
    good = peak.converged & jnp.isfinite(log_mass) & jnp.isfinite(roots).all((1, 2))
    return peak.x.T, jnp.where(good, log_mass, -jnp.inf), roots
