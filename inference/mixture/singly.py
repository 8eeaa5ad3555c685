"""Cases that are solved one by one, each with as much work as its own error demands."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from jax.tree_util import Partial

from idealobs.inference._jax.batches import map_batches
from idealobs.inference.engine import (
    CHAINS,
    Draws,
    Request,
)
from idealobs.inference.mixture.draws import draw_components
from idealobs.inference.mixture.refinement import MAX_SLICED, Terms
from idealobs.inference.mixture.shortcut import mismatch
from idealobs.inference.mixture.taylor_pass import peaks, shared_fit

if TYPE_CHECKING:
    from idealobs.inference.mixture.evidence import ComponentLaplace

MAX_EFFORT = 40
SHORTCUT_SHARE = 0.02  # of the tolerance
TERMS_AT_ONCE = 20_000


class SolvedSingly:
    """Making one finds each case's two log evidences, `log_z`, and the `error` of their ratio."""

    def __init__(
        self, engine: "ComponentLaplace", y: np.ndarray, tolerance: float, seed: int
    ) -> None:
        self.engine, self.y, self.ceiling = engine, y, engine.ceiling(y)
        allowance, full, quick = SHORTCUT_SHARE * tolerance, engine.full, engine.quick
        self.tolerance, self.effort = tolerance - allowance, np.zeros(len(y), np.int8)
        self.chances = engine.line and np.empty((len(y), len(engine.line.grid)))
        first_pass = partial(shared_fit, quick, engine.priors, engine.broad)
        self.log_z, self.error, self.centre, self.places = map_batches(first_pass, y)
        unseen = engine.hidden + self.ceiling[:, None] - self.log_z
        self.error += np.exp(np.minimum(unseen, 0)).sum(1)

        self._fit_separately(quick, ~(self.error <= self.tolerance) | bool(engine.line))
        if quick is not full:
            self.error += (gap := mismatch(full, quick, self.places, y))
            if (strayed := ~(np.isfinite(self.error) & (gap <= allowance))).any():
                self.centre[strayed] = map_batches(partial(peaks, full, engine.broad), y[strayed])
                self._fit_separately(full, strayed)
        if engine.populations[0].free > MAX_SLICED and (self.error > tolerance).any():
            self._sample(np.flatnonzero(self.error > tolerance), tolerance, seed)

    def draws(self, asked: Request) -> Draws:
        cases = range(len(self.y))
        terms = self._terms(self.engine.full, asked.hypothesis, np.array(cases))
        _refine([terms], self.tolerance)
        x = np.empty((CHAINS, asked.length, len(cases), len(terms.order)))
        if (simple := terms.one_mode).any():
            x[:, :, simple] = draw_components(
                terms, np.flatnonzero(simple), asked.length, asked.seed
            )
        if not simple.all():
            x[:, :, ~simple] = self.engine.general.draws(self.y[cases][~simple], asked)["x"]
        return {"x": x}

    def _terms(self, likelihood: Partial, hypothesis: int, some: np.ndarray) -> Terms:
        parts, folds = self.engine.populations[hypothesis], self.engine.folds[hypothesis]
        cases = self.y[some], self.centre[some], self.ceiling[some]
        return Terms(likelihood, parts, *cases, folds.hidden)

    def _fit_separately(self, likelihood: Partial, marked: np.ndarray) -> None:
        hard, line = np.flatnonzero(marked), self.engine.line
        step = max(1, TERMS_AT_ONCE // max(len(parts.means) for parts in self.engine.populations))
        for start in range(0, len(hard), step):
            some = hard[start : start + step]
            both = [self._terms(likelihood, hypothesis, some) for hypothesis in (0, 1)]
            self.error[some], self.effort[some] = _refine(both, self.tolerance)
            self.log_z[some] = np.stack([terms.log_evidence() for terms in both], 1)
            self.places[some] = np.stack([terms.modes() for terms in both], 1)
            if line and self.chances is not None:
                self.chances[some] = line.binned(*both[1].amplitude_posterior(), len(some))

    def _sample(self, some: np.ndarray, tolerance: float, seed: int) -> None:
        log_z, error, _, chances = self.engine.general.evidences(self.y[some], tolerance, seed)
        better = error < self.error[some]
        some = some[better]
        self.log_z[some], self.error[some] = log_z[better], error[better]
        self.effort[some] = MAX_EFFORT
        if self.chances is not None and chances is not None:
            self.chances[some] = chances[better]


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
