"""From the pulses that a photon leaves in a detector's counters to the readout of its bins."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from idealobs.models._core.priors import nominal
from idealobs.models._core.symbolic import maths
from idealobs.models.xray._arrays import upper
from idealobs.models.xray.pile_up import NODES, PiledCounter
from idealobs.models.xray.readout import Counter, Readout, SharingCounter

FAR_KEV = 1e9  # an open end of a bin; at infinity its derivatives would not be numbers


class Pulses(NamedTuple):
    """What a photon leaves in the counters, at each energy of a beam.

    `above(edges)` is (edge, height): the chance that a pulse of each height, with its noise, is at
    or above each edge. `singles` is (zone, row, height), the mean number of pulses in each zone of
    counters, whose shares of them all are `zones`. `pairs` is (row, height, height), the mean
    number of ordered pairs. `blend` is (energy, row): the chance that a photon acts as each row
    says. Without those tables, an `absorbed` photon leaves one pulse of its own energy.
    """

    heights_kev: np.ndarray
    above: Callable[[Any], Any]
    absorbed: Any = 1.0
    blend: np.ndarray | None = None
    singles: np.ndarray | None = None
    pairs: np.ndarray | None = None
    zones: tuple[float, ...] = (1.0,)

    def in_bins(self, thresholds_kev: Any) -> Any:
        """(bin, height)."""
        lower = np.array([-FAR_KEV]) if thresholds_kev is None else thresholds_kev
        above = self.above(maths(lower).concatenate([lower, np.array([FAR_KEV])]))
        return maths(above).maximum(above[:-1] - above[1:], 0)

    def expected(self, classes: Any, zone: int | None = None) -> Any:
        """(class, height) → (class, energy): the mean number of a photon's pulses in each."""
        if self.blend is None or self.singles is None:
            return classes * self.absorbed
        singles = self.singles.sum(0) if zone is None else self.singles[zone]
        return classes @ singles.T @ self.blend.T * self.absorbed

    def together(self, classes: Any, count: int) -> Any:
        """The same for the ordered pairs of two classes, along the upper triangle."""
        assert self.blend is not None
        return upper(classes @ self.pairs @ classes.T, count) @ self.blend.T * self.absorbed


class DeadTime(NamedTuple):
    """τ as a `share` of a view, for each of the `counters` that divide a ray's pulses evenly."""

    share: Any
    counters: Any
    paralysable: bool


def bin_labels(thresholds_kev: Any) -> tuple[str, ...]:
    if thresholds_kev is None:
        return ("",)
    named = pairwise([*nominal(thresholds_kev), np.inf])
    return tuple(f"[{low:g}, {high:g}) keV" for low, high in named)


def counted(pulses: Pulses, thresholds_kev: Any, dead: DeadTime | None) -> Readout:
    if dead:
        return _piled(pulses, thresholds_kev, dead)
    labels, bins = bin_labels(thresholds_kev), pulses.in_bins(thresholds_kev)
    mean = pulses.expected(bins)
    if pulses.pairs is None:
        return Counter(labels, mean)
    with_itself = upper(np.eye(len(labels))[:, None] * np.eye(len(labels)), len(labels)) @ mean
    products = pulses.together(bins, len(labels)) + with_itself
    return SharingCounter(labels, maths(mean).concatenate([mean, products]))


def _piled(pulses: Pulses, thresholds_kev: Any, dead: DeadTime) -> PiledCounter:
    labels, bins = bin_labels(thresholds_kev), pulses.in_bins(thresholds_kev)
    size, heights, xp = len(labels), pulses.heights_kev, maths(bins, pulses.absorbed)
    # One bin needs no heights, so any small lattice does.
    edges, nodes = (thresholds_kev, NODES) if size > 1 else (np.arange(1.0, 3), 2)
    lowest, step, node = edges[0], (edges[-1] - edges[0]) / nodes, np.arange(nodes)[:, None]
    below = xp.clip((edges[1:size] - lowest) / step - node, 0, 1)
    to_bins = below @ (np.eye(size - 1, size) - np.eye(size - 1, size, 1))

    def on_lattice(position: Any) -> Any:
        return xp.maximum(1 - abs(position - node), 0)

    # A small pulse below the first node is put on it, and made rarer in proportion.
    small = xp.maximum(1 - bins.sum(0), 0) * xp.minimum(heights / step, 1)
    classes = xp.concatenate([bins, small[None]])
    lattices = (
        pulses.in_bins(lowest + step * np.arange(nodes + 1))[:nodes],
        bins.sum(0) * on_lattice(heights / step),
        small * on_lattice(xp.maximum(heights / step, 1)),
    )
    rows = xp.concatenate([classes, *lattices])
    weights = [pulses.expected(rows, zone) for zone in range(len(pulses.zones))]
    if pulses.pairs is not None:
        weights.append(pulses.together(classes, size + 1))
    as_added = on_lattice(lowest / step + 0.5 + np.arange(nodes)).T
    parts = to_bins, as_added, dead.share, dead.counters, pulses.zones, dead.paralysable, nodes
    return PiledCounter(labels, xp.concatenate(weights), *parts, pulses.pairs is not None)
