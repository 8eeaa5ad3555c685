"""One image's chain: its ladder, and how that tunes itself."""

from collections.abc import Callable

import numpy as np

from idealobs.inference.lumpy.bridge import Trace
from idealobs.inference.lumpy.kernel import (
    ACCEPTED,
    MOVES,
    Ladder,
    Plan,
    Start,
    fit_lumps,
    sweep,
)
from idealobs.inference.lumpy.ladder import (
    PLAIN_JUMP_CHANCE,
    PLAIN_STEP,
    check_slots,
    first_ladder,
    guessed_lumps,
    respace,
)
from idealobs.inference.lumpy.likelihoods.gaussian import white_image
from idealobs.inference.lumpy.likelihoods.poisson import count_image
from idealobs.inference.lumpy.likelihoods.search import SIGNAL_DRAWS, every_ratio, search_image
from idealobs.models.scene import Scene

MOLTEN = 0.5  # a lump's SNR² where lumps hardly follow the image
TARGET_ACCEPTANCE = 0.35
WARM_UP = ((60, 1.0), (60, 0.5), (120, 0.15), (160, 0.04))  # sweeps, and the balances' gain


class Chain:
    """A ladder of chains that move one lump at a time. `sweeps` counts the work done so far."""

    first_sweeps = 400

    def __init__(
        self, start: Start, plan: Plan, scene: Scene, beta: np.ndarray, step: np.ndarray,
        balance: float, rng: np.random.Generator,
    ) -> None:  # fmt: skip
        rungs = len(beta)
        self.image, self.plan, self.rng = start.image, plan, rng
        self.sweeps, self.empty = 0, (float(start.fits[0]), float(start.fits[1]))
        self.ladder = Ladder(
            lumps=np.zeros((rungs, scene.slots + 1, 2 + start.features)),
            counts=np.zeros(rungs, np.int64),
            fits=np.tile(np.array(start.fits, float), (rungs, 1)),
            order=np.arange(rungs),
            beta=beta,
            step=step,
            balance=np.full(rungs, balance),
            tallies=np.zeros((rungs, 3)),
        )
        signal = start.signal or scene.signal_centre
        self.ladder.lumps[:, -1, : len(signal)] = signal

    @property
    def centres(self) -> np.ndarray:
        """The lumps of the current posterior draw."""
        replica = self.ladder.order[0]
        return self.ladder.lumps[replica, : self.ladder.counts[replica], :2]

    @property
    def log_density(self) -> float:
        """Of those lumps under H1, less a constant, against a Poisson process with a mean of 1."""
        replica = self.ladder.order[0]
        prior = self.ladder.counts[replica] * np.log(self.plan.mean_lumps)
        return self.ladder.fits[replica, 1] + prior

    def seat(self, centres: np.ndarray) -> None:
        """Make these lumps the current posterior draw. The signal must be known."""
        replica = self.ladder.order[0]
        lumps = self.ladder.lumps[replica, : len(centres)]
        lumps[:, :2], self.ladder.counts[replica] = centres, len(centres)
        self.ladder.fits[replica] = fit_lumps(self.image, lumps, self.empty)

    def slots(self) -> np.ndarray:
        """Those lumps in a random order, and then the other slots' centres from their prior."""
        field, lumps = (self.plan.rows, self.plan.columns), self.centres
        centres = self.rng.uniform(0, field, (self.ladder.lumps.shape[1] - 1, 2))
        centres[: len(lumps)] = self.rng.permutation(lumps)
        return centres

    def run(self, sweeps: int, gain: float = 0.0) -> np.ndarray:
        """The log ratio after each block of steps. With a `gain` the chain is only being tuned."""
        plan = self.plan._replace(gain=gain, extra_blocks=0) if gain else self.plan
        trace = np.empty((sweeps, 1 + plan.extra_blocks))
        self.ladder.tallies[:] = 0
        check_slots(sweep(self.image, self.ladder, plan, self.rng, trace) == sweeps)
        self.sweeps += sweeps
        return trace.ravel()

    def warm_up(self, effort: int = 1) -> None:
        """Tune each rung's step and balance, and space the rungs so that swaps are equally easy."""
        ladder = self.ladder
        for sweeps, gain in WARM_UP:
            self.run(sweeps * effort, gain)
            moves, accepted = ladder.tallies[:, MOVES], ladder.tallies[:, ACCEPTED]
            rate = (accepted + 5 * TARGET_ACCEPTANCE) / (moves + 5)
            step = np.minimum(ladder.step * (rate / TARGET_ACCEPTANCE) ** 0.7, self.plan.rows)
            respace(ladder, step, sweeps * effort, damping=0.3)

    def sample(self, sweeps: int) -> Trace:
        return Trace(self.run(sweeps), self.ladder.balance[0])

    def signal_chances(self) -> np.ndarray:
        """Every candidate's posterior under H1, from one set of draws of the lumps.

        With the signal summed out, the lumps follow p(θ | y, H0) · Σ_k max(1, Λ_k(θ) / C).
        """
        ratios = []
        for _ in range(SIGNAL_DRAWS):
            self.run(2)
            ratios.append(every_ratio(self.image, self.centres.copy()))
        scaled = np.array(ratios) - self.ladder.balance[0]
        top = np.maximum(scaled.max(1, keepdims=True), 0)
        weights = np.exp(scaled - top)
        total = (1 / np.maximum(weights, np.exp(-top)).sum(1)) @ weights
        return total / total.sum()


