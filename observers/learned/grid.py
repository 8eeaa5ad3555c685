"""A coarse grid on which the noise is white, and which keeps what the data say about the signal.

Data that are not images of the object are first projected back. The lowest cosine modes of the
image are then resampled onto cells, of which a window about the signal is kept. Each step is
linear, so a signal that adds to the data adds to the cells.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, ndimage

KEPT = 0.985  # of the prewhitened signal's energy, by the cells' size and again by the window
FEWEST_CELLS, MOST_CELLS = 16, 48  # along a side of the window
COARSEST = 10  # cells along a side of a whole image, where everything in it is broad
SHOWING = 1.2  # times the noise's power, from which a mode shows the background
MARGIN = 3  # cells around the signal
SURROUNDINGS = 64  # cells along a side, from which windows may be cut for training
BASIS_VALUES = 2**22

type Linear = Callable[[np.ndarray], np.ndarray]


class Grid(NamedTuple):
    """cells = rows @ image(weights · y) @ columnsᵀ. The `window` is (top, left, height, width) in
    them. After a back-projection the cells are the window, and need `whitening`."""

    weights: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    window: tuple[int, ...]
    whitening: np.ndarray | None = None

    def surroundings(self, data: np.ndarray, adjoint: Linear | None) -> np.ndarray:
        cells = self.rows @ _image(data * self.weights, adjoint) @ self.columns.T
        if self.whitening is None:
            return cells
        return (cells.reshape(len(cells), -1) @ self.whitening).reshape(cells.shape)

    def cells(self, data: np.ndarray, adjoint: Linear | None) -> np.ndarray:
        return self.cut(self.surroundings(data, adjoint))

    def cut(self, surroundings: np.ndarray) -> np.ndarray:
        top, left, height, width = self.window
        return surroundings[..., top : top + height, left : left + width]


def _image(weighted: np.ndarray, adjoint: Linear | None) -> np.ndarray:
    return weighted if adjoint is None else adjoint(weighted)


def resampling(pixels: int, cells: int) -> np.ndarray:
    """(cell, pixel), with orthonormal rows: white noise stays white."""
    modes = fft.dct(np.eye(pixels), norm="ortho", axis=0)[:cells]
    return fft.idct(modes, norm="ortho", axis=0)


def grid_for(
    noisy: np.ndarray,
    signals: np.ndarray,
    weights: np.ndarray,
    sd: np.ndarray,
    imaging: Any = None,
) -> Grid:
    """For a sample of `noisy` data without a signal, and what some `signals` add to the data.
    `sd` is that of the noise, and `imaging` has the operator, if the data must be projected back.
    """
    adjoint = imaging and imaging.adjoint
    images, spots = (_image(stack * weights, adjoint) for stack in (noisy, signals))
    power = np.square(fft.dctn(images - images.mean(0), axes=(1, 2), norm="ortho")).mean(0)
    power = ndimage.uniform_filter(power, 3, mode="nearest")
    white = fft.dctn(spots, axes=(1, 2), norm="ortho") / np.sqrt(power + 1e-9 * power.mean())
    energy = np.square(fft.idctn(white, axes=(1, 2), norm="ortho")).sum(0)
    share = _share_of_modes(np.square(white).sum(0))
    showing = np.log(np.maximum(power / SHOWING, 1)) + 1e-12
    detail, reach = (1.0, 0) if imaging else (_share_of_modes(showing), SURROUNDINGS)
    rows, columns = (_axis(energy.sum(1 - axis), share, detail, reach) for axis in (0, 1))
    grid = Grid(weights, rows[0], columns[0], (rows[1], columns[1], rows[2], columns[2]))
    return grid if imaging is None else grid._replace(whitening=_whitening(grid, sd, imaging))


def _share_of_modes(energy: np.ndarray) -> float:
    """Along each axis, that holds enough of the energy."""
    shares = np.maximum.outer(*((np.arange(side) + 1) / side for side in energy.shape)).ravel()
    order = shares.argsort()
    return shares[order][np.searchsorted(energy.ravel()[order].cumsum(), KEPT * energy.sum())]


def _axis(
    energy: np.ndarray, share: float, detail: float, reach: int
) -> tuple[np.ndarray, int, int]:
    """The resampling of one axis, and the start and length of the window in it. The signal fills
    a `share` of the modes, and the backgrounds' `detail` another."""
    pixels, tail = len(energy), (1 - KEPT) / 4
    first, last = np.searchsorted(energy.cumsum() / energy.sum(), [tail, 1 - tail]) / pixels
    spanned = last - first + 1 / pixels
    fewest = np.clip(detail * pixels, COARSEST, FEWEST_CELLS)
    cells = min(2 * np.ceil(max(share * pixels, fewest) / 2), pixels)
    cells = int(min(cells, (MOST_CELLS - 2 * MARGIN) / spanned))
    length = int(min(max(2 * np.ceil(spanned * cells / 2 + MARGIN), FEWEST_CELLS), cells))
    middle = (first + spanned / 2) * cells
    around = min(max(reach, length), cells)
    start, edge = (int(np.clip(round(middle - n / 2), 0, cells - n)) for n in (length, around))
    edge = int(np.clip(edge, start + length - around, start))
    return resampling(pixels, cells)[edge : edge + around], start - edge, length


def _whitening(grid: Grid, sd: np.ndarray, imaging: Any) -> np.ndarray:
    """The symmetric inverse root of the cells' noise covariance, which keeps each cell in place."""
    places = np.array(list(np.ndindex(len(grid.rows), len(grid.columns))))
    values = len(places) * max(sd.size, grid.rows.shape[1] * grid.columns.shape[1])
    covariance = []
    for part in np.array_split(places, min(values // BASIS_VALUES + 1, len(places))):
        basis = grid.rows[part[:, 0], :, None] * grid.columns[part[:, 1], None]
        spread = imaging.forward(basis) * grid.weights * sd**2
        covariance.append(grid.cells(spread, imaging.adjoint).reshape(len(part), -1))
    variances, axes = np.linalg.eigh(np.concatenate(covariance))
    return axes / np.sqrt(np.maximum(variances, 1e-10 * variances.max())) @ axes.T
