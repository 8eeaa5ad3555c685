"""Gaussian noise for the chain that glides: whole images, and the outputs of separable channels."""

import numpy as np

from idealobs.inference.lumpy.glider import Glider, Gliders
from idealobs.inference.lumpy.likelihoods.basis import lump_basis, small_basis
from idealobs.inference.lumpy.likelihoods.coarse_search import search_gliders
from idealobs.inference.lumpy.tiles import tiled
from idealobs.models.scene import Scene

FEW_TILES, CROWDED = 4, 0.25  # with more tiles and fewer neighbours to a lump, gliding is slower


def white_gliders(scene: Scene) -> Gliders | None:
    """The function from an image to its chain, if the lumps are broad."""
    if not (basis := lump_basis(scene, sd := scene.noise.sd)):
        return None
    if len(scene.signals) > 1:
        return search_gliders(basis)
    crowding = scene.mean_lumps * 4 * np.pi * scene.lump_sd**2 / scene.signal.size
    if basis.tiles > FEW_TILES and crowding < CROWDED:
        return None
    signal = scene.signal / sd
    weights, inside = tiled(np.ones_like(part := basis.project(signal))), tiled(part[None])

    def glider(y: np.ndarray, rng: np.random.Generator) -> Glider:
        data = basis.project(above := y - scene.level) / sd
        constant = np.vdot(signal, above / sd - signal / 2) - np.vdot(part, data)
        image = basis.image(data, weights, inside, np.array([constant]))
        return Glider(basis, image, basis.smoothed(above), y, rng)

    return glider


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
        return Glider(basis, basis.image(data / sd, *shared), seen, y, rng)

    return glider
