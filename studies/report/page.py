"""Puts the report together."""

import json
from importlib.resources import files

import matplotlib as mpl
import pandas as pd
import tomlkit
import xarray as xr
from jinja2 import Environment, StrictUndefined

from idealobs.observers.consistency import consistency_checks
from idealobs.studies.files.study_file import build_study
from idealobs.studies.report import figures, image_figures, tables
from idealobs.studies.report.meaning import notes
from idealobs.studies.summary import observer_differences
from idealobs.studies.verdict import ranking_observer, verdict


def render_report(results: xr.DataTree, summary: pd.DataFrame, pairs: pd.DataFrame) -> str:
    stated, resolved = (json.loads(results.attrs[key]) for key in ("study", "resolved_study"))
    study = build_study(resolved, results.attrs["name"])
    data, observer = results.to_dataset(), ranking_observer(summary)
    checks: list[xr.Dataset] = []
    with mpl.rc_context(figures.STYLE):
        pictures = [*figures.rating_pictures(data, summary["auc"].to_numpy())]
        if study.task.h0.space.field_of_view:
            checks = [
                consistency_checks(ratings[0], data["truth"].values)
                for ratings in data["log_lr"].values
            ]
            pictures += image_figures.example_pictures(study)
            pictures += image_figures.channel_pictures(study)
            pictures += image_figures.check_pictures(results, checks)
        else:
            source = (
                results["population"].to_dataset() if "population" in results.children else None
            )
            pictures += figures.spectrum_pictures(study)
            pictures += figures.population_pictures(study, source)
    compared = tables.differences_table(pairs)
    if len(study.systems) == 1:
        compared = tables.differences_table(
            observer_differences(results, next(iter(study.systems)), observer), summary
        )
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string(template).render(
        study=study,
        attrs=results.attrs,
        verdict=verdict(summary, pairs),
        summary=tables.short_table(summary),
        observer=observer,
        differences=compared,
        notes=notes(study),
        pictures=pictures,
        diagnostics=tables.diagnostics_table(summary),
        checks=tables.checks_table(summary, checks),
        warnings=tables.cautions(summary),
        stated=tomlkit.dumps(stated),
        resolved=tomlkit.dumps(resolved),
    )
