"""Turns cells of the data into patches, and finds the halves that need patches of their own.

Every choice is made on a layout's simulated cases: which components need a higher rule, and whether
enough cases are over the tolerance to repay another cell. Cells are solved together for speed, but
none has any effect on another.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from idealobs.inference.mixture.chebyshev import Polynomials, polynomials
from idealobs.inference.mixture.layout import Layout
from idealobs.inference.mixture.node_values import TOP_LEVEL, NodeSolver, NodeValues
from idealobs.inference.mixture.patch import Patch, doubt

# A simulated case stands for about 50 real ones. Solving those singly costs as much as this many
# nodes of a new cell, if the first pass suffices for them and if it does not.
EASY_CASE, HARD_CASE = 3, 15
LAPLACE_SHARE = 0.1  # of the tolerance, for one component's bare Laplace fit
RULE_SHARE = 0.85  # of the tolerance, for interpolation and all the integrals over objects
STALLS, PROGRESS = 4, 0.7  # an error that so many halvings fail to cut by this factor is noise
NEGLIGIBLE = -14.0  # a component with a lower log share throughout a cell is left out of it


@dataclass(frozen=True, eq=False)
class Cell:
    """The boxes from `low` to `high` of a slab, and each hypothesis's components that may matter.

    `gap` is its ancestors' least error of interpolation, and `stalls` counts the useless ones.
    """

    slab: int
    low: np.ndarray
    high: np.ndarray
    components: list[np.ndarray]
    gap: float = np.inf
    stalls: int = 0

    @property
    def boxes(self) -> tuple[int | slice, ...]:
        return self.slab, *map(slice, self.low, self.high)

    def places(self, positions: np.ndarray) -> np.ndarray:
        """From positions (axis, point) in the slab to places in the cube [−1, 1]ᵈ."""
        return (2 * positions - (self.low + self.high)[:, None]) / (self.high - self.low)[:, None]

    def positions(self, places: np.ndarray) -> np.ndarray:
        return self.low[:, None] + (places + 1) * (self.high - self.low)[:, None] / 2

    def holds(self, positions: np.ndarray) -> np.ndarray:
        return ((positions >= self.low[:, None]) & (positions < self.high[:, None])).all(0)

    def halves(self, axis: int) -> list["Cell"]:
        cut, middle = np.arange(len(self.low)) == axis, (self.low + self.high) // 2
        low, high = (np.where(cut, middle, end) for end in (self.low, self.high))
        return [replace(self, high=high), replace(self, low=low)]


@dataclass(frozen=True)
class CellSolver:
    """Each hypothesis has one of the `solvers`, and the functions take measurements in rows.

    `first_pass` gives its own errors, and objects that start the fits. `unseen` bounds each
    hypothesis's log evidence beyond a fold, and `mismatch(objects, y)` is the error of the
    solvers' likelihood.
    """

    layout: Layout
    tolerance: float
    solvers: list[NodeSolver]
    first_pass: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    unseen: Callable[[np.ndarray], np.ndarray]
    mismatch: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def __call__(self, cells: list[Cell]) -> list[tuple[Patch, list[Cell]]]:
        """Each cell's patch, and the halves that are to have their own."""
        nodes = polynomials(self.layout.size).nodes
        y = np.array([self.layout.measurements(c.slab, c.positions(nodes).T) for c in cells])
        errors, starts = self.first_pass(rows := np.concatenate(y))
        easy, starts = (
            errors.reshape(len(y), -1) <= self.tolerance,
            starts.reshape(*y.shape[:2], -1),
        )
        solved = [
            solver.fit([cell.components[k] for cell in cells], y, starts)
            for k, solver in enumerate(self.solvers)
        ]
        drafts = [_Draft(self, cell, both) for cell, *both in zip(cells, *solved, strict=True)]
        objects = []
        for solver, own in zip(self.solvers, solved, strict=True):
            solver.probe(own)
            objects.append(np.concatenate([*map(solver.likeliest, own)]))
        gaps = self.mismatch(np.stack(objects, 1), rows).reshape(len(cells), -1)
        for draft, gap in zip(drafts, np.fmin(gaps.max(1), np.inf), strict=True):
            draft.error += gap
        unsettled = drafts
        while unsettled:
            rough = [draft.assess() for draft in unsettled]
            for k, solver in enumerate(self.solvers):
                solver.climb([draft.solved[k] for draft in unsettled], [own[k] for own in rough])
            unsettled = [d for d, own in zip(unsettled, rough, strict=True) if any(map(any, own))]
        return [(draft.patch, draft.halves(own)) for draft, own in zip(drafts, easy, strict=True)]


