"""The command line. Heavy libraries load inside the commands, so that `--help` is instant."""

import atexit
import gc
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_cache_path

from idealobs.studies.cli import data, spectrum, study

# Plain help text, because loading rich would nearly double the time of `--help`.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (*study.COMMANDS, *data.COMMANDS, *spectrum.COMMANDS):
    app.command()(command)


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
