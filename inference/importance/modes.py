"""Each case's posterior modes, by Newton's method from many starts, and normal fits to them."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.special import softmax

from idealobs.inference._jax.batches import map_batches
from idealobs.inference.importance.climbs import climbs
from idealobs.inference.importance.joint import Joint
from idealobs.inference.importance.starts import STARTS, Rounds
from idealobs.inference.importance.student_mixture import Proposal
from idealobs.models._core.random_streams import stream

STARTS_PER_MODE = 16
SAME_MODE = 4.0  # the squared distance, in SDs, within which two peaks are one
SAME_VOLUME = 1.5  # and the gap in the log of their volumes
NEGLIGIBLE = 1e-6  # of the evidence
NOTABLE = 1e-4
ELBO_DRAWS = 64
ELBO_STEPS = 150


class Modes(NamedTuple):
    """`complete` is false where the search gives reason to think that it missed some.
    `wide` covers mass that need not show as a mode: a part of the prior, or a shoulder."""

    proposal: Proposal | None
    complete: bool
    wide: Proposal | None = None


@np.errstate(over="ignore")
def find_modes(joint: Joint, rounds: Rounds, y: np.ndarray) -> list[Modes]:
    """After the rounds that all get, a case goes on to another for as long as the last one showed
    it a new mode, or it has had too few starts for the modes that it has."""
    modes, parts = ([_Census() for _ in y] for _ in range(2))
    open_cases = np.arange(len(y))
    for number, starts in enumerate(rounds, 1):
        fits, peaks = climbs(joint, starts, y[open_cases])
        if joint.parts and starts.part[0] >= 0:
            log_peaks = np.log(joint.parts.weights / np.linalg.det(joint.parts.roots))[starts.part]
            for case, z, log_mass, roots in zip(open_cases, *fits, strict=True):
                parts[case].add(z, log_mass + log_peaks, roots)
        searching = starts.prior_share.any()
        more = [modes[c].add(*one, searching) for c, *one in zip(open_cases, *peaks, strict=True)]
        if number >= len(rounds.first) and not len(open_cases := open_cases[more]):
            break
    return [
        Modes(found.proposal(0.75), case not in open_cases and found.sound, fitted.proposal(0.5))
        for case, (found, fitted) in enumerate(zip(modes, parts, strict=True))
    ]


class _Census:
    """The distinct peaks that one case's starts have reached."""

    def __init__(self) -> None:
        self.z: list[np.ndarray] = []
        self.log_mass: list[float] = []
        self.roots: list[np.ndarray] = []
        self.shapes: list[tuple[np.ndarray, float]] = []
        self.starts = self.tries = self.failures = 0

    @property
    def sound(self) -> bool:
        return self.failures <= self.tries / 2

    def add(
        self, z: np.ndarray, log_mass: np.ndarray, roots: np.ndarray, usual: bool = False
    ) -> bool:
        """Take in a round's peaks, and say whether to look further. Only the `usual` starts, from
        the prior, are expected to reach one."""
        unplaced, known = np.isfinite(log_mass), len(self.z)
        self.starts += len(z)
        self.tries, self.failures = (
            self.tries + usual * len(z),
            self.failures + usual * (~unplaced).sum(),
        )
        volumes = np.log(np.where(unplaced[:, None], roots.diagonal(0, 1, 2), 1)).sum(1)
        for k in range(known + len(z)):
            if not unplaced.any():
                break
            if k == len(self.z):
                first = unplaced.argmax()
                self.z.append(z[first])
                self.log_mass.append(log_mass[first])
                self.roots.append(roots[first])
                self.shapes.append((np.linalg.inv(roots[first]).T, volumes[first]))
            whitener, volume = self.shapes[k]
            gaps = np.square((z - self.z[k]) @ whitener).sum(1)
            # A narrow peak that stands on a wide one is not the same mode.
            alike = abs(volumes - volume) < SAME_VOLUME
            unplaced &= (gaps > SAME_MODE) | ~alike
        if not known:
            return len(self.z) != 1 and self.starts < 4 * STARTS
        share = softmax(self.log_mass)
        thin = self.starts < STARTS_PER_MODE * (share > NOTABLE).sum()
        return bool(thin or (share[known:] > NOTABLE).any())

    def proposal(self, power: float) -> Proposal | None:
        if not self.z:
            return None
        kept = softmax(self.log_mass) > NEGLIGIBLE
        parts = (np.array(part)[kept] for part in (self.log_mass, self.z, self.roots))
        return Proposal.weighted(*parts).levelled(power)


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
