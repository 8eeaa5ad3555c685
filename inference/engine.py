"""What every engine shares: how it is called, and the `DataTree` that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from idealobs.inference.known_background import has_known_background, known_background
from idealobs.inference.mixture.density import has_density
from idealobs.models.custom.declarations import as_in_graph
from idealobs.models.systems.base import System
from idealobs.models.task import LOG_RATIO, Task

CHAINS = 4
EXPECTATION_DRAWS = 500
DRAWS_AT_ONCE = 1_000_000
BACKGROUND, SIGNAL, HYPOTHESIS = "x_background", "x_signal", "hypothesis"

type Draws = dict[str, np.ndarray]


@dataclass(frozen=True)
class Posterior:
    """What to return of pr(x | y, hypothesis), besides the evidence ratio.

    Parameters
    ----------
    draws
        The number kept for each of four chains. With 0, none are kept.
    expect
        Functions of x, by name, whose posterior means are wanted. Each takes objects along leading
        axes, and gives one number for each.
    hypothesis
        0 or 1: the class whose posterior is drawn from.
    seed
        The seed of the draws. By default it is the seed of the call.
    """

    draws: int = 0
    expect: Mapping[str, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    hypothesis: int = 0
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.hypothesis not in (0, 1):
            raise ValueError(f"the hypothesis is 0 or 1, not {self.hypothesis!r}")
        _check_whole(draws=self.draws, seed=self.seed or 0)


class Request(NamedTuple):
    """Chains of that `length`, under that hypothesis."""

    hypothesis: int
    length: int
    seed: int


class Solution(NamedTuple):
    """An engine's answer for some cases.

    `evidence` has a `log_ratio` and an `error` for each case, and any other columns.
    `draw(cases, request)` gives arrays (chain, draw, case, ...) by name: `x`, and whatever else the
    engine knows of each draw. `chances` is the signal's posterior under H1, over the task's
    `signal_support`, and `history` is a chain's for the first case.
    """

    evidence: Mapping[str, np.ndarray]
    draw: Callable[[range, Request], Draws]
    chances: np.ndarray | None = None
    history: xr.Dataset | None = None


class Engine(ABC):
    """A way to find the ratio of evidences, p(y | H1) / p(y | H0), for many cases.

    Making one does the work that all cases share, and raises a `ValueError` if the engine does not
    suit the task and system. Calling it scores cases. A new engine has a default `tolerance`, and
    the method `solve`.

    Parameters
    ----------
    task
        The two populations.
    system
        The system that images them.
    """

    tolerance: ClassVar[float]

    def __init__(self, task: Task, system: System) -> None:
        self.task, self.system = as_in_graph(task, system)

    @classmethod
    def ready(cls, task: Task, system: System) -> "Engine":
        """An engine for them. One that is small may be kept from an earlier call."""
        return cls(task, system)

    @abstractmethod
    def solve(self, y: np.ndarray, tolerance: float, seed: int) -> Solution:
        """For checked cases. A case's answer must not depend on the others."""

    def __call__(
        self,
        y: ArrayLike,
        tolerance: float | None = None,
        seed: int = 0,
        posterior: Posterior | None = None,
    ) -> xr.DataTree:
        """The group `evidence` has each case's `log_ratio` and its `error`.

        For a task with a goal, the group `signal` has each possible signal's posterior `chance`.
        The group `posterior` has draws of `x`. Where objects have no ratio of their own, as images
        have not, it also has the `log_ratio` of y if each draw's background were known. The group
        `expectations` has posterior means, each with its Monte Carlo error.

        Parameters
        ----------
        y
            The measurements of one case, or of many along a first axis.
        tolerance
            The error in a log ratio below which work on a case stops. By default, the engine's own.
        seed
            The seed of any random numbers.
        posterior
            The draws and expectations that are wanted. By default there are none.
        """
        if not (tolerance := self.tolerance if tolerance is None else tolerance) > 0:
            raise ValueError(f"the tolerance must be positive, not {tolerance}")
        _check_whole(seed=seed)
        solution = self.solve(y := self.system.checked(y), tolerance, seed)
        tree = evidence_tree(solution.evidence, solution.history)
        if self.task.goal and solution.chances is not None:
            chances = {"chance": (("case", "candidate"), solution.chances)}
            tree["signal"] = xr.Dataset(chances, {"case": range(len(y))})
        if posterior is not None:
            wanted = replace(posterior, seed=seed) if posterior.seed is None else posterior
            tree.update(xr.DataTree.from_dict(self._posterior(y, solution, wanted)).children)
        return tree

    def _posterior(self, y: np.ndarray, solution: Solution, wanted: Posterior) -> dict[str, Any]:
        request = Request(wanted.hypothesis, wanted.draws or EXPECTATION_DRAWS, wanted.seed or 0)
        pixels = int(np.prod(self.task.h0.space.field_of_view or 1))
        step, cases = max(1, DRAWS_AT_ONCE // (CHAINS * request.length * pixels)), range(len(y))
        kept, means, groups = [], [], {}
        for some in (cases[start : start + step] for start in cases[::step]):
            draws = solution.draw(some, request)
            if wanted.expect:
                means.append(_expectations({k: f(draws["x"]) for k, f in wanted.expect.items()}))
            if wanted.draws:
                backgrounds = draws.pop(BACKGROUND, None) if request.hypothesis else draws["x"]
                if LOG_RATIO not in draws and backgrounds is not None and self._known_background:
                    draws[LOG_RATIO] = self._log_ratios(y[some], backgrounds)
                kept.append(draws)
        if kept:
            joined = {name: np.concatenate([part[name] for part in kept], 2) for name in kept[0]}
            groups["posterior"] = self._labelled(joined, request.hypothesis)
        if means:
            groups["expectations"] = xr.concat(means, "case").assign_coords(case=cases)
        return groups

    @cached_property
    def _known_background(self) -> Callable[..., np.ndarray] | None:
        needed = has_known_background(self.task, self.system) and not has_density(self.task.h1)
        return known_background(self.task, self.system) if needed else None

    def _log_ratios(self, y: np.ndarray, backgrounds: np.ndarray) -> np.ndarray:
        assert self._known_background
        cases = np.tile(np.arange(len(y)), CHAINS * backgrounds.shape[1])
        each = self._known_background(y[cases], backgrounds.reshape(-1, *backgrounds.shape[3:]))
        return (logsumexp(each, 1) - np.log(each.shape[1])).reshape(backgrounds.shape[:3])

    def _labelled(self, draws: Draws, hypothesis: int) -> xr.Dataset:
        """With the dimensions that the task's own model has."""
        with pm.Model(model=None) as model:
            dims = {"x": self.task.populations[hypothesis].space.dims("x", ())}
        labels = {dim: list(model.coords[dim]) for dim in dims["x"]}
        if SIGNAL in draws:
            dims[SIGNAL] = (f"{SIGNAL}_quantity",)
            labels[dims[SIGNAL][0]] = list(self.task.signal_variables)
        leading = dict(zip(("chain", "draw", "case"), map(range, draws["x"].shape), strict=False))
        for name, values in draws.items():
            dims.setdefault(name, tuple(f"{name}_dim_{k}" for k in range(values.ndim - 3)))
        variables = {name: ((*leading, *dims[name]), values) for name, values in draws.items()}
        return xr.Dataset(variables, leading | labels, {HYPOTHESIS: hypothesis})


def evidence_tree(
    evidence: Mapping[str, np.ndarray], history: xr.Dataset | None = None
) -> xr.DataTree:
    columns = {name: ("case", values) for name, values in evidence.items()}
    groups = {"evidence": xr.Dataset(columns, {"case": np.arange(len(evidence[LOG_RATIO]))})}
    return xr.DataTree.from_dict(groups if history is None else groups | {"history": history})


def evidence_columns(h0: np.ndarray, h1: np.ndarray, **others: np.ndarray) -> dict[str, np.ndarray]:
    """From the two log evidences. A case that neither class can produce has a log ratio of 0."""
    possible = (h0 > -np.inf) | (h1 > -np.inf)
    log_ratio = np.subtract(h1, h0, out=np.zeros(len(h0)), where=possible)
    return {LOG_RATIO: log_ratio, **others, "log_density": np.logaddexp(h0, h1) - np.log(2)}


def by_case(draws: list[Draws]) -> Draws:
    """From each case's draws, in rows, to arrays (chain, draw, case, ...)."""
    rows = {name: np.stack([one[name] for one in draws], 1) for name in draws[0]}
    return {name: values.reshape(CHAINS, -1, *values.shape[1:]) for name, values in rows.items()}


def _check_whole(**numbers: Any) -> None:
    for name, number in numbers.items():
        if not isinstance(number, Integral) or int(number) < 0:
            raise ValueError(f"{name} must be a whole number, 0 or more, not {number!r}")


def _expectations(values: dict[str, np.ndarray]) -> xr.Dataset:
    from arviz_stats import mcse

    draws = xr.Dataset({name: (("chain", "draw", "case"), v) for name, v in values.items()})
    errors = mcse(draws).rename({name: f"{name}_error" for name in values})
    return xr.merge([draws.mean(("chain", "draw")), errors])
