"""Where the search for a case's modes starts: in the prior, in its parts, and far beyond it."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from idealobs.inference.importance.joint import Joint
from idealobs.models._core.random_streams import stream

STARTS = 16
CANDIDATES = 32  # from which each start is picked
ROUNDS = 48
FEW = 3  # latent numbers, with which whole rounds of far starts stand a chance
FAR_ROUNDS = 2
WIDENINGS = (1, 3, 1.7, 8)
LOOSE = 30.0  # times the prior's spread: a tether that only keeps a start from running away


class Round(NamedTuple):
    """Each start first climbs `prior_share` · log prior + log likelihood under a normal tether, and
    then the posterior itself. `part` is the prior's part that the tether stands for, or −1 if it is
    centred on the start."""

    candidates: Any  # (start, candidate, latent)
    prior_share: Any
    centres: Any
    precisions: Any
    part: Any


class Rounds:
    """`first` are those that every case gets. Iterating goes on to more from the prior."""

    def __init__(self, joint: Joint) -> None:
        self._round = cache(partial(_from_prior, joint))
        far = FAR_ROUNDS * (joint.pool.shape[1] <= FEW)
        self.first = [
            self._round(0, 4),
            *(self._round(k, 1) for k in range(far)),
            *_in_parts(joint),
        ]

    def __iter__(self) -> Iterator[Round]:
        yield from self.first
        yield from (self._round(k, 4) for k in range(1, ROUNDS))


def _from_prior(joint: Joint, number: int, every: int) -> Round:
    """One start in `every` follows the data alone, from a widened prior."""
    rng, size = stream(0, "regions", number, every), joint.pool.shape[1]
    alone = np.arange(STARTS) % every == every - 1
    points = rng.choice(joint.pool, STARTS * CANDIDATES, replace=False)
    ranks = scipy.stats.rankdata(points, axis=0)
    labels = scipy.cluster.vq.kmeans2(ranks, STARTS, 3, minit="++", rng=rng)[1]
    regions = np.array([np.resize(points[labels == k], (CANDIDATES, size)) for k in range(STARTS)])
    widening = np.resize(WIDENINGS, alone.sum())[:, None, None] - 1
    regions[alone] += widening * joint.continuous * (regions[alone] - joint.middle)
    loose = alone[:, None, None] * np.diag((LOOSE * joint.spread) ** -2.0)
    return Round(regions, 1.0 - alone, np.zeros((STARTS, size)), loose, np.full(STARTS, -1))


def _in_parts(joint: Joint) -> Iterator[Round]:
    rng, size = stream(0, "regions"), joint.pool.shape[1]
    if parts := joint.parts:
        count = len(parts.weights)
        each = max(1, min(4, 2 * STARTS // count))  # several, since the data may fold within a part
        for part in np.resize(np.arange(count), (-(-each * count // STARTS), STARTS)):
            means, roots = parts.means[part], parts.roots[part]
            # Each start has a side of its part to itself.
            noise = (
                rng.normal(size=(STARTS, 1, size)) + rng.normal(size=(STARTS, CANDIDATES, size)) / 2
            )
            candidates = means[:, None] + joint.continuous * (noise @ roots.mT)
            whiteners = np.linalg.inv(roots)
            yield Round(candidates, np.zeros(STARTS), means, whiteners.mT @ whiteners, part)
