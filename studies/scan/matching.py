"""The dose at which one scanner has another's d′ in a population."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr

from idealobs.observers.statistics.site_roc import SiteRoc
from idealobs.studies.matching import FINE, ROUGH, Match, dose_root
from idealobs.studies.runner import Runner
from idealobs.studies.scan.population import leading_observer, site_roc, site_table, trial_of
from idealobs.studies.scan.variations import Variations
from idealobs.studies.scan.work import rate_sites
from idealobs.studies.study import Study


def matching_scan_dose(study: Study, system: str, target: str, on: Runner) -> Match:
    whole: Any = study.scanned
    sites, observer = site_table(study), leading_observer(study.observers)

    def roc(name: str, factor: float) -> SiteRoc:
        trial = trial_of(study, name, observer)
        trial = trial._replace(system=trial.system.at_dose(factor))
        d, error, _ = rate_sites(whole, [trial], study.seed, on)
        return site_roc(sites, d[0], error[0])

    return _match(roc(target, 1), partial(roc, system), FINE)


def matches_to_best(variations: Variations, best: str) -> xr.Dataset | None:
    """For each other scanner: `factor`, `low` and `high`."""

    def roc(name: str, factor: float) -> SiteRoc:
        return variations.own[name] if factor == 1 else variations.rocs([(name, "dose", factor)])[0]

    others = [name for name in variations.own if name != best]
    found = [_match(variations.own[best], partial(roc, name), ROUGH) for name in others]
    columns = zip(Match._fields, np.transpose(found), strict=False)
    matched = {name: ("matched", values) for name, values in columns}
    return xr.Dataset(matched, {"matched": others}, {"best": best}) or None


def _match(goal: SiteRoc, at_dose: Callable[[float], SiteRoc], within: float) -> Match:
    lead = cache(lambda log_factor: at_dose(float(np.exp(log_factor))).log_ratio_to(goal))
    root, slope, last = dose_root(lambda log_factor: lead(log_factor).value, within)
    reach = min(np.ptp(lead(last).interval()) / 2 / slope, 50)
    return Match(*map(float, np.exp(root + reach * np.array([0, -1, 1]))))
