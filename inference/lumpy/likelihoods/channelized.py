"""The likelihood of channel outputs with Gaussian noise, for the chain."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from idealobs.inference.lumpy.kernel import Fits, Start
from idealobs.inference.lumpy.likelihoods.grid import cubic_weights, lump_grid
from idealobs.models.scene import Scene


class ChannelImage(NamedTuple):
    """Gaussian noise seen through channels, whitened. A lump's features are its channel outputs."""

    outputs: np.ndarray  # (row, column, channel), on a grid like `WhiteImage.matches`
    grid_per_pixel: float
    data: np.ndarray
    signal: np.ndarray
    residual: np.ndarray  # working space

    def describe(self, lump: np.ndarray) -> None:
        row, row_weights = cubic_weights(lump[0] * self.grid_per_pixel)
        column, (a, b, c, d) = cubic_weights(lump[1] * self.grid_per_pixel)
        features = lump[2:]
        for channel in range(len(features)):
            features[channel] = 0
        for i in range(4):
            near = self.outputs[row + i, column:]
            for k in range(len(features)):
                along = a * near[0, k] + b * near[1, k] + c * near[2, k] + d * near[3, k]
                features[k] += row_weights[i] * along

    def fit(
        self, lumps: np.ndarray, kept: int, removed: int, added: int, h0: float, h1: float
    ) -> Fits:
        residual = self.residual
        for k in range(len(residual)):
            residual[k] = self.data[k]
        for slot in range(kept + removed + added):
            if slot < kept or slot >= kept + removed:
                features = lumps[slot, 2:]
                for k in range(len(residual)):
                    residual[k] -= features[k]
        absent = present = 0.0
        for k in range(len(residual)):
            absent += residual[k] ** 2
            present += (residual[k] - self.signal[k]) ** 2
        return -absent / 2, -present / 2


def channel_image(scene: Scene, channels: np.ndarray) -> Callable[[np.ndarray], Start]:
    """The function from an image to the likelihood of its `channels` (channel, row, column)."""
    if not scene.noise.gaussian:
        raise ValueError("the likelihood of channel outputs is known only for Gaussian noise")
    sd, flat = scene.noise.sd, channels.reshape(len(channels), -1)
    basis = np.linalg.qr(flat.T)[0].T  # the same information, with white noise
    grid_per_pixel, (rows, columns), _ = lump_grid(scene, sd)
    if len(rows) * len(columns) * len(basis) > 2e8:
        raise ValueError("there are too many channels for lumps this narrow and this clear")
    outputs = np.empty((len(rows), len(columns), len(basis)))
    for number, channel in enumerate(basis.reshape(channels.shape)):
        outputs[..., number] = rows @ channel @ columns.T
    signal = basis @ scene.signal.ravel() / sd

    def start(y: np.ndarray) -> Start:
        data = basis @ (y.ravel() - scene.level) / sd
        image = ChannelImage(outputs, grid_per_pixel, data, signal, np.empty(len(basis)))
        return Start(image, len(basis), (-data @ data / 2, -(data - signal) @ (data - signal) / 2))

    return start
