"""X-ray spectra from XCIST, MC-GPU and SpekPy files, and from plain tables."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from idealobs.models.xray.attenuation import ENERGY_RANGE_KEV
from idealobs.models.xray.tube import Spectrum
from idealobs.studies.errors import place
from idealobs.studies.files.table import Table, read_table
from idealobs.studies.files.xray import KEV_IN, LEADING_UNIT, Columns, by_energy, last_heading

MOST_PHOTONS = 1e200  # in any unit: more would overflow
EVEN = 0.02  # by how much of their size rounding may make a grid's steps differ
ENERGY_FLUENCE = re.compile(r"energy[ _-]?(fluence|flux)", re.I)
PER_ENERGY = re.compile(
    r"(?:/|per)[ _(\[]*(?:(?:[cm]?m\W{0,3}[2²]|mas|sr|s)[\W_]{1,3}){0,3}(?:1 ?)?([km]?ev)(?![a-z])"
    r"|(?<![a-z])([km]?ev)(?:[^)\]]*[)\]])?\W{0,4}(?:-1|⁻¹)|dn/de",
    re.I,
)
PER_OTHERS = {
    unit: re.compile(rf"(?<![a-z]){pattern}", re.I)
    for unit, pattern in {
        **{f"{length}²": rf"{length}(\W{{0,4}}2|⁻?²)" for length in ("mm", "cm", "m")},
        **{"sr": r"sr\b", "mAs": r"mas\b"},
    }.items()
}


class Understood(NamedTuple):
    """`fluence` is the sum of the photons, in `unit` if the file states one."""

    spectrum: Spectrum
    layout: str
    fluence: float
    unit: str


def read_spectrum(path: Path | str) -> Spectrum:
    """An X-ray spectrum, as photons in each bin of energy in keV.

    Parameters
    ----------
    path
        A table of energies and photons, or a spectrum program's own file.
    """
    return understand_spectrum(path).spectrum


def understand_spectrum(path: Path | str) -> Understood:
    """The spectrum, and how the file was read. The layout is told from the content."""
    with place(path), np.errstate(all="ignore"):  # what is not finite is refused in the end
        table = read_table(Path(path))
        if "spekpy" in table.preamble.casefold() and len(table.numeric) == 3:
            return _spekpy(table)
        filled = (table.cells.to_numpy() != "").sum(axis=1)
        if len(filled) > 2 and filled[0] == 1 and table.cells.iloc[0, 0].isdecimal():
            return _xcist(table, has_angle=filled[-1] == 1)
        if len(table.numeric) == 2:
            energy, photons = table.numbers(table.numeric).T
            if energy.max() > ENERGY_RANGE_KEV[1] and (photons < 0).any():
                return _mc_gpu(energy, photons, LEADING_UNIT.sub("", last_heading(table)))
            if Path(path).suffix.casefold() == ".spc" and energy.max() > ENERGY_RANGE_KEV[1]:
                raise ValueError("an MC-GPU spectrum ends with a negative value, and this is cut")
        return _plain(by_energy(table))


def _understood(spectrum: Spectrum, layout: str, heading: str = "", scale: float = 1) -> Understood:
    per = " per ".join(unit for unit, pattern in PER_OTHERS.items() if pattern.search(heading))
    return Understood(
        spectrum, layout, scale * spectrum.photons.sum(), per and f"photons per {per}"
    )


def _spectrum(energy_kev: np.ndarray, photons: np.ndarray) -> Spectrum:
    """Empty rows at energies that no table covers, such as 0 keV, say nothing."""
    low, high = ENERGY_RANGE_KEV
    if not (kept := (photons != 0) | ((low <= energy_kev) & (energy_kev <= high))).any():
        raise ValueError("the spectrum has no photons")
    if photons.max() > MOST_PHOTONS:
        raise ValueError(f"the limit is {MOST_PHOTONS:g} photons in a bin")
    return Spectrum(energy_kev=energy_kev[kept], photons=photons[kept])


def _widths(energy_kev: np.ndarray) -> np.ndarray:
    return np.gradient(energy_kev) if len(energy_kev) > 1 else np.ones(1)


def _is_even(widths: np.ndarray) -> bool:
    return bool(np.ptp(widths) <= EVEN * widths.max())


def _density_kev(heading: str) -> float | None:
    """The span of energy that the values are for, if they are a density."""
    found = PER_ENERGY.search(heading)
    return KEV_IN[(found[1] or found[2] or "kev").casefold()] if found else None


def _plain(columns: Columns) -> Understood:
    """Bin centres, or edges: in two columns, or as an outline that has each edge twice."""
    energy, others = columns.energy_kev, columns.others
    edges: tuple[np.ndarray, ...] | None
    if len(others) == 2 and _adjoin(energy, upper := others[0] * columns.kev_in_unit):
        edges, values, layout = (energy, upper), others[1], "a table of bins and their"
    elif len(others) != 1:
        raise ValueError(f"expected 2 columns (energy, photons), found {len(others) + 1}")
    elif outline := _outline(energy, others[0]):
        edges, values, layout = outline[:2], outline[2], "a histogram's outline, of"
    else:
        edges, values, layout = None, others[0], "a table of"
    energy, widths = (
        (np.mean(edges, 0), edges[1] - edges[0]) if edges else (energy, _widths(energy))
    )

    heading = columns.headings[-1]
    if is_energy := ENERGY_FLUENCE.search(heading):
        values = np.where(values == 0, 0, values / energy)
    layout += " energy fluence" if is_energy else " photons"
    if span_kev := _density_kev(heading):
        values, layout = values * widths / span_kev, f"{layout} per unit of energy"
    elif edges and len(others) == 1 and not _is_even(widths):
        raise ValueError("the bins differ in width, so the header must say 'per keV'")
    spectrum = _spectrum(energy, values)
    if edges:
        spectrum = spectrum.changed(bin_kev=widths.min())
    elif _is_even(widths):
        spectrum = spectrum.binned()
    in_photons = not is_energy or re.search(r"[(\[ _]kev", heading, re.I)
    return _understood(spectrum, layout, heading if in_photons else "")


def _adjoin(lower: np.ndarray, upper: np.ndarray) -> bool:
    return len(lower) > 1 and all(upper > lower) and np.allclose(lower[1:], upper[:-1])


def _outline(energy: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """Each bin's lower and upper edge and its value, from SpekPy's `get_spectrum(edges=True)`."""
    if len(energy) % 2 or (values[::2] != values[1::2]).any():
        return None
    return (energy[::2], energy[1::2], values[::2]) if _adjoin(energy[::2], energy[1::2]) else None


def _spekpy(table: Table) -> Understood:
    energy_kev, per_kev = table.numbers(table.numeric[:2]).T
    tube = re.search(r"Tube Voltage:\W{0,9}(\d+)", table.preamble, re.I)
    if tube and energy_kev[-1] + np.diff(energy_kev).max(initial=0) < float(tube[1]):
        raise ValueError(f"the spectrum stops short of its {tube[1][:9]} kVp; the file is cut")
    spectrum = _spectrum(energy_kev, per_kev * _widths(energy_kev)).binned()
    unit = re.search(r"\[Photons[^\]\n]{0,40}\]", table.preamble.rpartition("Units")[2], re.I)
    layout = "SpekPy: bin centres in keV, and the total per keV"
    return _understood(spectrum, layout, unit[0] if unit else "")


def _xcist(table: Table, has_angle: bool) -> Understood:
    """The number of bins, a row for each, and perhaps the anode angle."""
    stated, rows = table.cells.iloc[0, 0][:12], table.rows(slice(1, -1 if has_angle else None))
    if len(rows.cells) != int(stated) or len(rows.numeric) != 2:
        raise ValueError(
            f"line {table.cells.index[0]} announces {stated} rows of energy and photons, as XCIST "
            f"does, but there are {len(rows.cells)} rows of {len(rows.numeric)} numbers"
        )
    spectrum = _spectrum(*rows.numbers(rows.numeric).T).binned()
    return _understood(spectrum, "XCIST: bin centres in keV")


def _mc_gpu(edge_ev: np.ndarray, chance: np.ndarray, heading: str) -> Understood:
    """The first negative value ends the list, and its energy is the last bin's upper edge."""
    count = int(np.argmax(chance < 0))
    if (chance[count + 1 :] > 0).any():
        raise ValueError(
            f"a negative value ends the spectrum at {edge_ev[count]:g} eV, but more follows"
        )
    edges, chance = edge_ev[: count + 1] / 1000, chance[:count]
    spectrum = _spectrum((edges[:-1] + edges[1:]) / 2, chance).binned()
    # MC-GPU takes the values as weights whatever the header says, which only sets their sum.
    span_kev = _density_kev(heading)
    scale = np.average(np.diff(edges), weights=chance) / span_kev if span_kev else 1
    return _understood(spectrum, "MC-GPU: lower bin edges in eV", heading, scale)
