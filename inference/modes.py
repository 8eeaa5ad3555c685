"""Each case's posterior modes, by Newton's method from many starts, and normal fits to them."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.special import softmax

from idealobs.inference.batches import map_batches
from idealobs.inference.newton import maximise, second_order
from idealobs.inference.proposal import Proposal
from idealobs.models.drawing import stream

STARTS = 16
ROUNDS = 48
STARTS_PER_MODE = 16
CANDIDATES = 16  # prior draws from which each start is picked
SAME_MODE = 4.0  # the squared distance, in SDs, within which two peaks are one
NEGLIGIBLE = 1e-6  # of the evidence
NOTABLE = 1e-4
STEPS = (12, 30)
WEAK_PRIOR = 0.02
ELBO_DRAWS = 64
ELBO_STEPS = 150


class Modes(NamedTuple):
    """`complete` is false where the search gives reason to think that it missed some.
    `wide` covers any shoulder that the modes may stand on."""

    proposal: Proposal | None
    complete: bool
    wide: Proposal | None = None


@np.errstate(over="ignore")
def find_modes(compiled: Partial, regions: np.ndarray, y: np.ndarray) -> list[Modes]:
    """`regions` is (round, start, candidate, latent); each start is its region's best candidate.

    A case goes on to another round for as long as the last one showed it a new mode, or it has had
    too few starts for the modes that it has.
    """
    size = max(1, 16 // max(1, regions.shape[-1] // 8) ** 2)
    censuses, open_cases = [_Census() for _ in y], np.arange(len(y))
    for starts in regions:
        peaks = map_batches(partial(_peaks, compiled, starts), y[open_cases], size=size)
        open_cases = open_cases[
            [censuses[c].add(*one) for c, *one in zip(open_cases, *peaks, strict=True)]
        ]
        if not len(open_cases):
            break
    return [census.modes(case not in open_cases) for case, census in enumerate(censuses)]


class _Census:
    """The distinct peaks that one case's starts have reached."""

    def __init__(self) -> None:
        self.z: list[np.ndarray] = []
        self.log_mass: list[float] = []
        self.roots: list[np.ndarray] = []
        self.starts = self.failures = 0

    def add(self, z: np.ndarray, log_mass: np.ndarray, roots: np.ndarray) -> bool:
        """Take in a round's peaks, and say whether to look further."""
        unplaced, known = np.isfinite(log_mass), len(self.z)
        self.starts, self.failures = self.starts + len(z), self.failures + (~unplaced).sum()
        for k in range(known + len(z)):
            if not unplaced.any():
                break
            if k == len(self.z):
                first = unplaced.argmax()
                self.z.append(z[first])
                self.log_mass.append(log_mass[first])
                self.roots.append(roots[first])
            gaps = np.square(np.linalg.solve(self.roots[k], (z - self.z[k]).T)).sum(0)
            unplaced &= gaps > SAME_MODE
        if not known:
            return len(self.z) != 1 and self.starts < 4 * STARTS
        share = softmax(self.log_mass)
        thin = self.starts < STARTS_PER_MODE * (share > NOTABLE).sum()
        return bool(thin or (share[known:] > NOTABLE).any())

    def modes(self, settled: bool) -> Modes:
        if not self.z:
            return Modes(None, False)
        share = softmax(self.log_mass)
        kept = share > NEGLIGIBLE
        weights = share[kept] ** 0.75  # Laplace's weights are rough, so level them a little
        proposal = Proposal(
            weights / weights.sum(), np.array(self.z)[kept], np.array(self.roots)[kept]
        )
        return Modes(proposal, settled and self.failures <= self.starts / 2)


