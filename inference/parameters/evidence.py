"""The evidence ratio with uncertain parameters integrated out, from engines that need numbers."""

from collections import defaultdict
from functools import lru_cache, partial
from itertools import batched
from math import prod
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from idealobs.inference.engine import CHAINS, Draws, Engine, Posterior, Request, Solution, by_case
from idealobs.inference.fields.evidence import RESAMPLES, FieldEvidence, is_field_task
from idealobs.inference.lumpy.evidence import LumpyChains
from idealobs.inference.parameters.lattice import FIRST_AXIS, Integrals, improved, integrate, nodes
from idealobs.inference.parameters.normal_scores import NormalScores, few_sources
from idealobs.models._core.parts import priors_in, with_values
from idealobs.models._core.random_streams import case_stream
from idealobs.models._core.threads import in_threads
from idealobs.models.objects.base import Lumps
from idealobs.models.scene import is_lumpy
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import Imaging
from idealobs.models.task import Task

PROBES = (16, 128, 1024)
CASES_AT_ONCE = 64
KEPT_VALUES = 2**26  # in the engines that are kept for later cases
RUNS = 16  # of draws in a chain, each at one draw of the parameters

type Node = tuple[tuple[float, ...], int]  # normal scores, and a number of probes


def is_parameter_task(task: Task, system: System | None) -> bool:
    if not (system and few_sources(task, system)):
        return False
    given = _at(task, system, lambda prior: prior.typical)
    if _only_signal(task, system):
        searches = is_lumpy(*given) and (given[0].known_signal or given[1].noise_law().gaussian)
        return searches or is_field_task(*given)
    if not (is_field_task(*given) and given[1].noise_law().gaussian):
        return False
    if getattr(given[1], "typical", None) is None:
        return True
    # This noise is set by the mean data at typical values, so the parameters must not move those.
    one, other = (_mean_data(*_at(task, system, lambda p, k=k: p.draws[k])) for k in (0, 1))
    return np.allclose(one, other, rtol=1e-9, atol=0)


def _at(task: Task, system: System, value: Any) -> tuple[Task, System]:
    numbers = {prior: value(prior) for prior in priors_in((task, system))}
    return (given := task.with_values(numbers)), given.bind(with_values(system, numbers))


def _only_signal(task: Task, system: System) -> bool:
    return bool(task.signal) and not (task.h0.uncertain or system.uncertain)


def _mean_data(task: Task, system: Any) -> np.ndarray:
    return system.structure(Imaging).forward(system.typical)


