"""A study's output folder, in which earlier results are never lost by accident."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd

from idealobs.studies.files.results import (
    RESULTS,
    open_results,
    read_results,
    write_results,
    write_summary,
)
from idealobs.studies.runner import run_study
from idealobs.studies.study import Study
from idealobs.studies.summary import differences, summarise
from idealobs.studies.verdict import ranking_observer, verdict

SUMMARY, REPORT = "summary.csv", "report.html"
OUTPUTS = (SUMMARY, REPORT, RESULTS)


class Outcome(NamedTuple):
    folder: Path
    summary: pd.DataFrame
    verdict: str
    reused: bool


def run_into(
    study: Study,
    folder: Path | str | None = None,
    overwrite: bool = False,
    progress: Callable[[float], object] = lambda done: None,
) -> Outcome:
    """Write `results.nc`, `summary.csv` and `report.html`, unless the folder already has them.

    Nothing is replaced until all three are complete, so a run that fails changes nothing.
    """
    from idealobs.studies.report.page import render_report

    folder = Path(folder or Path("results") / f"{study.name}-{study.fingerprint[:12]}")
    reused = not overwrite and _holds(folder, study)
    wanted = [name for name in OUTPUTS if not (reused and (folder / name).exists())]
    if not reused:
        study.check_methods()
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".unfinished-", dir=folder if wanted else None) as scratch:
        results = read_results(folder) if reused else run_study(study, progress)
        summary = summarise(results)
        pairs = differences(results, ranking_observer(summary))
        writers: dict[str, Callable[[Path], object]] = {
            RESULTS: lambda path: write_results(results, path),
            SUMMARY: lambda path: write_summary(summary, path),
            REPORT: lambda path: path.write_text(render_report(results, summary, pairs), "utf-8"),
        }
        for name in wanted:
            writers[name](Path(scratch, name))
        if not overwrite:
            _holds(folder, study)  # another run may have finished here meanwhile
        for name in wanted:
            Path(scratch, name).replace(folder / name)
    return Outcome(folder, summary, verdict(summary, pairs), reused)


def _holds(folder: Path, study: Study) -> bool:
    """Whether the folder has this study's results. It is an error if it has any others."""
    if folder.is_file():
        raise ValueError(f"{folder} is a file, not a folder")
    present = [name for name in OUTPUTS if (folder / name).exists()]
    if not present:
        return False
    advice = "choose another folder, or replace it with --overwrite"
    if RESULTS not in present:
        raise ValueError(f"{folder} already has a {present[0]} of unknown origin; {advice}")
    try:
        with open_results(folder / RESULTS) as results:
            fingerprint = results.attrs.get("fingerprint")
    except ValueError as error:
        raise ValueError(f"{folder} has a {RESULTS} that cannot be read; {advice}") from error
    if fingerprint != study.fingerprint:
        raise ValueError(f"{folder} holds the results of a different study; {advice}")
    return True
