"""A counter simulated photon by photon, with none of the package's transport or moments.

Photons arrive at random times on 4 × 4 pixels whose edges wrap round. Each leaves
charge, each pixel's pulses pass its own discriminator and dead time, and each view's counts are
added over the array.
"""

from functools import cache
from typing import NamedTuple

import numba
import numpy as np
import xraydb
import xraylib
from scipy.special import ndtr

GRID = np.arange(1, 150, 0.05)
ANGLES = np.linspace(1e-3, np.pi, 400)


class Design(NamedTuple):
    atoms: tuple[tuple[str, float], ...]
    density: float
    thickness_mm: float
    pitch_mm: float
    cloud_mm: float
    noise_kev: float
    foil_mm: float = 0.0
    segments: int = 1


CDTE = Design((("Cd", 1), ("Te", 1)), 5.85, 1.6, 0.225, 0.011, 2.0)
CZT = Design((("Cd", 0.9), ("Zn", 0.1), ("Te", 1)), 5.78, 1.6, 0.25, 0.022, 3.5)
SILICON = Design((("Si", 1),), 2.33, 60, 0.5, 0.006, 1.6, 0.02, 9)


@cache
def _per_mm(element, density):
    kinds = "photo", "incoh", "coh"
    return np.array([xraydb.mu_elam(element, 1000 * GRID, kind) for kind in kinds]) * density / 10


@cache
def _angles_below(element, coherent, kev):
    law, z = xraylib.DCS_Rayl if coherent else xraylib.DCS_Compt, xraydb.atomic_number(element)
    below = np.cumsum(
        [law(z, float(kev), max(angle, 0.03 / kev)) * np.sin(angle) for angle in ANGLES]
    )
    return below / below[-1]


def _cosines(element, coherent, energy, rng):
    cosines, near = np.empty(len(energy)), np.maximum(2 * np.round(energy / 2), 2)
    for kev in np.unique(near):
        levels = rng.random((near == kev).sum())
        cosines[near == kev] = np.cos(
            np.interp(levels, _angles_below(element, coherent, kev), ANGLES)
        )
    return cosines


def _fluorescence(element, energy, rng):
    z, after, level = xraydb.atomic_number(element), np.zeros(len(energy)), rng.random(len(energy))
    if z < 14:
        return after
    chance = xraylib.FluorYield(z, xraylib.K_SHELL) * (1 - 1 / xraylib.JumpFactor(z, 0))
    after[level < chance] = xraylib.LineEnergy(z, xraylib.KB_LINE)
    after[level < chance * xraylib.RadRate(z, xraylib.KA_LINE)] = xraylib.LineEnergy(
        z, xraylib.KA_LINE
    )
    return after * (energy > xraylib.EdgeEnergy(z, xraylib.K_SHELL))


def _flights(design, y, v, paths, mu, mu_foil):
    """Across the wafers, optical depth is a staircase in y, which is inverted outright."""
    pitch, foil = design.pitch_mm, design.foil_mm
    if not foil:
        return paths / mu
    period = mu_foil * foil + mu * (pitch - foil)
    whole, part = np.divmod(y, pitch)
    depth = whole * period + mu * part + (mu_foil - mu) * np.minimum(part, foil) + paths * v
    whole, part = np.divmod(depth, period)
    in_foil = np.minimum(part, mu_foil * foil)
    end = whole * pitch + in_foil / mu_foil + (part - in_foil) / mu
    straight = paths / np.where(y % pitch < foil, mu_foil, mu)
    return np.where(v == 0, straight, (end - y) / np.where(v == 0, 1, v))


def deposits(design, energy, rng):
    """Rows of photon, x, y, z and keV."""
    masses = {name: count * xraydb.atomic_mass(name) for name, count in design.atoms}
    parts = {name: design.density * mass / sum(masses.values()) for name, mass in masses.items()}
    names, rows, photon = [*parts, "W"], [], np.arange(len(energy))
    tables = np.array([_per_mm(*item) for item in (*parts.items(), ("W", 19.3))])
    place = np.c_[design.pitch_mm * rng.random((len(energy), 2)), np.zeros(len(energy))]
    direction = np.tile([0.0, 0, 1], (len(energy), 1))
    while len(photon):
        mu = tables[..., np.searchsorted(GRID, energy)]
        paths, totals = rng.exponential(size=len(photon)), (mu[:-1].sum((0, 1)), mu[-1].sum(0))
        place = (
            place
            + _flights(design, place[:, 1], direction[:, 1], paths, *totals)[:, None] * direction
        )
        in_foil = place[:, 1] % design.pitch_mm < design.foil_mm
        mu = mu * np.array([*[~in_foil] * len(parts), in_foil])[:, None]
        below = mu.reshape(-1, len(photon)).cumsum(0)
        atom, process = np.divmod((below < rng.random(len(photon)) * below[-1]).sum(0), 3)
        after, cosine = energy.copy(), rng.uniform(-1, 1, len(photon))
        for index, name in enumerate(names):
            absorbed = (atom == index) & (process == 0)
            after[absorbed] = _fluorescence(name, energy[absorbed], rng)
            for kind in 1, 2:
                these = (atom == index) & (process == kind)
                cosine[these] = _cosines(name, kind == 2, energy[these], rng)
        after /= 1 + (process == 1) * energy / 511 * (1 - cosine)
        after *= after > 2
        inside = (place[:, 2] > 0) & (place[:, 2] < design.thickness_mm)
        rows.append(np.c_[photon, place, energy - after][inside & ~in_foil & (after < energy)])
        side = np.cross(direction, rng.normal(size=direction.shape))
        side *= (np.sqrt(1 - cosine**2) / np.linalg.norm(side, axis=1))[:, None]
        state = photon, place, cosine[:, None] * direction + side, after
        photon, place, direction, energy = (each[inside & (after > 0)] for each in state)
    return np.concatenate(rows)


