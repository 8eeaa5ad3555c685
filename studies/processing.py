"""What processing does to the information: each observer before and after it, on the same cases.

Processing cannot add information. So the fall in the best observer's AUC is what was lost, and what
still lies between the best and the linear observers is there, but out of their reach.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from idealobs.models.processing.system import before_processing
from idealobs.models.systems.base import System
from idealobs.observers.base import DATA
from idealobs.observers.catalogue import observer_class
from idealobs.observers.statistics.estimate import Estimate
from idealobs.studies.areas import Area, Comparison

BEFORE = "{}, unprocessed"


def with_raw_systems(systems: Mapping[str, System]) -> dict[str, System]:
    """With the raw system before each processed one, unless it is among them already."""
    found: dict[str, System] = {}
    for name, system in systems.items():
        raw = before_processing(system)
        if raw and raw not in [*systems.values(), *found.values()]:
            if BEFORE.format(name) in systems:
                raise ValueError(
                    f"the name {BEFORE.format(name)!r} is kept for {name!r}'s raw data"
                )
            found[BEFORE.format(name)] = raw
        found[name] = system
    return found


def _raw_names(stated: dict[str, Any]) -> dict[str, str]:
    tables = stated["systems"]
    return {
        name: next(other for other in tables if tables[other] == table["system"])
        for name, table in tables.items()
        if "processing" in table and table["system"] in tables.values()
    }


def _is_linear(name: str, stated: dict[str, Any]) -> bool:
    try:
        model = stated.get("observer", {}).get(name, {}).get("model", name)
        return getattr(observer_class(model), "is_linear", False)
    except ValueError:  # a user's own, which is not installed here
        return False


class Change(NamedTuple):
    """One result's AUC less another's. Each is a row of the results."""

    first: int
    second: int
    test: Estimate


class Effect(NamedTuple):
    """`each` has every observer's AUC after processing less before it. `lost` is the best
    observer's before, less the best's after, and `unreached` the latter less the best linear
    observer's. Those two need an observer that is not linear."""

    system: str
    raw: str
    each: dict[str, Change]
    lost: Change | None
    unreached: Change | None


def processing_effects(results: xr.DataTree) -> list[Effect]:
    """For each processed system of a run. A sweep has none."""
    data, stated = results.to_dataset(), json.loads(results.attrs["study"])
    if not (raws := _raw_names(stated)) or data["log_lr"].ndim > 3:
        return []
    systems, observers = data["system"].values, data["observer"].values
    areas = {int(row): Area.of(data, row) for row in np.flatnonzero(data["sees"] == DATA)}
    paired, linear = Comparison(areas), {row: _is_linear(observers[row], stated) for row in areas}

    def change(first: int | None, second: int | None) -> Change | None:
        if first is None or second is None:
            return None
        return Change(first, second, paired.difference(first, second))

    def best(system: str, straight: bool) -> int | None:
        """An exact observer is the best, whatever chance says."""
        rows = [row for row in areas if systems[row] == system and linear[row] == straight]
        return max(rows, key=lambda row: (areas[row].exact, paired.value(row)), default=None)

    effects = []
    for system, raw in raws.items():
        before, after = ({observers[k]: k for k in areas if systems[k] == s} for s in (raw, system))
        each: Any = {str(o): change(after[o], before[o]) for o in after if o in before}
        top = best(system, False)
        lost, unreached = change(best(raw, False), top), change(top, best(system, True))
        effects.append(Effect(system, raw, each, lost, unreached))
    return effects


def processing_differences(results: xr.DataTree) -> pd.DataFrame:
    """Each observer's AUC after a system's processing less before it, on the same cases.

    Parameters
    ----------
    results
        From `run_study`.
    """
    data = results.to_dataset()
    rows = [
        (
            *(effect.system, effect.raw, observer),
            *(Area.of(data, row).reported.value for row in (second, first)),
            *(test.value, test.se, *test.interval(), test.p),
        )
        for effect in processing_effects(results)
        for observer, (first, second, test) in effect.each.items()
    ]
    columns = "system raw observer before after difference se low high p"
    return pd.DataFrame(rows, columns=columns.split())
