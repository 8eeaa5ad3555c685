"""The plug-in observer: estimate the object, then treat the estimate as if it were exact."""

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax

from idealobs.inference.mixture.density import population_density
from idealobs.inference.mixture.evidence import likelihood_peaks
from idealobs.models.objects.components import Components
from idealobs.models.systems.base import System
from idealobs.models.task import Task
from idealobs.observers.base import Need, Observer, Scorer
from idealobs.observers.ideal.methods import FEW_VARIABLES
from idealobs.observers.needs import COMPONENTS, MONOTONE, NO_AGENTS
from idealobs.observers.scores import scores, with_chances
from idealobs.observers.sources import Simulation

CASES_AT_ONCE = 2048
LINE = Need.of_model("a signal along a line", lambda task, _: task.line)


class PlugIn(Observer):
    """Estimates the object by maximum likelihood, and then treats that estimate as exact."""

    needs = COMPONENTS, FEW_VARIABLES, LINE, NO_AGENTS, MONOTONE
    method = "maximum likelihood"

    def fit(self, source: Simulation) -> Scorer:
        return lambda cases: plug_in(source.task, source.system, cases.data)


def plug_in(task: Task, system: System, y: np.ndarray) -> xr.Dataset:
    """The intrinsic ratio, and the signal's posterior, at the peak of each case's likelihood."""
    parts, line = task.h0.structure(Components), task.line
    if not (parts and line):
        raise ValueError("the plug-in observer needs normal components and a signal along a line")
    x, density, support = (
        likelihood_peaks(task, system, y),
        population_density(task.h0),
        task.signal_support(),
    )
    x[:, parts.bounded] = np.maximum(x[:, parts.bounded], parts.lower)
    terms = np.concatenate(
        [
            density((some[:, None] - support).reshape(-1, x.shape[1]))[0].reshape(len(some), -1)
            for some in np.array_split(x, len(x) // CASES_AT_ONCE + 1)
        ]
    )
    terms = np.maximum(terms, -1e6) + np.log(line.chances() + 1e-300)
    log_lr = logsumexp(terms, 1) - density(x)[0]
    return with_chances(scores(log_lr, np.full(len(x), np.nan)), softmax(terms, 1))
