"""The compiled chain for broad lumps: all of them glide at once, by Hamiltonian Monte Carlo.

Lumps that overlap can move far together but hardly at all alone, so moving one at a time is slow.
The ladder, the births and the deaths are as in `kernel`, but a rung samples the smooth

    p(θ) · ( p(y | θ, H0)^β + p(y | θ, H1)^β · exp(−balance) ).
"""

from math import exp, floor, log, pi
from typing import NamedTuple

import numpy as np

from idealobs.inference.lumpy.coarse_fit import OPTIONS, CoarseImage, fit, inner, kick
from idealobs.inference.lumpy.kernel import ACCEPTED, MOVES, SOURCES, SWAPS_REFUSED, Ladder
from idealobs.inference.lumpy.signal_moves import Search, change_signal
from idealobs.models._core.kernels import kernel

AIMED_CHANCE = 0.3  # that a birth is proposed at the signal, which a lump may mimic
AIMED_WIDTH = 3.0  # in steps


class Course(NamedTuple):
    """A block of moves is a glide, some births or deaths, and some changes of the signal."""

    sides: np.ndarray
    mean_lumps: float
    leaps: np.ndarray  # (rung,): the most leapfrog steps in a glide
    jumps: np.ndarray  # (rung,): the births and deaths that are proposed
    extra_blocks: int  # on rung 0, in each sweep
    places: np.ndarray  # (candidate, 2)
    moved: np.ndarray  # working space for the centres
    speeds: np.ndarray  # and for their speeds


@inner
def _energy(h0: float, ratio: float, beta: float, balance: float) -> float:
    x = beta * ratio - balance
    return beta * h0 + (x if x > 30 else log(1 + exp(x)))


@kernel(nogil=True, **OPTIONS)
def glide(
    image: CoarseImage, ladder: Ladder, course: Course, search: Search | None, gain: float,
    rng: np.random.Generator, trace: np.ndarray, sources: int = SOURCES,
) -> int:  # fmt: skip
    """Fill `trace` with a row after each block on rung 0: the log likelihood under H0, the log
    ratio, the count, and as many coordinates as there is room for.

    A replica's lumps are a flat list of coordinates, which ends with its candidate. Returns the
    number of rows made. It is short only if the lumps reached their last slot.
    """
    rungs, lumps, order, made = len(ladder.beta), ladder.lumps, ladder.order, 0
    sides, moved, speeds, zero = course.sides, course.moved, course.speeds, rungs - rungs
    for index in range(len(trace) // (1 + course.extra_blocks)):
        for block in range(-course.extra_blocks, rungs):
            rung = block * (block > 0)
            replica, beta, balance = order[rung], ladder.beta[rung], ladder.balance[rung]
            count, candidate = ladder.counts[replica], int(lumps[replica, -1])

            step, odds = ladder.step[rung] * (0.6 + 0.8 * rng.random()), 0.0
            leaps = 1 + int(course.leaps[rung] * (1 + rng.random()) / 2)
            for k in range(2 * count):
                moved[k], speeds[k] = lumps[replica, k], rng.standard_normal()
                odds += speeds[k] * speeds[k] / 2
            h0 = ratio = new0 = new_ratio = 0.0
            for leap in range(leaps + 1):
                held = 1 + (leap > 0)
                new0, new_ratio = fit(image, moved, zero, zero, count, zero, held, candidate)
                if leap == 0:
                    h0, ratio = new0, new_ratio
                share = 1 / (1 + exp(balance - beta * new_ratio))
                time = step if 0 < leap < leaps else step / 2
                kick(image, speeds, count, held, candidate, share, beta * time)
                for k in range(2 * count):
                    if leap == leaps:
                        odds -= speeds[k] * speeds[k] / 2
                        continue
                    at, side = moved[k] + step * speeds[k], sides[k & 1]
                    if not 0 <= at <= side:  # the lump bounces off the field's edges
                        at -= 2 * side * floor(at / (2 * side) + 0.5)
                        at, speeds[k] = abs(at), speeds[k] if at > 0 else -speeds[k]
                    moved[k] = at
            energy, held = _energy(h0, ratio, beta, balance), 1
            new_energy = _energy(new0, new_ratio, beta, balance)
            ladder.tallies[rung, MOVES] += count > 0
            if rng.random() < exp(odds + new_energy - energy):
                h0, ratio, energy, held = new0, new_ratio, new_energy, 2
                ladder.tallies[rung, ACCEPTED] += count > 0
                for k in range(2 * count):
                    lumps[replica, k] = moved[k]

            width = AIMED_WIDTH * ladder.step[rung]
            for _ in range(course.jumps[rung]):
                level, change, lump, distance, inside = rng.random(), 1, count, 0.0, True
                if level >= 0.5:
                    change, lump, inside = -1, int((2 * level - 1) * count), count > 0
                for axis in range(2):
                    aim, at = course.places[candidate, axis], lumps[replica, 2 * lump + axis]
                    if level < AIMED_CHANCE / 2:
                        at = aim + width * rng.standard_normal()
                    elif level < 0.5:
                        at = sides[axis] * rng.random()
                    moved[2 * lump + axis], inside = at, inside and 0 <= at <= sides[axis]
                    distance += (at - aim) * (at - aim) / (width * width)
                if not inside:
                    continue
                aimed = sides[0] * sides[1] * exp(-distance / 2) / (2 * pi * width * width)
                proposal = (count + (change > 0)) * (1 + AIMED_CHANCE * (aimed - 1))
                odds = change * log(course.mean_lumps / proposal)
                new0, new_ratio = fit(
                    image, moved, lump, count, lump + 1, held, 3 - held, candidate
                )
                new_energy = _energy(new0, new_ratio, beta, balance)
                if rng.random() < exp(odds + new_energy - energy):
                    h0, ratio, energy, held = new0, new_ratio, new_energy, 3 - held
                    count += change
                    if 2 * count + 1 == lumps.shape[1]:
                        return made
                    for axis in range(2):  # the last lump fills a dead one's slot
                        at = (
                            moved[2 * lump + axis]
                            if change > 0
                            else lumps[replica, 2 * count + axis]
                        )
                        lumps[replica, 2 * lump + axis] = at

            reported = ratio
            if search is not None:
                candidate, ratio, reported = change_signal(
                    image, search, held, candidate, ratio, beta, balance, rung == 0, rng
                )
            ladder.counts[replica], lumps[replica, -1] = count, candidate
            ladder.fits[replica, 0], ladder.fits[replica, 1] = h0, h0 + ratio
            if gain:  # in bounded steps: where a lump mimics the signal, the gap is huge either way
                gap = beta * reported - balance
                ladder.balance[rung] += gain * gap / (1 + abs(gap) / 2)
            if rung == 0:
                trace[made, 0], trace[made, 1], trace[made, 2] = h0, reported, count
                for k in range(trace.shape[1] - 3):
                    trace[made, 3 + k] = lumps[replica, k]
                made += 1

        # Even and odd pairs take turns, so a replica keeps its direction along the ladder.
        for rung in range(index & 1, rungs - 1, 2):
            odds = 0.0
            for pair in range(4):
                here, there = rung + (pair >> 1), rung + (pair & 1)
                h0, h1 = ladder.fits[order[here], 0], ladder.fits[order[here], 1]
                energy = _energy(h0, h1 - h0, ladder.beta[there], ladder.balance[there])
                odds += -energy if here == there else energy
            if rng.random() < exp(odds):
                order[rung], order[rung + 1] = order[rung + 1], order[rung]
            else:
                ladder.tallies[rung, SWAPS_REFUSED] += 1
    return made
