"""Spectra and attenuation tables from files."""

import re
from pathlib import Path

import numpy as np

from idealobs.models.attenuation import Attenuation
from idealobs.models.spectra import Spectrum
from idealobs.studies.errors import place
from idealobs.studies.files.table import Table, read_table

ENERGY = re.compile(r"energy|^\W*kev\b|^e\b", re.I)


def _by_energy(table: Table) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The energies in rising order, the other columns, and their names if there is a header."""
    header = next((row for row in table.headers if any(map(ENERGY.search, row))), table.names)
    order = sorted(table.numeric, key=lambda k: not (header and ENERGY.search(header[k])))
    values = table.numbers(order)
    energy_kev, *others = values[np.argsort(values[:, 0], kind="stable")].T
    return energy_kev, np.array(others), [header[k] for k in order[1:] if header]


def read_spectrum(path: Path | str) -> Spectrum:
    """Two columns: the energy in keV at each bin's centre, and the photons in the bin."""
    with place(path):
        energy_kev, others, _ = _by_energy(read_table(Path(path)))
        if len(others) != 1:
            raise ValueError(f"expected 2 columns (energy_kev, photons), found {len(others) + 1}")
        return Spectrum(energy_kev=energy_kev, photons=others[0])


def read_attenuation(path: Path | str) -> Attenuation:
    """The energy in keV, and a column named for each material, in 1/mm per g/ml."""
    with place(path):
        energy_kev, others, names = _by_energy(read_table(Path(path)))
        if not names or len({name.casefold() for name in names if name}) < len(others):
            raise ValueError("a header must give each material's column a name of its own")
        return Attenuation(energy_kev=energy_kev, materials=dict(zip(names, others, strict=True)))
