"""The compiled chain: birth, death and moves of lumps, on a ladder of temperatures.

The rung with inverse temperature β samples

    p(θ) · max( p(y | θ, H0)^β,  p(y | θ, H1)^β · exp(−balance) ),

which bridges the two posteriors. With `balance` near the log LR, both hypotheses carry equal weight
however strong the signal is. A balance of +∞ leaves H0 alone, and −∞ leaves H1.

The chain knows the likelihood only through an image: a named tuple with two methods that numba
compiles. A test holds each kind of image equal to the PyMC graph.

- `describe(lump)` fills in the features that follow a lump's row and column.
- `fit(lumps, kept, removed, added, h0, h1)` gives the log likelihoods under H0 and H1, less a
  shared constant, after a change. The list holds `kept` lumps, then one if `removed`, then one if
  `added`. `h0` and `h1` are the values before the change.

A replica's last row is its signal's place. An image with many possible signals has two more
methods: `propose_signal(lumps, count, level)` gives a candidate, its log ratio and the log proposal
odds, and `seat_signal(lumps, candidate)` makes it the replica's.
"""

import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import overload_method

from idealobs.models._core.kernels import kernel

MOVES, ACCEPTED, SWAPS_REFUSED = 0, 1, 2  # the columns of the tallies


# numba renews its cache only when this file changes. As a default argument, this joins its key.
SOURCES = zlib.crc32(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
)

type Fits = tuple[float, float]


class Start(NamedTuple):
    """An image's likelihood, how many features its lumps have, its fits with no lumps, and the
    start of a replica's last row if the signal is not at the scene's centre."""

    image: Any
    features: int
    fits: Fits
    signal: tuple[float, ...] = ()


class Ladder(NamedTuple):
    """The chain's state. Rung 0 is the posterior, and `order[rung]` is a rung's replica."""

    lumps: (
        np.ndarray
    )  # (replica, slot + 1, 2 + features): the row, the column, the image's features
    counts: np.ndarray  # (replica,)
    fits: np.ndarray  # (replica, 2): the log likelihood under H0 and under H1
    order: np.ndarray
    beta: np.ndarray
    step: np.ndarray
    balance: np.ndarray
    tallies: np.ndarray  # (rung, 3)


class Plan(NamedTuple):
    rows: float
    columns: float
    mean_lumps: float
    jump_chance: float  # of proposing a birth or a death
    steps: int  # in a block; a sweep has one block on each rung
    extra_blocks: int  # on rung 0
    signal_steps: int  # in a block
    aimed_chance: float  # that a birth is proposed at the signal, which a lump may mimic
    gain: float  # how fast the balances adapt; 0 while sampling
    most_lumps: int  # a birth beyond them is refused


@overload_method(
    numba.types.BaseNamedTuple, "describe", jit_options={"fastmath": True}, strict=False
)
def _describe(self: Any, lump: Any) -> Any:
    return self.instance_class.describe


@overload_method(numba.types.BaseNamedTuple, "fit", jit_options={"fastmath": True}, strict=False)
def _fit(self: Any, lumps: Any, kept: Any, removed: Any, added: Any, h0: Any, h1: Any) -> Any:
    return self.instance_class.fit


@overload_method(numba.types.BaseNamedTuple, "propose_signal", strict=False)
def _propose_signal(self: Any, lumps: Any, count: Any, level: Any) -> Any:
    return getattr(
        self.instance_class, "propose_signal", lambda self, lumps, count, level: (0, 0.0, 0.0)
    )


@overload_method(numba.types.BaseNamedTuple, "seat_signal", strict=False)
def _seat_signal(self: Any, lumps: Any, candidate: Any) -> Any:
    return getattr(self.instance_class, "seat_signal", lambda self, lumps, candidate: None)


@numba.njit(inline="always")
def _energy(h0: float, h1: float, beta: float, balance: float) -> float:
    return max(beta * h0 + min(balance, 0.0), beta * h1 - max(balance, 0.0))


@numba.njit(inline="always")
def _exchange(lumps: np.ndarray, one: int, other: int) -> None:
    for column in range(lumps.shape[1]):
        lumps[one, column], lumps[other, column] = lumps[other, column], lumps[one, column]


@numba.njit(inline="always")
def _birth_odds(lump: np.ndarray, signal: np.ndarray, count: int, step: float, plan: Plan) -> float:
    """The log of the prior over the proposal, for the birth that makes this the `count`-th lump."""
    distance = ((lump[0] - signal[0]) ** 2 + (lump[1] - signal[1]) ** 2) / step**2
    aimed = plan.rows * plan.columns * np.exp(-distance / 2) / (2 * np.pi * step**2)
    return np.log(plan.mean_lumps / count / (1 + plan.aimed_chance * (aimed - 1)))


