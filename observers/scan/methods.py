"""The methods of `ideal` and `bke` for whole sinograms."""

from typing import Any

from idealobs.models.patients.slices import slice_sites
from idealobs.models.scan.scan import Scanner
from idealobs.observers.base import Method, Need, Scorer
from idealobs.observers.sources import Simulation

SCAN = Need.of_model(
    "a lesion in slices, and a scanner with no prior on a parameter",
    lambda task, system: slice_sites(task) and system.structure(Scanner),
)


def _ratings(source: Simulation) -> Any:
    from idealobs.observers.scan.ratings import ScanRatings

    return ScanRatings(slice_sites(source.task), source.system.structure(Scanner))  # type: ignore[arg-type]


def _ideal(source: Simulation) -> Scorer:
    ratings = _ratings(source)
    return lambda cases: ratings.ideal(cases.data)


def _known_background(source: Simulation) -> Scorer:
    ratings = _ratings(source)
    return lambda cases: ratings.known_background(cases.data, cases.background)


IDEAL_ON_SCANS = Method("template from the full solve", (SCAN,), _ideal)
BKE_ON_SCANS = Method("sum over the lesion's rays", (SCAN,), _known_background)
