"""A study's output folder, in which neither earlier results nor finished work are lost."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from idealobs.models._core.parts import is_ours
from idealobs.studies.files.best import write_best
from idealobs.studies.files.results import (
    RESULTS,
    open_results,
    read_results,
    write_results,
    write_summary,
)
from idealobs.studies.files.study_file import StudyFile, stored_study
from idealobs.studies.fingerprints import unreadable_parts
from idealobs.studies.results import run_study
from idealobs.studies.runner import runner
from idealobs.studies.scan.findings import findings_of
from idealobs.studies.scan.summary import site_rows
from idealobs.studies.search import Search
from idealobs.studies.study import Study
from idealobs.studies.summary import of_scans
from idealobs.studies.sweep import Sweep
from idealobs.studies.training import keep_trained
from idealobs.studies.verdict import Findings

SUMMARY, SITES, REPORT, BEST = "summary.csv", "sites.csv", "report.html", "best.toml"
PAGE = "idealobs.studies.report.page:render_report"
SCAN_PAGE = "idealobs.studies.report.scan_page:render_scan_report"
UNFINISHED, LOCK = ".unfinished", ".lock"
OTHER = "a different study, or of another version of the software"
ADVICE = "choose another folder, or replace it with --overwrite"

log = logging.getLogger("idealobs")


class Outcome(NamedTuple):
    folder: Path
    findings: Findings
    reused: bool


def run_into(
    job: Study | Sweep | Search,
    folder: Path | str | None = None,
    overwrite: bool = False,
    client: Any = None,
) -> Outcome:
    """Write `results.nc`, `summary.csv`, `report.html`, a scan's `sites.csv` and a search's
    `best.toml`, unless the folder already has them.

    Chunks are saved as they finish, so the same call carries on after any interruption. Nothing is
    replaced until all the outputs are complete. A job that cannot be shown to be the one that made
    the folder's results is computed again; if those differ, they are kept in `earlier-N`.

    Parameters
    ----------
    job
        What to run.
    folder
        Where the outputs go; by default, a folder in `results` that is named after the study.
    overwrite
        Whether another study's results there may be replaced.
    client
        A Dask `Client` whose workers rate the cases, or a `Runner`. By default, this process does.
    """
    study = job if isinstance(job, Study) else job.first
    study.check()
    fingerprint, certain = job.fingerprint, _settled_by_fingerprint(job)
    folder = Path(folder or Path("results") / f"{study.name}-{fingerprint[:12]}")
    outputs = [
        SUMMARY,
        *[SITES] * bool(study.scanned),
        REPORT,
        *[BEST] * isinstance(job, Search),
        RESULTS,
    ]
    finished = partial(_finished, folder, fingerprint, outputs, overwrite, certain)
    if finished() and all((folder / name).exists() for name in outputs):
        return Outcome(folder, findings_of(read_results(folder)), True)

    with _locked(folder):
        reused, work = finished(), folder / UNFINISHED  # again, now that no other run can change it
        if computed := not reused:
            results = _compute(job, fingerprint, work, client)
            if not (certain or overwrite) and (folder / RESULTS).exists():
                reused = _confirm_or_set_aside(results, folder)
        else:
            results = read_results(folder)
        if isinstance(job, Search):
            study = job.comparison(results["search"]["best"].to_series().to_dict())
        if study.auc_se and not study.scanned:
            study = study.of_size(results.sizes["case"] // 2)
        outputs = [name for name in outputs if not (reused and (folder / name).exists())]
        _write(findings := findings_of(results), study, folder, outputs)
        if computed:
            keep_trained(work, folder)
            (work / fingerprint).unlink()
            shutil.rmtree(work, ignore_errors=True)
    return Outcome(folder, findings, reused)


def _settled_by_fingerprint(job: Study | Sweep | Search) -> bool:
    """A search's own `build` function may do anything at the points that were not looked at."""
    if isinstance(job, Sweep):
        studies = [study for study in job.studies if isinstance(study, Study)]
    else:
        studies = [job if isinstance(job, Study) else job.first]
    if parts := next(filter(None, map(unreadable_parts, studies)), None):
        log.warning(
            "Your Python code in %s cannot be shown to be unchanged from run to run, so each run "
            "computes it from the start.",
            ", ".join(parts[:3]),
        )
        return False
    if isinstance(job, Search) and type(getattr(job.build, "__self__", None)) is not StudyFile:
        return False
    return is_ours(type(job))


