"""A spectrum, drawn in a file or in text."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from idealobs.models.xray.tube import Spectrum
from idealobs.studies.report import plots
from idealobs.studies.report.standalone import saved

BARS = 14


def save_spectrum(
    spectrum: Spectrum, name: str, path: Path, seen: xr.Dataset | None = None
) -> None:
    """With what a detector has `seen` of it, in a second panel."""
    with saved(path, 6, 3.5 * (panels := 2 if seen else 1)) as figure:
        axes = figure.subplots(panels, sharex=True, squeeze=False)[:, 0]
        plots.plot_spectra(axes[0], {name: spectrum})
        if seen:
            energy, total = seen["energy_kev"].values, spectrum.photons.sum()
            rows = {"at the detector": seen["arriving"].values} | {
                f"recorded, {row['measurement'].item()}": row.values for row in seen["behind"]
            }
            lit = {label: total * row for label, row in rows.items() if row.any()}
            plots.plot_spectra(
                axes[1], {k: Spectrum(energy_kev=energy, photons=v) for k, v in lit.items()}
            )


def fluence_text(fluence: float, unit: str) -> str:
    stated = f" {unit}" if unit else ", as the sum over the bins; the file states no unit for it"
    return f"The fluence is {fluence:.6g}{stated}."


def recorded_text(seen: xr.Dataset, patient_mm: dict[str, float], unit: str) -> str:
    layers = " and ".join(f"{mm:g} mm of {name}" for name, mm in patient_mm.items())
    arriving = seen["arriving"].values
    passing = (
        f"Behind {layers}, {100 * arriving.sum():.4g}% of the photons are left, with a mean energy "
        f"of {np.average(seen['energy_kev'], weights=arriving):.2f} keV; scatter is left out. "
    )
    return f"{passing if layers else ''}The detector records, in {unit or 'the same unit'}:"


def recorded_table(seen: xr.Dataset, fluence: float, integrating: bool) -> pd.DataFrame:
    photons = seen["behind"].sum("energy_kev")
    kev = seen["behind"].dot(seen["energy_kev"])
    columns = {
        "Photons in air": fluence * seen["in_air"].sum("energy_kev"),
        "Photons behind": fluence * photons,
        "Their mean true energy, keV": kev / photons.where(photons > 0),
        **({"Signal, photons x keV": fluence * kev} if integrating else {}),
    }
    cells = pd.DataFrame({name: column.to_series() for name, column in columns.items()})
    if seen["sent"].equals(seen["arriving"]):
        cells = cells.drop(columns="Photons behind")
    cells = cells.map("{:.5g}".format, na_action="ignore").fillna("")
    return cells.reset_index(names="Measurement")


def spectrum_text(spectrum: Spectrum) -> str:
    energy, lit = (
        spectrum.energy_kev,
        spectrum.energy_kev[spectrum.photons >= 1e-6 * spectrum.photons.max()],
    )
    step = max(1, len(lit) // BARS + 1)
    starts = np.flatnonzero((lit[0] <= energy) & (energy <= lit[-1]))[::step]
    shares = np.add.reduceat(spectrum.photons, starts) / spectrum.photons.sum()
    bars = (
        f"from {energy[start]:6.4g} keV {share:6.1%} {'#' * round(40 * share / shares.max())}"
        for start, share in zip(starts, shares, strict=True)
    )
    return "\n".join(
        [
            f"{len(energy)} energies from {energy[0]:g} to {energy[-1]:g} keV, with a mean energy "
            f"of {spectrum.mean_energy_kev:.2f} keV. The share of the photons in each band:",
            *bars,
        ]
    )
