"""Gaussian noise for the chain that glides: whole images, and the outputs of separable channels."""

from collections.abc import Callable

import numpy as np

from idealobs.inference.lumpy.glider import CoarseStart, Glider
from idealobs.inference.lumpy.likelihoods.basis import lump_basis, small_basis
from idealobs.inference.lumpy.likelihoods.search import signal_proposal
from idealobs.inference.lumpy.tiles import tiled
from idealobs.models.scene import Scene

type Gliders = Callable[[np.ndarray, np.random.Generator], Glider]


def white_gliders(scene: Scene) -> Gliders | None:
    """The function from an image to its chain, if the lumps are broad."""
    if not (basis := lump_basis(scene, sd := scene.noise.sd)):
        return None
    flat = scene.signals.reshape(len(scene.signals), -1)
    signals = basis.project(scene.signals) / sd
    weights, tiles = tiled(np.ones(signals.shape[1:])), tiled(signals)
    signals = signals.reshape(len(signals), -1)
    energies, match = np.vecdot(flat, flat) / sd**2 / 2, _matcher(scene.signals)
    # The covariance of the backgrounds is diagonal in this basis, so Hotelling's scores are cheap.
    spread = (basis.profiles(k, np.linspace(0, n, 4 * n)) ** 2 for k, n in enumerate(scene.shape))
    power = scene.mean_lumps * np.outer(*(part.mean(0) for part in spread)).ravel()
    mean = basis.project(scene.mean_background - scene.level).ravel() / sd
    hidden = signals**2 @ (power / (1 + power)) / 2

    def glider(y: np.ndarray, rng: np.random.Generator) -> Glider:
        data = basis.project(above := y - scene.level) / sd
        constants = match(above) / sd**2 - energies - signals @ data.ravel()
        start = CoarseStart(basis.image(data, weights, tiles, constants), basis.smoothed(above))
        if len(signals) > 1:
            scores = constants + signals @ ((data.ravel() - mean) / (1 + power)) + hidden
            start = start._replace(proposal=signal_proposal(scores))
        return Glider(basis, start, y, rng)

    return glider


def _matcher(signals: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The function from an image to each signal's inner product with it."""
    if len(signals) == 1:
        return lambda y: np.array([np.vdot(signals[0], y)])
    rows, columns = signals.sum(2) / signals.sum((1, 2))[:, None], signals.sum(1)
    return lambda y: np.vecdot(rows @ y, columns)  # random spots are Gaussian, so separable


def channel_gliders(scene: Scene, channels: np.ndarray) -> Gliders | None:
    """The same for the outputs of `channels`, if each is the outer product of two vectors from
    orthonormal sets, as a blur's singular vectors are. The weights are then 1 or 0."""
    marked = channels * np.exp(np.linspace(0, 1, len(channels)))[:, None, None]  # to break ties
    vectors = []
    for others in (0, 2), (0, 1):
        sizes, factors = np.linalg.eigh(np.tensordot(marked, marked, (others, others)))
        vectors.append(factors[:, sizes > 1e-10 * sizes[-1]])
    if not (basis := small_basis(scene, sd := scene.noise.sd, vectors)):
        return None
    span = np.linalg.qr(channels.reshape(len(channels), -1).T)[0].T.reshape(channels.shape)
    kept = (basis.project(span) ** 2).sum(0)
    if abs(kept - (mask := kept.round())).max() > 1e-9 or mask.sum() != len(channels):
        return None
    signal = mask * basis.project(scene.signal) / sd
    shared = tiled(mask), tiled(signal[None]), np.array([-np.vdot(signal, signal) / 2])

    def glider(y: np.ndarray, rng: np.random.Generator) -> Glider:
        data = mask * basis.project(y - scene.level)
        seen = basis.smoothed(basis.vectors[0] @ data @ basis.vectors[1].T)
        return Glider(basis, CoarseStart(basis.image(data / sd, *shared), seen), y, rng)

    return glider