def _compute(job: Study | Sweep | Search, fingerprint: str, work: Path, client: Any) -> Any:
    _claim(work, fingerprint)
    run = partial(run_study, job) if isinstance(job, Study) else job.run
    try:
        return run(replace(runner(client), saved=work))
    except ValueError:  # the study itself is at fault, so it must not hold the folder
        if not any(work.glob("*.npz")):
            shutil.rmtree(work)
        raise


def _confirm_or_set_aside(results: Any, folder: Path) -> bool:
    """Whether the folder has these very results. If not, its outputs are copied to a new folder."""
    with suppress(ValueError):
        earlier = read_results(folder)
        if earlier.attrs["fingerprint"] == results.attrs["fingerprint"] and earlier.equals(results):
            return True
    aside = next(path for k in count(1) if not (path := folder / f"earlier-{k}").exists())
    aside.mkdir()
    for name in RESULTS, SUMMARY, SITES, REPORT, BEST:
        with suppress(FileNotFoundError):
            shutil.copy2(folder / name, aside)
    log.warning("These results differ from the folder's earlier ones, which are now in %s.", aside)
    return False


def redraw(folder: Path | str) -> Findings:
    """Write `report.html` and `summary.csv` again, from `results.nc` alone. It runs no user's
    code."""
    findings = findings_of(read_results(folder := Path(folder)))
    folder = folder if folder.is_dir() else folder.parent
    sites = [SITES] * of_scans(findings.results)
    with _locked(folder):
        _write(findings, stored_study(findings.results), folder, [SUMMARY, *sites, REPORT])
    return findings


def _write(findings: Findings, study: Any, folder: Path, outputs: list[str]) -> None:
    render: Any = resolve_name(SCAN_PAGE if of_scans(findings.results) else PAGE)
    writers: dict[str, Callable[[Path], object]] = {
        RESULTS: lambda path: write_results(findings.results, path),
        SUMMARY: lambda path: write_summary(findings.summary, path),
        SITES: lambda path: write_summary(site_rows(findings.results), path),
        REPORT: lambda path: path.write_text(render(findings, study), "utf-8"),
        BEST: lambda path: write_best(study, path),
    }
    drafts = {name: folder / f".{name}.part" for name in outputs}
    try:
        for name, draft in drafts.items():
            writers[name](draft)
        for name, draft in drafts.items():
            draft.replace(folder / name)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system releases the lock when its process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / LOCK, blocking=False):
            try:
                yield
            finally:
                with suppress(OSError):  # FileLock notices a file that was removed under it
                    (folder / LOCK).unlink()
    except Timeout:
        raise ValueError(
            f"another run is writing to {folder}; wait for it, or choose another folder"
        ) from None
    finally:
        with suppress(OSError):
            folder.rmdir()  # only if it is still empty


def _claim(work: Path, fingerprint: str) -> None:
    """An empty file, named for the fingerprint, says whose the chunks are."""
    if not (work / fingerprint).exists():
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        (work / fingerprint).touch()


def _finished(
    folder: Path, fingerprint: str, outputs: list[str], overwrite: bool, certain: bool
) -> bool:
    """Whether the folder is known to have these results. It is an error if it has any others."""
    if folder.is_file():
        raise ValueError(f"{folder} is a file, not a folder")
    claims = [path.name for path in folder.glob(f"{UNFINISHED}/*") if not path.suffix]
    if overwrite or fingerprint in claims:
        return False
    present = [name for name in outputs if (folder / name).exists()]
    if claims and not (present and certain) and any(folder.glob(f"{UNFINISHED}/*.npz")):
        raise ValueError(f"{folder} holds an unfinished run of {OTHER}; {ADVICE}")
    if not present:
        return False
    if RESULTS not in present:
        raise ValueError(f"{folder} already has a {present[0]} of unknown origin; {ADVICE}")
    try:
        with open_results(folder / RESULTS) as results:
            found = results.attrs.get("fingerprint")
    except ValueError as error:
        raise ValueError(f"{folder} has a {RESULTS} that cannot be read; {ADVICE}") from error
    if found != fingerprint:
        raise ValueError(f"{folder} holds the results of {OTHER}; {ADVICE}")
    return certain
