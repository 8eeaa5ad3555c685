"""Puts the report together."""

import json
from importlib.resources import files

import matplotlib as mpl
import pandas as pd
import tomlkit
import xarray as xr
from jinja2 import Environment, StrictUndefined

from idealobs.studies.files.study_file import build_study
from idealobs.studies.report import figures, tables
from idealobs.studies.report.meaning import notes
from idealobs.studies.verdict import ranking_observer, verdict


def render_report(results: xr.DataTree, summary: pd.DataFrame, pairs: pd.DataFrame) -> str:
    stated, resolved = (json.loads(results.attrs[key]) for key in ("study", "resolved_study"))
    study = build_study(resolved, results.attrs["name"])
    source = results["population"].to_dataset() if "population" in results.children else None
    with mpl.rc_context(figures.STYLE):
        pictures = [
            *figures.rating_pictures(results.to_dataset(), summary["auc"].to_numpy()),
            *figures.spectrum_pictures(study),
            *figures.population_pictures(study, source),
        ]
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string(template).render(
        study=study,
        attrs=results.attrs,
        verdict=verdict(summary, pairs),
        summary=tables.short_table(summary),
        observer=ranking_observer(summary),
        differences=tables.differences_table(pairs),
        notes=notes(study),
        pictures=pictures,
        diagnostics=tables.diagnostics_table(summary),
        tolerance=summary["tolerance"].max(),
        warnings=tables.tolerance_notes(summary),
        stated=tomlkit.dumps(stated),
        resolved=tomlkit.dumps(resolved),
    )
