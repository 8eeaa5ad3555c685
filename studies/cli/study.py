"""The commands that take a study."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from idealobs.studies.builtin import STUDIES, find_study
from idealobs.studies.cli.terminal import note, plain_errors, print_table, progress_bar

StudyArgument = Annotated[
    str, typer.Argument(metavar="STUDY", help=f"A study file, or one of: {', '.join(STUDIES)}.")
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where to write.", show_default="results/NAME-FINGERPRINT"),
]
Cases = Annotated[int | None, typer.Option(help="Cases in each class.")]
Seed = Annotated[int | None, typer.Option(help="The seed of the simulation.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace results in DIR.")]


def run(
    source: StudyArgument,
    out: Out = None,
    cases: Cases = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare a study's systems, or sweep it. Writes report.html, summary.csv and results.nc."""
    from idealobs.studies.files.study_file import StudyFile

    _run_into(lambda: StudyFile(source, cases=cases, seed=seed).job(), out, overwrite)


def optimize(
    source: StudyArgument,
    out: Out = None,
    cases: Cases = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the system with the highest ideal AUC. Writes best.toml, and what `run` writes."""
    from idealobs.studies.files.study_file import StudyFile

    _run_into(lambda: StudyFile(source, cases=cases, seed=seed).search(), out, overwrite)


def _run_into(job: Callable[[], Any], out: Path | None, overwrite: bool) -> None:
    from idealobs.studies.files.folder import REPORT, run_into
    from idealobs.studies.report.design_tables import design_cautions, search_table
    from idealobs.studies.report.tables import cautions, short_table

    with plain_errors(), progress_bar() as progress:
        folder, findings, reused = run_into(job(), out, overwrite, progress)
    print_table(search_table(findings.group("search")))
    print_table(short_table(findings.summary))
    note(*cautions(findings.summary), *design_cautions(findings))
    typer.echo(findings.verdict)
    note(f"{'These results were already there. ' * reused}Report: {folder / REPORT}")


def match(
    source: StudyArgument,
    to: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The system to match.", show_default="the first"),
    ] = None,
    cases: Cases = None,
    seed: Seed = None,
) -> None:
    """Find the dose at which each other system has the ideal AUC of one of them."""
    from idealobs.studies.doses import matching_dose
    from idealobs.studies.files.study_file import StudyFile
    from idealobs.studies.report.design_tables import match_table

    with plain_errors():
        study = StudyFile(source, cases=cases, seed=seed).study()
        if len(study.systems) < 2:
            raise ValueError(f"{source}: matching needs a study with at least two systems")
        to = to or next(iter(study.systems))
        matches = {name: matching_dose(study, name, to) for name in study.systems if name != to}
    print_table(match_table(matches, to))


def score(
    source: StudyArgument,
    data: Annotated[
        Path, typer.Argument(help="A table with a row for each case, or an .npy file.")
    ],
    system: Annotated[str | None, typer.Option(help="Needed if the study has several.")] = None,
    observer: Annotated[str | None, typer.Option(help="By name.", show_default="ideal")] = None,
    intrinsic: Annotated[
        bool, typer.Option("--intrinsic", help="DATA holds objects, in named columns.")
    ] = False,
) -> None:
    """Print each case's log likelihood ratio and its error, as CSV."""
    from idealobs.studies.files.cases import score_file
    from idealobs.studies.files.study_file import read_study

    with plain_errors(), progress_bar(after=10) as progress:
        name = observer or ("intrinsic" if intrinsic else "ideal")
        scores = score_file(read_study(source), data, name, system, intrinsic, progress)
    with plain_errors():
        scores.to_dataframe().to_csv(
            sys.stdout, index=False, float_format="%.10g", lineterminator="\n"
        )
    if over := int((scores["error"] > scores.attrs["tolerance"]).sum()):
        typer.echo(f"{over} case(s) have an error above {scores.attrs['tolerance']:g}.", err=True)


def new(name: Annotated[str, typer.Argument(help=f"One of: {', '.join(STUDIES)}.")]) -> None:
    """Print a built-in study, with comments, to start your own from."""
    with plain_errors():
        typer.echo((STUDIES.get(name) or find_study(name)).read_text("utf-8"), nl=False)


def fit(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The JSON file to write.")],
    source: Annotated[
        str | None, typer.Argument(metavar="[STUDY]", help="Without one, the generated torsos.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE.")] = False,
) -> None:
    """Save the Gaussian mixture of a study's population, for other studies to name."""
    from idealobs.models import GaussianMixture, Torso
    from idealobs.studies.files.mixtures import write_mixture
    from idealobs.studies.files.study_file import read_study

    with plain_errors():
        if out.exists() and not overwrite:
            raise ValueError(f"{out} exists; choose another name, or replace it with --overwrite")
        mixture = (read_study(source).task.h0 if source else Torso()).resolved()
        if not isinstance(mixture, GaussianMixture):
            raise ValueError(f"{source}: its population is not a Gaussian mixture")
        write_mixture(mixture, out)
    typer.echo(f'Saved. In a study: model = "gaussian-mixture", file = "{out.name}"', err=True)


COMMANDS = (run, optimize, match, score, new, fit)
