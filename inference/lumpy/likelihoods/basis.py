"""The few dimensions of an image that broad lumps span.

A lump is the outer product of two profiles, and each profile lies in a small space: 16 dimensions
for a lump of SD 7 on 64 pixels. The rest of the image does not depend on the lumps.
"""

import numpy as np

from idealobs.inference.lumpy.coarse_fit import CoarseImage
from idealobs.inference.lumpy.likelihoods.search import signal_places
from idealobs.inference.lumpy.tiles import SIDE, aligned, tiled
from idealobs.models.scene import Scene

LEFT_OUT = 2e-3  # the norm of the part of a lump that is not represented, in units of the noise
MOST_TILES = 16  # beyond them, lumps are so small that moving one at a time is cheaper
MOST_SNR = 3000.0  # of a lump, for single precision
SMOOTHING = 0.3  # in a lump's SDs


class Basis:
    """Orthonormal `vectors` (pixel, dimension) for each axis, padded with zeros to whole tiles.
    Data and lumps in it are in units of `sd`."""

    def __init__(self, scene: Scene, sd: float, vectors: list[np.ndarray]) -> None:
        self.scene, self.sd, self.places = scene, sd, signal_places(scene)
        self.vectors = [np.pad(v, ((0, 0), (0, -v.shape[1] % SIDE))) for v in vectors]
        self.tiles, (self.table, self.per_pixel) = _tiles(vectors), self._table()
        blurs = (scene.profiles(k, np.arange(n) + 0.5) for k, n in enumerate(scene.shape))
        self._blurs = [b / b.sum(0) for b in (blur ** (1 / SMOOTHING**2) for blur in blurs)]

    def project(self, images: np.ndarray) -> np.ndarray:
        return self.vectors[0].T @ images @ self.vectors[1]

    def smoothed(self, image: np.ndarray) -> np.ndarray:
        """A rough picture of the lumps in a noisy image, nowhere negative."""
        return np.maximum(self._blurs[0] @ image @ self._blurs[1].T, 0)

    def profiles(self, axis: int, centres: np.ndarray) -> np.ndarray:
        scale = np.sqrt(self.scene.lump_peak / self.sd)
        return scale * self.scene.profiles(axis, centres) @ self.vectors[axis]

    def _table(self) -> tuple[np.ndarray, float]:
        """Parabolas through each profile at a point and half a step either side, and the points in
        a pixel. A parabola errs by about a hundredth of the cube of the step, in SDs."""
        per_pixel = (0.05 * _lump_snr(self.scene, self.sd) / LEFT_OUT) ** (
            1 / 3
        ) / self.scene.lump_sd
        points = np.arange(max(self.scene.shape) * per_pixel + 2)
        table = np.zeros((2, len(points), max(v.shape[1] for v in self.vectors), 3))
        for axis in 0, 1:
            low, at, high = (self.profiles(axis, (points + t) / per_pixel) for t in (-0.5, 0, 0.5))
            terms = at, high - low, 2 * (low + high - 2 * at)
            table[axis, :, : at.shape[1]] = np.stack(terms, -1)
        return aligned(table.reshape(2, len(points), -1, SIDE, 3).swapaxes(-1, -2)), per_pixel

    def image(
        self, data: np.ndarray, weights: np.ndarray, signals: np.ndarray, constants: np.ndarray
    ) -> CoarseImage:
        """The `weights` and `signals` are already tiled."""
        space = aligned(np.zeros((2 * self.scene.slots + 4, self.table.shape[2], 2, SIDE)))
        residuals = tiled(np.array([data] * 3))
        return CoarseImage(
            self.table, self.per_pixel, residuals, weights, signals, constants, space
        )


def _lump_snr(scene: Scene, sd: float) -> float:
    return max(np.sqrt(np.pi) * scene.lump_sd * scene.lump_peak / sd, 1)


def _tiles(vectors: list[np.ndarray]) -> int:
    return int(np.prod([-(-v.shape[1] // SIDE) for v in vectors]))


def small_basis(scene: Scene, sd: float, vectors: list[np.ndarray]) -> Basis | None:
    """The basis of those vectors, if gliding in it is quick and accurate."""
    suits = _tiles(vectors) <= MOST_TILES and _lump_snr(scene, sd) <= MOST_SNR
    return Basis(scene, sd, vectors) if suits else None


def lump_basis(scene: Scene, sd: float) -> Basis | None:
    """The principal components of the profiles, in as few whole tiles as hold every lump."""
    vectors, share = [], (LEFT_OUT / _lump_snr(scene, sd)) ** 2
    for axis, side in enumerate(scene.shape):
        profiles = scene.profiles(axis, np.linspace(0, side, int(4 * side / scene.lump_sd) + side))
        components = np.linalg.svd(profiles, full_matrices=False)[2].T
        beyond = ((profiles @ components)[:, ::-1] ** 2).cumsum(1).max(0)
        needed = np.sum(beyond > share * beyond[-1])
        vectors.append(components[:, : needed + -needed % SIDE])
    return small_basis(scene, sd, vectors)
