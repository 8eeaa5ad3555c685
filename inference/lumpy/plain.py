"""Kupinski's chain, compiled for broad lumps: one birth, death or move a step, under H0 alone."""

from math import log

import numpy as np

from idealobs.inference.lumpy.coarse_fit import OPTIONS, CoarseImage, fit
from idealobs.inference.lumpy.kernel import SOURCES
from idealobs.inference.lumpy.ladder import PLAIN_JUMP_CHANCE, PLAIN_STEP, check_slots
from idealobs.models._core.kernels import kernel
from idealobs.models.scene import Scene

AFRESH = 1024  # steps, after which the residual is made again, so that rounding does not build up


def plain_log_ratios(
    scene: Scene, image: CoarseImage, steps: int, rng: np.random.Generator
) -> np.ndarray:
    """The log ratio after each step from an empty field."""
    trace, centres = np.empty(steps), np.zeros(2 * scene.slots + 4)
    prior = np.array(scene.shape, float), float(scene.mean_lumps)
    check_slots(_walk(image, centres, *prior, PLAIN_STEP * scene.lump_sd, rng, trace))
    return trace


@kernel(nogil=True, **OPTIONS)
def _walk(
    image: CoarseImage, centres: np.ndarray, sides: np.ndarray, mean_lumps: float, width: float,
    rng: np.random.Generator, trace: np.ndarray, sources: int = SOURCES,
) -> bool:  # fmt: skip
    """Lump 0 of `centres` is the one that leaves and lump 1 the one that joins. The rest, up to
    `end`, are the state. Returns whether the slots sufficed."""
    zero = len(trace) - len(trace)  # a literal would make numba compile `fit` once more
    end, held, h0, ratio = zero + 2, zero + 1, 0.0, 0.0
    for step in range(len(trace)):
        if step % AFRESH == 0:
            h0, ratio = fit(image, centres, zero + 2, zero, end, zero, held, zero)
        kind, lump = rng.random() / PLAIN_JUMP_CHANCE, 2 + int((end - 2) * rng.random())
        born, dies = kind < 0.5, 0.5 <= kind < 1
        possible = born or end > 2
        for axis in range(2):
            centres[axis] = at = centres[2 * lump + axis]
            if not dies:
                at = sides[axis] * rng.random() if born else at + width * rng.standard_normal()
                centres[2 + axis], possible = at, possible and 0 <= at < sides[axis]
        if possible:
            new = fit(image, centres, zero + born, zero + 1, 2 - dies, held, 3 - held, zero)
            odds = new[0] - h0
            if kind < 1:
                odds += log(mean_lumps / (end - 1) if born else (end - 2) / mean_lumps)
            if odds > -rng.standard_exponential():
                source, slot = end - 1 if dies else 1, end if born else lump
                for axis in range(2):
                    centres[2 * slot + axis] = centres[2 * source + axis]
                (h0, ratio), held, end = new, 3 - held, end + born - dies
                if 2 * end == len(centres):
                    return False
        trace[step] = ratio
    return True
