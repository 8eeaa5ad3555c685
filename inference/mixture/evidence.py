"""Per-component Laplace: the ratio of evidences under mixture priors, for many cases at once.

    Λ(y) = Σ_c π_c E_u[Z_c(u)] / Σ_c π_c Z_c(0),    Z_c(u) = ∫ N(x; μ_c + u·v, Σ_c) p(y | x) dx

With up to three plain counts, nearly every case is answered by an `atlas` of shared solutions. Any
other first gets one expansion of its likelihood for all components (`shared_fit`). If its error is
over the tolerance, or it may have a second solution (`folds`), each component is then fitted
separately, and the components that carry its error are integrated by ever higher rules (`Terms`).
All this uses the system's quick likelihood (`shortcut`), and a case for which that is not good
enough is done again with the full one. What is still in doubt goes to the general engine.
"""

from functools import cache, cached_property, lru_cache, partial
from threading import Lock
from typing import ClassVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from idealobs.inference._jax.batches import map_batches
from idealobs.inference._jax.compile import log_likelihood
from idealobs.inference.engine import (
    Draws,
    Engine,
    Posterior,
    Request,
    Solution,
    evidence_columns,
)
from idealobs.inference.importance.evidence import CorrectedLaplace
from idealobs.inference.mixture.atlas import Atlas
from idealobs.inference.mixture.cells import CellSolver
from idealobs.inference.mixture.folds import Folds
from idealobs.inference.mixture.layout import BOXES, Layout, simulated_layout
from idealobs.inference.mixture.node_values import NodeSolver
from idealobs.inference.mixture.prior import Prior
from idealobs.inference.mixture.shortcut import mismatch, shortcut
from idealobs.inference.mixture.singly import SolvedSingly
from idealobs.inference.mixture.taylor_pass import envelope, peaks, shared_fit
from idealobs.models._core.recent import for_same_objects
from idealobs.models._core.threads import one_blas_thread
from idealobs.models.measuring import POISSON, Measurer
from idealobs.models.objects.components import Components
from idealobs.models.signals.base import AlongLine
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import Monotone
from idealobs.models.task import Task

TOLERANCE = 0.01
MAX_VARIABLES = 8
NEAR_FOLD = -40.0  # with more log mass beyond one, solutions lie where no shortcut was fitted
MAX_CHARTED = 64  # components
ATLASES = 4  # are kept, one for each tolerance


def component_laplace(
    task: Task,
    system: System,
    y: ArrayLike,
    tolerance: float = TOLERANCE,
    posterior: Posterior | None = None,
) -> xr.DataTree:
    """`ComponentLaplace` in one call. What the cases share is kept for the next call.

    Parameters
    ----------
    task
        Mixtures of normals in at most 8 variables, with any signal along a line.
    system
        A linear or spectral system.
    y
        The measurements of one case, or of many along a first axis.
    tolerance
        The error in a log ratio below which work on a case stops.
    posterior
        The draws and expectations that are wanted.
    """
    return ComponentLaplace.ready(task, system)(y, tolerance, posterior=posterior)


def likelihood_peaks(task: Task, system: System, y: np.ndarray) -> np.ndarray:
    """The maximum-likelihood object of each case. A broad normal decides what the data cannot."""
    return map_batches(partial(peaks, log_likelihood(system), envelope(_populations(task))), y)


