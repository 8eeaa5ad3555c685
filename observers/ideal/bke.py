"""The observer that is told each case's true background: a bound that no real one reaches."""

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax

from idealobs.inference.known_background import has_known_background, known_background
from idealobs.observers.base import BACKGROUND, Need, Observer, Reading, Scorer
from idealobs.observers.scores import scores, with_chances
from idealobs.observers.sources import Simulation

LIKELIHOOD = Need.of_model(
    "a known signal and a likelihood without hidden variables, or a spot and a linear system",
    has_known_background,
)


class Bke(Observer):
    """Knows each case's background exactly. It is a ceiling that no real observer reaches."""

    needs, sees, exact, method = (LIKELIHOOD,), BACKGROUND, True, "closed form"

    def fit(self, source: Simulation) -> Scorer:
        ratios = known_background(source.task, source.system)

        def score(cases: Reading) -> xr.Dataset:
            each = ratios(cases.data, cases.background)
            result = scores(logsumexp(each, 1) - np.log(each.shape[1]), np.zeros(len(each)))
            return with_chances(result, softmax(each, 1)) if each.shape[1] > 1 else result

        return score
