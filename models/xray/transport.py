"""Photon transport by Monte Carlo, for sensors and for dose phantoms.

A photon is absorbed, perhaps with K-fluorescence, or scattered by Compton's or Rayleigh's process.
Electrons leave their energy where they are set free. Each photon has random numbers of its own,
so a result is the same on every run and changes little when the body does.
"""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from idealobs.models._core.kernels import kernel
from idealobs.models.xray import attenuation, cross_sections
from idealobs.models.xray.cross_sections import ELECTRON_KEV, Media, media

BOUNDARY_MM = 1e-9  # how far a photon is carried past a boundary


class Body(NamedTuple):
    """Layers along z from z = 0, within a radius of the z axis. Along y, each `period_mm` may
    begin with `foil_mm` of the `foil` material."""

    materials: tuple[str, ...]
    thickness_mm: tuple[float, ...]
    radius_mm: float = np.inf
    foil: str = "W"
    foil_mm: float = 0.0
    period_mm: float = 1.0


class Collisions(NamedTuple):
    """In the order of the photons. A foil counts as the layer after the last."""

    photon: np.ndarray
    layer: np.ndarray
    place_mm: np.ndarray
    before_kev: np.ndarray
    left_kev: np.ndarray


@cache
def edition() -> str:
    """Of all that a transport's result depends on, for the key of whatever caches one."""
    files = (__file__, cross_sections.__file__, attenuation.__file__)
    source = b"".join(Path(str(file)).read_bytes() for file in files)
    return f"{version('xraylib')} {hashlib.sha256(source).hexdigest()}"


def attenuation_per_mm(name: str, energy_kev: Any) -> np.ndarray:
    """The total coefficient, exactly as the transport uses it."""
    return media((name,)).mu[0, np.int64(energy_kev / cross_sections.STEP_KEV + 0.5), 2]


def transport(
    body: Body, energy_kev: float, place_mm: np.ndarray, direction: np.ndarray, paths: np.ndarray
) -> Collisions:
    """Follow photons that start in the body, and first fly so many mean free `paths`."""
    tables = media((*body.materials, body.foil) if body.foil_mm else body.materials)
    steps = cross_sections.STEP_KEV, cross_sections.LOWEST_KEV, cross_sections.ANGLE_STEP
    shape = float(body.radius_mm), float(body.foil_mm), float(body.period_mm)
    starts, planes = np.c_[place_mm, direction, paths], np.cumsum([0.0, *body.thickness_mm])
    rows = np.empty((16 * len(starts) + 1000, 7))
    while (count := _follow(starts, float(energy_kev), planes, shape, tables, steps, rows)) < 0:
        rows = np.empty((4 * len(rows), 7))
    photon, layer = rows[:count, :2].T.astype(int)
    return Collisions(photon, layer, rows[:count, 2:5], rows[:count, 5], rows[:count, 6])


@kernel(nogil=True, error_model="numpy")
def _follow(
    starts: Any, start_kev: float, planes: Any, shape: Any, tables: Media, steps: Any, rows: Any
) -> int:
    (radius, foil, period), (step_kev, lowest_kev, angle_step) = shape, steps
    mu, line_kev, line_chance, bends = tables
    count, layers = 0, len(planes) - 1
    for photon in range(len(starts)):
        x, y, z, u, v, w, paths = starts[photon]
        energy, state = start_kev, _mixed(np.uint64((int(start_kev * 1000) << 32) + photon))
        while planes[0] <= z < planes[-1] and x * x + y * y < radius * radius:
            layer = 0
            while z >= planes[layer + 1]:
                layer += 1
            room = abs((planes[layer + (w > 0)] - z) / w) if w else np.inf
            if foil:
                across = y - period * np.floor(y / period)
                low, high = (0.0, foil) if across < foil else (foil, period)
                room = min(room, abs(((high if v > 0 else low) - across) / v) if v else np.inf)
                layer = layers if across < foil else layer
            row = int(energy / step_kev + 0.5)
            total = mu[layer, row, 2]
            flight = min(paths / total, room + BOUNDARY_MM)
            x, y, z, paths = x + flight * u, y + flight * v, z + flight * w, paths - flight * total
            if flight > room or x * x + y * y >= radius * radius:
                paths = max(paths, 0.0)
                continue

            state, process, choice = _two_uniforms(state)
            state, azimuth, survival = _two_uniforms(state)
            after, bend = 0.0, 0.0
            if process * total < mu[layer, row, 0]:
                for line in range(line_kev.shape[1]):
                    if choice < line_chance[layer, row, line]:
                        after, bend = line_kev[layer, line], 2 * process * total / mu[layer, row, 0]
                        break
            else:
                coherent = int(process * total >= mu[layer, row, 1])
                angles = int(max(np.log(energy / lowest_kev), 0.0) / angle_step + 0.5)
                bend = bends[layer, coherent, angles, int(choice * bends.shape[3])]
                after = energy if coherent else energy / (1 + energy / ELECTRON_KEV * bend)
            after = after if after >= lowest_kev else 0.0
            if count == len(rows):
                return -1
            for column, value in enumerate((1.0 * photon, 1.0 * layer, x, y, z, energy)):
                rows[count, column] = value
            rows[count, 6] = energy - after
            count += 1
            if not after:
                break
            energy, paths = after, -np.log(survival)
            u, v, w = _turned(u, v, w, bend, 2 * np.pi * azimuth)
    return count


@kernel(nogil=True, error_model="numpy")
def _turned(u: float, v: float, w: float, bend: float, azimuth: float) -> tuple[float, ...]:
    """The direction after a turn through θ, where `bend` is 1 − cos θ."""
    sine, cosine = np.sqrt(bend * (2 - bend)), 1 - bend
    a, b, flat = sine * np.cos(azimuth), sine * np.sin(azimuth), np.sqrt(u * u + v * v)
    if flat < 1e-9:
        return a, b, cosine * w
    return (
        cosine * u + (a * u * w - b * v) / flat,
        cosine * v + (a * v * w + b * u) / flat,
        cosine * w - a * flat,
    )


@kernel(nogil=True)
def _mixed(bits: Any) -> Any:
    """SplitMix64's finaliser. A NumPy generator for each photon would cost more than its flight."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel(nogil=True)
def _two_uniforms(state: Any) -> tuple[Any, float, float]:
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = _mixed(state)
    high, low = bits >> np.uint64(32), bits & np.uint64(0xFFFFFFFF)
    return state, (high + 0.5) / 2.0**32, (low + 0.5) / 2.0**32