class ComponentLaplace(Engine):
    """A Laplace fit for each component of a mixture, refined until it is within the tolerance.

    The group `evidence` also has `log_density`, the log of a case's chance in an even blend of the
    two classes, and says whether the case was `interpolated` between exact solutions. If it was
    not, it has an `effort`: 0 is the shared expansion, 1 the separate fits, and each round of
    refinement adds one.

    Parameters
    ----------
    task
        Mixtures of normals in at most 8 variables, with any signal along a line.
    system
        A linear or spectral system.
    """

    tolerance = TOLERANCE
    interpolates: ClassVar[bool] = True

    def __init__(self, task: Task, system: System) -> None:
        super().__init__(task, system)
        self.populations = _populations(self.task)
        if (monotone := self.system.structure(Monotone)) is None:
            raise ValueError("per-component Laplace needs a linear or spectral system")
        self.ceiling = monotone.ceiling
        self.broad, self.priors = envelope(self.populations), [*map(Prior.of, self.populations)]
        self.measurer = Measurer(self.task, self.system)
        signals = self.measurer.mean_and_sd
        with one_blas_thread():
            self.folds = [Folds(signals, parts, self.broad) for parts in self.populations]
            self.hidden = np.array([folds.hidden_from_one_fit for folds in self.folds])
        self.full = self.quick = log_likelihood(self.system)
        if self.hidden.max() < NEAR_FOLD:
            self.quick = shortcut(monotone, self.populations)
        self.line = task.line if task.goal else None
        # A goal needs each case's whole posterior, and only for plain counts is a table cheap.
        self.charted = (
            self.interpolates
            and self.system.shape[0] in BOXES
            and all(len(p.means) <= MAX_CHARTED for p in self.populations)
            and self.measurer.law is POISSON
            and not task.goal
            and all(np.isfinite(p.amplitude.support).all() for p in self.populations if p.amplitude)
        )
        self._atlases, self._lock = lru_cache(ATLASES)(self._new_atlas), Lock()

    @classmethod
    def ready(cls, task: Task, system: System) -> Engine:
        return _engines(cls)(task, system)

    def solve(self, y: np.ndarray, tolerance: float, seed: int) -> Solution:
        def singly(some: np.ndarray) -> SolvedSingly:
            return SolvedSingly(self, some, tolerance, seed)  # type: ignore[arg-type]

        def draws(some: range, asked: Request) -> Draws:
            return singly(y[some]).draws(asked)

        with one_blas_thread():
            found = self.atlas(tolerance)(y) if self.charted else np.full((3, len(y)), np.inf)
        known, effort, chances = found[2] <= tolerance, np.zeros(len(y), np.int8), None
        if len(rest := np.flatnonzero(~known)):
            distinct, copies = y[rest], np.arange(len(rest))
            if self.charted:  # few counts recur
                distinct, copies = np.unique(distinct, axis=0, return_inverse=True)
            with one_blas_thread():
                cases = singly(distinct)
            found[:, rest] = np.c_[cases.log_z, cases.error][copies].T
            effort[rest], chances = cases.effort[copies], cases.chances
        evidence = evidence_columns(*found[:2], error=found[2], effort=effort, interpolated=known)
        return Solution(evidence, draws, chances)

    def atlas(self, tolerance: float) -> Atlas:
        with self._lock:
            return self._atlases(tolerance)

    def _new_atlas(self, tolerance: float) -> Atlas:
        hidden = np.array([logsumexp(folds.hidden) for folds in self.folds])
        solver = CellSolver(
            self._layout,
            tolerance,
            [NodeSolver(self.quick, parts) for parts in self.populations],
            lambda y: map_batches(partial(shared_fit, self.quick, self.priors, self.broad), y)[1:3],
            lambda y: hidden + self.ceiling(y)[:, None],
            partial(mismatch, self.full, self.quick),
        )
        return Atlas(solver)

    @cached_property
    def _layout(self) -> Layout:
        return simulated_layout(self.populations, self.measurer)

    @cached_property
    def general(self) -> CorrectedLaplace:
        return CorrectedLaplace(self.task, self.system)


class CaseByCase(ComponentLaplace):
    """Solves every case by itself, which is quicker for a few thousand cases of an easy study."""

    interpolates = False


_engines = cache(for_same_objects)  # for each class


def _populations(task: Task) -> list[Components]:
    h0, h1 = (population.structure(Components) for population in task.populations)
    if task.goal and (shifted := task.h1.structure(AlongLine)):
        h1 = shifted.with_amplitude()
    if not (h0 and h1) or len(task.variables) > MAX_VARIABLES:
        raise ValueError(
            f"per-component Laplace needs normal components in at most {MAX_VARIABLES} variables"
        )
    return [h0, h1]
