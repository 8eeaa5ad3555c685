"""What photon transport needs to know of some materials, from xraylib's tables."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from idealobs.models.xray.attenuation import ENERGY_RANGE_KEV, material

ELECTRON_KEV = 510.99895
KEV_ANGSTROM = 12.398420
STEP_KEV = 0.1  # of the attenuation tables
LOWEST_KEV = 1.0  # a softer photon is absorbed on the spot
ANGLE_STEP = 0.04  # in log energy, of the tables of scattering angles
QUANTILES = 512
LINES = 9  # the K lines that are kept: three for each of the three heaviest elements


class Media(NamedTuple):
    """The first axis is the material's. `mu` is in 1/mm, by steps of `STEP_KEV` from zero, and
    holds the photoelectric coefficient, that plus Compton's, and the total with Rayleigh's."""

    mu: np.ndarray
    line_kev: np.ndarray
    line_chance: np.ndarray  # (energy, line): of one of the lines so far, in a photoabsorption
    bend: np.ndarray  # (Compton or Rayleigh, log energy, quantile): 1 − cos θ


@lru_cache(16)
def media(names: tuple[str, ...]) -> Media:
    return Media(*(np.array(tables) for tables in zip(*map(_medium, names), strict=True)))


def _medium(name: str) -> tuple[np.ndarray, ...]:
    import xraylib
    import xraylib_np as tables

    density, masses = material(name)
    z = np.array([xraylib.SymbolToAtomicNumber(element) for element in masses])
    grams = np.array([*masses.values()]) * density / sum(masses.values()) / 10
    energy = np.arange(0, ENERGY_RANGE_KEV[1] + 2 * STEP_KEV, STEP_KEV)
    energy = energy.clip(LOWEST_KEV, ENERGY_RANGE_KEV[1] - STEP_KEV)
    kinds = tables.CS_Photo, tables.CS_Compt, tables.CS_Rayl
    mu = np.cumsum([grams @ cm2_g(z, energy) for cm2_g in kinds], 0).T

    heavy, lines = (
        np.argsort(-z)[: LINES // 3],
        [xraylib.KA1_LINE, xraylib.KA2_LINE, xraylib.KB_LINE],
    )
    line_kev = tables.LineEnergy(z[heavy], np.array(lines)).ravel()
    emitted = grams[heavy, None, None] * tables.CS_FluorLine(z[heavy], np.array(lines), energy)
    chance = np.cumsum(emitted.reshape(-1, len(energy)), 0).T / mu[:, :1]
    unused = LINES - len(line_kev)
    line_kev, chance = np.pad(line_kev, (0, unused)), np.pad(chance, ((0, 0), (0, unused)))

    momentum = np.geomspace(1e-3, 100, 1000)  # sin(θ/2) / λ, in 1/Å
    atoms = grams / tables.AtomicWeight(z)
    binding, form = atoms @ tables.SF_Compt(z, momentum), atoms @ tables.FF_Rayl(z, momentum) ** 2
    return mu, line_kev, chance, _bends(momentum, binding, form)


def _bends(momentum: np.ndarray, binding: np.ndarray, form: np.ndarray) -> np.ndarray:
    """Klein and Nishina's law times the incoherent scattering function, and Thomson's times the
    squared form factor."""
    steps = np.arange(np.log(ENERGY_RANGE_KEV[1] / LOWEST_KEV) / ANGLE_STEP + 1)
    energy, edges = (
        LOWEST_KEV * np.exp(ANGLE_STEP * steps)[:, None],
        np.linspace(0, 1, 1001) ** 4 * 2,
    )
    bend = (edges[1:] + edges[:-1]) / 2
    x, sine2 = energy / KEV_ANGSTROM * np.sqrt(bend / 2), bend * (2 - bend)
    kept = 1 / (1 + energy / ELECTRON_KEV * bend)
    compton = kept**2 * (kept + 1 / kept - sine2) * np.interp(x, momentum, binding)
    rayleigh = (2 - sine2) * np.interp(x, momentum, form)
    below = np.cumsum(np.array([compton, rayleigh]) * np.diff(edges), -1)
    levels = (np.arange(QUANTILES) + 0.5) / QUANTILES
    return np.array([[np.interp(levels * row[-1], row, edges[1:]) for row in law] for law in below])