@jax.jit
def _peaks(compiled: Partial, regions: Array, y: Array) -> tuple[Array, Array, Array]:
    """(case, start, ...): the peak, its Laplace log mass or −∞, and its covariance's root."""

    def log_joint(z: Array, y: Array, prior_share: Array | float = 1.0) -> Array:
        log_prior, log_likelihood = compiled(z, y)
        return prior_share * log_prior + log_likelihood

    at_candidates = jax.vmap(jax.vmap(jax.vmap(log_joint, (0, None)), (0, None)), (None, 0))
    best = jnp.nan_to_num(at_candidates(regions, y), nan=-jnp.inf).argmax(-1)
    best = best.at[:, ::2].set(0)  # plain draws too, since the best ones favour the same modes
    starts = regions[jnp.arange(STARTS), best].reshape(-1, regions.shape[-1])
    repeated = jnp.repeat(y, STARTS, 0)

    def climb(z: Array, stage: tuple[Array, Any]) -> tuple[Array, Any]:
        prior_share, steps = stage
        peak = maximise(lambda z: second_order(log_joint)(z, repeated, prior_share), z, 0.03, steps)
        return peak.x, peak

    # Some starts first follow the data alone, to a mode that may lie far out in the prior's tail.
    first = jnp.tile(jnp.where(jnp.arange(STARTS) % 4 == 3, WEAK_PRIOR, 1), len(y))
    peaks = jax.lax.scan(
        climb, starts.T, (jnp.stack([first, jnp.ones_like(first)]), jnp.array(STEPS))
    )[1]
    peak = jax.tree.map(lambda both: both[1], peaks)
    roots = jnp.linalg.cholesky(jnp.moveaxis(peak.covariance, -1, 0))
    log_mass = peak.value - jnp.log(peak.pivots).sum(0) / 2
    good = peak.converged & jnp.isfinite(log_mass) & jnp.isfinite(roots).all((1, 2))
    parts = peak.x.T, jnp.where(good, log_mass, -jnp.inf), roots
    return jax.tree.map(lambda part: part.reshape(len(y), STARTS, *part.shape[1:]), parts)


def variational_fits(compiled: Partial, modes: list[Modes], y: np.ndarray) -> list[Modes]:
    """Each mode's normal, moved to the full-rank one that maximises the evidence lower bound."""
    fits = [(case, one.proposal) for case, one in enumerate(modes) if one.proposal]
    if not fits:
        return modes
    counts = [len(fit.weights) for _, fit in fits]
    means, roots = (
        np.concatenate([getattr(fit, k) for _, fit in fits]) for k in ("means", "roots")
    )
    half = stream(0, "elbo").normal(size=(max(ELBO_DRAWS // 2, 2 * means.shape[1]), means.shape[1]))
    half = np.linalg.qr(half)[0] * np.sqrt(len(half))  # exact first and second moments
    kernel = partial(_maximise_elbo, compiled, np.r_[half, -half])
    rows = map_batches(kernel, means, roots, np.repeat(y[[c for c, _ in fits]], counts, 0), size=16)
    moved, fitted = list(modes), (np.split(part, np.cumsum(counts)[:-1]) for part in rows)
    for (case, fit), mean, root in zip(fits, *fitted, strict=True):
        moved[case] = modes[case]._replace(proposal=Proposal(fit.weights, mean, root))
    return moved


@jax.jit
@partial(jax.vmap, in_axes=(None, None, 0, 0, 0))
def _maximise_elbo(
    compiled: Partial, noise: Array, mean: Array, root: Array, y: Array
) -> tuple[Array, Array]:
    import optax

    def normal(change: tuple[Array, Array]) -> tuple[Array, Array]:
        shift, shape = change
        return mean + root @ shift, root @ (
            jnp.tril(shape, -1) + jnp.diag(jnp.exp(shape.diagonal()))
        )

    def loss(change: tuple[Array, Array]) -> Array:
        centre, scale = normal(change)
        values = jnp.add(*jax.vmap(compiled, (0, None))(centre + noise @ scale.T, y))
        return -values.mean() - change[1].trace()

    optimiser = optax.adam(optax.cosine_decay_schedule(0.08, ELBO_STEPS))

    def step(_: int, state: tuple) -> tuple:
        update, memory = optimiser.update(jax.grad(loss)(state[0]), state[1])
        return optax.apply_updates(state[0], update), memory

    none = jnp.zeros_like(mean), jnp.zeros_like(root)
    change = jax.lax.fori_loop(0, ELBO_STEPS, step, (none, optimiser.init(none)))[0]
    better = loss(change) < loss(none)
    return normal(jax.tree.map(lambda part: jnp.where(better, part, 0), change))
