"""Runs and sweeps of scans: d′ for each system, observer and site."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from idealobs.models._core.parts import Memo, described, has_own_code
from idealobs.models.scan.scan import Scanner
from idealobs.models.xray.dose import BODY_PHANTOM_CM
from idealobs.studies.results import stamp
from idealobs.studies.runner import Runner
from idealobs.studies.scan.matching import matches_to_best
from idealobs.studies.scan.population import leading_observer, site_roc, site_table, trial_of
from idealobs.studies.scan.variations import Variations
from idealobs.studies.scan.work import Trial, rate_sites
from idealobs.studies.study import Study

OWN_SHARE = 0.5  # of a run's work: the rest is its curves


def run_scans(study: Study, on: Runner) -> xr.DataTree:
    """`detectability`, its `error` and its `method` along (result, site), with the sites' places
    and patients. The groups `curves`, `match` and `map` are those of the leading observer."""
    (root,) = _rated([study], on.part(0, OWN_SHARE))
    observer = leading_observer(study.observers)
    own = {
        system: site_roc(root, root["detectability"].values[k], root["error"].values[k])
        for k, (system, name) in enumerate(study.pairs)
        if name == observer
    }
    best = max(own, key=lambda name: own[name].detectability)
    variations = Variations(study, observer, own, on.part(OWN_SHARE, OWN_SHARE))
    groups = {"curves": variations.curves(), "match": matches_to_best(variations, best)}
    groups["map"] = variations.map(best)
    on.progress(1)
    return _tree(root, study, groups)


def sweep_scans(
    studies: Sequence[Study | str], axes: dict[str, list[float]], on: Runner
) -> xr.DataTree:
    """`run_scans`'s variables with a dimension for each axis. A point that cannot be run has NaN,
    and its reason in `refused`. So has a site that a point lacks."""
    possible = [study for study in studies if isinstance(study, Study)]
    rated, shape = _rated(possible, on), tuple(map(len, axes.values()))
    points = [k for k, study in enumerate(studies) if isinstance(study, Study)]
    root, most = rated[0].copy(), max(point.sizes["site"] for point in rated)
    if taken := axes.keys() & {*root.variables, *root.dims, "section"}:
        raise ValueError(
            f"the results already use the name {taken.pop()!r}; give the number another"
        )
    arrays = {}
    for name, first in root.data_vars.items():
        if name == "sees":
            continue
        sizes = [most if dim == "site" else size for dim, size in first.sizes.items()]
        text = first.dtype.kind in "OU"
        values = np.full((len(studies), *sizes), "" if text else np.nan, object if text else float)
        for k, point in zip(points, rated, strict=True):
            corner: Any = (k, *map(slice, point[name].shape))
            values[corner] = point[name].values[()]
        array = xr.DataArray(values.reshape(*shape, *sizes), dims=(*axes, *first.dims))
        arrays[name] = array.astype(str if text else float).transpose(
            "result", ..., missing_dims="ignore"
        )
    refused = np.reshape([study if isinstance(study, str) else "" for study in studies], shape)
    root = root.drop_dims("site").assign(arrays).assign(refused=(tuple(axes), refused))
    return _tree(root.assign_coords(axes), possible[0], {})


def _rated(studies: Sequence[Study], on: Runner) -> list[xr.Dataset]:
    """Studies of one task are rated together, and a trial that they share is made once."""
    order = sorted(range(len(studies)), key=lambda k: (id(studies[k].task), studies[k].seed))
    done: dict[int, xr.Dataset] = {}
    for _, same in groupby(order, lambda k: (id(studies[k].task), studies[k].seed)):
        numbers = list(same)
        memo: Memo = {}
        trials: dict[Any, Trial] = {}
        keys = {}
        for k in numbers:
            for pair in sorted(studies[k].pairs):
                trial = trial_of(studies[k], *pair)
                keys[k, pair] = (k, pair) if has_own_code(trial[:2]) else described(trial[:], memo)
                trials.setdefault(keys[k, pair], trial)
        first, rows = studies[numbers[0]], {key: row for row, key in enumerate(trials)}
        share = on.part(len(done) / len(studies), (len(done) + len(numbers)) / len(studies))
        rated = rate_sites(first.scanned, list(trials.values()), first.seed, share)  # type: ignore[arg-type]
        for k in numbers:
            own = [rows[keys[k, pair]] for pair in studies[k].pairs]
            done[k] = _dataset(studies[k], *(array[own] for array in rated))
    return [done[k] for k in range(len(studies))]


def _dataset(study: Study, d: np.ndarray, error: np.ndarray, method: np.ndarray) -> xr.Dataset:
    systems, observers = zip(*study.pairs, strict=True)
    spent = _doses(study).groupby("protocol")[["mas", "ctdi_vol_mgy"]].sum(skipna=False)
    by_site = {"detectability": d, "error": error, "method": method}
    by_result = {
        "sees": [study.chosen[name].sees for name in observers],
        "tolerance": [trial_of(study, *pair).tolerance for pair in study.pairs],
        **{f"total_{name}": spent[name][list(systems)].to_numpy() for name in spent},
    }
    return (
        site_table(study)
        .assign(
            {name: (("result", "site"), values) for name, values in by_site.items()}
            | {name: ("result", values) for name, values in by_result.items()}
        )
        .assign_coords(system=("result", list(systems)), observer=("result", list(observers)))
    )


def _phantom_cm(study: Study) -> int:
    return study.dose.phantom if study.dose else BODY_PHANTOM_CM


def _doses(study: Study) -> pd.DataFrame:
    return pd.DataFrame(
        {"protocol": name, "number": number} | row
        for name, system in study.imaging.items()
        for number, row in enumerate(system.structure(Scanner).costs(_phantom_cm(study)), 1)  # type: ignore[union-attr]
    )


def _tree(root: xr.Dataset, study: Study, groups: dict[str, xr.Dataset | None]) -> xr.DataTree:
    doses = {name: ("exposure", values.tolist()) for name, values in _doses(study).items()}
    population: Any = study.task.background.source()
    groups = {
        "/": root.assign_attrs(stamp(study)),
        "dose": xr.Dataset(doses, attrs={"phantom_cm": _phantom_cm(study)}),
        "population": population.rename_dims(slice="section"),
        **groups,
    }
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group})
