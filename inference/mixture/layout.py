"""Where a population's measurements lie, as a fixed grid of small boxes.

The coordinates are the logarithms of the measurements. In them the cases lie along a narrow, bent
band, which is cut across into slabs. A slab is sheared so that it hugs the band, and divided into
boxes. All this follows from simulated cases, and never from the cases that are being scored.
"""

import numpy as np
from scipy.special import softmax

from idealobs.models.measuring import Measurer
from idealobs.models.objects.components import Components
from idealobs.models.systems.poisson import MAX_COUNT

SIMULATED = 2048  # cases of each class
SLABS = 6
BOXES = {1: 256, 2: 32, 3: 16}  # along each edge of a slab, by dimension
COUNT_OFFSET = 3.0  # is added before the logarithm, so that counts of 0, 1 and 2 stay close
CLEAR_OF_NOISE = 4.0  # in SDs: nearer to zero, an analogue signal can have spikes
MARGIN = 0.25  # of a slab's width, beyond the simulated cases on each side
FEWEST = 6  # simulated cases, to place a slab


class Layout:
    """From simulated measurements (case, measurement), and the least SD that their noise has.

    A position is measured in boxes from a slab's corner. `simulated` has those cases' positions
    (axis, case) in each slab, or none if they are too few to place it.
    """

    def __init__(self, sample: np.ndarray, least_sd: float) -> None:
        self.counts = bool((sample == abs(sample.round())).all())
        self.offset = COUNT_OFFSET if self.counts else 0.0
        self.least = 0.0 if self.counts else CLEAR_OF_NOISE * least_sd
        self.size, self.edge = (size := sample.shape[1]), BOXES[size]
        self.shape = (SLABS, *[self.edge] * size)
        self.order = np.argsort(-np.median(sample, 0), kind="stable")  # the least noisy is first
        points = self._logs(sample[(sample >= self.least).all(1)])
        self.floor = np.log(self.least + self.offset)
        low, high = self._span(points[0], 0) if points.size else (0.0, 1.0)
        self.start, self.width = (low := max(low, self.floor)), (high - low) / SLABS
        slab = self._slab(points[0])
        # A point is corners[slab] + steps[slab] @ position, and steps is lower triangular.
        frames = [self._frame(k, points[:, slab == k]) for k in range(SLABS)]
        self.corners, self.steps = map(np.array, zip(*frames, strict=True))
        self._back = np.linalg.inv(self.steps)
        box, positions = self.locate(sample)
        own = (positions[:, box // self.edge**size == k] for k in range(SLABS))
        self.simulated = [cases[:, : None if cases.shape[1] >= FEWEST else 0] for cases in own]

    def locate(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each case's box, as a flat index or −1 if it has none, and its position (axis, case)."""
        points = self._logs(y)
        box = slab = self._slab(points[0])
        points -= self.corners.T.take(slab, 1)
        inside, positions = np.ones(len(y), bool), np.zeros_like(points)
        for axis, position in enumerate(positions):
            for other in range(axis + 1):
                position += self._back[:, axis, other].take(slab) * points[other]
            inside &= (position >= 0) & (position < self.edge)
            box = box * self.edge + position.astype(int)
        return np.where(inside, box, -1), positions

    def measurements(self, slab: int, positions: np.ndarray) -> np.ndarray:
        """At positions (point, axis). They need not be whole numbers, even if they are counts."""
        y = np.exp(self.corners[slab] + np.matvec(self.steps[slab], positions)) - self.offset
        return np.maximum(y, self.least)[:, np.argsort(self.order)]

    def _logs(self, y: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(y.T[self.order] + self.offset, 1e-300))

    def _slab(self, first: np.ndarray) -> np.ndarray:
        return np.clip((first - self.start) / self.width, 0, SLABS - 1).astype(int)

    def _frame(self, slab: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A slab's corner and steps. Each axis is sheared by regression on those before it."""
        corner, edges = np.full(self.size, self.floor), np.eye(self.size)
        corner[0], edges[0, 0] = self.start + slab * self.width, self.width
        for axis in range(1, self.size if points.shape[1] >= FEWEST else 1):
            before = np.linalg.solve(edges[:axis, :axis], points[:axis] - corner[:axis, None])
            slopes = np.linalg.lstsq(np.c_[before.T, np.ones(before.shape[1])], points[axis])[0][
                :-1
            ]
            low, high = self._span(points[axis] - slopes @ before)
            if low + np.minimum(slopes, 0).sum() < self.floor:  # it would reach impossible data
                slopes, (low, high) = 0 * slopes, self._span(points[axis])
                low = max(low, self.floor)
            corner[axis], edges[axis, :axis], edges[axis, axis] = low, slopes, high - low
        return corner, edges / self.edge

    @staticmethod
    def _span(values: np.ndarray, margin: float = MARGIN) -> tuple[float, float]:
        margin = (margin + 3 / len(values) ** 0.75) * np.ptp(values) / 2 + 1e-6
        return values.min() - margin, values.max() + margin


def simulated_layout(populations: list[Components], measurer: Measurer) -> Layout:
    rng, objects = np.random.default_rng(0), []
    for parts in populations:
        c = rng.choice(len(parts.means), 2 * SIMULATED, p=softmax(parts.log_weights))
        x = parts.means[c] + np.matvec(parts.roots[c], rng.normal(size=(len(c), parts.free)))
        x = x[np.argsort(x[:, parts.bounded] < parts.lower, kind="stable")[:SIMULATED]]
        x[:, parts.bounded] = np.maximum(x[:, parts.bounded], parts.lower)
        u = rng.uniform(*parts.amplitude.support, (SIMULATED, 1)) if parts.amplitude else 0
        objects.append(x + u * parts.direction)
    with np.errstate(all="ignore"):
        mean, sd = measurer.mean_and_sd(x := np.concatenate(objects))
    valid = (mean <= MAX_COUNT).all(1)  # a far tail of negative thicknesses has no valid data
    return Layout(measurer(x[valid], rng, slice(None)), sd[valid].min(initial=np.inf))
