"""A study's output folder, in which earlier results are never lost by accident."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from idealobs.studies.files.best import write_best
from idealobs.studies.files.results import (
    RESULTS,
    open_results,
    read_results,
    write_results,
    write_summary,
)
from idealobs.studies.results import run_study
from idealobs.studies.runner import Progress, silent
from idealobs.studies.search import Search
from idealobs.studies.study import Study
from idealobs.studies.sweep import Sweep
from idealobs.studies.verdict import Findings

SUMMARY, REPORT, BEST = "summary.csv", "report.html", "best.toml"
OUTPUTS = (SUMMARY, REPORT, BEST, RESULTS)


class Outcome(NamedTuple):
    folder: Path
    findings: Findings
    reused: bool


def run_into(
    job: Study | Sweep | Search,
    folder: Path | str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Outcome:
    """Write `results.nc`, `summary.csv`, `report.html` and a search's `best.toml`, unless the
    folder already has them.

    Nothing is replaced until all are complete, so a run that fails changes nothing.
    """
    from idealobs.studies.report.page import render_report

    study = job if isinstance(job, Study) else job.first
    study.check()
    folder = Path(folder or Path("results") / f"{study.name}-{job.fingerprint[:12]}")
    outputs = [name for name in OUTPUTS if name != BEST or isinstance(job, Search)]
    reused = not overwrite and _holds(folder, job.fingerprint, outputs)
    wanted = [name for name in outputs if not (reused and (folder / name).exists())]
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".unfinished-", dir=folder if wanted else None) as scratch:
        run = partial(run_study, job) if isinstance(job, Study) else job.run
        results = read_results(folder) if reused else run(progress)
        if isinstance(job, Search):
            study = job.comparison(results["search"]["best"].to_series().to_dict())
        findings = Findings(results)
        writers: dict[str, Callable[[Path], object]] = {
            RESULTS: lambda path: write_results(results, path),
            SUMMARY: lambda path: write_summary(findings.summary, path),
            REPORT: lambda path: path.write_text(render_report(findings, study), "utf-8"),
            BEST: lambda path: write_best(study, path, folder),
        }
        for name in wanted:
            writers[name](Path(scratch, name))
        if not overwrite:
            _holds(folder, job.fingerprint, outputs)  # another run may have finished here meanwhile
        for name in wanted:
            Path(scratch, name).replace(folder / name)
    return Outcome(folder, findings, reused)


def _holds(folder: Path, wanted: str, outputs: list[str]) -> bool:
    """Whether the folder has the results with that fingerprint. It is an error if it has any
    others."""
    if folder.is_file():
        raise ValueError(f"{folder} is a file, not a folder")
    present = [name for name in outputs if (folder / name).exists()]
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
    if fingerprint != wanted:
        raise ValueError(f"{folder} holds the results of a different study; {advice}")
    return True
