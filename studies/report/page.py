"""Puts the report together."""

import json

import matplotlib as mpl
import pandas as pd
import tomlkit
import xarray as xr

from idealobs.observers.statistics.consistency import consistency_checks
from idealobs.studies.report import (
    design_figures,
    design_tables,
    figures,
    image_figures,
    lead,
    plots,
    tables,
)
from idealobs.studies.report.learning_figure import learning_pictures
from idealobs.studies.report.meaning import NO_MODEL, model_notes, notes, omitted_table
from idealobs.studies.report.population_figures import patient_pictures, population_pictures
from idealobs.studies.report.processing import processing_lines, processing_table
from idealobs.studies.report.rendering import rendered
from idealobs.studies.study import Study
from idealobs.studies.summary import observer_differences, swept
from idealobs.studies.verdict import Findings, ranking_observer


def render_report(findings: Findings, study: Study | None) -> str:
    """For a sweep, `study` is its first point. Without it, the model's own figures are left out."""
    results, summary = findings.results, findings.summary
    data, axes, observer = results.to_dataset(), swept(results), ranking_observer(summary)
    stated = json.loads(results.attrs["study"])
    checks: list[xr.Dataset] = []
    compared = pd.DataFrame()
    with mpl.rc_context(plots.STYLE):
        if axes:
            leading, pictures = [*design_figures.sweep_pictures(data, axes)], []
        else:
            leading = [lead.interval_picture(summary)]
            pictures = [*figures.rating_pictures(data, summary)]
            compared = _comparisons(findings, list(stated["systems"]), observer)
        pictures += learning_pictures(data)
        pictures += patient_pictures(study, findings)
        if search := findings.group("search"):
            pictures.insert(0, design_figures.search_picture(search, findings.measure))
        if study and study.task.h0.space.field_of_view:
            pictures += image_figures.example_pictures(study)
            pictures += image_figures.channel_pictures(study)
            if not axes:
                truth = data["truth"].values
                checks = [consistency_checks(r[0], truth) for r in data["log_lr"].values]
                pictures += image_figures.check_pictures(results, checks)
        elif study:
            pictures += figures.spectrum_pictures(study)
            pictures += population_pictures(
                study, [findings.group(k) for k in ("population", "population_h1")]
            )
        if axes:
            pictures = [p._replace(caption=f"At the first point. {p.caption}") for p in pictures]
        if refits := findings.group("refits"):
            pictures.append(design_figures.refit_picture(data, refits))
    return rendered(
        "report.html",
        study=stated | {"name": results.attrs["name"]},
        attrs=results.attrs,
        verdict=findings.verdict,
        swept=axes,
        leading=leading,
        match=lead.dose_to_match(findings),
        matched=findings.group("match"),
        omitted=omitted_table(study) if study else pd.DataFrame(),
        summary=tables.short_table(summary),
        search=design_tables.search_table(findings.group("search")),
        dose=design_tables.dose_table(findings.group("dose")),
        refits=design_tables.refit_table(findings),
        processing=processing_table(results),
        processing_lines=processing_lines(results),
        observer=observer,
        differences=compared,
        notes=notes(stated, findings, study)
        + (model_notes(study, findings) if study else [NO_MODEL]),
        pictures=pictures,
        diagnostics=tables.diagnostics_table(summary),
        checks=tables.checks_table(summary, checks),
        warnings=tables.cautions(summary) + design_tables.design_cautions(findings),
        stated=tomlkit.dumps(stated),
        resolved=tomlkit.dumps(json.loads(results.attrs["resolved_study"])),
    )


def _comparisons(findings: Findings, systems: list[str], observer: str) -> pd.DataFrame:
    if len(systems) != 1:
        return tables.differences_table(findings.pairs)
    pairs = observer_differences(findings.results, systems[0], observer)
    return tables.differences_table(pairs, findings.summary)
