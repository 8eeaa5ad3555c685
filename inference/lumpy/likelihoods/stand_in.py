"""Poisson noise for the chain that glides: a normal stand-in, and weights that make it exact.

A lump covers hundreds of pixels, so between backgrounds that fit an image the mean counts hardly
differ, and the log likelihood is nearly its second-order expansion about any one of them. The chain
samples that expansion. The true likelihood is evaluated only at the draws that are kept.
"""

from typing import Any

import numpy as np

from idealobs.inference.lumpy.bridge import Trace
from idealobs.inference.lumpy.glider import Glider, Gliders
from idealobs.inference.lumpy.kernel import SOURCES
from idealobs.inference.lumpy.likelihoods.basis import Basis, lump_basis
from idealobs.inference.lumpy.likelihoods.poisson import count_image
from idealobs.inference.lumpy.tiles import tiled
from idealobs.models._core.kernels import kernel
from idealobs.models.scene import Scene

FEWEST_COUNTS = 200.0  # from the offset, in a lump's area; with fewer the likelihood is too skewed
MOST_SPREAD = 0.5  # the SD of the log weights, above which the stand-in is not trusted
THINNING = 3


class PoorStandIn(Exception):
    """This image needs the chain that evaluates its true likelihood at every step."""


class CountGlider(Glider):
    def __init__(self, basis: Basis, exact: Any, y: np.ndarray, rng: np.random.Generator) -> None:
        scene, self.basis, self.exact, self.y = basis.scene, basis, exact, y
        seen = basis.smoothed(y - scene.level)
        super().__init__(basis, self._expansion(seen), seen, y, rng)

    def _expansion(self, lumps: np.ndarray) -> Any:
        """The stand-in about that image of the lumps."""
        basis, y, signal = self.basis, self.y, self.basis.scene.signal
        (rows, columns), sd, mean = basis.vectors, basis.sd, basis.scene.level + lumps
        weights = (rows**2).T @ (sd**2 / mean) @ columns**2
        shift = sd * basis.project(y / mean - 1) / np.where(weights > 0, weights, 1)
        slope = sd * basis.project(y * signal / (mean * (mean + signal)))
        ratio = np.vdot(y, np.log1p(signal / mean)) - signal.sum() - np.vdot(slope, shift)
        data = basis.project(lumps) / sd + shift
        return basis.image(data, tiled(weights), tiled(slope[None]), np.array([ratio]))

    def tune(self, sweeps: int, gain: float) -> None:
        scene, replica = self.basis.scene, self.ladder.order[0]
        centres = self.ladder.lumps[replica, : 2 * self.ladder.counts[replica]]
        lumps = scene.profiles(0, centres[::2]).T @ scene.profiles(1, centres[1::2])
        self.image = self._expansion(scene.lump_peak * lumps)
        super().tune(sweeps, gain)

    def sample(self, sweeps: int) -> Trace:
        slots, balance, parts = self.basis.scene.slots, self.ladder.balance[0], []
        lumps = np.zeros((slots, 2 + self.exact.features))
        for piece in self.with_lumps(sweeps):
            rows = piece[::THINNING].copy()
            fits = np.empty((len(rows), 2))
            _true_fits(self.exact.image, rows, lumps, fits)
            parts.append(np.hstack([rows[:, :2], fits]))
        rough0, rough_ratio, h0, h1 = np.concatenate(parts).T
        sampled = rough0 + np.logaddexp(0, rough_ratio - balance)
        if not np.std(np.logaddexp(h0, h1 - balance) - sampled) <= MOST_SPREAD:
            raise PoorStandIn
        return Trace(h1 - h0, balance, np.maximum(h0, h1 - balance) - sampled)


@kernel(nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
def _true_fits(
    image: Any, rows: np.ndarray, lumps: np.ndarray, fits: np.ndarray, sources: int = SOURCES
) -> None:
    for draw in range(len(rows)):
        count = int(rows[draw, 2])
        for k in range(count):
            lumps[k, 0], lumps[k, 1] = rows[draw, 3 + 2 * k], rows[draw, 4 + 2 * k]
            image.describe(lumps[k])
        fits[draw, 0], fits[draw, 1] = image.fit(lumps, count, 0, 0, 0.0, 0.0)


def count_gliders(scene: Scene) -> Gliders | None:
    """The function from an image to its chain, if the lumps are broad and the counts many."""
    least = scene.level + min(scene.signals.min(), 0)
    if len(scene.signals) > 1 or least * np.pi * scene.lump_sd**2 < FEWEST_COUNTS:
        return None
    if not (broad := lump_basis(scene, np.sqrt(scene.level))):
        return None
    # Turned to the eigenvectors of position, each vector is local, and so has one weight.
    vectors = [v[:, v.any(0)] for v in broad.vectors]
    local = [v @ np.linalg.eigh(v.T * np.arange(len(v)) @ v)[1] for v in vectors]
    basis, exact = Basis(scene, broad.sd, local), count_image(scene)
    return lambda y, rng: CountGlider(basis, exact(y), y, rng)
