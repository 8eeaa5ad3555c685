"""Per-component Laplace: the ratio of evidences under mixture priors, for many cases at once.

    Λ(y) = Σ_c π_c E_u[Z_c(u)] / Σ_c π_c Z_c(0),    Z_c(u) = ∫ N(x; μ_c + u·v, Σ_c) p(y | x) dx

Every case first gets one shared expansion of its likelihood (`shared_fit`). A case whose error is
over the tolerance then has each component fitted separately, and the components that carry its
error are integrated by ever higher rules (`terms`). All this uses the system's quick likelihood
(`shortcut`), and a case for which that is not good enough is done again with the full one.
"""

from functools import partial

import numpy as np
import xarray as xr
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from idealobs.inference.batches import map_batches
from idealobs.inference.component_draws import draw_components
from idealobs.inference.graph import log_likelihood
from idealobs.inference.prior import Prior
from idealobs.inference.results import Posterior, batch_tree
from idealobs.inference.shared_fit import envelope, peaks, shared_fit
from idealobs.inference.shortcut import mismatch, shortcut
from idealobs.inference.terms import Terms
from idealobs.models.components import Components
from idealobs.models.signals import WithSignal
from idealobs.models.systems import System
from idealobs.models.task import Task

TOLERANCE = 0.01
MAX_VARIABLES = 8
MAX_EFFORT = 40
SHORTCUT_SHARE = 0.02  # of the tolerance
TERMS_AT_ONCE = 20_000


def component_laplace(
    task: Task,
    system: System,
    y: ArrayLike,
    tolerance: float = TOLERANCE,
    posterior: Posterior | None = None,
) -> xr.DataTree:
    """The group `evidence` holds each case's `log_ratio`, its `error` and the `effort` it took.

    Effort 0 is the shared expansion, 1 the separate fits, and each round of refinement adds one.
    For a task with a goal, the group `signal` has the posterior of the signal's amplitude.
    """
    populations = _populations(task)
    if not system.unimodal:
        raise ValueError("per-component Laplace needs a system that declares itself `unimodal`")
    if not tolerance > 0:
        raise ValueError(f"the tolerance must be positive, not {tolerance}")
    system = task.bind(system)
    y, likelihood, broad = system.checked(y), log_likelihood(system), envelope(populations)
    quick, allowance = shortcut(system, populations), SHORTCUT_SHARE * tolerance
    priors = [Prior.of(parts) for parts in populations]
    log_ratio, error, centre, places = map_batches(partial(shared_fit, quick, priors, broad), y)
    effort = np.zeros(len(y), np.int8)
    line = task.signal.line(task.variables) if task.goal and task.signal else None
    chances = line and np.empty((len(y), len(line.grid)))
    step = max(1, TERMS_AT_ONCE // max(len(parts.means) for parts in populations))

    def fit_separately(likelihood: Partial, marked: np.ndarray) -> None:
        hard = np.flatnonzero(marked)
        for start in range(0, len(hard), step):
            some = hard[start : start + step]
            h0, h1 = (Terms(likelihood, parts, y[some], centre[some]) for parts in populations)
            error[some], effort[some] = _refine([h0, h1], tolerance - allowance)
            log_ratio[some] = h1.log_evidence() - h0.log_evidence()
            places[some] = np.stack([h0.modes(), h1.modes()], 1)
            if line and chances is not None:
                chances[some] = line.binned(*h1.amplitude_posterior(), len(some))

    fit_separately(quick, (error > tolerance - allowance) | bool(line))
    if quick is not likelihood:
        error += (gap := mismatch(likelihood, quick, places, y))
        if (strayed := ~(np.isfinite(error) & (gap <= allowance))).any():
            centre[strayed] = map_batches(partial(peaks, likelihood, broad), y[strayed])
            fit_separately(likelihood, strayed)

    def draw(cases: range, count: int) -> np.ndarray:
        assert posterior is not None
        terms = Terms(likelihood, populations[posterior.hypothesis], y[cases], centre[cases])
        _refine([terms], tolerance)
        return draw_components(terms, count, posterior.seed)

    evidence = {"log_ratio": log_ratio, "error": error, "effort": effort}
    return batch_tree(evidence, task, posterior, draw, chances)


def likelihood_peaks(task: Task, system: System, y: np.ndarray) -> np.ndarray:
    """The maximum-likelihood object of each case. A broad normal decides what the data cannot."""
    return map_batches(partial(peaks, log_likelihood(system), envelope(_populations(task))), y)


def _populations(task: Task) -> list[Components]:
    h0, h1 = (population.components() for population in task.populations)
    if task.goal and isinstance(task.h1, WithSignal):
        h1 = task.h1.components(merged=False)
    if not (h0 and h1) or len(task.variables) > MAX_VARIABLES:
        raise ValueError(
            f"per-component Laplace needs normal components in at most {MAX_VARIABLES} variables"
        )
    return [h0, h1]


def _refine(hypotheses: list[Terms], tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Each case's error once it is within the tolerance or can fall no further, and its effort."""
    effort = np.ones(len(hypotheses[0].y), np.int8)
    while True:
        error = np.sum([terms.error() for terms in hypotheses], 0)
        over = (error > tolerance) & (effort < MAX_EFFORT)
        changed = np.any([terms.improve(over, tolerance / 2) for terms in hypotheses], 0)
        if not changed.any():
            return error, effort
        effort += changed
