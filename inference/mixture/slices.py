"""Integrals of exp(g(t)) over a line, for functions g with any number of peaks.

A peak can be a millionth of the range wide, but g itself is smooth. So g is interpolated on panels,
and a panel is cut down to where its interpolant, with its error, could come near the highest value.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from idealobs.inference.mixture.amplitude import legendre

EDGES = np.array([-9.0, -3, 0, 3, 9])  # of the first panels, in SDs of the prior
NODES, CELLS, FINE = 9, 32, 48
DROP = 20.0
PRECISE = 5e-4
MAX_PANELS = 400  # for one integral
HOPELESS = 1e6  # this far below its ceiling, an integral is not worth resolving
MAX_REACH = 1e5

_places = chebyshev.chebpts2(NODES)
_to_series = np.linalg.inv(chebyshev.chebvander(_places, NODES - 1)).T
_on_grid = chebyshev.chebvander(np.linspace(-1, 1, CELLS + 1), NODES - 1).T
_on_rule = chebyshev.chebvander(2 * legendre(FINE)[0] - 1, NODES - 1).T

# (rows, t, guesses of the other variables) → g, and the other variables where the slice peaks
type Slice = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Sliced(NamedTuple):
    """For each row: the log integral, its relative error, and the point at which it peaks."""

    log_z: np.ndarray
    error: np.ndarray
    peak: np.ndarray


class _Panels(NamedTuple):
    row: np.ndarray
    low: np.ndarray
    high: np.ndarray
    guesses: np.ndarray  # (panel, node, variable)


@np.errstate(all="ignore")
def integrate_slices(
    g: Slice,
    mean: np.ndarray,
    sd: np.ndarray,
    lower: np.ndarray,
    ceiling: np.ndarray,
    start: np.ndarray,
) -> Sliced:
    """For t ≥ `lower`, under a normal prior. The integral beyond r SDs is at most
    exp(`ceiling` − r²/2), and the range grows until that is negligible."""
    count, peak = len(mean), start.copy()
    best, total, error = np.full((3, count), -np.inf)
    spent, reach = np.zeros(count), np.full(count, EDGES[-1])

    def fresh(rows: np.ndarray, low: np.ndarray, high: np.ndarray) -> _Panels:
        low, high = (np.maximum(mean[rows] + sd[rows] * z, lower[rows]) for z in (low, high))
        guesses = np.repeat(start[rows, None, 1:], NODES, 1)
        return _Panels(*(part[low < high] for part in (rows, low, high, guesses)))

    rows = np.repeat(np.arange(count), len(EDGES) - 1)
    panels = fresh(rows, np.tile(EDGES[:-1], count), np.tile(EDGES[1:], count))
    while True:
        while len(row := panels.row):
            width = panels.high - panels.low
            t = panels.low[:, None] + width[:, None] * (_places + 1) / 2
            values, others = g(np.repeat(row, NODES), t.ravel(), panels.guesses.reshape(t.size, -1))
            failed, others = (
                ~np.isfinite(values := values.reshape(t.shape)),
                others.reshape(panels.guesses.shape),
            )
            values[failed], others[failed] = -np.inf, panels.guesses[failed]
            spent += np.bincount(row, minlength=count)
            np.maximum.at(best, row, top := values.max(1))
            highest, at = np.flatnonzero(top == best[row]), values.argmax(1)
            peak[row[highest]] = np.dstack([t, others])[highest, at[highest]]

            series = (values - top[:, None]) @ _to_series
            live, resolved, rough, headroom = _survey(series, best[row] - top)
            # A fit fails only where the counts overflow, so such a panel matters at its edge alone.
            broken = failed.any(1)
            live[broken] = (top > best[row] - 50 * DROP)[broken, None]
            done = resolved & (rough * np.exp(top - best[row]) < PRECISE) | (
                spent[row] > MAX_PANELS
            )
            done |= (top < ceiling[row] - HOPELESS) & (headroom < 1e-3 * (ceiling[row] - top))
            mass = top + np.log(width * (np.exp(series @ _on_rule) @ legendre(FINE)[1]))
            usable = resolved & np.isfinite(mass)
            mass = np.where(usable, mass, top + np.log(width))
            counted = (done & live.any(1)) | (resolved & ~live.any(1))
            np.logaddexp.at(total, row[counted], mass[counted])
            np.logaddexp.at(
                error, row[counted], (mass + np.where(usable, np.log(rough), 9))[counted]
            )
            panels = _narrowed(panels._replace(guesses=others), live & ~done[:, None])
        rows = np.flatnonzero((ceiling - reach**2 / 2 > total - 10) & (reach < MAX_REACH))
        if not len(rows):
            return Sliced(np.where(total > -np.inf, total, np.nan), np.exp(error - total), peak)
        near = reach[rows]
        panels = fresh(np.tile(rows, 2), np.r_[-2 * near, near], np.r_[-near, 2 * near])
        reach[rows], spent[rows] = 2 * near, 0


def _survey(series: np.ndarray, best: np.ndarray) -> tuple[np.ndarray, ...]:
    """The cells of each panel that may matter, whether the fine rule can integrate its interpolant,
    that interpolant's error, and how far g may rise above the panel's highest node."""
    grid = series @ _on_grid
    bends = np.pad(abs(np.diff(grid, 2)), ((0, 0), (1, 1)), "edge")
    bends = np.maximum(bends[:, 1:], bends[:, :-1])
    doubt = 3 * abs(series[:, NODES // 2 + 1 :]).sum(1, keepdims=True)
    upper = np.maximum(grid[:, 1:], grid[:, :-1]) + bends / 4 + doubt
    live = upper > best[:, None] - DROP
    steep = (bends > 0.6) | (abs(np.diff(grid)) > 5)
    resolved = ~(steep & live).any(1) & (doubt[:, 0] < 3)
    return live, resolved, 2 * abs(series[:, -2:]).sum(1), upper.max(1)


def _narrowed(panels: _Panels, live: np.ndarray) -> _Panels:
    """Each half of each panel, from its first live cell to its last."""
    halves = live.reshape(-1, CELLS // 2)
    kept = np.flatnonzero(halves.any(1))
    parent, side = np.divmod(kept, 2)
    first = side / 2 + halves[kept].argmax(1) / CELLS
    last = (side + 1) / 2 - halves[kept, ::-1].argmax(1) / CELLS
    # Guesses are interpolated linearly: far from the ridge a polynomial would overshoot.
    places = 2 * (first[:, None] + (last - first)[:, None] * (_places + 1) / 2) - 1
    position = np.interp(places, _places, np.arange(NODES))
    shares = np.maximum(1 - abs(position[..., None] - np.arange(NODES)), 0)
    low, width = panels.low[parent], (panels.high - panels.low)[parent]
    guesses = shares @ panels.guesses[parent]
    return _Panels(panels.row[parent], low + width * first, low + width * last, guesses)
