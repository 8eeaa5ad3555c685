"""A tungsten anode's spectrum, by SpekPy's default model (`casim`) and from SpekPy's own tables.

Electrons of energy E arrive at depth x with a frequency and a spread of directions that were found
by Monte Carlo. Their bremsstrahlung and their fluorescence are attenuated on the way out:

    photons(k) = n ∫∫ frequency(E, x) · shape(E, x) · dσ/dk(E, k) · exp(−μ(k) x / sin θ) dE dx

SpekPy loops over the bins, which takes 0.3 s, and a search asks for dozens of voltages. Here the
same sums are products of arrays, and a test holds the two equal.
"""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import scipy

ATOMIC_NUMBER, ATOMS_PER_G = 74, 6.0221e23 / 183.84
ELECTRON_KEV, ELECTRONS_PER_MAS = 510.9989, 1e-3 / 1.602e-19
DIRECTIONS = 501  # of the electrons, on a spiral that covers the sphere evenly
FLUORESCENCE_DEPTHS = np.linspace(0, 20, 1001)  # in electron ranges
SHELLS = ("K", "L1", "L2", "L3")


@cache
def spekpy_tables() -> Path:
    """Importing SpekPy would read tables of 40 MB that only its older models use."""
    return Path(str(distribution("spekpy").locate_file("spekpy/data/tables")))


@cache
def _table(name: str) -> dict[str, np.ndarray]:
    with np.load(spekpy_tables() / "advanced" / f"{name}.npz") as arrays:
        return {key: values.astype(float) for key, values in arrays.items()}


def anode_photons(kvp: int, anode_angle_deg: float, lowest_kev: int) -> np.ndarray:
    """Per mAs and steradian, in 1 keV bins from `lowest_kev`, which must be at least 5."""
    energy_kev, angle = np.arange(lowest_kev, kvp) + 0.5, np.radians(anode_angle_deg)
    ranges = _table("CSDA")
    spline = scipy.interpolate.make_interp_spline(ranges["E074"], ranges["rng74"], 2)
    at = energy_kev, kvp, angle, float(spline(kvp))
    return ELECTRONS_PER_MAS * (_bremsstrahlung(*at) + _fluorescence(*at))


def _bremsstrahlung(k: np.ndarray, kvp: int, angle: float, range_g_cm2: float) -> np.ndarray:
    electron_kev, depths, frequency, shape = _electrons(kvp, angle)
    first, step = np.searchsorted(electron_kev, k), kvp / len(electron_kev)
    # Trapezoids over the electrons that can give such a photon, and one more down to E = k.
    gap, levels = electron_kev[first] - k, np.arange(len(electron_kev))[:, None]
    widths = step / 2 * ((levels > first) * 1.0 + (levels >= first) * (levels < levels[-1]))
    widths += gap / 2 * (levels == first)
    chi, energies = _table("NIST")["chi74"], np.log(_table("NIST")["E"])
    rows = _interpolation(np.log(electron_kev), energies) @ chi
    scaled = [
        np.interp(k / e, _table("NIST")["u"], row)
        for e, row in zip(electron_kev, rows, strict=True)
    ]
    emitted = (widths * scaled / _speed(electron_kev[:, None]) ** 2).T @ (frequency * shape)
    tip = gap / 2 * np.interp(np.log(k), energies, chi[:, -1]) / _speed(k) ** 2
    at_tip = _interpolation(k, electron_kev)
    emitted += tip[:, None] * (at_tip @ frequency) * (at_tip @ shape)

    mu = _attenuation(k[:, None] + np.linspace(-0.5, 0.5, 11), "").mean(1)
    escaping = emitted * np.exp(-np.outer(mu, depths * range_g_cm2) / np.sin(angle))
    cm2_g = ATOMS_PER_G * ATOMIC_NUMBER**2 * 1e-27 / k
    return cm2_g * np.trapezoid(escaping, depths * range_g_cm2)


def _electrons(kvp: int, angle: float) -> tuple[np.ndarray, ...]:
    """Their energies and depths, and along both: their frequency, and the share of their
    bremsstrahlung that goes into a steradian about the ray."""
    simulated_kv = _table("Z74_E0sim")["E0_sim"]
    table = _table(f"Z74_{np.clip((simulated_kv <= kvp).sum(), 1, len(simulated_kv) - 1)}")
    shares, depths = _interpolation(np.array([kvp]), table["E0_table"])[0], table["x"]
    electron_kev = np.linspace(kvp / len(table["u"]), kvp, len(table["u"]))

    def total(values: np.ndarray) -> np.ndarray:
        return np.trapezoid(np.trapezoid(values, table["u"], axis=0), depths, axis=0)

    frequency = table["NE"] @ shares.round(3)
    frequency *= total(table["NE"]) * table["E0_table"] @ shares / (kvp * total(frequency))

    polar = np.arccos(np.linspace(1, -1, DIRECTIONS))
    azimuth = np.arange(DIRECTIONS) * np.pi * (3 - np.sqrt(5))
    cosine = -np.cos(polar) * np.sin(angle) - np.sin(polar) * np.cos(azimuth) * np.cos(angle)
    forward = (1 - np.outer(cosine, _speed(electron_kev))) ** -2
    forward /= 4 * np.pi * forward.mean(0)
    to_spiral = _interpolation(np.degrees(polar), table["theta_e"])
    heading = table["pomega_e"] @ shares.round(3)
    shape = np.einsum("te,tex->ex", to_spiral.T @ forward, heading)
    every = np.tensordot(to_spiral.sum(0), heading, 1)
    return (
        electron_kev,
        depths,
        frequency,
        np.divide(shape, every, where=every > 0, out=0 * shape + 1 / (4 * np.pi)),
    )


def _fluorescence(k: np.ndarray, kvp: int, angle: float, range_g_cm2: float) -> np.ndarray:
    lines, made, photons = _table("Z74ch"), _table("FluorescenceZ74"), np.zeros(len(k))
    for shell in (shell for shell in SHELLS if kvp > lines[f"U{shell}"]):
        by_depth = made[shell] @ _interpolation(np.array([kvp]), made[f"E0_{shell}"])[0]
        by_depth = np.interp(FLUORESCENCE_DEPTHS, made[f"x_{shell}"], by_depth, 0, 0)
        line_kev, chances = lines[f"k{shell}"], lines[f"P{shell}"]
        paths = np.outer(_attenuation(line_kev, "_woRa"), FLUORESCENCE_DEPTHS * range_g_cm2)
        escaping = np.trapezoid(by_depth * np.exp(-paths / np.sin(angle)), FLUORESCENCE_DEPTHS)
        weights = escaping * chances / chances.sum() / (4 * np.pi)
        photons += np.histogram(line_kev, np.r_[k - 0.5, kvp], weights=weights)[0]
    return photons


def _attenuation(energy_kev: np.ndarray, kind: str) -> np.ndarray:
    """Tungsten's, in cm²/g. The kind `_woRa` leaves out Rayleigh scatter."""
    table = _table(f"MassAttCoeff_Z74{kind}")
    return np.exp(np.interp(np.log(energy_kev), table["logk"], table["logmac"]))


def _speed(kinetic_kev: np.ndarray) -> np.ndarray:
    """An electron's, as a share of light's."""
    return np.sqrt(1 - (1 + kinetic_kev / ELECTRON_KEV) ** -2)


def _interpolation(points: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """(point, knot): the weights of linear interpolation, which are 0 outside the knots."""
    return np.transpose([np.interp(points, knots, one, 0, 0) for one in np.eye(len(knots))])