class _Draft:
    """One cell, while its patch is being made."""

    def __init__(self, maker: CellSolver, cell: Cell, solved: list[NodeValues]) -> None:
        self.cell, self.solved, self.tolerance = cell, solved, maker.tolerance
        self.polynomials, simulated = polynomials(len(cell.low)), maker.layout.simulated[cell.slab]
        self.simulated = simulated[:, cell.holds(simulated)]
        self.laws, self.unseen = [s.law for s in maker.solvers], maker.unseen(solved[0].y).max(0)
        self.error = sum(len(solver.log_peaks) for solver in maker.solvers) * np.exp(NEGLIGIBLE)
        for own in solved:
            own.keep(_mattering(own.values, self.polynomials, self.polynomials.survey))

    def assess(self) -> list[np.ndarray]:
        """Make the patch, and mark each hypothesis's components whose next rule would help."""
        self.patch = Patch(self.solved, self.laws, self.polynomials, self.unseen, self.error)
        shares, unseen = self.patch.shares(self.cell.places(self.simulated))
        self.blame = doubt(self.patch.gaps) * shares.T * (unseen < self.tolerance)[:, None]
        hopeful = (spent := (self.blame.sum(1) + unseen + self.error) / self.tolerance) < 1
        level, error = (
            np.concatenate([getattr(v, k) for v in self.solved]) for k in ("level", "error")
        )
        parts = shares[:, hopeful] * error.clip(max=1)[:, None] / self.tolerance
        room = np.maximum(RULE_SHARE - spent[hopeful], LAPLACE_SHARE)
        carrying = (parts.sum(0) > room) & (parts > parts.max(0) / 4)
        carrying |= (parts > LAPLACE_SHARE) & (level == 0)[:, None]
        return np.split(carrying.any(1) & (level < TOP_LEVEL), [len(self.solved[0].level)])

    def halves(self, easy: np.ndarray) -> list[Cell]:
        """Those in which the cases that interpolation fails would cost more than a cell does.
        `easy` marks the nodes at which the first pass suffices."""
        cell, nodes = self.cell, self.polynomials.nodes
        failed, wide = self.blame.sum(1) > self.tolerance / 3, cell.high - cell.low > 1
        if failed.any():
            failed &= self.patch(cell.places(self.simulated))[2] > self.tolerance
        nearest = cdist(cell.places(self.simulated[:, failed]).T, nodes.T).argmin(1)
        costs = np.where(easy[nearest], EASY_CASE, HARD_CASE)
        if costs.sum() < len(easy) or not wide.any():
            return []
        worst = np.minimum(self.blame[failed], 1).sum(0).argmax()
        values = np.nan_to_num([*self.solved[0].values, *self.solved[1].values][worst], neginf=0)
        axis = np.where(wide, self.polynomials.roughness(values).sum(0), -1).argmax()
        gap, halves = self.patch.gaps[worst], []
        if (stalls := cell.stalls + (not gap < PROGRESS * cell.gap)) >= STALLS:
            return []
        for half in cell.halves(int(axis)):
            if costs[half.holds(self.simulated[:, failed])].sum() >= len(easy):
                grid = cell.places(half.positions(self.polynomials.survey))
                kept = [
                    v.components[_mattering(v.values, self.polynomials, grid)] for v in self.solved
                ]
                halves.append(replace(half, components=kept, gap=min(gap, cell.gap), stalls=stalls))
        return halves


@np.errstate(all="ignore")
def _mattering(values: np.ndarray, polynomials: Polynomials, grid: np.ndarray) -> np.ndarray:
    """Marks the components that may have a share at or between the places of an even grid."""
    # What the components have in common cancels in a share, and need not be smooth.
    values = values - values[np.fmax(values.mean((1, 2)), -np.inf).argmax()].mean(0)
    slack = 3 * polynomials.error(values).max(1, keepdims=True) + 1
    logs = polynomials.series(values) @ polynomials.basis(grid)
    highest, lowest = logs.max(1), logs.min(1)
    shares = highest + (highest - lowest) / 8 + slack - (lowest - slack).max(0)
    edge = round(grid.shape[1] ** (1 / len(grid)))
    shares = shares.reshape(-1, *[edge] * len(grid))
    shares += sum(abs(np.gradient(shares, axis=axis)) for axis in range(1, shares.ndim))
    return ~(shares.reshape(len(values), -1).max(1) < NEGLIGIBLE)
