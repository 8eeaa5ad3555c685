"""The command that shows a spectrum file."""

from pathlib import Path
from typing import Annotated

import typer

from idealobs.studies.cli.terminal import Plot, plain_errors


def spectrum(
    file: Annotated[Path, typer.Argument(help="From XCIST, MC-GPU or SpekPy, or a table.")],
    plot: Plot = None,
) -> None:
    """Show how a spectrum file is understood, with its mean energy."""
    from idealobs.studies.files.spectra import understand_spectrum
    from idealobs.studies.report.spectrum import save_spectrum, spectrum_text

    with plain_errors():
        found, layout = understand_spectrum(file)
        if plot:
            save_spectrum(found, file.name, plot)
    typer.echo(f"Read as {layout}.\n{spectrum_text(found)}")


COMMANDS = (spectrum,)
