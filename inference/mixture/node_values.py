"""Each component's log evidence at the nodes of a cell, by one quadrature rule for all the nodes.

One rule makes the values a smooth function of the data, as interpolation needs. They start as
Laplace fits, whose error the next rule measures at a few of the nodes. A component then climbs
through the rules for as long as its error matters to the cell's cases.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from jax.tree_util import Partial
from numpy.polynomial.chebyshev import chebpts2

from idealobs.inference._jax.batches import map_batches
from idealobs.inference.mixture.gauss_hermite import component_evidence, hermite
from idealobs.inference.mixture.refinement import NODES, rule_error
from idealobs.models.objects.components import Components

PLACES = chebpts2(5)  # of the signal's amplitude, on [−1, 1]
TOP_LEVEL = 4
PROBED = np.s_[:, :: len(PLACES) - 1, ::5]  # both ends of the amplitude, at every fifth node
UNPROBED = 3  # the other nodes may have this many times the error of those


@dataclass(eq=False)
class NodeValues:
    """Some `components` in one cell. `values` is log π_c Z_c(u), with the axes (component, place,
    node), and `x` has the objects where the Laplace fits peak. Each component has the `level` of
    its rule, that rule's `error`, and its `change` from the rule before."""

    components: np.ndarray
    y: np.ndarray
    x: np.ndarray

    def __post_init__(self) -> None:
        self.values, self.change = np.zeros((2, *self.x.shape[:3]))
        self.level, self.error = np.zeros(len(self.x), int), np.ones(len(self.x))

    def keep(self, marked: np.ndarray) -> None:
        for name in "components", "x", "values", "change", "level", "error":
            setattr(self, name, getattr(self, name)[marked])


class NodeSolver:
    """For one hypothesis, whose signal must have a bounded amplitude, or none. Every method works
    on many cells at once."""

    def __init__(self, log_likelihood: Partial, parts: Components) -> None:
        self.order, self.law = parts.bounded_first, parts.amplitude
        self.parts = parts = parts.reordered(self.order)
        self.kernel = partial(component_evidence, log_likelihood, tuple(self.order.tolist()), 0)
        self.precisions, self.log_peaks = np.linalg.inv(parts.free_covariances), parts.log_peaks
        u = np.interp(PLACES, (-1, 1), self.law.support) if self.law else np.zeros(1)
        self.shifts = u[:, None] * parts.direction

    def fit(
        self, components: list[np.ndarray], y: np.ndarray, start: np.ndarray
    ) -> list[NodeValues]:
        """`y` and `start` have the axes (cell, node, ...)."""
        cells = [
            NodeValues(c, own, np.tile(x[:, self.order], (len(c), len(self.shifts), 1, 1)))
            for c, own, x in zip(components, y, start, strict=True)
        ]
        for cell, _, values, x, _ in self._solve(cells, [cell.level == 0 for cell in cells], 0):
            cell.values, cell.x = values, x
        return cells

    @np.errstate(all="ignore")
    def probe(self, cells: list[NodeValues]) -> None:
        """Give the Laplace fits their errors."""
        every = [cell.level == 0 for cell in cells]
        for cell, _, values, _, uneven in self._solve(cells, every, 1, PROBED):
            error = rule_error(values - cell.values[PROBED], 0, uneven, True)[0]
            cell.error = np.fmin(UNPROBED * error.max((1, 2)), np.inf)

    @np.errstate(all="ignore")
    def climb(self, cells: list[NodeValues], marked: list[np.ndarray]) -> None:
        """Take the marked components to their next rule."""
        for level in range(TOP_LEVEL, 0, -1):
            due = [own & (cell.level == level - 1) for cell, own in zip(cells, marked, strict=True)]
            for cell, own, values, _, uneven in self._solve(cells, due, level):
                step = values - cell.values[own]
                error, cell.change[own] = rule_error(step, cell.change[own], uneven, level == 1)
                cell.values[own], cell.level[own] = values, level
                cell.error[own] = np.fmin(error.max((1, 2), initial=0), np.inf)

    def likeliest(self, cell: NodeValues) -> np.ndarray:
        """For each node, the object at which its heaviest term peaks."""
        nodes = np.arange(len(cell.y))
        best = np.fmax(cell.values, -np.inf).reshape(-1, len(nodes)).argmax(0)
        return cell.x.reshape(-1, *cell.x.shape[2:])[best, nodes][:, np.argsort(self.order)]

    def _solve(
        self, cells: list[NodeValues], marked: list[np.ndarray], level: int, part: Any = ...
    ) -> list[tuple]:
        """For each cell: itself, its marks, and the marked components' values, peaks and
        unevenness, at a `part` of the places and nodes."""
        pairs = [(cell, own) for cell, own in zip(cells, marked, strict=True) if own.any()]
        if not pairs:
            return []
        c = np.concatenate([cell.components[own] for cell, own in pairs])[:, None, None]
        start = np.concatenate([cell.x[own] for cell, own in pairs])
        counts = [own.sum() for _, own in pairs]
        y = np.repeat([[cell.y] for cell, _ in pairs], counts, 0)
        mean, lower = (
            self.parts.means[c] + self.shifts[:, None],
            self.parts.lower + self.shifts[:, 0],
        )
        inputs = y, mean, self.precisions[c], lower[None, :, None], start, np.zeros_like(start)
        rows = [np.broadcast_to(a, start.shape[:3] + a.shape[3:])[part] for a in inputs]
        kernel = partial(self.kernel, hermite(NODES[level]))
        found = map_batches(kernel, *(a.reshape(-1, *a.shape[3:]) for a in rows))
        log_z, x, uneven = (a.reshape(rows[0].shape[:3] + a.shape[1:]) for a in found)
        split = (
            np.split(a, np.cumsum(counts)[:-1]) for a in (log_z + self.log_peaks[c], x, uneven)
        )
        return [(*pair, *own) for pair, *own in zip(pairs, *split, strict=True)]
