"""The command line. Heavy libraries load inside the commands, so that `--help` is instant."""

import atexit
import gc
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from platformdirs import user_cache_path

from idealobs.studies.builtin import STUDIES, find_study

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

StudyArgument = Annotated[
    str, typer.Argument(metavar="STUDY", help=f"A study file, or one of: {', '.join(STUDIES)}.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(version("idealobs"))
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Which imaging system keeps the most information about a task? Ask the ideal observer."""
    # Full garbage collections among PyMC's and JAX's million objects would add a second to a run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    cache = Path(os.environ.pop("IDEALOBS_CACHE", "") or user_cache_path("idealobs"))
    with suppress(OSError):  # a read-only home only makes start-up slower
        cache.mkdir(parents=True, exist_ok=True)
    if os.access(cache, os.W_OK):
        os.environ["IDEALOBS_CACHE"] = str(cache)
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache / "jax"))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError) as error:
        from idealobs.studies.errors import explain

        typer.echo(f"error: {explain(error)}", err=True)
        raise typer.Exit(1) from error


@contextmanager
def _progress_bar(after: float = 0) -> Iterator[Callable[[float], None]]:
    """A bar that appears at the first report of progress `after` so many seconds."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True))
    job, began = bar.add_task("Scoring cases", total=1), time.monotonic()

    def show(done: float) -> None:
        if time.monotonic() - began >= after:
            bar.start()
        bar.update(job, completed=done)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


@app.command()
def run(
    source: StudyArgument,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Where to write.", show_default="results/NAME-FINGERPRINT"
        ),
    ] = None,
    cases: Annotated[int | None, typer.Option(help="Cases in each class.")] = None,
    seed: Annotated[int | None, typer.Option(help="The seed of the simulation.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace results in DIR.")] = False,
) -> None:
    """Compare a study's systems. Writes report.html, summary.csv and results.nc."""
    from idealobs.studies.files.folder import REPORT, run_into
    from idealobs.studies.files.study_file import read_study

    with _plain_errors(), _progress_bar() as progress:
        given = {"cases": cases, "seed": seed}
        study = read_study(source).changed(**{k: v for k, v in given.items() if v is not None})
        outcome = run_into(study, out, overwrite, progress)
    _print_summary(outcome.summary)
    typer.echo(outcome.verdict)
    found = "These results were already there. " if outcome.reused else ""
    typer.echo(f"{found}Report: {outcome.folder / REPORT}", err=True)


def _print_summary(summary: "pd.DataFrame") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from idealobs.studies.report.tables import cautions, short_table

    cells = short_table(summary)
    table = Table(*cells.columns, box=box.SIMPLE_HEAD)
    for row in cells.to_numpy():
        table.add_row(*row)
    Console(width=1000, markup=False, emoji=False, highlight=False).print(table)
    for note in cautions(summary):
        typer.echo(note, err=True)


@app.command()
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

    with _plain_errors(), _progress_bar(after=10) as progress:
        name = observer or ("intrinsic" if intrinsic else "ideal")
        scores = score_file(read_study(source), data, name, system, intrinsic, progress)
    with _plain_errors():
        scores.to_dataframe().to_csv(
            sys.stdout, index=False, float_format="%.10g", lineterminator="\n"
        )
    if over := int((scores["error"] > scores.attrs["tolerance"]).sum()):
        typer.echo(f"{over} case(s) have an error above {scores.attrs['tolerance']:g}.", err=True)


@app.command()
def new(name: Annotated[str, typer.Argument(help=f"One of: {', '.join(STUDIES)}.")]) -> None:
    """Print a built-in study, with comments, to start your own from."""
    with _plain_errors():
        typer.echo((STUDIES.get(name) or find_study(name)).read_text("utf-8"), nl=False)


@app.command()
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

    with _plain_errors():
        if out.exists() and not overwrite:
            raise ValueError(f"{out} exists; choose another name, or replace it with --overwrite")
        mixture = (read_study(source).task.h0 if source else Torso()).resolved()
        if not isinstance(mixture, GaussianMixture):
            raise ValueError(f"{source}: its population is not a Gaussian mixture")
        write_mixture(mixture, out)
    typer.echo(f'Saved. In a study: model = "gaussian-mixture", file = "{out.name}"', err=True)