@numba.njit(inline="always")
def _propose(
    lumps: np.ndarray, count: int, step: float, plan: Plan, rng: np.random.Generator
) -> tuple[int, int, float]:
    """Whether to remove a lump and whether to add one, and the log odds apart from the likelihood.

    The lump to remove is put last in the list, and the one to add is written after it.
    """
    kind, new = rng.random(), lumps[count]
    if kind < plan.jump_chance / 2:
        if rng.random() < plan.aimed_chance:
            new[0] = lumps[-1, 0] + step * rng.standard_normal()
            new[1] = lumps[-1, 1] + step * rng.standard_normal()
        else:
            new[0], new[1] = plan.rows * rng.random(), plan.columns * rng.random()
        return 0, 1, _birth_odds(new, lumps[-1], count + 1, step, plan)
    if count == 0:
        return 0, 0, -np.inf
    _exchange(lumps, int(count * rng.random()), count - 1)
    if kind < plan.jump_chance:
        return 1, 0, -_birth_odds(lumps[count - 1], lumps[-1], count, step, plan)
    for axis in range(2):
        new[axis] = lumps[count - 1, axis] + step * rng.standard_normal()
    return 1, 1, 0.0


@kernel(nogil=True, error_model="numpy", _nrt=False)
def fit_lumps(image: Any, lumps: np.ndarray, empty: Fits, sources: int = SOURCES) -> Fits:
    """Fill in the lumps' features, and give their fits from those with no lumps."""
    h0, h1 = empty
    for kept in range(len(lumps)):
        image.describe(lumps[kept])
        h0, h1 = image.fit(lumps, kept, 0, 1, h0, h1)
    return h0, h1


@kernel(nogil=True, error_model="numpy", _nrt=False)
def sweep(
    image: Any,
    ladder: Ladder,
    plan: Plan,
    rng: np.random.Generator,
    trace: np.ndarray,
    sources: int = SOURCES,
) -> int:
    """Fill `trace` (sweep, block) with rung 0's log ratio after each block of steps.

    Returns the number of sweeps made. It is short only if the lumps reached their last slot.
    """
    rungs, slots = len(ladder.beta), ladder.lumps.shape[1] - 1
    for index in range(len(trace)):
        for block in range(-plan.extra_blocks, rungs):
            rung = max(block, 0)
            replica, beta, balance = ladder.order[rung], ladder.beta[rung], ladder.balance[rung]
            lumps, count = ladder.lumps[replica], ladder.counts[replica]
            h0, h1 = ladder.fits[replica, 0], ladder.fits[replica, 1]
            for _ in range(plan.steps):
                removed, added, odds = _propose(lumps, count, ladder.step[rung], plan, rng)
                ladder.tallies[rung, MOVES] += removed * added
                new = lumps[count]
                outside = not (0 <= new[0] < plan.rows and 0 <= new[1] < plan.columns)
                if odds == -np.inf or (added and (outside or count - removed >= plan.most_lumps)):
                    continue
                if added:
                    image.describe(new)
                new0, new1 = image.fit(lumps, count - removed, removed, added, h0, h1)
                odds += _energy(new0, new1, beta, balance) - _energy(h0, h1, beta, balance)
                if odds > -rng.standard_exponential():
                    _exchange(lumps, count, count - removed)
                    h0, h1, count = new0, new1, count - removed + added
                    ladder.tallies[rung, ACCEPTED] += removed * added
                    if count == slots:
                        return index
            for _ in range(plan.signal_steps):
                candidate, ratio, odds = image.propose_signal(lumps, count, rng.random())
                odds += _energy(h0, h0 + ratio, beta, balance) - _energy(h0, h1, beta, balance)
                if odds > -rng.standard_exponential():
                    image.seat_signal(lumps, candidate)
                    h1 = h0 + ratio
            ladder.counts[replica], ladder.fits[replica, 0], ladder.fits[replica, 1] = count, h0, h1
            if plan.gain and block >= 0:
                ladder.balance[rung] += plan.gain if beta * (h1 - h0) > balance else -plan.gain
            if rung == 0:
                trace[index, block + plan.extra_blocks] = h1 - h0

        # Even and odd pairs take turns, so a replica keeps its direction along the ladder.
        for rung in range(index % 2, rungs - 1, 2):
            odds = 0.0
            for here, there in (rung, rung + 1), (rung + 1, rung):
                h0, h1 = ladder.fits[ladder.order[here], 0], ladder.fits[ladder.order[here], 1]
                odds += _energy(h0, h1, ladder.beta[there], ladder.balance[there])
                odds -= _energy(h0, h1, ladder.beta[here], ladder.balance[here])
            if odds > -rng.standard_exponential():
                ladder.order[rung], ladder.order[rung + 1] = (
                    ladder.order[rung + 1],
                    ladder.order[rung],
                )
            else:
                ladder.tallies[rung, SWAPS_REFUSED] += 1
    return len(trace)
