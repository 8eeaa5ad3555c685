"""One case's integrals over normal scores u, from its log evidences at the nodes of a lattice.

    Λ = ∫ φ(u) Z₁(u) du / ∫ φ(u) Z₀(u) du

A large image makes each Z a needle, but its logarithm stays smooth. So the logarithms are
interpolated by quintic splines, and the integrals are sums over a fine grid where the mass is. What
half the nodes would change is the error. Cases share nodes, since all spacings are 2⁻ⁿ.
"""

from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import logsumexp

# Off zero, where a symmetric prior would give a signal of no magnitude.
FIRST_AXIS = np.arange(-3.0, 4) + 2.0**-24
FURTHEST, FINEST, MAX_NODES = 8.0, 2.0**-14, 1500
DROP = 7.5  # mass further than this below the peak, in log units, is left out
POINTS = 129

type Axes = list[np.ndarray]


def nodes(axes: Axes) -> list[tuple[float, ...]]:
    return list(product(*(axis.tolist() for axis in axes)))


class Integrals(NamedTuple):
    """`weights` (hypothesis, node) give a posterior mean from values at the nodes, and `masses`
    are the two posteriors on the grid of `points`. For each axis, `errors` has its share of the
    error in the log ratio, and `spans` the range where mass may lie."""

    log_z: np.ndarray
    weights: np.ndarray
    points: Axes
    masses: np.ndarray
    errors: np.ndarray
    spans: list[tuple[float, float]]


def integrate(axes: Axes, log_z: np.ndarray) -> Integrals:
    """From `log_z` (hypothesis, node)."""
    values, windows = log_z.reshape(2, *map(len, axes)), [(axis[0], axis[-1]) for axis in axes]
    each, spans = tuple(range(1, values.ndim)), list[tuple[float, float]]()
    for _ in range(3):  # each grid finds the window of the next
        points = [np.linspace(*window, POINTS) for window in windows]
        fine = [*map(_basis, axes, points)]
        rough = [*map(_rough_basis, axes, points)]
        found = _along(fine, values)
        gaps = [_along([*fine[:k], b, *fine[k + 1 :]], values) - found for k, b in enumerate(rough)]
        found -= reduce(np.add.outer, [u**2 / 2 for u in points])
        below = found - found.max(each, keepdims=True)
        spans = spans or _extent(points, below + sum(map(abs, gaps)) > -DROP)
        windows = _extent(points, below > -2 * DROP)
    total = logsumexp(found, each, keepdims=True)
    masses = np.exp(found - total)

    # To first order the ratio moves by E₁[gap₁] − E₀[gap₀]. This bounds that, term by term.
    errors = []
    for axis, (gap0, gap1) in enumerate(gaps):
        shared = abs(masses[1] - masses[0]) * abs(gap0 - (masses[0] * gap0).sum())
        halves = masses.take(range(0, POINTS, 2), axis + 1).sum(each)
        errors.append((masses[1] * abs(gap1 - gap0) + shared).sum() + 2 * abs(np.diff(halves)[0]))
    cell = np.log([(u[1] - u[0]) / np.sqrt(2 * np.pi) for u in points]).sum()
    weights = _along([basis.T for basis in fine], masses).reshape(2, -1)
    return Integrals(total.ravel() + cell, weights, points, masses, np.array(errors), spans)


def improved(axes: Axes, found: Integrals, tolerance: float) -> tuple[Axes | None, float]:
    """The lattice to try next, if any would be better, and this one's error.

    It is first widened until it holds the mass, and then made finer where the mass is.
    """
    heavy = [_heavy_edges(found, k, axis) for k, axis in enumerate(axes)]
    new = [_wider(axis, *sides) for axis, sides in zip(axes, heavy, strict=True)]
    if sum(map(len, new)) == sum(map(len, axes)):
        over = found.errors > tolerance / len(axes)
        parts = zip(axes, found.spans, over, strict=True)
        new = [_finer(axis, *span) if wanted else axis for axis, span, wanted in parts]
    changed = not all(map(np.array_equal, new, axes)) and np.prod([*map(len, new)]) <= MAX_NODES
    return new if changed else None, np.inf if np.any(heavy) else found.errors.sum()


def _heavy_edges(found: Integrals, k: int, axis: np.ndarray) -> np.ndarray:
    """Whether either posterior is still high at the lattice's two ends along one axis."""
    heights = np.moveaxis(found.masses, k + 1, 1).reshape(2, POINTS, -1).max(2)
    high = (heights[:, [0, -1]] > np.exp(-DROP) * heights.max(1, keepdims=True)).any(0)
    return high & (found.points[k][[0, -1]] == axis[[0, -1]])


def _wider(axis: np.ndarray, down: bool, up: bool) -> np.ndarray:
    step = axis[1] - axis[0]
    more = step * np.arange(1, 2 if step == 1 else len(axis) // 2)
    wide = np.r_[axis[0] - more[::-1] if down else [], axis, axis[-1] + more if up else []]
    return wide[abs(wide) < FURTHEST + FINEST]


def _finer(axis: np.ndarray, low: float, high: float) -> np.ndarray:
    if axis[1] - axis[0] <= FINEST:
        return axis
    halved = np.linspace(axis[0], axis[-1], 2 * len(axis) - 1)
    outside = np.maximum(low - halved, halved - high)
    count = max((outside < halved[1] - halved[0]).sum(), len(FIRST_AXIS))
    return np.sort(halved[outside.argsort()[:count]])


def _basis(axis: np.ndarray, points: np.ndarray) -> np.ndarray:
    return make_interp_spline(axis, np.eye(len(axis)), min(len(axis) - 1, 5))(points)


def _rough_basis(axis: np.ndarray, points: np.ndarray) -> np.ndarray:
    """From every second node, and the last."""
    kept = np.r_[0 : len(axis) - 1 : 2, -1]
    return _basis(axis[kept], points) @ np.eye(len(axis))[kept]


def _along(matrices: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Each matrix applied along its own axis, after the first."""
    return reduce(lambda array, matrix: np.tensordot(array, matrix, (1, 1)), matrices, values)


def _extent(points: Axes, marked: np.ndarray) -> list[tuple[float, float]]:
    """Along each axis, one point beyond those that are marked under either hypothesis."""
    pairs = zip(points, marked.any(0).nonzero(), strict=True)
    return [tuple(u.take([at.min() - 1, at.max() + 1], mode="clip")) for u, at in pairs]
