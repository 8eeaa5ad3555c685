"""The evidence ratio of lumpy images, with a chain for each and as much effort as each needs."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from idealobs.inference.lumpy.bridge import Trace, run_chains
from idealobs.inference.lumpy.chain import (
    Chain,
    plain_chain,
    sweep_operations,
    tempered_chain,
    whole_image,
)
from idealobs.inference.lumpy.likelihoods.channelized import channel_image
from idealobs.inference.lumpy.likelihoods.search import every_ratio
from idealobs.models._core.random_streams import case_stream
from idealobs.models.custom.declarations import as_in_graph
from idealobs.models.scene import lumpy_scene
from idealobs.models.systems.base import System
from idealobs.models.task import Task

TOLERANCE = 0.1
AIM = 0.6  # of the tolerance, so that the typical error is well inside it
FIRST_SWEEPS = 400
MAX_SWEEPS = 100_000
MAX_OPERATIONS = 1e13  # on one image, after which its chain stops with the error that it has
FEWEST_SWEEPS = 2000  # that must fit within them
IMBALANCE = 1.5  # further than this from its balance, a chain has hardly seen one hypothesis
STOPPING_BIAS = 1.15  # stopping when the error looks small favours errors that look too small
UNSEEN_SWEEPS = 4  # a mode that was never visited may deserve about this many sweeps
SIGNAL_DRAWS = 200
PLAIN_STEPS = 150_000


class LumpyChains:
    """Chains for one task and system. With `channels`, they see only the channels' outputs.

    Each method returns the group `evidence`, with each image's `log_ratio`, `error` and `effort` in
    draws, and the group `history` for the first image. For a task with a goal, the group `signal`
    has each possible signal's posterior `chance`.
    """

    def __init__(self, task: Task, system: System, channels: np.ndarray | None = None) -> None:
        task, self.system = as_in_graph(task, system)
        self.scene = lumpy_scene(task, self.system)
        cost = sweep_operations(self.scene, 0 if channels is None else len(channels))
        self.most_sweeps = min(MAX_SWEEPS, MAX_OPERATIONS / cost)
        if self.most_sweeps < FEWEST_SWEEPS:
            rows, columns = self.scene.shape
            raise ValueError(
                f"a chain over {self.scene.mean_lumps:g} lumps in {rows} × {columns} pixels needs "
                f"{FEWEST_SWEEPS / self.most_sweeps:,.1f} times the limit on work for one image; "
                "use a smaller field with as many lumps to a pixel, or the observer cio"
            )
        self.start = (
            whole_image(self.scene) if channels is None else channel_image(self.scene, channels)
        )

    def tempered(self, y: ArrayLike, tolerance: float = TOLERANCE, seed: int = 0) -> xr.DataTree:
        if not tolerance > 0:
            raise ValueError(f"the tolerance must be positive, not {tolerance}")
        images, searching = (
            self.system.checked(y),
            self.scene.task.goal and len(self.scene.signals) > 1,
        )
        chances = np.ones((len(images), len(self.scene.signals) if searching else 1))
        self.start(images[0])  # alone, so that what is shared is made once

        def run(case: int) -> tuple[Trace, float, float]:
            image = images[case]
            chain = tempered_chain(
                self.scene, self.start(image), image, case_stream(seed, "chain", image)
            )
            settled = _settle(chain, AIM * tolerance, self.most_sweeps)
            if searching:
                chances[case] = _signal_chances(chain)
            return settled

        tree = run_chains(run, len(images))
        if self.scene.task.goal:
            tree["signal"] = xr.Dataset({"chance": (("case", "candidate"), chances)})
        return tree

    def plain(self, y: ArrayLike, steps: int = PLAIN_STEPS, seed: int = 0) -> xr.DataTree:
        """Kupinski's chain, less its first fifth. Its error cannot tell if it has stuck."""
        if steps < 1000:
            raise ValueError(f"a chain needs at least 1,000 steps, not {steps}")
        images = self.system.checked(y)

        def run(case: int) -> tuple[Trace, float, float]:
            chain = plain_chain(
                self.scene, self.start(images[case]), case_stream(seed, "chain", images[case])
            )
            trace = Trace(chain.run(steps)[steps // 5 :])
            log_lr, error = trace.estimate()
            return trace, log_lr, np.hypot(error, UNSEEN_SWEEPS / (steps - steps // 5))

        return run_chains(run, len(images))


def _signal_chances(chain: Chain) -> np.ndarray:
    """Every candidate's posterior under H1, from one set of draws of the lumps.

    With the signal summed out, the chain's lumps follow p(θ | y, H0) · Σ_k max(1, Λ_k(θ) / C).
    """
    ratios = []
    for _ in range(SIGNAL_DRAWS):
        chain.run(2)
        ratios.append(every_ratio(chain.image, chain.centres.copy()))
    scaled = np.array(ratios) - chain.ladder.balance[0]
    top = np.maximum(scaled.max(1, keepdims=True), 0)
    weights = np.exp(scaled - top)
    total = (1 / np.maximum(weights, np.exp(-top)).sum(1)) @ weights
    return total / total.sum()


def _settle(chain: Chain, aim: float, most_sweeps: float) -> tuple[Trace, float, float]:
    """Tune the chain, and run it until its error meets the aim or its effort the limit."""
    effort, blocks = 1, 1 + chain.plan.extra_blocks
    while True:
        chain.warm_up(effort)
        trace = Trace(chain.run(FIRST_SWEEPS * effort), chain.ladder.balance[0])
        while True:
            log_lr, error = trace.estimate()
            sweeps = len(trace.log_ratio) / blocks
            error = np.hypot(STOPPING_BIAS * error, UNSEEN_SWEEPS / sweeps)
            if (imbalance := abs(log_lr - trace.balance)) > IMBALANCE:
                error = max(error, imbalance)
            if error <= aim or chain.sweeps >= most_sweeps:
                return trace, log_lr, error
            if imbalance > IMBALANCE:
                break
            more = sweeps * np.clip(1.2 * (error / aim) ** 2 - 1, 0.3, 1.5)
            kept = trace.log_ratio[len(trace.log_ratio) // 10 :]  # the start may still be settling
            trace = trace._replace(log_ratio=np.r_[kept, chain.run(int(more))])
        effort *= 2
