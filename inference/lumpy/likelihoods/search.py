"""The likelihood of an image with Gaussian noise when the signal is one of many, for the chain.

Each replica holds one candidate signal, and changes it by Metropolis steps. The log ratio of
candidate k is ⟨s_k, y⟩ − |s_k|²/2 − Σ_lumps ⟨s_k, L⟩, and each ⟨s_k, L⟩ is a product of two tables.
"""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from scipy.special import softmax

from idealobs.inference.lumpy.kernel import Fits, Start
from idealobs.inference.lumpy.likelihoods.gaussian import WhiteImage, white_image
from idealobs.inference.lumpy.likelihoods.grid import cubic_weights, lump_grid
from idealobs.models._core.kernels import kernel
from idealobs.models.scene import Scene

SIGNAL_DRAWS = 200  # of the lumps, from which the candidates' posterior is found
UNIFORM_SHARE = 0.3  # of the proposals; the rest follow the Hotelling observer's scores


class SearchImage(NamedTuple):
    """The last row of a replica's list is its signal: the row, the column, and the candidate."""

    white: WhiteImage
    row_tables: np.ndarray  # (candidate, grid point)
    column_tables: np.ndarray
    alone: np.ndarray
    places: np.ndarray
    cumulative: np.ndarray  # of the proposal
    log_proposal: np.ndarray

    def describe(self, lump: np.ndarray) -> None:
        self.white.describe(lump)

    def fit(
        self, lumps: np.ndarray, kept: int, removed: int, added: int, h0: float, h1: float
    ) -> Fits:
        new, candidate = self.white.fit(lumps, kept, removed, added, h0, h1)[0], int(lumps[-1, 2])
        ratio = h1 - h0
        for k in range(kept, kept + removed + added):
            overlap = _overlap(self, candidate, lumps[k])
            ratio += overlap if k < kept + removed else -overlap
        return new, new + ratio

    def propose_signal(
        self, lumps: np.ndarray, count: int, level: float
    ) -> tuple[int, float, float]:
        low, high = 0, len(self.cumulative) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if level < self.cumulative[middle] else (middle + 1, high)
        ratio = self.alone[low]
        for k in range(count):
            ratio -= _overlap(self, low, lumps[k])
        return low, ratio, self.log_proposal[int(lumps[-1, 2])] - self.log_proposal[low]

    def seat_signal(self, lumps: np.ndarray, candidate: int) -> None:
        lumps[-1, 0], lumps[-1, 1] = self.places[candidate, 0], self.places[candidate, 1]
        lumps[-1, 2] = candidate


@numba.njit(inline="always")
def _overlap(image: SearchImage, candidate: int, lump: np.ndarray) -> float:
    row, row_weights = cubic_weights(lump[0] * image.white.grid_per_pixel)
    column, column_weights = cubic_weights(lump[1] * image.white.grid_per_pixel)
    along_rows = along_columns = 0.0
    for i in range(4):
        along_rows += row_weights[i] * image.row_tables[candidate, row + i]
        along_columns += column_weights[i] * image.column_tables[candidate, column + i]
    return along_rows * along_columns


@kernel(nogil=True, fastmath=True)
def every_ratio(image: SearchImage, centres: np.ndarray) -> np.ndarray:
    """Each candidate's log ratio, given the lumps."""
    ratios = image.alone.copy()
    for candidate in range(len(ratios)):
        for lump in centres:
            ratios[candidate] -= _overlap(image, candidate, lump)
    return ratios


def signal_places(scene: Scene) -> np.ndarray:
    return np.array(scene.task.signal_support()[:, :2], float, order="C")


def signal_factors(signals: np.ndarray, sd: float) -> tuple[np.ndarray, np.ndarray]:
    """Each Gaussian spot, in units of the noise, is the outer product of a row of each."""
    totals = signals.sum((1, 2))[:, None]
    return signals.sum(2) / np.where(totals, totals, 1), signals.sum(1) / sd


def signal_proposal(scores: np.ndarray) -> np.ndarray:
    """Each candidate's chance of being proposed, from the Hotelling observer's scores."""
    informed = (softmax(scores) + softmax(scores / 2)) / 2
    return (1 - UNIFORM_SHARE) * informed + UNIFORM_SHARE / len(scores)


def search_image(scene: Scene, sd: float) -> Callable[[np.ndarray], Start]:
    white, (_, (rows, columns), _) = white_image(scene, sd), lump_grid(scene, sd)
    (down, across), places = signal_factors(scene.signals, sd), signal_places(scene)
    row_tables, column_tables = down @ rows.T, across @ columns.T
    energies = np.vecdot(down, down) * np.vecdot(across, across) / 2

    def start(y: np.ndarray) -> Start:
        alone = np.vecdot(down @ (y - scene.level), across) / sd - energies
        scores = scene.scan(y[None])[0]
        proposal = signal_proposal(scores)
        tables = row_tables, column_tables, alone, places, proposal.cumsum(), np.log(proposal)
        best = scores.argmax()
        return Start(
            SearchImage(white(y).image, *tables), 2, (0.0, alone[best]), (*places[best], best)
        )

    return start
