"""The log likelihood ratio of a ray between two sets of thicknesses, however far apart they are.

It is the integral of the score along the straight path from x₀ to x₁,

    ∫ (dμ/dτ)ᵀ C(τ)⁻¹ (y − μ(τ)) dτ = weights · y − offset,

which needs only the mean μ and the covariance C, and is exact for Poisson counts.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from idealobs.models.scan.scan import Beam, Rays, in_blocks


class RayRatios(NamedTuple):
    """`gap` is the ratio's mean under x₁ less that under x₀, and `variance` the mean of its two."""

    weights: np.ndarray
    offset: np.ndarray
    gap: np.ndarray
    variance: np.ndarray


def ray_ratios(
    beam: Beam, first: np.ndarray, second: np.ndarray, beta: np.ndarray, gamma: np.ndarray
) -> RayRatios:
    packed = in_blocks(partial(_ratios, beam), np.concatenate([first, second], -1), beta, gamma)
    return RayRatios(packed[..., 3:], *np.moveaxis(packed[..., :3], -1, 0))


def _ratios(beam: Beam, rays: Rays) -> np.ndarray:
    readout, ends = beam.readout, np.split(rays.thickness, 2, -1)
    change = ends[1] - ends[0]
    points = min(1 + int(np.ceil(2 * (abs(change) @ beam.effective_mu).max() - 0.002)), 16)
    weights, offset = np.zeros((len(change), readout.size)), np.zeros(len(change))
    for node, share in zip(*np.polynomial.legendre.leggauss(points), strict=True):
        sums, slopes = beam.sums(ends[0] + (1 + node) / 2 * change, *rays[1:])
        step = share / 2 * readout.solve(sums, readout.slope(sums, change[:, None] @ slopes))[:, 0]
        weights += step
        offset += np.vecdot(step, readout.mean(sums))
    at_ends = [beam.sums(end, *rays[1:])[0] for end in ends]
    gap = np.vecdot(weights, readout.mean(at_ends[1]) - readout.mean(at_ends[0]))
    covariance = (readout.covariance(at_ends[0]) + readout.covariance(at_ends[1])) / 2
    variance = np.einsum("rm,rmn,rn->r", weights, covariance, weights)
    return np.column_stack([offset, gap, variance, weights])
