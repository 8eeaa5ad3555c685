"""A wide component for a proposal, for mass that the prior's curvature at a peak hides.

A narrow peak of the prior can stand on a low shoulder that holds much of the evidence. Draws around
the peak never reach it, so their weights look even. But the posterior cannot extend beyond the
likelihood, so a normal fit to that, under a prior as wide as the population, covers the shoulder.
"""

from functools import partial

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from idealobs.inference._jax.batches import map_batches
from idealobs.inference._jax.newton import second_order
from idealobs.inference.importance.joint import Joint
from idealobs.inference.importance.modes import Modes
from idealobs.inference.importance.student_mixture import Proposal

WIDER = 2.0  # in some direction, than the highest mode: a narrower component adds nothing


def with_shoulders(joint: Joint, modes: list[Modes], y: np.ndarray) -> list[Modes]:
    fits = {case: one.proposal for case, one in enumerate(modes) if one.proposal}
    if not fits:
        return modes
    peaks, narrow = (
        np.array([getattr(fit, part)[fit.weights.argmax()] for fit in fits.values()])
        for part in ("means", "roots")
    )
    middle, scale, compiled = joint.middle, joint.spread, joint.compiled
    slopes, hessians = (
        np.where(np.isfinite(part), part, 0)
        for part in map_batches(partial(_likelihood, compiled), peaks, y[list(fits)], size=64)
    )

    # In units of the population's spread, the wide prior has unit precision.
    curvatures, axes = np.linalg.eigh(-hessians * np.outer(scale, scale))
    spans = axes / np.sqrt(1 + curvatures.clip(0, 1e14))[:, None]
    steps = np.matvec(spans @ spans.mT, slopes * scale - (peaks - middle) / scale)
    roots = np.linalg.qr((scale[:, None] * spans).mT, "r").mT
    roots *= np.sign(roots.diagonal(0, 1, 2))[:, None]
    wider = np.linalg.matrix_norm(np.linalg.solve(narrow, roots), ord=2) > WIDER

    widened = list(modes)
    for k, case in enumerate(fits):
        if wider[k]:
            wide = Proposal(np.ones(1), (peaks[k] + scale * steps[k])[None], roots[k][None])
            parts = modes[case].wide
            widened[case] = modes[case]._replace(wide=parts.blended(wide, 0.3) if parts else wide)
    return widened


@jax.jit
def _likelihood(compiled: Partial, z: Array, y: Array) -> tuple[Array, Array]:
    _, slopes, hessians = second_order(lambda z, y: compiled(z, y)[1])(z.T, y)
    return slopes.T, hessians.T
