"""The command that shows a spectrum file."""

from math import inf
from pathlib import Path
from typing import Annotated, Any

import typer

from idealobs.studies.cli.terminal import Plot, plain_errors, print_table

LAYER = "MATERIAL=MM"


def spectrum(
    file: Annotated[Path, typer.Argument(help="From XCIST, MC-GPU or SpekPy, or a table.")],
    behind: Annotated[
        list[str] | None,
        typer.Option(
            metavar=LAYER, help="A layer of the patient, like water=200. May be repeated."
        ),
    ] = None,
    thresholds_kev: Annotated[
        str | None, typer.Option(metavar="KEV,KEV", help="A photon counter's thresholds.")
    ] = None,
    sensor: Annotated[
        list[str] | None,
        typer.Option(metavar=LAYER, help="Like CdTe=1.6.", show_default="no photon escapes"),
    ] = None,
    resolution_fwhm_kev: Annotated[
        float | None, typer.Option(metavar="KEV", help="A photon counter's energy resolution.")
    ] = None,
    response: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A photon counter's response table.")
    ] = None,
    integrating: Annotated[
        bool, typer.Option("--integrating", help="An energy-integrating detector.")
    ] = False,
    plot: Plot = None,
) -> None:
    """Show how a spectrum file is understood, and what a detector records of it."""
    from idealobs.studies.files.spectra import understand_spectrum
    from idealobs.studies.report import spectrum as shown

    with plain_errors():
        found, seen = understand_spectrum(file), None
        counting = (thresholds_kev, resolution_fwhm_kev, response) != (None, None, None)
        if integrating and counting:
            raise ValueError("an integrating detector has no thresholds, resolution or response")
        if behind or sensor or counting or integrating:
            from idealobs.studies.recorded import recorded

            detector = _detector(integrating, sensor, resolution_fwhm_kev, response)
            patient = _layers("--behind", behind)
            seen = recorded(found.spectrum, patient, detector, _thresholds(thresholds_kev))
        if plot:
            shown.save_spectrum(found.spectrum, file.name, plot, seen)
    typer.echo(f"Read as {found.layout}.\n{shown.fluence_text(found.fluence, found.unit)}")
    typer.echo(shown.spectrum_text(found.spectrum))
    if seen:
        typer.echo(shown.recorded_text(seen, patient, found.unit))
        print_table(shown.recorded_table(seen, found.fluence, integrating))


def _detector(
    integrating: bool, sensor: list[str] | None, fwhm_kev: float | None, response: Path | None
) -> dict[str, Any]:
    from idealobs.studies.files.xray import read_response

    keys = {
        "model": "energy-integrating" if integrating else "photon-counting",
        "sensor_mm": _layers("--sensor", sensor),
        "resolution_fwhm_kev": fwhm_kev,
        "response": response and read_response(response),
    }
    return {key: value for key, value in keys.items() if value}


def _layers(option: str, given: list[str] | None) -> dict[str, float]:
    layers: dict[str, float] = {}
    for text in given or ():
        name, _, mm = map(str.strip, text.partition("="))
        try:
            valid = 0 <= float(mm) < inf
        except ValueError:
            valid = False
        if not valid:
            raise ValueError(f"{option} takes a material and its mm, like water=200, not {text!r}")
        layers[name] = layers.get(name, 0) + float(mm)
    return layers


def _thresholds(text: str | None) -> list[float] | None:
    try:
        return None if text is None else list(map(float, text.split(",")))
    except ValueError:
        raise ValueError(f"--thresholds-kev takes numbers, like 20,50, not {text!r}") from None


COMMANDS = (spectrum,)
