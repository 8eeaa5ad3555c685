"""Draws thousands of oriented blobs by adding precomputed images of one.

A blob is split into a core, added pixel by pixel, and a smooth tail that covers the whole field,
added on a coarse grid and interpolated once. Angles are rounded to 1/48 of a half turn. Places are
rounded to an eighth of a pixel for the core, and to a pixel for the tail.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from scipy.interpolate import make_interp_spline

from idealobs.models._core.kernels import kernel
from idealobs.models._core.threads import in_threads

ANGLES, STEPS = 48, 8
CORE, COARSE = 15, 4  # in pixels: the core's radius, and the tail's grid
LANES = 8
BORDER = 2  # grid points outside the field


def _core_share(row: np.ndarray, column: np.ndarray) -> np.ndarray:
    return np.cos(np.pi / 2 * np.minimum(np.hypot(row, column) / CORE, 1)) ** 2


def _padded(table: list[np.ndarray]) -> np.ndarray:
    """With room for a last vector to overrun each row."""
    return np.pad(np.array(table, np.float32), [(0, 0)] * 4 + [(0, LANES)])


class Stamps:
    """`blob(row, column, angle)` is the value at an offset. Blobs may lie `margin` pixels
    outside."""

    def __init__(self, blob: Callable[..., np.ndarray], size: tuple[int, int], margin: int) -> None:
        self.size, self.margin = size, margin
        angles = (np.arange(ANGLES) + 0.5) * np.pi / ANGLES
        near = np.arange(-CORE, CORE + 1) - ((np.arange(STEPS) + 0.5) / STEPS - 0.5)[:, None]
        offsets = near[:, None, :, None], near[:, None]
        self.cores = _padded([_core_share(*offsets) * blob(*offsets, a) for a in angles])

        grids = [COARSE * np.arange(-BORDER, side // COARSE + BORDER + 1) for side in size]
        self.interpolation = [
            make_interp_spline(grid, np.eye(len(grid)))(np.arange(side))
            for grid, side in zip(grids, size, strict=True)
        ]
        # Offsets from a blob to the grid, (phase, point), so that each blob's are contiguous.
        rows, columns = (
            np.arange(COARSE)[:, None]
            + np.arange(grid[0] - side - margin, grid[-1] + margin + 1, COARSE)
            for grid, side in zip(grids, size, strict=True)
        )
        far = rows[:, None, :, None], columns[:, None]
        self.tails = _padded([(1 - _core_share(*far)) * blob(*far, a) for a in angles])

    def render(self, *clusters: np.ndarray) -> np.ndarray:
        """Stacks of: the cluster count, and each cluster's blob count, angle, centre and
        offsets."""
        (down, across), (rows, columns) = self.interpolation, self.size
        fine = np.zeros((len(clusters[0]), rows, columns + LANES), np.float32)
        coarse = np.zeros((len(fine), down.shape[1], across.shape[1] + LANES), np.float32)

        def one(case: int) -> None:
            own = (part[case] for part in clusters)
            _stamp(fine[case], coarse[case], self.cores, self.tails, self.margin, *own)

        in_threads(one, range(len(fine)))
        return fine[..., :columns] + down @ coarse[..., :-LANES] @ across.T


@kernel(nogil=True, fastmath=True, _nrt=False)
def _stamp(
    fine: np.ndarray, coarse: np.ndarray, cores: np.ndarray, tails: np.ndarray, margin: int,
    count: int, blobs: np.ndarray, angles: np.ndarray, centres: np.ndarray, offsets: np.ndarray,
) -> None:  # fmt: skip
    rows, columns = len(fine), fine.shape[1] - LANES
    for cluster in range(min(count, len(blobs))):
        angle = min(int(angles[cluster] / np.pi * ANGLES), ANGLES - 1)
        for blob in range(min(blobs[cluster], offsets.shape[1])):
            y = min(max(centres[cluster, 0] + offsets[cluster, blob, 0], -margin), rows + margin)
            x = min(max(centres[cluster, 1] + offsets[cluster, blob, 1], -margin), columns + margin)
            row, column = int(np.floor(y)), int(np.floor(x))
            top, row_phase = divmod(rows + margin - row, COARSE)
            left, column_phase = divmod(columns + margin - column, COARSE)
            for i in range(len(coarse)):
                _add(coarse[i, :-LANES], tails[angle, row_phase, column_phase, top + i, left:])
            core = cores[angle, int((y - row) * STEPS) % STEPS, int((x - column) * STEPS) % STEPS]
            left, right = max(column - CORE, 0), max(min(column + CORE + 1, columns), 0)
            for i in range(max(row - CORE, 0), min(row + CORE + 1, rows)):
                _add(fine[i, left:right], core[i - row + CORE, left - column + CORE :])


@numba.njit(inline="always")
def _add(line: np.ndarray, values: np.ndarray) -> None:
    """It overruns by up to a vector. The compiler would not vectorise so short a loop."""
    for start in range(0, len(line), LANES):
        _add_vector(line, values, start)


@intrinsic
def _add_vector(context: Any, line: Any, values: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES).as_pointer()
        target, source = (
            builder.bitcast(
                builder.gep(context.make_array(kind)(context, builder, array).data, arguments[2:]),
                vector,
            )
            for kind, array in zip(signature.args[:2], arguments, strict=False)
        )
        total = builder.fadd(builder.load(target, align=4), builder.load(source, align=4))
        builder.store(total, target, align=4)

    return numba.void(line, values, start), generate
