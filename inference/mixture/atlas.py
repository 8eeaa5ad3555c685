"""The evidences of up to three measurements, interpolated between exact solutions.

Each slab of a `Layout` starts as one cell. The first case that lands in a cell has it solved, which
gives it a `Patch` and may open its halves as further cells. A case is answered by the smallest cell
that holds it. What a cell holds depends on the cell alone, so no case's answer depends on which
others were scored, or when.
"""

from threading import Lock

import numpy as np

from idealobs.inference.mixture.cells import Cell, CellSolver
from idealobs.inference.mixture.patch import BLOCK, Patch
from idealobs.models._core.threads import in_threads

CASES_AT_ONCE = 20 * BLOCK


class Atlas:
    """`patch_of` has the number of each box's patch so far, or −1."""

    def __init__(self, solver: CellSolver) -> None:
        self.solver, self.layout, self.lock = solver, (layout := solver.layout), Lock()
        self.patches: list[tuple[Cell, Patch]] = []
        self.patch_of = np.full(layout.shape, -1, np.int16)
        every = [np.arange(len(own.log_peaks)) for own in solver.solvers]
        low, high = np.zeros(layout.size, int), np.full(layout.size, layout.edge)
        self.open = [
            Cell(k, low, high, every) for k, own in enumerate(layout.simulated) if own.size
        ]

    def __call__(self, y: np.ndarray) -> np.ndarray:
        """The rows are each hypothesis's log evidence, and the error of their difference. All are
        infinite for a case that lies in no cell."""
        box, positions = self.layout.locate(y)
        wanted = np.bincount(box + 1, minlength=self.patch_of.size + 1)[1:] > 0
        with self.lock:
            self._chart(wanted.reshape(self.layout.shape))
            patch = np.append(self.patch_of, np.int16(-1))[box]
        order, ends = np.argsort(patch, kind="stable"), np.bincount(patch + 1).cumsum()
        jobs = [
            (*self.patches[k], order[start : min(start + CASES_AT_ONCE, ends[k + 1])])
            for k in range(len(ends) - 1)
            for start in range(ends[k], ends[k + 1], CASES_AT_ONCE)
        ]
        found = np.full((3, len(y)), np.inf)

        def answer(job: tuple[Cell, Patch, np.ndarray]) -> None:
            cell, patch, cases = job
            found[:, cases] = patch(cell.places(positions.take(cases, 1)))

        in_threads(answer, jobs)
        return found

    def _chart(self, wanted: np.ndarray) -> None:
        """Solve cells until no open one has a wanted box."""
        while cells := [cell for cell in self.open if wanted[cell.boxes].any()]:
            for cell, (patch, halves) in zip(cells, self.solver(cells), strict=True):
                self.patches.append((cell, patch))
                self.patch_of[cell.boxes] = len(self.patches) - 1
                self.open = [other for other in self.open if other is not cell] + halves
