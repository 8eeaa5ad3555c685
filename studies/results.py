"""A study's results: the ratings, and what is needed to read them."""

import json
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from idealobs.models.processing.system import before_processing
from idealobs.models.space import QUANTITIES
from idealobs.observers.catalogue import fitting_method
from idealobs.observers.statistics.cramer_rao import cramer_rao
from idealobs.studies.doses import dose_table
from idealobs.studies.matching import matches_to_best
from idealobs.studies.precision import to_precision
from idealobs.studies.refits import Watched, exact_rows, refit_aucs
from idealobs.studies.runner import Runner, runner
from idealobs.studies.study import Study

FORMAT_VERSION = 1
CHAINS = ["chain_result", "point"]


def run_study(study: Study, client: Any = None) -> xr.DataTree:
    """Every observer's `log_lr` and `error` along (result, reader, case), and the `truth`.

    A result is one system and observer: `results.to_dataset().sel(system="80+120")`. A reader is
    one repeat of a random method. A study of scans has `detectability` and `error` along (result,
    site) instead.

    Parameters
    ----------
    study
        What to run.
    client
        A Dask `Client` whose workers rate the cases, or a `Runner`. By default, this process does.
    """
    study.check()
    if study.scanned:
        from idealobs.studies.scan.results import run_scans

        return run_scans(study, runner(client))
    on, own = runner(client), 1 / (1 + study.task.refit_count)
    asked = study

    def rate(cases: int, on: Runner) -> xr.Dataset:
        return on.rate(asked.of_size(cases), asked.pairs)

    if study.auc_se:
        ratings = to_precision(study.auc_se, study.most_cases(), rate, on.part(0, own))
        study = study.of_size(ratings.sizes["case"] // 2)
    else:
        ratings = on.part(0, own).rate(study, study.pairs)
    root = stamped(with_bounds(study, ratings).drop_dims(CHAINS, errors="ignore"), study)
    groups = {
        "/": root.assign_attrs(fingerprint=asked.fingerprint) if asked.auc_se else root,
        "match": matches_to_best(study, ratings, on.part(own, own)),
        "history": ratings.drop_dims(["result", "reader", "case"]).drop_attrs(),
        **descriptions(study),
        "refits": refit_aucs([Watched(study, exact_rows(study))], on.part(own, 1)),
    }
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group})


def descriptions(study: Study) -> dict[str, xr.Dataset]:
    groups = {
        "population": study.task.background.source(),
        "population_h1": study.task.h1.source(),
        "dose": dose_table(study),
    }
    return {name: group for name, group in groups.items() if group}


def with_bounds(study: Study, ratings: xr.Dataset) -> xr.Dataset:
    """Adds the Cramér-Rao bound of each result's system, if the objects have one."""
    names = ratings["system"].values
    if study.task.h0.space.kind != QUANTITIES or not any(names):
        return ratings.assign(cramer_rao_sd=("result", np.full(len(names), np.nan)))
    bounds = {name: cramer_rao(study.task, study.imaging[name]) for name in set(names) - {""}}
    target = next(iter(bounds.values())).attrs["target"]
    sd = [bounds[name].sel(quantity=target).item() if name else np.nan for name in names]
    return ratings.assign(cramer_rao_sd=("result", sd, {"of": target}))


def observer_notes(study: Study) -> list[str]:
    """What the report says of the observers, so that it needs none of their code."""
    lines = [f"The observer “{name}” {own.about}" for name, own in study.chosen.items()]
    for system, name in study.pairs:
        method = None
        if not study.scanned:
            method = fitting_method(study.chosen[name], study.task, study.imaging.get(system))
        notes = study.chosen[name].note, method and method.note
        lines += [f"Here “{name}” {note}" for note in notes if note]
    return list(dict.fromkeys(lines + [own.account() for own in study.task.finite]))


def stamp(study: Study) -> dict[str, Any]:
    """The attributes that say what made some results."""
    raw = (before_processing(system) or system for system in study.imaging.values())
    return {
        "format_version": FORMAT_VERSION,
        "idealobs_version": version("idealobs"),
        "name": study.name,
        "has_ideal": int(all(fitting_method("ideal", study.task, s) for s in raw)),
        "fingerprint": study.fingerprint,
        "observer_notes": json.dumps(observer_notes(study)),
        "study": json.dumps(study.statement()),
        "resolved_study": json.dumps(study.statement(resolved=True)),
    }


def stamped(ratings: xr.Dataset, study: Study) -> xr.Dataset:
    truth = np.repeat(np.array([0, 1], np.int8), study.cases)
    return ratings.assign(truth=("case", truth)).assign_attrs(stamp(study))
