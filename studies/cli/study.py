"""The commands that take a study."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from idealobs.studies.builtin import STUDIES, find_study
from idealobs.studies.builtin.own_patients import with_dicom
from idealobs.studies.cli.stack_sets import ran_stacks
from idealobs.studies.cli.terminal import note, plain_errors, print_table, progress_bar
from idealobs.studies.cli.workers import dask_client

StudyArgument = Annotated[
    str, typer.Argument(metavar="STUDY", help=f"A study file, or one of: {', '.join(STUDIES)}.")
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where to write.", show_default="results/NAME-FINGERPRINT"),
]
Cases = Annotated[int | None, typer.Option(help="Cases in each class.")]
AucSe = Annotated[
    float | None, typer.Option(help="Run until every AUC has this standard error, up to --cases.")
]
Seed = Annotated[int | None, typer.Option(help="The seed of the simulation.")]
Workers = Annotated[
    int | None, typer.Option(min=1, max=1024, help="Start so many Dask workers here.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask cluster.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace results in DIR.")]


def run(
    source: StudyArgument,
    out: Out = None,
    cases: Cases = None,
    auc_se: AucSe = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Compare a study's systems, or sweep it. Writes report.html, summary.csv and results.nc."""
    with plain_errors():
        unused = {"cases": cases, "auc_se": auc_se, "seed": seed, "workers": workers}
        if ran_stacks(source, out, overwrite, scheduler=scheduler, **unused):
            return
    with _runner(workers, scheduler) as on:
        from idealobs.studies import StudyFile, run_into

        outcome = run_into(
            StudyFile(source, cases=cases, auc_se=auc_se, seed=seed).job(), out, overwrite, on
        )
    _show(*outcome)


def optimize(
    source: StudyArgument,
    out: Out = None,
    cases: Cases = None,
    auc_se: AucSe = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    worst_size: Annotated[
        bool, typer.Option("--worst-size", help="For scans: serve the worst patient size.")
    ] = False,
) -> None:
    """Find the best system for the ideal observer. Writes best.toml, and what `run` writes."""
    with _runner(workers, scheduler) as on:
        from idealobs.studies import StudyFile, run_into

        outcome = run_into(
            StudyFile(source, cases=cases, auc_se=auc_se, seed=seed).search(worst_size),
            out,
            overwrite,
            on,
        )
    _show(*outcome)


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A finished run's folder.")],
) -> None:
    """Draw report.html and summary.csv again, from results.nc."""
    from idealobs.studies.files.folder import redraw

    with plain_errors():
        findings = redraw(folder)
    _show(folder if folder.is_dir() else folder.parent, findings, False)


@contextmanager
def _runner(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    """It connects before the heavy imports, so that a wrong address fails at once."""
    try:
        with plain_errors(), dask_client(workers, scheduler) as client, progress_bar() as progress:
            from idealobs.studies.runner import Runner

            yield Runner(client, progress=progress)
    except KeyboardInterrupt:
        note("Stopped. The same command carries on from any chunks that were saved.")
        raise


def _show(folder: Path, findings: Any, reused: bool) -> None:
    from idealobs.studies.files.folder import REPORT
    from idealobs.studies.report import design_tables, lead, processing, scan_tables, tables
    from idealobs.studies.summary import of_scans

    print_table(design_tables.search_table(findings.group("search")))
    if of_scans(findings.results):
        print_table(scan_tables.result_table(findings.summary))
        print_table(scan_tables.equal_dose_table(findings))
        note(*findings.cautions)
        lines = []
    else:
        print_table(tables.short_table(findings.summary))
        print_table(lead.dose_to_match(findings))
        print_table(processing.processing_table(findings.results))
        note(*tables.cautions(findings.summary))
        lines = processing.processing_lines(findings.results)
    note(*design_tables.design_cautions(findings))
    typer.echo("\n".join([findings.verdict, *lines]))
    note(f"{'These results were already there. ' * reused}Report: {folder / REPORT}")


def match(
    source: StudyArgument,
    to: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The system to match.", show_default="the first"),
    ] = None,
    cases: Cases = None,
    seed: Seed = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Find the dose at which each other system has the ideal AUC of one of them."""
    from idealobs.studies.files.study_file import StudyFile
    from idealobs.studies.matching import matching_dose
    from idealobs.studies.report.design_tables import match_table

    with plain_errors(), dask_client(workers, scheduler) as client:
        study = StudyFile(source, cases=cases, seed=seed).study()
        if len(study.systems) < 2:
            raise ValueError(f"{source}: matching needs a study with at least two systems")
        to = to or next(iter(study.systems))
        matches = {
            name: matching_dose(study, name, to, client) for name in study.systems if name != to
        }
    print_table(match_table(matches, to))


def score(
    source: StudyArgument,
    data: Annotated[
        Path, typer.Argument(help="A table with a row for each case, or an .npy file.")
    ],
    system: Annotated[str | None, typer.Option(help="Needed if the study has several.")] = None,
    observer: Annotated[
        str | None, typer.Option(help="By name.", show_default="ideal, or else learned")
    ] = None,
    trained: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A run, whose learned observer to use.")
    ] = None,
    intrinsic: Annotated[
        bool, typer.Option("--intrinsic", help="DATA holds objects, in named columns.")
    ] = False,
) -> None:
    """Print each case's log likelihood ratio and its error, as CSV."""
    from idealobs.studies.files.cases import score_file
    from idealobs.studies.files.study_file import read_study
    from idealobs.studies.files.table import write_numbers

    with plain_errors(), progress_bar(after=10) as progress:
        study = read_study(source)
        usual = "ideal" if study.has_ideal and not trained else "learned"
        name = observer or ("intrinsic" if intrinsic else usual)
        scores = score_file(study, data, name, system, intrinsic, progress, trained)
    with plain_errors():
        if "estimate" in scores:
            parts = scores["estimate"].T
            names = ["estimate"] if len(parts) == 1 else ["row", "column"]
            scores = scores.drop_dims("number").assign(dict(zip(names, parts, strict=True)))
        write_numbers(scores.to_dataframe(), sys.stdout)
    if over := int((scores["error"] > scores.attrs["tolerance"]).sum()):
        typer.echo(f"{over} case(s) have an error above {scores.attrs['tolerance']:g}.", err=True)


def new(
    name: Annotated[str, typer.Argument(help=f"One of: {', '.join(STUDIES)}.")],
    dicom: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Take the patients from these CT scans.")
    ] = None,
) -> None:
    """Print a built-in study, with comments, to start your own from."""
    with plain_errors():
        text = (STUDIES.get(name) or find_study(name)).read_text("utf-8")
        typer.echo(with_dicom(text, dicom) if dicom else text, nl=False)


def fit(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The JSON file to write.")],
    source: Annotated[
        str | None, typer.Argument(metavar="[STUDY]", help="Without one, the generated torsos.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE.")] = False,
) -> None:
    """Save the Gaussian mixture of a study's population, for other studies to name."""
    from idealobs.models import Torso
    from idealobs.studies.files.mixtures import write_mixture
    from idealobs.studies.files.study_file import read_study

    with plain_errors():
        if out.exists() and not overwrite:
            raise ValueError(f"{out} exists; choose another name, or replace it with --overwrite")
        write_mixture((read_study(source).task.h0 if source else Torso()).resolved(), out)
    typer.echo(f'Saved. In a study: model = "gaussian-mixture", file = "{out.name}"', err=True)


COMMANDS = (run, optimize, report, match, score, new, fit)
