"""One image's chain for broad lumps: how it starts, tunes itself and is read."""

from collections.abc import Callable, Iterator

import numpy as np

from idealobs.inference.lumpy.bridge import Trace
from idealobs.inference.lumpy.coarse_fit import CoarseImage
from idealobs.inference.lumpy.glide import Course, glide
from idealobs.inference.lumpy.kernel import ACCEPTED, MOVES, Ladder
from idealobs.inference.lumpy.ladder import check_slots, first_ladder, guessed_lumps, respace
from idealobs.inference.lumpy.likelihoods.basis import Basis
from idealobs.inference.lumpy.signal_moves import Search

TARGET_ACCEPTANCE = 0.7
SETTLING_SWEEPS = 10  # without births and deaths, in which the first lumps find their places
WARM_UP = ((15, 1.0), (20, 0.3), (25, 0.1), (30, 0.04))  # sweeps, and the balances' gain
LONG_LADDER = 12  # rungs, from which the right count needs twice the warm-up to reach the coldest
OTHER_COUNTS = (0, 1, -1, 2)  # by which the replicas' first counts differ from the guess, in turn
LEAPS = 2  # the most in a glide, on all but the coldest rung
SWEEPS_AT_ONCE = 200
JUMPING = 60.0  # a lump's SNR² below which births and deaths have a fair chance
JUMPS = 0.25  # proposed in each block there, for each lump


type Gliders = Callable[[np.ndarray, np.random.Generator], "Glider"]


class Glider:
    """A ladder of chains on the likelihood `image` of the data `y`. `seen` is a rough picture of
    the lumps, for a start. `sweeps` counts the work done so far."""

    first_sweeps, cold_leaps = 200, 7
    cold_blocks = 0.8  # more on the coldest rung in each sweep, for each rung
    search: Search | None = None

    def __init__(
        self, basis: Basis, image: CoarseImage, seen: np.ndarray, y: np.ndarray,
        rng: np.random.Generator,
    ) -> None:  # fmt: skip
        scene, self.basis, self.image, self.rng, self.sweeps = basis.scene, basis, image, rng, 0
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
        self._scatter(seen)
        self.course = Course(
            sides=np.array(scene.shape, float),
            mean_lumps=float(scene.mean_lumps),
            leaps=np.where(beta == 1, self.cold_leaps, LEAPS),
            jumps=np.where(beta * snr2 < JUMPING, int(JUMPS * lumps) + 2, 1),
            extra_blocks=int(self.cold_blocks * rungs),
            places=basis.places,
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
        made = glide(self.image, self.ladder, course, self.search, gain, self.rng, rows)
        check_slots(made == len(rows))
        self.sweeps += sweeps
        return rows

    def warm_up(self, effort: int = 1) -> None:
        if not self.sweeps:
            self.run(SETTLING_SWEEPS, gain=1.0, jumps=0)
        effort *= 1 + (len(self.ladder.beta) >= LONG_LADDER)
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
        return self.read(self.run(sweeps)[:, 1])

    def read(self, log_ratio: np.ndarray) -> Trace:
        """Draws of the sum of the two hypotheses' densities, weighted into draws of the larger."""
        balance = self.ladder.balance[0]
        return Trace(log_ratio, balance, -np.log1p(np.exp(-abs(log_ratio - balance))))

    def with_lumps(self, sweeps: int) -> Iterator[np.ndarray]:
        """The rows that `glide` makes, with their lumps, in pieces."""
        for done in range(0, sweeps, SWEEPS_AT_ONCE):
            yield self.run(min(SWEEPS_AT_ONCE, sweeps - done), coordinates=len(self.course.moved))
