"""X-ray spectra from XCIST, MC-GPU and SpekPy files, and from plain tables."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from idealobs.models.attenuation import ENERGY_RANGE_KEV
from idealobs.models.spectra import Spectrum
from idealobs.studies.errors import place
from idealobs.studies.files.table import Table, read_table
from idealobs.studies.files.xray import by_energy

ENERGY_FLUENCE = re.compile(r"energy[ _-]?(fluence|flux)", re.I)
PER_KEV = re.compile(
    r"(/|per)[ _(]*([cm]m\W*2\W*)?kev|kev\W*-1|[(\[][^)\]]*kev[^)\]]*[)\]]\W*-1|dn/de", re.I
)


class Understood(NamedTuple):
    spectrum: Spectrum
    layout: str


def read_spectrum(path: Path | str) -> Spectrum:
    return understand_spectrum(path).spectrum


def understand_spectrum(path: Path | str) -> Understood:
    """The spectrum, and how the file was read. The layout is told from the content."""
    with place(path):
        table = read_table(Path(path))
        if "spekpy" in table.preamble.casefold() and len(table.numeric) == 3:
            energy_kev, per_kev = table.numbers(table.numeric[:2]).T
            tube = re.search(r"Tube Voltage:\W*(\d+)", table.preamble, re.I)
            if tube and energy_kev[-1] + np.diff(energy_kev).max(initial=0) < float(tube[1]):
                raise ValueError(f"the spectrum stops short of its {tube[1]} kVp; the file is cut")
            spectrum = _histogram(energy_kev, per_kev * _widths(energy_kev))
            return Understood(spectrum, "SpekPy: bin centres in keV, and the total per keV")
        filled = (table.cells != "").sum(axis=1).to_numpy()
        if len(filled) > 2 and filled[0] == 1 and table.cells.iloc[0, 0].isdecimal():
            return Understood(_xcist(table, filled[-1] == 1), "XCIST: bin centres in keV")
        if len(table.numeric) != 2:
            raise ValueError(f"expected 2 columns (energy, photons), found {len(table.numeric)}")
        energy, photons = table.numbers(table.numeric).T
        if energy.max() > ENERGY_RANGE_KEV[1] and (photons < 0).any():
            return Understood(_mc_gpu(energy, photons), "MC-GPU: lower bin edges in eV")
        if Path(path).suffix.casefold() == ".spc" and energy.max() > ENERGY_RANGE_KEV[1]:
            raise ValueError("an MC-GPU spectrum ends with a negative value, and this one is cut")
        energy_kev, (photons,), names = by_energy(table)
        heading, layout = " ".join([*names, *table.names[1:]]), "a table of photons"
        if ENERGY_FLUENCE.search(heading):
            photons, layout = photons / energy_kev, "a table of energy fluence"
        if PER_KEV.search(heading):
            photons, layout = photons * _widths(energy_kev), f"{layout} per keV"
        return Understood(Spectrum(energy_kev=energy_kev, photons=photons), layout)


def _widths(energy_kev: np.ndarray) -> np.ndarray:
    return np.gradient(energy_kev) if len(energy_kev) > 1 else np.ones(1)


def _histogram(energy_kev: np.ndarray, photons: np.ndarray) -> Spectrum:
    return Spectrum(energy_kev=energy_kev, photons=photons).binned()


def _xcist(table: Table, has_angle: bool) -> Spectrum:
    """The number of bins, a row for each, and perhaps the anode angle."""
    stated, rows = int(table.cells.iloc[0, 0]), table.rows(slice(1, -1 if has_angle else None))
    if len(rows.cells) != stated or len(rows.numeric) != 2:
        raise ValueError(
            f"line {table.cells.index[0]} announces {stated} rows of energy and photons, as XCIST "
            f"does, but there are {len(rows.cells)} rows of {len(rows.numeric)} numbers"
        )
    return _histogram(*rows.numbers(rows.numeric).T)


def _mc_gpu(edge_ev: np.ndarray, chance: np.ndarray) -> Spectrum:
    """The first negative value ends the list, and its energy is the last bin's upper edge."""
    count = int(np.argmax(chance < 0))
    if (chance[count + 1 :] > 0).any():
        raise ValueError(
            f"a negative value ends the spectrum at {edge_ev[count]:g} eV, but more follows"
        )
    return _histogram((edge_ev[:count] + edge_ev[1 : count + 1]) / 2000, chance[:count])
