"""The inner loops of a distance-driven projector.

A beam takes from each row of pixels the mean of what lies between its two edges. That is a
difference of the row's running sum, so the work is one interpolation for each edge and row.
"""

import numpy as np

from idealobs.models._core.kernels import kernel

FEW, MANY = 2, 32  # images that go through the loops together


@kernel(nogil=True, fastmath=True)
def _walk(
    running: np.ndarray,
    sums: np.ndarray,
    source: np.ndarray,
    slopes: np.ndarray,
    lanes: tuple,
    back: bool,
) -> None:
    """`source` is (across, along) in pixels from the first row's start. The length of `lanes` is
    known when this is compiled, which lets the innermost loop use vector instructions."""
    count, last = len(lanes), running.shape[1] - 1.000000001
    lines, totals = running.reshape(len(running), -1), sums.reshape(len(sums), -1)
    for view in range(len(sums)):
        total = totals[view]
        for row in range(len(running)):
            line, depth = lines[row], row + 0.5 - source[view, 1]
            weight, start = 1 / depth, source[view, 0]
            for edge in range(slopes.shape[1]):
                place = min(max(start + slopes[view, edge] * depth, 0.0), last)
                cell = np.uint64(place)
                right = (place - cell) * weight
                left, here, there = weight - right, np.uint64(edge * count), cell * np.uint64(count)
                for lane in range(count):
                    own, first = here + np.uint64(lane), there + np.uint64(lane)
                    second = first + np.uint64(count)
                    if back:
                        line[first] += left * total[own]
                        line[second] += right * total[own]
                    else:
                        total[own] += left * line[first] + right * line[second]


def _in_lanes(
    given: np.ndarray, shape: tuple[int, int], source: np.ndarray, slopes: np.ndarray, back: bool
) -> np.ndarray:
    count = given.shape[-1]
    made, start = np.empty((*shape, count)), 0
    while start < count:
        width = MANY if count - start > MANY // 2 else FEW
        used = min(width, count - start)
        part, out = np.zeros((*given.shape[:2], width)), np.zeros((*shape, width))
        part[..., :used] = given[..., start : start + used]
        running, sums = (out, part) if back else (part, out)
        _walk(running, sums, source, slopes, (0,) * width, back)
        made[..., start : start + used] = out[..., :used]
        start += used
    return made


def edge_sums(maps: np.ndarray, source: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """(view, edge, image): over the rows, all that lies before the edge, divided by the depth."""
    running = np.pad(maps.cumsum(1), ((0, 0), (1, 0), (0, 0)))
    return _in_lanes(running, slopes.shape, source, slopes, back=False)


def spread_edges(
    sums: np.ndarray, shape: tuple[int, ...], source: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """The adjoint of `edge_sums`."""
    running = _in_lanes(sums, (shape[0], shape[1] + 1), source, slopes, back=True)
    return running[:, :0:-1].cumsum(1)[:, ::-1]
