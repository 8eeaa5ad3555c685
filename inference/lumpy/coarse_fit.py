"""The compiled likelihood of broad lumps, and its gradient, at a few dozen instructions a lump.

A list of centres is flat here: lump n's row is coordinate 2n, and its column is 2n + 1.
"""

from typing import NamedTuple

import numba
import numpy as np

from idealobs.inference.lumpy.tiles import (
    dot,
    plus,
    plus_outer,
    store,
    through,
    tile,
    times,
    vector,
)

OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
inner = numba.njit(no_cpython_wrapper=True, forceinline=True, **OPTIONS)
VALUE, SLOPE = 0, 1


class CoarseImage(NamedTuple):
    """With R = data − Σ lumps, each lump being the outer product of its two profiles,

        log p(y | θ, H0) = −½ Σ weights · R²,    log ratio = constants[k] + Σ signals[k] · R

    for the candidate signal k. Matrices are `tiled`.
    """

    table: np.ndarray  # (axis, point, tile, 3, 16): a parabola for the profile near each point
    per_pixel: float  # points
    residuals: np.ndarray  # the data, and then two as working space
    weights: np.ndarray
    signals: np.ndarray
    constants: np.ndarray
    profiles: np.ndarray  # working space: (coordinate, tile, value or slope, 16)


@inner
def fit(
    image: CoarseImage, centres: np.ndarray, first: int, split: int, last: int, old: int, new: int,
    candidate: int,
) -> tuple[float, float]:  # fmt: skip
    """Residual `new` becomes `old` with the lumps in range(first, last) changed: those before
    `split` leave the background, and the others join it.

    Gives its log likelihood under H0, and its log ratio.
    """
    table, profiles = image.table, image.profiles
    for part in range(table.shape[2]):
        for k in range(2 * first, 2 * last):
            at = centres[np.uint64(k)] * image.per_pixel
            point = int(at + 0.5)
            curve, gap = vector(table, (k & 1, point, part, 2)), at - point
            chord = plus(vector(table, (k & 1, point, part, 1)), gap, curve)
            store(
                profiles, (k, part, VALUE), plus(vector(table, (k & 1, point, part, 0)), gap, chord)
            )
            store(profiles, (k, part, SLOPE), plus(chord, gap, curve))
    h0, ratio = 0.0, image.constants[candidate]
    for down in range(image.weights.shape[0]):
        for across in range(image.weights.shape[1]):
            left = tile(image.residuals, (old, down, across))
            for lump in range(first, last):
                columns = vector(profiles, (2 * lump + 1, across, VALUE))
                sign = 1.0 if lump < split else -1.0
                left = plus_outer(left, sign, profiles, (2 * lump, down, VALUE), columns)
            store(image.residuals, (new, down, across), left)
            h0 -= 0.5 * dot(left, times(left, tile(image.weights, (down, across))))
            ratio += dot(left, tile(image.signals, (candidate, down, across)))
    return h0, ratio


@inner
def kick(
    image: CoarseImage, speeds: np.ndarray, count: int, held: int, candidate: int, share: float,
    time: float,
) -> None:  # fmt: skip
    """Add `time` times the gradient of (log likelihood + `share` · log ratio) to the `speeds`.

    The last `fit` must have been of all the lumps, into the residual `held`.
    """
    profiles, time = image.profiles, time * image.per_pixel
    for down in range(image.weights.shape[0]):
        for across in range(image.weights.shape[1]):
            pull = tile(image.residuals, (held, down, across))
            pull = times(pull, tile(image.weights, (down, across)))
            pull = plus(pull, -share, tile(image.signals, (candidate, down, across)))
            for k in range(2 * count):  # the slope along this coordinate, the value along the other
                rows = through(profiles, (k & -2, down, 1 - (k & 1)), pull)
                speeds[k] += time * dot(rows, vector(profiles, (k | 1, across, k & 1)))
