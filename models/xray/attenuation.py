"""X-ray attenuation of elements, tissues and common materials, from xraydb or from a table."""

import json
import re
from contextlib import suppress
from functools import cache, lru_cache
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from idealobs.models._core.parameters import Entry, Nonnegative, Vector, position
from idealobs.models._core.symbolic import maths
from idealobs.models.xray._cache import on_disk
from idealobs.models.xray.anode import spekpy_tables

ENERGY_RANGE_KEV = (0.1, 800.0)  # what xraydb tabulates
NANOJOULES_PER_KEV = 1.602176634e-7

Layers = dict[str, Nonnegative]  # thicknesses in mm, by material


class Material(NamedTuple):
    density_g_ml: float  # NaN for a bare formula
    masses: dict[str, float]  # of each element, in any one unit


_ELEMENTS = ("H", "C", "N", "O", "Na", "Mg", "P", "S", "Cl", "K", "Ca", "Fe")


def _tissue(density_g_ml: float, *percent: float) -> Material:
    return Material(density_g_ml, {e: p for e, p in zip(_ELEMENTS, percent, strict=False) if p})


# ICRU Report 44, in percent by mass. The lung is inflated, and the bone cortical.
TISSUES = {
    "lung": _tissue(0.26, 10.3, 10.5, 3.1, 74.9, 0.2, 0, 0.2, 0.3, 0.3, 0.2, 0),
    "fat": _tissue(0.95, 11.4, 59.8, 0.7, 27.8, 0.1, 0, 0, 0.1, 0.1, 0, 0),
    "soft tissue": _tissue(1.06, 10.2, 14.3, 3.4, 70.8, 0.2, 0, 0.3, 0.3, 0.2, 0.3, 0),
    "bone": _tissue(1.92, 3.4, 15.5, 4.2, 43.5, 0.1, 0.2, 10.3, 0.3, 0, 0, 22.5),
}
ORGANS = {  # ICRU's compositions, as SpekPy tabulates them
    "blood": _tissue(1.06, 10.2, 11.0, 3.3, 74.5, 0.1, 0, 0.1, 0.2, 0.3, 0.2, 0, 0.1),
    "liver": _tissue(1.06, 10.2, 13.9, 3.0, 71.6, 0.2, 0, 0.3, 0.3, 0.2, 0.3),
    "kidney": _tissue(1.05, 10.3, 13.2, 3.0, 72.4, 0.2, 0, 0.2, 0.2, 0.2, 0.2, 0.1),
    "muscle": _tissue(1.05, 10.2, 14.3, 3.4, 71.0, 0.1, 0, 0.2, 0.3, 0.1, 0.4),
    "brain": _tissue(1.04, 10.7, 14.5, 2.2, 71.2, 0.2, 0, 0.4, 0.2, 0.3, 0.3),
}

MINERALS = {  # the crystal's density in g/ml, which a porous stone falls short of, and the formula
    "hydroxyapatite": (3.16, "Ca10(PO4)6(OH)2"),
    "calcium oxalate": (2.2, "CaC2O4H2O"),  # the monohydrate
    "uric acid": (1.87, "C5H4N4O3"),
    "struvite": (1.71, "NH4MgPO4(H2O)6"),
    "cystine": (1.68, "C6H12N2O4S2"),
}

SENSORS = {  # the density in g/ml, and the formula
    "CdTe": (5.85, "CdTe"),
    "CZT": (5.78, "Cd0.9Zn0.1Te"),
    "GaAs": (5.32, "GaAs"),
    "CsI": (4.51, "CsI"),
    "GOS": (7.44, "Gd2O2S"),
    "CdWO4": (7.9, "CdWO4"),
    "ZnSe": (5.27, "ZnSe"),
}


@cache
def material(name: str) -> Material:
    """A tissue, a mineral, a sensor, an element by symbol or name, a material that xraydb names,
    or failing those a chemical formula."""
    key, tissues = name.strip().casefold(), TISSUES | ORGANS
    if key in tissues:
        return tissues[key]
    compounds = {known.casefold(): value for known, value in (MINERALS | SENSORS).items()}
    found = _xraydb_material(key, compounds.get(key))
    if found is None and re.fullmatch(r"[A-Z(][A-Za-z0-9.()]{0,200}", formula := name.strip()):
        with suppress(ValueError):
            found = _xraydb_material("", (np.nan, formula))
    if found is None or not sum(found[1].values()) > 0:
        raise ValueError(
            f"unknown material {name!r}: give an element (Al, iodine), a tissue "
            f"({', '.join(tissues)}), a mineral ({', '.join(MINERALS)}), a sensor "
            f"({', '.join(SENSORS)}), one of xraydb's materials (water, pmma, teflon) or a "
            "formula (CaCO3)"
        )
    return Material(*found)


