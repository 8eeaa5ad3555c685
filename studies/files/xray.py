"""Tables by X-ray energy: attenuation coefficients and detector responses."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from idealobs.models.xray.attenuation import Attenuation
from idealobs.models.xray.response import Response
from idealobs.studies.errors import place
from idealobs.studies.files.arrays import is_npy, map_array
from idealobs.studies.files.named_arrays import has_named_arrays, read_named_arrays
from idealobs.studies.files.table import LONGEST_NAME, Table, read_table

ENERGY = re.compile(r"energy|^\W*[km]?ev\b|^e(\b|_)", re.I)
UNIT = re.compile(r"(?<![a-z/])([km]?ev)(?![a-z])", re.I)
LEADING_UNIT = re.compile(r"^\W*(?:\w+?[\W_]{1,3})?([km]?ev)(?![a-z])\W?", re.I)  # E (keV) ...
KEV_IN = {"ev": 1e-3, "kev": 1.0, "mev": 1e3}
BRACKETED_UNIT = re.compile(r"[(\[][^(\[]*(?<![a-z])[cm]m(?![a-z]).*", re.I)
XCIST_NAMES = {"incident_kev": "Evec0", "recorded_kev": "Dvec0", "chance": "res_mat"}


class Columns(NamedTuple):
    """A table by rising energy. `headings` is all that its header says of each other column."""

    energy_kev: np.ndarray
    kev_in_unit: float
    others: np.ndarray
    names: list[str]
    headings: list[str]


def last_heading(table: Table) -> str:
    """The last line of words above the data, whole."""
    lines = (line[:LONGEST_NAME] for line in table.preamble.splitlines()[::-1])
    return next((line for line in lines if any(map(str.isalpha, line))), "")


def by_energy(table: Table) -> Columns:
    if not table.numeric:
        raise ValueError("there is no column of numbers")
    header = next((row for row in table.headers if any(map(ENERGY.search, row))), table.names)
    named = [k for k in table.numeric if header and ENERGY.search(header[k])]
    # Energy fluence is no energy.
    first = min(named, key=lambda k: "flu" in header[k].casefold(), default=table.numeric[0])
    others = [k for k in (table.measured if named else table.numeric) if k != first]
    values = table.numbers([first, *others])
    if values[0, 0] > values[-1, 0]:
        values = values[::-1]
    # A histogram's outline has each edge twice, perhaps with different rounding.
    values = values[np.argsort(values[:, 0].astype(np.float32), kind="stable")]

    def heading(column: int) -> str:
        return " ".join(row[column] for row in table.headers[::-1][:3])[:LONGEST_NAME]

    unit, headings = UNIT.search(heading(first)), list(map(heading, others))
    if table.separator == " " and first == table.numeric[0]:  # names may have spaces in them too
        unit = LEADING_UNIT.match(line := last_heading(table)) or unit
        if len(others) == 1:
            headings[0] += " " + LEADING_UNIT.sub("", line)
    kev = KEV_IN[unit[1].casefold() if unit else "kev"]
    names = [header[k] for k in others if header]
    return Columns(values[:, 0] * kev, kev, values[:, 1:].T, names, headings)


def read_attenuation(path: Path | str) -> Attenuation:
    """A table of attenuation coefficients.

    Parameters
    ----------
    path
        A table with the energy in keV, and a column named for each material, in 1/mm per g/ml or,
        if the header says so, in cm²/g.
    """
    with place(path), np.errstate(all="ignore"):
        table = by_energy(read_table(Path(path)))
        names = [BRACKETED_UNIT.sub("", name).strip() for name in table.names]
        if not names or len({name.casefold() for name in names if name}) < len(table.others):
            raise ValueError("a header must give each material's column a name of its own")
        columns = zip(names, table.headings, table.others, strict=True)
        materials = {name: mu / 10 if _in_cm(said) else mu for name, said, mu in columns}
        return Attenuation(energy_kev=table.energy_kev, materials=materials)


def _in_cm(heading: str) -> bool:
    """cm²/g or 1/cm, but not a density's g/cm³."""
    return bool(re.search(r"(?<![a-z])cm\W{0,3}([2²]|-1|⁻¹)|1/cm(?!\W?[3³])", heading, re.I))


def read_response(path: Path | str) -> Response:
    """A detector's measured response.

    Parameters
    ----------
    path
        A table with incident energies in keV down the first column, and recorded ones along the
        first row. Or a `.mat` or `.npz` file with XCIST's `Evec0`, `Dvec0` and `res_mat`, or with
        arrays that are named as a `Response`'s keys; such a file may also have a `covariance`.
    """
    with place(path), np.errstate(all="ignore"):
        if has_named_arrays(path := Path(path)):
            return _named_response(read_named_arrays(path))
        if is_npy(path):
            if (array := map_array(path)).ndim != 2 or not array.size:
                raise ValueError(f"expected a matrix, found an array of shape {array.shape}")
            recorded, rows = array[0, 1:], array[1:]
        else:
            table = read_table(path, numbers_on_top=True)
            columns = range(table.cells.shape[1])
            recorded = table.rows(slice(1)).numbers(columns[1:])[0]
            rows = table.rows(slice(1, None)).numbers(columns)
        if not (recorded.size and rows.size) or min(recorded.max(), rows[:, 0].max()) <= 1:
            raise ValueError(
                "the first row must hold the recorded energies in keV, and the first column the "
                "incident ones"
            )
        return Response(incident_kev=rows[:, 0], recorded_kev=recorded, chance=rows[:, 1:])


def _named_response(arrays: dict[str, np.ndarray]) -> Response:
    found = {name.casefold(): array for name, array in arrays.items()}
    keys = {key: found.get(key, found.get(name.casefold())) for key, name in XCIST_NAMES.items()}
    if missing := [f"{XCIST_NAMES[key]} (or {key})" for key, one in keys.items() if one is None]:
        has = ", ".join(name[:LONGEST_NAME] for name in [*arrays][:10]) or "no arrays of numbers"
        raise ValueError(f"a response needs {' and '.join(missing)}; this file has {has}")
    if other := [name for name in found if "cov" in name and name != "covariance"]:
        raise ValueError(f"if {other[0][:LONGEST_NAME]} is the covariance, name it covariance")
    keys |= {key: np.asarray(keys[key]).squeeze() for key in ("incident_kev", "recorded_kev")}
    return Response.model_validate(keys | {"covariance": found.get("covariance")})
