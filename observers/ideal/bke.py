"""The observer that is told each case's true background: a bound that no real one reaches."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax

from idealobs.inference.known_background import has_known_background, known_background
from idealobs.inference.scan.results import Detectabilities
from idealobs.models.patients.slices import LesionSite
from idealobs.models.scan.scan import Scan
from idealobs.observers.base import BACKGROUND, ByMethods, Method, Need, Reading, Scorer
from idealobs.observers.scan.detectability import ideal_detectability
from idealobs.observers.scan.methods import BKE_ON_SCANS
from idealobs.observers.scores import scores, with_chances
from idealobs.observers.sources import Simulation

LIKELIHOOD = Need.of_model(
    "a known signal and a likelihood without hidden variables, or a spot and a linear system",
    has_known_background,
)


class Bke(ByMethods):
    """Knows each case's background exactly. It is a ceiling that no real observer reaches."""

    sees, exact = BACKGROUND, True

    @property
    def methods(self) -> tuple[Method, ...]:
        return BKE_ON_SCANS, Method("closed form", (LIKELIHOOD,), self._closed_form)

    def at_sites(
        self, scan: Scan, sites: Sequence[LesionSite], tolerance: float, seed: int
    ) -> Detectabilities:
        return ideal_detectability(scan.with_texture(0), sites, tolerance)

    def _closed_form(self, source: Simulation) -> Scorer:
        ratios = known_background(source.task, source.system)

        def score(cases: Reading) -> xr.Dataset:
            each = ratios(cases.data, cases.background)
            result = scores(logsumexp(each, 1) - np.log(each.shape[1]), np.zeros(len(each)))
            return with_chances(result, softmax(each, 1)) if each.shape[1] > 1 else result

        return score