def whole_image(scene: Scene) -> Callable[[np.ndarray], Start]:
    """The function from an image to its likelihood."""
    noise = scene.noise
    if len(scene.signals) > 1:
        if not noise.gaussian:
            raise ValueError("a signal that is not known exactly needs Gaussian noise")
        return search_image(scene, noise.sd)
    return white_image(scene, noise.sd) if noise.gaussian else count_image(scene)


def sweep_operations(scene: Scene, channels: int = 0) -> float:
    """Roughly the arithmetic in one sweep of a typical image's ladder."""
    lumps, (rows, columns) = max(scene.mean_lumps, 1), scene.shape
    if channels:
        step = channels * (lumps + 20)
    elif scene.noise.gaussian:
        step = 20 * (lumps + 20)
    else:  # the whole image is made again, from the rows that each lump reaches
        step = columns * (10 * rows + lumps * min(8 * scene.lump_sd, rows))
    return 2 * len(first_ladder(scene, lumps)[0]) * (lumps + 1) * step


def tempered_chain(
    scene: Scene,
    start: Start,
    y: np.ndarray,
    rng: np.random.Generator,
    balance: float = 0.0,
    heat: float | None = None,
) -> Chain:
    """A chain with a first ladder, from the lumps' SNR and a guess of their number. With a `heat`
    it has one rung only: the posterior's at 0, and nearly the prior's at 1."""
    lumps = guessed_lumps(scene, y)
    beta, snr2 = first_ladder(scene, lumps)
    plan = _plan(
        scene, jump_chance=0.15, steps=int(lumps) + 1, extra_blocks=len(beta), aimed_chance=0.3
    )
    beta = beta if heat is None else np.array([min(MOLTEN / snr2, 1) ** heat])
    step = np.minimum(2.2 * scene.lump_sd / np.sqrt(beta * snr2), scene.shape[0])
    return Chain(start, plan, scene, beta, step, balance, rng)


def plain_chain(scene: Scene, start: Start, rng: np.random.Generator) -> Chain:
    """Kupinski's: one rung, H0 alone, uniform births, and a fixed step of a tenth of a lump."""
    plan = _plan(scene, PLAIN_JUMP_CHANCE, steps=1, extra_blocks=0, aimed_chance=0.0)
    return Chain(
        start, plan, scene, np.ones(1), np.array([PLAIN_STEP * scene.lump_sd]), np.inf, rng
    )


def _plan(
    scene: Scene, jump_chance: float, steps: int, extra_blocks: int, aimed_chance: float
) -> Plan:
    (rows, columns), signal_steps = map(float, scene.shape), 4 * (len(scene.signals) > 1)
    return Plan(
        rows,
        columns,
        scene.mean_lumps,
        jump_chance,
        steps,
        extra_blocks,
        signal_steps,
        aimed_chance,
        0.0,
        scene.slots,
    )
