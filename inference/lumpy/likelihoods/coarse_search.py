"""Gaussian noise for the chain that glides, when the signal is one of many Gaussian spots."""

import numpy as np

from idealobs.inference.lumpy.bridge import Trace
from idealobs.inference.lumpy.glider import Glider, Gliders
from idealobs.inference.lumpy.likelihoods.basis import Basis
from idealobs.inference.lumpy.likelihoods.search import (
    SIGNAL_DRAWS,
    signal_factors,
    signal_proposal,
)
from idealobs.inference.lumpy.signal_moves import Search
from idealobs.inference.lumpy.tiles import SIDE, aligned, tiled

STEPS, COLD_STEPS = 4, 20
LISTED = 8  # entries in the list of proposals, for each candidate
FAINTEST = -60.0  # a log weight; fainter ones would be subnormal in single precision, and slow


class SearchGlider(Glider):
    cold_leaps, cold_blocks = 4, 1.5  # more and shorter blocks, so more changes of the signal

    def warm_up(self, effort: int = 1) -> None:
        super().warm_up(effort)
        self.kept: list[np.ndarray] = []

    def sample(self, sweeps: int) -> Trace:
        log_ratios = []
        for rows in self.with_lumps(sweeps):
            log_ratios.append(rows[:, 1].copy())
            self.kept.append(rows[:: 1 + self.course.extra_blocks].astype(np.float32))
        return self.read(np.concatenate(log_ratios))

    def signal_chances(self) -> np.ndarray:
        """Every candidate's posterior under H1, from draws of the lumps spread over the chain.

        With the signal summed out, the lumps follow p(θ | y, H0) · Σ_k (1 + Λ_k(θ) / C).
        """
        rows = np.concatenate(self.kept)
        ratios = self._every_ratio(rows[np.linspace(0, len(rows) - 1, SIGNAL_DRAWS).astype(int)])
        ratios -= (top := ratios.max(1, keepdims=True))
        np.exp(np.maximum(ratios, FAINTEST, out=ratios), out=ratios)
        shares = -np.logaddexp(self.ladder.balance[0] - top[:, 0], np.log(ratios.mean(1)))
        shares = np.exp(np.maximum(shares - shares.max(), FAINTEST / 3), dtype=np.float32)
        return (total := (shares @ ratios).astype(float)) / total.sum()

    def _every_ratio(self, rows: np.ndarray) -> np.ndarray:
        """(draw, candidate): each signal's log ratio, given the lumps."""
        counts, image = rows[:, 2:3], self.image
        centres = rows[:, 3 : 3 + 2 * max(int(counts.max()), 1)].reshape(len(rows), -1, 2)
        down, across = (
            self.basis.profiles(k, centres[..., k].ravel()).reshape(*centres.shape[:2], -1)
            for k in (0, 1)
        )
        down *= (np.arange(centres.shape[1]) < counts)[..., None]
        residuals = (image.residuals[0] - tiled(down.mT @ across)).reshape(len(rows), -1)
        ratios = residuals @ image.signals.reshape(len(image.signals), -1).T
        return np.add(ratios, image.constants.astype(np.float32), out=ratios)


def search_gliders(basis: Basis) -> Gliders:
    scene, sd = basis.scene, basis.sd
    rows, columns = signal_factors(scene.signals, sd)
    energies = np.vecdot(rows, rows) * np.vecdot(columns, columns) / 2
    down, across = rows @ basis.vectors[0], columns @ basis.vectors[1]
    factors = np.zeros((len(rows), 2, basis.table.shape[2] * SIDE))
    factors[:, 0, : down.shape[1]], factors[:, 1, : across.shape[1]] = down, across
    factors = aligned(factors.reshape(len(rows), 2, -1, SIDE))
    signals = tiled(down[:, :, None] * across[:, None])

    # The covariance of the backgrounds is diagonal in this basis, so Hotelling's scores are cheap.
    spread = (basis.profiles(k, np.linspace(0, n, 4 * n)) ** 2 for k, n in enumerate(scene.shape))
    power = scene.mean_lumps * np.outer(*(part.mean(0) for part in spread))
    mean = basis.project(scene.mean_background - scene.level) / sd
    hidden = np.vecdot(down**2 @ (power / (1 + power)), across**2) / 2
    weights = tiled(np.ones_like(power))

    def glider(y: np.ndarray, rng: np.random.Generator) -> Glider:
        data = basis.project(above := y - scene.level) / sd
        constants = (
            np.vecdot(rows @ above, columns) / sd - np.vecdot(down @ data, across) - energies
        )
        scores = constants + hidden + np.vecdot(down @ ((data - mean) / (1 + power)), across)
        listed = np.ceil(LISTED * len(scores) * signal_proposal(scores)).astype(np.int32)
        proposals = np.repeat(np.arange(len(listed), dtype=np.int32), listed)
        image = basis.image(data, weights, signals, constants)
        chain = SearchGlider(basis, image, basis.smoothed(above), y, rng)
        chain.search = Search(factors, proposals, listed, STEPS, COLD_STEPS)
        chain.ladder.lumps[:, -1] = scores.argmax()
        return chain

    return glider
