"""One image's chain for broad lumps: how it starts, tunes itself and is read."""

from typing import NamedTuple

import numpy as np

from idealobs.inference.lumpy.bridge import Trace
from idealobs.inference.lumpy.chain import check_slots, first_ladder, guessed_lumps, respace
from idealobs.inference.lumpy.coarse_fit import CoarseImage
from idealobs.inference.lumpy.glide import Course, glide
from idealobs.inference.lumpy.kernel import ACCEPTED, MOVES, Ladder
from idealobs.inference.lumpy.likelihoods.basis import Basis
from idealobs.inference.lumpy.tiles import tiled

TARGET_ACCEPTANCE = 0.7
SETTLING_SWEEPS = 10  # without births and deaths, in which the first lumps find their places
WARM_UP = ((15, 1.0), (20, 0.3), (25, 0.1), (30, 0.04))  # sweeps, and the balances' gain
OTHER_COUNTS = (0, 1, -1, 2)  # by which the replicas' first counts differ from the guess, in turn
COLD_LEAPS, LEAPS = 7, 2
JUMPING = 60.0  # a lump's SNR² below which births and deaths have a fair chance
JUMPS = 0.25  # proposed in each block there, for each lump
SIGNAL_STEPS = 4
PROPOSALS = 8  # entries in the list of proposed signals, for each candidate


class CoarseStart(NamedTuple):
    """An image's likelihood, a rough picture of its lumps, and how often to propose each signal."""

    image: CoarseImage
    seen: np.ndarray
    proposal: np.ndarray = np.ones(1)


class Glider:
    """A ladder of chains. `sweeps` counts the work done so far."""

    first_sweeps, bridge = 200, np.add

    def __init__(
        self, basis: Basis, start: CoarseStart, y: np.ndarray, rng: np.random.Generator
    ) -> None:
        scene, self.basis, self.image, self.rng, self.sweeps = (
            basis.scene,
            basis,
            start.image,
            rng,
            0,
        )
        lumps = guessed_lumps(scene, y)
        beta, snr2 = first_ladder(scene, lumps)
        rungs, coordinates = len(beta), 2 * scene.slots
        counts = round(lumps) + np.resize(OTHER_COUNTS, rungs)
        self.ladder = Ladder(
            lumps=np.zeros((rungs, coordinates + 1)),
            counts=np.minimum(counts, scene.slots - 1),
            fits=np.zeros((rungs, 2)),
            order=np.arange(rungs),
            beta=beta,
            step=scene.lump_sd * np.minimum(0.8 / np.sqrt(beta * snr2), 1),
            balance=np.zeros(rungs),
            tallies=np.zeros((rungs, 3)),
        )
        self._scatter(start.seen)
        self.ladder.lumps[:, -1] = start.proposal.argmax()
        listed = np.ceil(PROPOSALS * len(start.proposal) * start.proposal).astype(int)
        self.course = Course(
            sides=np.array(scene.shape, float),
            mean_lumps=float(scene.mean_lumps),
            leaps=np.where(beta == 1, COLD_LEAPS, LEAPS),
            jumps=np.where(beta * snr2 < JUMPING, int(JUMPS * lumps) + 2, 1),
            extra_blocks=int(0.8 * rungs),
            signal_steps=SIGNAL_STEPS * (len(listed) > 1),
            places=basis.places,
            proposals=np.repeat(np.arange(len(listed)), listed),
            log_proposal=np.log(listed),
            moved=np.zeros(coordinates),
            speeds=np.zeros(coordinates),
        )

    def _scatter(self, seen: np.ndarray) -> None:
        """Spread each replica's lumps evenly over the picture's flux.

        Lumps that are born one by one tend to stop one short in a crowd, where the others spread
        out to hide the gap, and a chain can take thousands of sweeps to mend that.
        """
        flux, counts = (seen.ravel() + 1e-300).cumsum(), self.ladder.counts[:, None]
        shares = (np.arange(counts.max()) + self.rng.random(counts.shape)) / np.maximum(counts, 1)
        pixels = np.searchsorted(flux[:-1], shares * flux[-1])
        centres = np.stack(np.divmod(pixels, seen.shape[1]), -1).reshape(len(counts), -1)
        self.ladder.lumps[:, : centres.shape[1]] = centres + 0.5

    def run(
        self, sweeps: int, gain: float = 0.0, jumps: int | None = None, coordinates: int = 0
    ) -> np.ndarray:
        """The rows that `glide` makes. With a `gain` the chain is only being tuned."""
        course = self.course._replace(extra_blocks=0) if gain else self.course
        if jumps is not None:
            course = course._replace(jumps=np.full_like(course.jumps, jumps))
        rows = np.empty((sweeps * (1 + course.extra_blocks), 3 + coordinates))
        self.ladder.tallies[:] = 0
        check_slots(glide(self.image, self.ladder, course, gain, self.rng, rows) == len(rows))
        self.sweeps += sweeps
        return rows

    def warm_up(self, effort: int = 1) -> None:
        if not self.sweeps:
            self.run(SETTLING_SWEEPS, gain=1.0, jumps=0)
        for sweeps, gain in WARM_UP:
            self.tune(sweeps * effort, gain)

    def tune(self, sweeps: int, gain: float) -> None:
        """Tune each rung's step and balance, and space the rungs so that swaps are equally easy."""
        self.run(sweeps, gain, self.course.jumps[-1] if gain == 1 else None)
        moves, accepted = self.ladder.tallies[:, MOVES], self.ladder.tallies[:, ACCEPTED]
        surplus = (accepted - TARGET_ACCEPTANCE * moves) / (moves + 3)
        step = np.minimum(self.ladder.step * np.exp(0.9 * surplus), self.course.sides.max())
        respace(self.ladder, step, sweeps, damping=1.0)

    def sample(self, sweeps: int) -> Trace:
        log_ratio, balance = self.run(sweeps)[:, 1], self.ladder.balance[0]
        return Trace(log_ratio, balance, -np.log1p(np.exp(-abs(log_ratio - balance))))

    def every_ratio(self, draws: int) -> np.ndarray:
        """(draw, candidate): each signal's log ratio, at further draws of the lumps."""
        rows = self.run(draws, coordinates=len(self.course.moved))[:: 1 + self.course.extra_blocks]
        counts, image = rows[:, 2:3], self.image
        centres = rows[:, 3 : 3 + 2 * int(counts.max())].reshape(draws, -1, 2)
        down, across = (
            self.basis.profiles(k, centres[..., k].ravel()).reshape(*centres.shape[:2], v.shape[1])
            for k, v in enumerate(self.basis.vectors)
        )
        down *= (np.arange(centres.shape[1]) < counts)[..., None]
        residuals = (image.residuals[0] - tiled(down.mT @ across)).reshape(draws, -1)
        matches = residuals @ image.signals.reshape(len(image.signals), -1).T
        return matches + image.constants.astype(np.float32)
