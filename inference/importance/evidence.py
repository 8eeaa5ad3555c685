"""The ratio of evidences for any model that can be simulated and has a density."""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from idealobs.inference._metropolis import independence_chains
from idealobs.inference.engine import (
    CHAINS,
    SIGNAL,
    Draws,
    Engine,
    Request,
    Solution,
    by_case,
    evidence_columns,
)
from idealobs.inference.importance.joint import BLOCK, Joint
from idealobs.inference.importance.modes import Modes, find_modes, variational_fits
from idealobs.inference.importance.sampling import Estimate, Integral
from idealobs.inference.importance.shoulders import with_shoulders
from idealobs.inference.importance.starts import Rounds
from idealobs.inference.importance.student_mixture import Proposal
from idealobs.models._core.random_streams import case_stream, stream
from idealobs.models._core.threads import in_threads
from idealobs.models.systems.base import System
from idealobs.models.task import Task

TOLERANCE = 0.025
CASES_AT_ONCE = 512


class CorrectedLaplace(Engine):
    """Laplace fits from many starts, corrected by importance sampling, with SMC where that fails.

    A model without JAX gradients goes straight to SMC. The group `evidence` also has
    `log_density`, as `ComponentLaplace`'s does, and `effort`: 0 for the fits as they stand, 1 for a
    refitted proposal, 2 for one from SMC, and 3 for SMC alone. Posterior draws have any uncertain
    parameters too.

    Parameters
    ----------
    task
        Any two populations with densities and at most 64 latent numbers, priors on parameters
        and the system's hidden variables included.
    system
        Any system with a density.
    """

    tolerance = TOLERANCE

    def __init__(self, task: Task, system: System) -> None:
        super().__init__(task, system)
        task = self.task
        if task.goal and len(task.signal_support()) > 1 and not (task.line):
            raise ValueError("estimation by importance sampling needs a signal along a line")
        self.joints = [Joint(task, self.system, hypothesis) for hypothesis in (0, 1)]
        for joint in self.joints:
            if not joint.compiled:
                _check_normalised(joint)

    @cached_property
    def _rounds(self) -> list[Rounds]:
        return [Rounds(joint) for joint in self.joints]

    def solve(self, y: np.ndarray, tolerance: float, seed: int) -> Solution:
        log_z, error, effort, chances = self.evidences(y, tolerance, seed)
        evidence = evidence_columns(*log_z.T, error=error, effort=effort)
        return Solution(evidence, lambda k, asked: self.draws(y[k], asked, tolerance), chances)

    def evidences(
        self, y: np.ndarray, tolerance: float, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
        """Each case's two log evidences, the error of their ratio, its effort, and for a task with
        a goal the signal's chances."""
        chances: list[np.ndarray] = []
        found = np.empty((len(y), 2, 3))
        for h, start in product((0, 1), range(0, len(y), CASES_AT_ONCE)):
            estimates = self._estimates(
                h, some := y[start : start + CASES_AT_ONCE], tolerance, seed
            )
            found[start : start + len(some), h] = [estimate[:3] for estimate in estimates]
            if h and self.task.goal:
                chances += [
                    self._chances(*pair, seed) for pair in zip(some, estimates, strict=True)
                ]
        log_z, errors, efforts = np.moveaxis(found, -1, 0)
        effort = efforts.max(1).astype(np.int8)
        return log_z, np.hypot(*errors.T), effort, np.array(chances) if chances else None

    def draws(self, y: np.ndarray, asked: Request, tolerance: float = TOLERANCE) -> Draws:
        hypothesis, count, seed = asked
        joint, draws = self.joints[hypothesis], []
        estimates = self._estimates(hypothesis, y, tolerance, seed)
        for measured, estimate in zip(y, estimates, strict=True):
            if estimate.proposal is None:
                raise ValueError(f"a case cannot occur under H{hypothesis}")
            rng = case_stream(seed, "posterior", measured)
            size = -(-CHAINS * count // BLOCK) * BLOCK
            with np.errstate(all="ignore"):
                sample = Integral(joint, measured, tolerance, rng).weigh(estimate.proposal, size)
            order = rng.permutation(size)[: CHAINS * count].reshape(CHAINS, count)
            held = independence_chains(
                sample.log_weights[order], rng.standard_exponential(order.shape)
            )
            z = sample.z[np.take_along_axis(order, held, 1).ravel()]
            draws.append({name: joint.values(name, z, measured) for name in joint.reported})
        return by_case(draws)

    def _chances(self, y: np.ndarray, estimate: Estimate, seed: int) -> np.ndarray:
        """The posterior of the signal's amplitude under H1."""
        line = self.task.line
        if not (line and line.amplitude and estimate.proposal):
            return line.chances() if line else np.ones(1)
        integral = Integral(self.joints[1], y, TOLERANCE, case_stream(seed, "signal", y))
        with np.errstate(all="ignore"):
            sample = integral.weigh(estimate.proposal, 8 * BLOCK)
        signals = self.joints[1].values(SIGNAL, sample.z, y)
        u = (signals - line.offset) @ np.linalg.pinv(line.direction[None])[:, 0]
        return line.binned(u, sample.weights, np.zeros(1, int), 1)[0]

    def _modes(self, hypothesis: int, y: np.ndarray) -> list[Modes]:
        if (joint := self.joints[hypothesis]).compiled is None:
            return [Modes(None, False)] * len(y)
        return find_modes(joint, self._rounds[hypothesis], y)

    def _estimates(
        self, hypothesis: int, y: np.ndarray, tolerance: float, seed: int
    ) -> list[Estimate]:
        joint, modes = self.joints[hypothesis], self._modes(hypothesis, y)
        if joint.compiled:
            modes = with_shoulders(joint, modes, y)

        def one(case: int) -> Estimate:
            rng = case_stream(seed, "importance", y[case])
            return Integral(joint, y[case], tolerance / np.sqrt(2), rng).estimate(modes[case])

        with threadpool_limits(1):
            if joint.compiled is None:  # a user's Python need not be safe in threads
                return list(map(one, range(len(y))))
            return [one(0), *in_threads(one, range(1, len(y)))]


class CorrectedVariational(CorrectedLaplace):
    """The same, with each mode's normal fitted by full-rank variational inference.

    Parameters
    ----------
    task
        As for `CorrectedLaplace`, with gradients in JAX.
    system
        Any system whose density has gradients in JAX.
    """

    def __init__(self, task: Task, system: System) -> None:
        super().__init__(task, system)
        if not all(joint.compiled for joint in self.joints):
            raise ValueError("variational inference needs a model with JAX gradients")

    def _modes(self, hypothesis: int, y: np.ndarray) -> list[Modes]:
        compiled: Any = self.joints[hypothesis].compiled
        return variational_fits(compiled, super()._modes(hypothesis, y), y)


def _check_normalised(joint: Joint) -> None:
    """The mean of q / p over the prior's draws and of p / q over q's must bracket 1."""
    rng = stream(0, "normalised")
    fit = Proposal.fit(joint.pool, np.ones(len(joint.pool)), 8, rng)
    z = fit.draw(rng, 4 * BLOCK)
    with np.errstate(all="ignore"):
        at_least = np.log(np.nanmean(np.exp(joint.log_prior(z) - fit.log_density(z))))
        at_most = -np.log(np.exp(fit.log_density(joint.pool) - joint.log_prior(joint.pool)).mean())
    if at_least > 0.3 or at_most < -0.3:
        raise ValueError(
            f"the object's density integrates to about {np.exp(at_least):.3g}, not 1: it must be "
            "normalised, and be that of the sampler"
        )
