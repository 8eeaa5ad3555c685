"""The command line. Heavy libraries load inside the commands, so that `--help` is instant."""

import atexit
import gc
import os
import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_cache_path, user_config_path

from idealobs.models._core.home import add_pytensor_flag, spare_folder, writable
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
    add_pytensor_flag("floatX=float64")
    _choose_caches()
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, TextIOWrapper):  # a name that its encoding lacks stays recognisable
            stream.reconfigure(errors="backslashreplace")


def _choose_caches() -> None:
    """Having nowhere to write only makes start-up slower."""
    cache = Path(os.environ.pop("IDEALOBS_CACHE", "") or user_cache_path("idealobs")).absolute()
    if writable(cache):
        os.environ["IDEALOBS_CACHE"] = str(cache)
        os.environ["IDEALOBS_JAX_CACHE"] = str(cache / "jax")
        if not writable(Path(__file__).parent):
            os.environ.setdefault("NUMBA_CACHE_DIR", str(cache / "numba"))
    usual = user_cache_path("matplotlib"), user_config_path("matplotlib")
    if not (os.environ.get("MPLCONFIGDIR") or all(map(writable, usual))):
        os.environ["MPLCONFIGDIR"] = str(spare_folder("matplotlib"))
