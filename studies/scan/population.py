"""A scan study's sites as a table, and the trials that it asks for."""

from typing import Any

import numpy as np
import xarray as xr

from idealobs.observers.scan.detectability import TOLERANCE
from idealobs.observers.statistics.site_roc import SiteRoc, pooled_detectability
from idealobs.studies.scan.work import Trial
from idealobs.studies.study import Study

SIZE_CLASSES = 3


def site_table(study: Study) -> xr.Dataset:
    """Patients and slices count from 1. Sites of one `group` are not independent: a group is a
    patient, or with one patient a slice or a drawn place. Stated places are no sample."""
    whole: Any = study.scanned
    slices = [whole.slices[site.slice] for site in whole.sites]
    x, y = np.transpose([site.at_mm for site in whole.sites])
    patient, number = [one.patient + 1 for one in slices], [s.slice + 1 for s in whole.sites]
    drawn = not getattr(study.task.signal, "at_mm", None)
    samples = {"patients": patient, "slices": number, "places": range(len(x)) if drawn else [0]}
    sampled = next((name for name, labels in samples.items() if len(set(labels)) > 1), "")
    columns = {
        "patient": patient,
        "slice": number,
        "x_mm": x,
        "y_mm": y,
        "water_equivalent_mm": [one.water_equivalent_mm for one in slices],
        "weight": [site.weight for site in whole.sites],
        "group": samples.get(sampled, np.zeros(len(x))),
    }
    table = {name: ("site", np.array(values, float)) for name, values in columns.items()}
    return xr.Dataset(table).assign(sampled=sampled)


def site_roc(sites: xr.Dataset, d: np.ndarray, error: np.ndarray) -> SiteRoc:
    return SiteRoc(d, error, sites["weight"].values, sites["group"].values)


def by_size(sites: xr.Dataset, d: np.ndarray) -> list[float]:
    """d′ of the smallest third of the slices, the middle third and the largest, by water-equivalent
    diameter. Fewer than three slices are a class each."""
    slices, weight = sites["slice"].values, sites["weight"].values
    ranked = list(dict.fromkeys(slices[np.argsort(sites["water_equivalent_mm"].values)]))
    classes = (np.isin(slices, own) for own in np.array_split(ranked, SIZE_CLASSES) if len(own))
    return [pooled_detectability(d[own], weight[own]) for own in classes]


def trial_of(study: Study, system: str, observer: str) -> Trial:
    return Trial(study.imaging[system], study.observer_for(observer), study.tolerance or TOLERANCE)


def leading_observer(observers: Any) -> str:
    """The one by which scanners are ranked."""
    return "ideal" if "ideal" in (names := list(observers)) else names[0]
