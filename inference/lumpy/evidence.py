"""The evidence ratio of lumpy images, with a chain for each and as much effort as each needs."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from idealobs.inference.engine import (
    BACKGROUND,
    CHAINS,
    SIGNAL,
    Draws,
    Engine,
    Request,
    Solution,
    by_case,
)
from idealobs.inference.lumpy.bridge import Trace, chain_columns, run_chains
from idealobs.inference.lumpy.chain import (
    plain_chain,
    sweep_operations,
    tempered_chain,
    whole_image,
)
from idealobs.inference.lumpy.glider import Gliders
from idealobs.inference.lumpy.kernel import Start
from idealobs.inference.lumpy.likelihoods.channelized import channel_image
from idealobs.inference.lumpy.likelihoods.coarse import channel_gliders, white_gliders
from idealobs.inference.lumpy.likelihoods.stand_in import PoorStandIn, count_gliders
from idealobs.inference.lumpy.plain import plain_log_ratios
from idealobs.inference.lumpy.stopping import UNSEEN_SWEEPS, settle
from idealobs.models._core.random_streams import case_stream
from idealobs.models._core.threads import in_threads
from idealobs.models.moments import spot_objects
from idealobs.models.objects.base import Lumps
from idealobs.models.scene import Scene, lumpy_scene
from idealobs.models.systems.base import System
from idealobs.models.task import LOG_RATIO, Task

TOLERANCE = 0.1
AIM = 0.6  # of the tolerance, so that the typical error is well inside it
MAX_SWEEPS = 100_000
MAX_OPERATIONS = 1e13  # on one image, after which its chain stops with the error that it has
FEWEST_SWEEPS = 2000  # that must fit within them
PLAIN_STEPS = 150_000
SWEEPS_A_DRAW = 10


class LumpyChains(Engine):
    """A tempered chain over the number and places of the lumps, for each image.

    Broad lumps glide together, by Hamiltonian Monte Carlo. Small ones move one at a time.

    The group `evidence` also has each image's `effort` in draws, and the group `history` has the
    first image's chain. Posterior draws come from four further chains, and have the `x_count`.

    Parameters
    ----------
    task
        A lumpy background and a spot. The spot may be random under Gaussian noise.
    system
        A Gaussian blur with Gaussian or Poisson noise.
    channels
        Templates (channel, row, column). With them, the chains see only their outputs.
    """

    tolerance = TOLERANCE

    def __init__(self, task: Task, system: System, channels: np.ndarray | None = None) -> None:
        super().__init__(task, system)
        self.scene = lumpy_scene(self.task, self.system)
        if channels is not None and len(self.scene.signals) > 1:
            raise ValueError("a chain on channel outputs needs a signal that is known exactly")
        cost = sweep_operations(self.scene, 0 if channels is None else len(channels))
        self.most_sweeps = min(MAX_SWEEPS, MAX_OPERATIONS / cost)
        if self.most_sweeps < FEWEST_SWEEPS:
            rows, columns = self.scene.shape
            raise ValueError(
                f"a chain over {self.scene.mean_lumps:g} lumps in {rows} × {columns} pixels needs "
                f"{FEWEST_SWEEPS / self.most_sweeps:,.1f} times the limit on work for one image; "
                "use a smaller field with as many lumps to a pixel, or the observer cio"
            )
        self.channels = channels
        self.glider = _gliders(self.scene, channels)
        if not self.glider:
            _ = self.start  # which may refuse the task

    @cached_property
    def start(self) -> Callable[[np.ndarray], Start]:
        """The function from an image to its likelihood, for a chain that moves lumps singly."""
        if self.channels is None:
            return whole_image(self.scene)
        return channel_image(self.scene, self.channels)

    tempered = Engine.__call__

    def solve(self, images: np.ndarray, tolerance: float, seed: int) -> Solution:
        searching = self.task.goal and len(self.scene.signals) > 1
        chances = np.ones((len(images), len(self.scene.signals) if searching else 1))

        def settled(case: int, chain: Any) -> tuple[Trace, float, float]:
            found = settle(chain, AIM * tolerance, self.most_sweeps)
            if searching:
                chances[case] = chain.signal_chances()
            return found

        def run(case: int) -> tuple[Trace, float, float]:
            image, rng = images[case], case_stream(seed, "chain", images[case])
            if self.glider:
                with suppress(PoorStandIn):
                    return settled(case, self.glider(image, rng))
            return settled(case, tempered_chain(self.scene, self.start(image), image, rng))

        if not self.glider:
            self.start(images[0])  # alone, so that what is shared is made once

        def draw(cases: range, asked: Request) -> Draws:
            return by_case(in_threads(lambda case: self._draws(images[case], asked), cases))

        evidence, history = chain_columns(run, len(images))
        return Solution(evidence, draw, chances, history)

    def _draws(self, image: np.ndarray, asked: Request) -> Draws:
        rows, balance = [], -np.inf if asked.hypothesis else np.inf
        start, random = self.start(image), len(self.scene.signals) > 1
        for rng in case_stream(asked.seed, "posterior", image).spawn(CHAINS):
            chain = tempered_chain(self.scene, start, image, rng, balance)
            chain.warm_up(effort=2)
            for _ in range(asked.length):
                chain.run(SWEEPS_A_DRAW)
                ladder, held = chain.ladder, chain.ladder.order[0]
                (h0, h1), spot = ladder.fits[held], int(ladder.lumps[held, -1, 2]) if random else 0
                rows.append((ladder.counts[held], chain.slots(), h1 - h0, spot))
        counts, centres, log_ratios, spots = map(np.array, zip(*rows, strict=True))
        x = _blobs(self.task.h0.structure(Lumps), counts, centres)
        draws = {"x": x, "x_count": counts} | ({} if random else {LOG_RATIO: log_ratios})
        if asked.hypothesis:
            signal = self.task.signal_support()[spots]
            draws |= {"x": np.hstack([x, spot_objects(self.task, signal)]), BACKGROUND: x}
            draws |= {SIGNAL: signal} if random else {}
        return draws

    def plain(self, y: ArrayLike, steps: int = PLAIN_STEPS, seed: int = 0) -> xr.DataTree:
        """Kupinski's chain, less its first fifth. Its error cannot tell if it has stuck.

        Parameters
        ----------
        y
            One image, or many along a first axis.
        steps
            The length of each image's chain.
        seed
            The seed of the chains.
        """
        if steps < 1000:
            raise ValueError(f"a chain needs at least 1,000 steps, not {steps}")
        images = self.system.checked(y)
        known = self.scene.noise.gaussian and len(self.scene.signals) == 1

        def run(case: int) -> tuple[Trace, float, float]:
            image, rng = images[case], case_stream(seed, "chain", images[case])
            coarse = self.glider(image, rng) if self.glider and known else None
            if coarse and coarse.basis.tiles == 1:
                ratios = plain_log_ratios(self.scene, coarse.image, steps, rng)
            else:
                ratios = plain_chain(self.scene, self.start(image), rng).run(steps)
            trace = Trace(ratios[steps // 5 :])
            log_lr, error = trace.estimate()
            return trace, log_lr, np.hypot(error, UNSEEN_SWEEPS / (steps - steps // 5))

        return run_chains(run, len(images))


def _blobs(lumps: Any, counts: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Backgrounds as the model has them: a blob for each slot, and the offset as a last one."""
    x = np.tile([0, 0, np.inf, lumps.offset], (len(counts), lumps.slots + 1, 1))
    x[:, :-1, :2], x[:, :-1, 2] = centres, lumps.width
    x[:, :-1, 3] = lumps.magnitude * (np.arange(lumps.slots) < counts[:, None])
    return x


def _gliders(scene: Scene, channels: np.ndarray | None) -> Gliders | None:
    if channels is not None:
        return channel_gliders(scene, channels) if scene.noise.gaussian else None
    return white_gliders(scene) if scene.noise.gaussian else count_gliders(scene)