def pulses(design, energy, rng):
    """Where each photon's pulses start, and their column, row, segment and height."""
    photon, x, y, z, kev = deposits(design, energy, rng).T
    # The segments are cut to have equal numbers of clear pulses from photons of 60 keV.
    *_, depth, left = deposits(design, np.full(50_000, 60.0), rng).T
    segment = np.searchsorted(
        np.quantile(depth[left > 5], np.arange(1, design.segments) / design.segments), z
    )
    clouds, rows = (design.cloud_mm, 1e-9 if design.foil_mm else design.cloud_mm), []
    for steps in np.ndindex(3, 3):
        pixel = [
            np.floor(at / design.pitch_mm) + k - 1 for at, k in zip((x, y), steps, strict=True)
        ]
        share = 1
        for at, low, sd in zip((x, y), pixel, clouds, strict=True):
            low_mm = low * design.pitch_mm - at
            share = share * (ndtr((low_mm + design.pitch_mm) / sd) - ndtr(low_mm / sd))
        rows.append(np.c_[photon, *pixel, segment, kev * share][kev * share > 0.01])
    rows = np.concatenate(rows)
    keys = np.ravel_multi_index(rows[:, :4].T.astype(int), (len(energy), 4096, 4096, 64), "wrap")
    keys, which = np.unique(keys, return_inverse=True)
    photon, *counter = np.unravel_index(keys, (len(energy), 4096, 4096, 64))
    starts = np.searchsorted(photon, np.arange(len(energy) + 1))
    return starts, np.stack(counter, 1), np.bincount(which, rows[:, 4])


def lone_pulses(energy):
    """Those of a perfect sensor."""
    return np.arange(len(energy) + 1), np.zeros((len(energy), 3), int), energy


@numba.njit
def counts(library, segments, thresholds, noise, photons, dead, paralysable, views, rng):
    """(view, bin). `photons` arrive in a view on average, and `dead` is a share of a view."""
    starts, counter, height = library
    y, size = np.zeros((views + 3, len(thresholds))), 16 * segments
    opened, live_at, total = np.full(size, -1.0), np.zeros(size), np.zeros(size)
    last_photon, time, number, one = np.full(size, -1), 0.0, 0, 0
    while time < views + 2:
        time += rng.standard_exponential() / photons
        if number % 4 == 0:  # the library is shuffled, and short runs of it are quicker to read
            one = int(rng.random() * (len(starts) - 1))
        number, one, shift = number + 1, (one + 1) % (len(starts) - 1), int(16 * rng.random())
        for k in range(starts[one], starts[one + 1]):
            i, j = (counter[k, 0] + shift // 4) % 4, (counter[k, 1] + shift) % 4
            at = (4 * i + j) * segments + counter[k, 2]
            while last_photon[at] == number:  # two pixels that only the wrapping has joined
                at = (at + segments + 1) % size
            last_photon[at] = number
            near = height[k] + 6 * noise > thresholds[0]
            noisy = height[k] + noise * rng.standard_normal() if near else -np.inf
            if opened[at] >= 0 and time < opened[at] + dead:
                total[at] += height[k]
            if noisy >= thresholds[0] and time >= live_at[at]:
                if opened[at] >= 0:
                    y[int(opened[at]), np.searchsorted(thresholds, total[at], "right") - 1] += 1
                opened[at], total[at], live_at[at] = time, noisy, time + dead
            elif noisy >= thresholds[0] and paralysable:
                live_at[at] = time + dead
    return y[1 : views + 1]


def gaps(y, mean, covariance):
    """The relative error of each mean, and of each covariance over the two bins' SDs."""
    sd = np.sqrt(covariance.diagonal())
    off = (np.atleast_2d(np.cov(y.T)) - covariance) / np.outer(sd, sd)
    return y.mean(0) / mean - 1, off


def compared(detector, design, beam, thresholds_kev, load, views, library=1_000_000):
    """`gaps` for a detector with a dead time of 1/100 of a view, at that λτ."""
    rng, shares = np.random.default_rng(0), beam.photons / beam.photons.sum()
    made = _library(design, beam.energy_kev.tobytes(), shares.tobytes(), library)
    detector = detector.changed(dead_time_ns=100 if load else 0, pixels_a_ray=16)
    readout = detector.readout(beam, np.array(thresholds_kev, float), view_ms=0.01)
    sums = readout.weights @ shares
    photons = load / readout.load(sums) if load else 500
    segments, noise = (design.segments, design.noise_kev) if design else (1, 0.0)
    electronics = np.array(thresholds_kev, float), noise, photons, 0.01 * bool(load)
    y = counts(made, segments, *electronics, detector.pile_up == "paralysable", views, rng)
    return gaps(y, readout.mean(photons * sums), readout.covariance(photons * sums))


@cache
def _library(design, energy_kev, shares, count):
    below = np.frombuffer(shares).cumsum()
    energy = np.frombuffer(energy_kev)[np.searchsorted(below, (np.arange(count) + 0.5) / count)]
    (rng := np.random.default_rng(1)).shuffle(energy)
    return pulses(design, energy, rng) if design else lone_pulses(energy)
