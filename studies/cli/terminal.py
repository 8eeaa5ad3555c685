"""Errors, progress and tables in a terminal."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    import pandas as pd

Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw it, as .png, .svg or .pdf.")]


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError) as error:
        from idealobs.studies.errors import explain

        typer.echo(f"error: {explain(error)}", err=True)
        raise typer.Exit(1) from error


@contextmanager
def progress_bar(after: float = 0) -> Iterator[Callable[[float], None]]:
    """A bar that appears at the first report of progress `after` so many seconds."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True))
    job, began = bar.add_task("Computing", total=1), time.monotonic()

    def show(done: float) -> None:
        if time.monotonic() - began >= after:
            bar.start()
        bar.update(job, completed=done)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def print_table(cells: "pd.DataFrame") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    if not cells.empty:
        table = Table(*cells.columns, box=box.SIMPLE_HEAD)
        for row in cells.to_numpy():
            table.add_row(*row)
        Console(width=1000, markup=False, emoji=False, highlight=False).print(table)


def note(*lines: str) -> None:
    for line in lines:
        typer.echo(line, err=True)
