"""Tables by X-ray energy: attenuation coefficients and detector responses."""

import re
from pathlib import Path

import numpy as np

from idealobs.models.attenuation import Attenuation
from idealobs.models.response import Response
from idealobs.studies.errors import place
from idealobs.studies.files.arrays import is_npy, map_array
from idealobs.studies.files.table import Table, read_table

ENERGY = re.compile(r"energy|^\W*[km]?ev\b|^e(\b|_)", re.I)
UNIT = re.compile(r"(?<![a-z/])([km]?ev)(?![a-z])", re.I)
KEV_IN = {"ev": 1e-3, "kev": 1.0, "mev": 1e3}


def by_energy(table: Table) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The energies in keV and in rising order, the other columns, and their names if any."""
    header = next((row for row in table.headers if any(map(ENERGY.search, row))), table.names)
    first = next(
        (k for k in table.numeric if header and ENERGY.search(header[k])), table.numeric[0]
    )
    order = [first, *(k for k in table.numeric if k != first)]
    values = table.numbers(order)
    energy, *others = values[np.argsort(values[:, 0], kind="stable")].T
    unit = UNIT.search(" ".join(row[first] for row in table.headers[::-1]))
    energy_kev = energy * KEV_IN[unit[1].casefold() if unit else "kev"]
    return energy_kev, np.array(others), [header[k] for k in order[1:] if header]


def read_attenuation(path: Path | str) -> Attenuation:
    """The energy, and a column named for each material, in 1/mm per g/ml."""
    with place(path):
        energy_kev, others, names = by_energy(read_table(Path(path)))
        if not names or len({name.casefold() for name in names if name}) < len(others):
            raise ValueError("a header must give each material's column a name of its own")
        return Attenuation(energy_kev=energy_kev, materials=dict(zip(names, others, strict=True)))


def read_response(path: Path | str) -> Response:
    """Incident energies in keV down the first column, and recorded ones along the first row."""
    with place(path):
        if is_npy(path := Path(path)):
            if (array := map_array(path)).ndim != 2:
                raise ValueError(f"expected a matrix, found an array of shape {array.shape}")
            recorded, rows = array[0, 1:], array[1:]
        else:
            table = read_table(path)
            columns = range(table.cells.shape[1])
            recorded = table.rows(slice(1)).numbers(columns[1:])[0]
            rows = table.rows(slice(1, None)).numbers(columns)
        if rows.size < 2 or min(recorded.max(), rows[:, 0].max()) <= 1:
            raise ValueError(
                "the first row must hold the recorded energies in keV, and the first column the "
                "incident ones"
            )
        return Response(incident_kev=rows[:, 0], recorded_kev=recorded, chance=rows[:, 1:])
