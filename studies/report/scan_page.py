"""Puts a scan study's report together."""

import json
from typing import Any

import matplotlib as mpl
import pandas as pd
import tomlkit

from idealobs.studies.report import design_figures, design_tables, plots, scan_figures, scan_tables
from idealobs.studies.report.figures import Picture
from idealobs.studies.report.meaning import omitted_table
from idealobs.studies.report.rendering import rendered
from idealobs.studies.report.scan_pictures import scan_pictures
from idealobs.studies.scan.findings import ScanFindings
from idealobs.studies.study import Study


def render_scan_report(findings: ScanFindings, study: Study | None) -> str:
    """For a sweep, `study` is its first point. Without it, the slices are not shown."""
    results, summary = findings.results, findings.summary
    stated, population = json.loads(results.attrs["study"]), findings.group("population")
    with mpl.rc_context(plots.STYLE):
        if summary.attrs["swept"]:
            leading = [*scan_figures.scan_sweep_pictures(findings)]
        else:
            leading = [scan_figures.leading_picture(findings)]
        pictures = _pictures(findings, study, stated["signal"]["diameter_mm"])
    return rendered(
        "scan.html",
        attrs=results.attrs,
        verdict=findings.verdict,
        first=summary.iloc[0].to_dict(),
        swept=summary.attrs["swept"],
        observer=findings.observer,
        warnings=findings.cautions + design_tables.design_cautions(findings),
        leading=leading,
        pictures=pictures,
        search=design_tables.search_table(findings.group("search")),
        summary=scan_tables.result_table(summary),
        match=scan_tables.equal_dose_table(findings),
        texture=scan_tables.texture_table(findings),
        ratios=scan_tables.ratio_table(findings.pairs),
        dose=scan_tables.dose_table(results["dose"].to_dataset(inherit=False)),  # type: ignore[call-arg]
        patients=scan_tables.patient_table(population),  # type: ignore[arg-type]
        population=results["population"],
        omitted=omitted_table(study) if study else pd.DataFrame(),
        notes=json.loads(results.attrs["observer_notes"]),
        diagnostics=scan_tables.diagnostics_table(summary),
        stated=tomlkit.dumps(stated),
    )


def _pictures(findings: ScanFindings, study: Study | None, diameter_mm: float) -> list[Picture]:
    pictures: list[Any] = []
    if search := findings.group("search"):
        trials = search.rename(trial_detectability="trial_auc")
        pictures.append(design_figures.search_picture(trials, f"{findings.observer} d′"))
    if study:
        pictures += scan_pictures(study)
    if mapped := findings.group("map"):
        whole = study.scanned if study else None
        pictures.append(scan_figures.map_picture(mapped, whole, findings.observer))
    if curves := findings.group("curves"):
        pictures.append(scan_figures.curve_picture(findings, curves, diameter_mm))
    return pictures