def usual_density(name: str) -> float:
    """In g/ml."""
    if np.isnan(density := material(name).density_g_ml):
        raise ValueError(f"the formula {name} does not say how dense the material is")
    return density


@on_disk
def _xraydb_material(
    name: str, known: tuple[float, str] | None
) -> tuple[float, dict[str, float]] | None:
    import xraydb

    if named := xraydb.get_materials().get(name):
        known = named.density, named.formula
    with suppress(ValueError):
        return xraydb.atomic_density(name), {xraydb.atomic_symbol(name): 100}
    atoms = xraydb.chemparse(known[1]) if known else {}
    return known and (known[0], {e: n * xraydb.atomic_mass(e) for e, n in atoms.items()})


@lru_cache(4096)
@on_disk
def _xraydb_cm2_g(element: str, energy_kev: bytes) -> np.ndarray:
    import xraydb

    try:
        return xraydb.mu_elam(element, 1000 * np.frombuffer(energy_kev))
    except IndexError:
        raise ValueError(f"xraydb has no attenuation data for {element}") from None


def mass_attenuation(name: str, energy_kev: np.ndarray) -> np.ndarray:
    """In 1/mm per g/ml."""
    masses = material(name).masses
    cm2_g = [_xraydb_cm2_g(element, np.asarray(energy_kev, float).tobytes()) for element in masses]
    return np.average(cm2_g, axis=0, weights=list(masses.values())) / 10


def linear_attenuation(name: str, energy_kev: np.ndarray) -> np.ndarray:
    """In 1/mm, at the material's usual density."""
    return usual_density(name) * mass_attenuation(name, energy_kev)


def transmission(layers_mm: Layers, energy_kev: np.ndarray) -> np.ndarray:
    paths = (mm * linear_attenuation(name, energy_kev) for name, mm in layers_mm.items())
    return maths(*layers_mm.values()).exp(-sum(paths, np.zeros(len(energy_kev))))


def air_kerma_ugy_mm2(energy_kev: np.ndarray) -> np.ndarray:
    """The kerma from a fluence of one photon per mm²: E · (μ_en / ρ) of air."""
    cm2_g = np.exp(np.interp(np.log(energy_kev), *np.log(_air_absorption())))
    return 100 * NANOJOULES_PER_KEV * energy_kev * cm2_g


@cache
def _air_absorption() -> tuple[np.ndarray, np.ndarray]:
    table = json.loads((spekpy_tables() / "pene_muen_air.dat").read_bytes())
    return 1000 * np.array(table["photon energy"]), np.array(table["muen_over_rho_air"])


def check_energies(energy_kev: np.ndarray, lowest: float = ENERGY_RANGE_KEV[0]) -> None:
    low, high = lowest, ENERGY_RANGE_KEV[1]
    if energy_kev.min() < low or energy_kev.max() > high:
        raise ValueError(
            f"energies must be in keV, from {low:g} to {high:g}; these run from "
            f"{energy_kev.min():g} to {energy_kev.max():g}"
        )
    if (np.diff(energy_kev) <= 0).any():
        at = energy_kev[1:][np.diff(energy_kev) <= 0][0]
        raise ValueError(f"energies must rise from row to row, but do not at {at:g} keV")


class Attenuation(Entry):
    """A table of mass attenuation coefficients, in 1/mm per g/ml.

    Parameters
    ----------
    energy_kev
        The energies, rising, in keV.
    materials
        The coefficients at those energies, by material, in 1/mm per g/ml.
    """

    energy_kev: Vector
    materials: Annotated[dict[str, Vector], Field(min_length=1)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_energies(self.energy_kev)
        for name, values in self.materials.items():
            if values.shape != self.energy_kev.shape or values.min() <= 0:
                raise ValueError(f"{name} needs one positive coefficient for each energy")
        return self

    def at(self, name: str, energy_kev: np.ndarray) -> np.ndarray:
        """Interpolated on logarithmic axes, and never extrapolated."""
        names = list(self.materials)
        values = self.materials[names[position(name, names, "the attenuation table's materials")]]
        if energy_kev[0] < self.energy_kev[0] or energy_kev[-1] > self.energy_kev[-1]:
            raise ValueError(
                f"the spectra run from {energy_kev[0]:g} to {energy_kev[-1]:g} keV, but the "
                f"attenuation table only from {self.energy_kev[0]:g} to {self.energy_kev[-1]:g}"
            )
        return np.exp(np.interp(np.log(energy_kev), np.log(self.energy_kev), np.log(values)))