class ParameterQuadrature(Engine):
    """Integrates over one or two uncertain numbers, for images of any size.

    The evidences at given values come from `FieldEvidence` or `LumpyChains`, at nodes that each
    case refines where its posterior lies. The error covers the interpolation between the nodes and
    their own errors, and `effort` is their number. It is infinite if the data put a parameter more
    than 8 SDs out in its prior.

    Posterior draws have the parameters too. Each chain holds 16 independent draws of those, for a
    run of objects each.

    Parameters
    ----------
    task
        Gaussian fields, or a lumpy background with priors on its signal alone. The priors of the
        task and the system must come from at most two independent, continuous variables.
    system
        A linear operator with Gaussian noise. If only the signal is uncertain, any system that
        those two engines take.
    """

    tolerance = FieldEvidence.tolerance

    def __init__(self, task: Task, system: System) -> None:
        super().__init__(task, system)
        if not is_parameter_task(self.task, self.system):
            raise ValueError(
                "this needs one or two independent, continuous priors: on Gaussian fields and a "
                "linear operator with Gaussian noise, or on a spot in fields or lumps"
            )
        self.scores = NormalScores(self.task, self.system)
        typical = _at(self.task, self.system, lambda prior: prior.typical)[0]
        self._kind = LumpyChains if typical.h0.structure(Lumps) else FieldEvidence
        images = 16 + 2 * (0 if typical.spots is None else len(typical.spots))
        kept = max(KEPT_VALUES // (images * prod(self.system.shape)), 1)
        self._at_node = lru_cache(min(kept, 4096))(self._given)

    def _given(self, scores: tuple[float, ...]) -> Any:
        return self._kind(*_at(self.task, self.system, self.scores(scores)[1].get))

    def solve(self, y: np.ndarray, tolerance: float, seed: int) -> Solution:
        groups = np.split(y, range(CASES_AT_ONCE, len(y), CASES_AT_ONCE))
        rows = [row[1:] for some in groups for row in self._settle(some, tolerance, seed)]
        log_ratio, error, effort, chances = map(np.array, zip(*rows, strict=True))

        def draw(cases: range, asked: Request) -> Draws:
            found = [self._settle(y[k, None], tolerance, seed)[0][0] for k in cases]
            return by_case([*map(partial(self._draws, asked), y[cases], found)])

        return Solution({"log_ratio": log_ratio, "error": error, "effort": effort}, draw, chances)

    def _settle(self, y: np.ndarray, tolerance: float, seed: int) -> list[Any]:
        """For each case: its integrals, log ratio, error, effort and signals' chances."""
        known: list[dict[Node, Any]] = [{} for _ in y]
        lattices = {case: ([FIRST_AXIS] * len(self.scores.names), 0) for case in range(len(y))}
        rows: list[Any] = [None] * len(y)
        while lattices:
            wanted = {k: [(u, PROBES[p]) for u in nodes(axes)] for k, (axes, p) in lattices.items()}
            self._evaluate(y, wanted, known, tolerance / 2, seed)
            for case, own in wanted.items():
                (axes, probes), at_nodes = lattices.pop(case), map(known[case].get, own)
                log_z, errors, chances = map(np.array, zip(*at_nodes, strict=True))
                found = integrate(axes, log_z[..., 0].T)
                better, error = improved(axes, found, tolerance / 2)
                moved = np.einsum("hn,nhr->hr", found.weights, log_z[..., 1:] - log_z[..., :1])
                random = 1.15 * np.std(moved[1] - moved[0], ddof=1)
                error += random + abs(found.weights[1]) @ errors
                chances = np.maximum(found.weights[1] @ chances, 0)
                log_ratio, effort = np.diff(found.log_z)[0], len(known[case])
                rows[case] = found, log_ratio, error, effort, chances / chances.sum()
                if better:
                    lattices[case] = better, probes
                elif random > tolerance / 2 and probes + 1 < len(PROBES):
                    lattices[case] = axes, probes + 1
        return rows

    def _evaluate(
        self, y: np.ndarray, wanted: dict[int, list[Node]], known: list[Any], aim: float, seed: int
    ) -> None:
        """Adds to `known` what is wanted and new, with all of a node's cases in one batch."""
        missing = defaultdict(list)
        for case, own in wanted.items():
            for node in set(own) - set(known[case]):
                missing[node].append(case)

        def at_node(job: tuple[Node, Any]) -> None:
            ((_, probes), engine), cases = job, missing[job[0]]
            if _only_signal(self.task, self.system):  # the evidence for H0 is then a constant
                solution = engine.solve(y[cases], aim, seed)
                ratio, error = (solution.evidence[key] for key in ("log_ratio", "error"))
                log_z = np.multiply.outer(ratio, np.outer([0, 1], np.ones(1 + RESAMPLES)))
                chances = solution.chances
            else:
                log_z, chances = engine.log_evidences(y[cases], probes)
                error = np.zeros(len(cases))
            chances = chances if self.task.goal else np.ones((len(cases), 1))
            for case, *row in zip(cases, log_z, error, chances, strict=True):
                known[case][job[0]] = row

        for batch in batched(missing, 16):  # graphs are built in one thread
            with threadpool_limits(1):
                in_threads(at_node, [(node, self._at_node(node[0])) for node in batch])

    def _draws(self, asked: Request, y: np.ndarray, found: Integrals) -> Draws:
        rng, masses = case_stream(asked.seed, "parameters", y), found.masses[asked.hypothesis]
        lengths = [len(run) for run in np.array_split(range(asked.length), min(RUNS, asked.length))]
        runs = []
        for length in lengths * CHAINS:
            at = np.unravel_index(rng.choice(masses.size, p=masses.ravel()), masses.shape)
            pairs = zip(found.points, at, strict=True)
            scores = tuple(u[k] + (u[1] - u[0]) * rng.uniform(-0.5, 0.5) for u, k in pairs)
            wanted = Posterior(-(-length // CHAINS), {}, asked.hypothesis, int(rng.integers(2**32)))
            drawn = self._given(scores)(y, 1.0, posterior=wanted)["posterior"].data_vars
            run = {k: v.values.reshape(-1, *v.shape[3:])[:length] for k, v in drawn.items()}
            runs.append(run | {k: np.full(length, v) for k, v in self.scores(scores)[0].items()})
        return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
