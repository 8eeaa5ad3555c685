"""A spectrum, drawn in a file or in text."""

from pathlib import Path

import numpy as np

from idealobs.models.spectra import Spectrum
from idealobs.studies.report import plots
from idealobs.studies.report.standalone import saved

BARS = 14


def save_spectrum(spectrum: Spectrum, name: str, path: Path) -> None:
    with saved(path, 6, 3.5) as figure:
        plots.plot_spectra(figure.subplots(), {name: spectrum})


def spectrum_text(spectrum: Spectrum) -> str:
    energy, lit = (
        spectrum.energy_kev,
        spectrum.energy_kev[spectrum.photons > 1e-6 * spectrum.photons.max()],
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
