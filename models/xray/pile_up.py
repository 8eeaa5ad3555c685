"""Pile-up: pulses that come too close together in one counter are counted as one.

A pulse above the lowest threshold starts a count. All the pulses of the next τ, however small, add
their heights to it. A non-paralysable counter is then live again, and a paralysable one once τ has
passed with no pulse above that threshold. With a = λτ for such pulses, and n of them in a view,

    non-paralysable:  E[N] = n / (1 + a),  Var[N] = n / (1 + a)³
    paralysable:      E[N] = n·exp(−a),    Var[N] = E[N]·(1 − 2a·exp(−a))

A count's height is one pulse plus a Poisson number of others, so its transform is F·exp(τ(Φ − λ)),
where F belongs to the first pulse with its noise, and Φ to the rates of all. It is inverted on a
lattice from the lowest threshold to the highest. A pulse that stays alone keeps its exact bin.

Counters that share a photon are correlated. That is taken to first order in the shared pulses:
each pair adds ψψ′ᵀ to the covariance, where ψ is what one more pulse of its bin does to the mean.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from idealobs.models._core.symbolic import maths
from idealobs.models.xray._arrays import diagonal_matrix, outer, times, unfolded
from idealobs.models.xray.readout import DARK, Readout

NODES = 32
DAMPING = 1e-6  # of a sum that has gone once round the lattice
STRAY = 1e-7  # of the piled-up counts are put in every bin, which covers the inversion's error
SHARES = 0.5 + np.array([-1, 1]) / np.sqrt(12)  # of τ: Gauss's two points


class Complex(NamedTuple):
    """PyTensor cannot differentiate its own complex numbers."""

    re: Any
    im: Any

    def times(self, other: "Complex") -> "Complex":
        (a, b), (c, d) = self, other
        return Complex(a * c - b * d, a * d + b * c)


class Arrivals(NamedTuple):
    """Pulses by bin; how many start counts, and how many are too small to; and the transforms
    of the large ones as the first of a count, and of both kinds as additions to one."""

    binned: Any
    large: Any
    small: Any
    of_first: Complex
    of_large: Complex
    of_small: Complex


@cache
def fourier(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """(part, node, frequency): the damped transform of a lattice, and its inverse."""
    node, frequency = np.arange(nodes)[:, None], np.arange(nodes // 2 + 1)
    phase, damping = 2 * np.pi * node * frequency / nodes, DAMPING ** (node / nodes)
    waves = np.array([np.cos(phase), -np.sin(phase)])
    return waves * damping, waves / damping * np.where(frequency % (nodes // 2), 2, 1) / nodes


@dataclass(frozen=True, eq=False)
class PiledCounter(Readout):
    """The sums are the pulses in each bin and below the first, the three lattices of `Arrivals`,
    and the same for each further zone of counters that sees another spectrum. If photons are
    `shared`, the upper triangle of the pairs between those classes follows.

    `to_bins` is (node, bin): where a piled-up height is counted, less a count in the highest bin.
    `as_added` takes a pulse from the first lattice to the second.
    """

    to_bins: Any
    as_added: Any
    dead_share: Any  # τ over the time of a view
    counters: Any
    zones: tuple[float, ...]  # the share of the counters in each
    paralysable: bool
    nodes: int
    shared: bool

    data = ("to_bins", "as_added", "dead_share", "counters")

    @property
    def for_mean(self) -> int:
        return len(self.zones) * (self.size + 1 + 3 * self.nodes)

    @property
    def sums(self) -> int:
        return self.for_mean + self.shared * (self.size + 1) * (self.size + 2) // 2

    @property
    def recorded(self) -> np.ndarray:
        return self._zoned(self.weights.T).sum(1)[:, : self.size].T

    def load(self, sums: Any) -> Any:
        """λτ of the mean counter, for the pulses that can start a count."""
        return self.dead_share / self.counters * self._zoned(sums)[..., : self.size].sum((-2, -1))

    def mean(self, sums: Any) -> Any:
        arrivals = self._arrivals(self._zoned(sums))
        return (self._live(arrivals) * self._binned(arrivals)).sum(-2)

    def slope(self, sums: Any, d_sums: Any) -> Any:
        n, d = (self._arrivals(self._zoned(one)) for one in (sums[..., None, :], d_sums))
        rate = self._per_pulse
        alone, piled = self._piling(n)
        d_log_alone = -rate * (d.large + d.small)
        d_exponent = Complex(
            rate * (d.of_large.re + d.of_small.re) + d_log_alone,
            rate * (d.of_large.im + d.of_small.im),
        )
        direct = d.of_first.times(Complex(piled.re - alone, piled.im))
        through = d_exponent.times(n.of_first.times(piled))
        re, im = (
            a + b - alone * d_log_alone * c
            for a, b, c in zip(direct, through, n.of_first, strict=True)
        )
        rest = d.large * (1 - alone) - n.large * alone * d_log_alone
        change = alone * (d.binned + d_log_alone * n.binned) + self._inverse(re, im, rest)
        live = self._live(n)
        d_log_live = -rate * d.large * (1 if self.paralysable else live)
        return (live * (change + d_log_live * self._binned(n))).sum(-2)

    def covariance(self, sums: Any) -> Any:
        n = self._arrivals(self._zoned(sums))
        live = self._live(n)
        mean = live * self._binned(n)
        covariance = diagonal_matrix(mean + DARK, self.size)
        if self.paralysable:
            # For another count to follow within 2τ, part of this one's τ must have no large pulse.
            early = live * sum(self._binned(n, share) for share in SHARES) / len(SHARES)
            lag = self._per_pulse * (early - 2 * mean)
            covariance = covariance + outer(lag, mean) + outer(mean, lag)
        else:
            shares = mean / (live * n.large + DARK)
            # The last term is a renewal process's for the two ends of a view.
            ends = self._counters * (1 - live) ** 2 * (1 + 2 * live + 3 * live**2) / 6
            covariance = covariance + outer(shares * (n.large * (live**3 - live) + ends), shares)
        return covariance.sum(-3) + (self._between_counters(sums) if self.shared else 0)

    def least_variance(self, y: np.ndarray) -> np.ndarray:
        """The total's variance falls with the live time, which the counts give."""
        busy = self.dead_share / self.counters * y.sum(-1, keepdims=True)
        total = 0.25 if self.paralysable else np.maximum(1 - busy, 0) ** 2
        return super().least_variance(y) * total ** (1 / self.size)

    def _between_counters(self, sums: Any) -> Any:
        count, pooled = self.size + 1, self._zoned(sums).sum(-2)[..., None, :]
        own, (first, _, small) = np.eye(count), self._lattices(pooled)
        spectra = first * (own[:, : self.size - 1] @ self.to_bins[:, :-1].T), small * own[:, -1:]
        first, small = (one / (one.sum(-1, keepdims=True) + DARK) for one in spectra)
        one_more = [own + 0 * first[..., 0, None], first, times(first, self.as_added), small]
        one_more = maths(one_more).concatenate(one_more, -1)
        effects = replace(self, zones=(1.0,)).slope(pooled[..., 0, :], one_more)
        return effects.mT @ unfolded(sums[..., self.for_mean :], count) @ effects

    def _zoned(self, sums: Any) -> Any:
        """(..., zone, sum)."""
        if isinstance(sums, np.ndarray):
            return sums[..., : self.for_mean].reshape(*sums.shape[:-1], len(self.zones), -1)
        ends = np.linspace(0, self.for_mean, len(self.zones) + 1).astype(int)
        return maths(sums).stack([sums[..., a:b] for a, b in pairwise(ends)], axis=-2)

    def _lattices(self, sums: Any) -> list[Any]:
        starts = self.size + 1 + self.nodes * np.arange(3)
        return [sums[..., start : start + self.nodes] for start in starts]

    @property
    def _counters(self) -> Any:
        return self.counters * np.array(self.zones)[:, None]

    @property
    def _per_pulse(self) -> Any:
        return self.dead_share / self._counters

    def _arrivals(self, sums: Any) -> Arrivals:
        size, lattices = self.size, self._lattices(sums)
        transforms = (
            Complex(*(times(one, part) for part in fourier(self.nodes)[0])) for one in lattices
        )
        binned = sums[..., :size]
        return Arrivals(binned, binned.sum(-1, keepdims=True), sums[..., size, None], *transforms)

    def _live(self, n: Arrivals) -> Any:
        load = self._per_pulse * n.large
        return maths(load).exp(-load) if self.paralysable else 1 / (1 + load)

    def _piling(self, n: Arrivals, share: float = 1) -> tuple[Any, Complex]:
        """The chance that nothing is added to a count, and the transform of what is added, when
        large pulses come during that `share` of τ."""
        load = self._per_pulse * (share * n.large + n.small)
        re, im = (self._per_pulse * (share * a + b) for a, b in zip(*n[4:], strict=True))
        xp = maths(load)
        size = xp.exp(re - load)
        return xp.exp(-load), Complex(size * xp.cos(im), size * xp.sin(im))

    def _binned(self, n: Arrivals, share: float = 1) -> Any:
        """The counts if every large pulse started one."""
        alone, piled = self._piling(n, share)
        transform = n.of_first.times(Complex(piled.re - alone, piled.im))
        return alone * n.binned + self._inverse(*transform, n.large * (1 - alone))

    def _inverse(self, re: Any, im: Any, total: Any) -> Any:
        of_re, of_im = (part.T @ self.to_bins for part in fourier(self.nodes)[1])
        return times(re, of_re) + times(im, of_im) + total * (np.eye(self.size)[-1] + STRAY)
