"""What one photon leaves in a sensor, from photon transport. It is tabulated at every keV."""

from functools import lru_cache
from math import ceil, erf
from typing import Any, NamedTuple

import numpy as np

from idealobs.models._core.kernels import kernel
from idealobs.models._core.priors import nominal
from idealobs.models._core.symbolic import maths
from idealobs.models.xray._cache import on_disk
from idealobs.models.xray.pulses import Pulses
from idealobs.models.xray.transport import Body, Collisions, attenuation_per_mm, edition, transport
from idealobs.models.xray.tube import Spectrum

PHOTONS = 2**14  # that interact, at each energy
BLOCK = 20  # energies are computed and cached so many at a time
HIGHEST_KEV = 200  # beyond, electrons travel far enough to matter
FINEST_NOISE_KEV = 0.3  # pulse heights are tabulated to 1 keV
LEAST_PULSE_KEV = 0.25
ZONES = 5  # of depth segments, each with its own rate and spectrum
SEGMENTS_AT_KEV, CLEAR_KEV = 60.0, 5.0  # segments share such photons' deposits above that evenly


class Sensor(NamedTuple):
    """Square pixels. `edge_on`, the rows are separate wafers, with a foil of tungsten between."""

    material: str
    thickness_mm: float
    pitch_mm: float
    cloud_mm: float
    edge_on: bool
    foil_mm: float
    segments: int

    @property
    def body(self) -> Body:
        slab = Body((self.material,), (self.thickness_mm,))
        return slab._replace(foil_mm=self.foil_mm, period_mm=self.pitch_mm)

    @property
    def zone_of_segment(self) -> np.ndarray:
        """The front zone is the smallest, since the spectrum changes fastest there."""
        return (np.arange(1, self.segments + 1) * min(ZONES, self.segments) - 1) // self.segments

    @property
    def segment_ends_mm(self) -> np.ndarray:
        hits, _ = _lit(self.body, SEGMENTS_AT_KEV)
        depth_mm = hits.place_mm[(hits.layer == 0) & (hits.left_kev > CLEAR_KEV), 2]
        return np.quantile(depth_mm, np.arange(1, self.segments) / self.segments)


def sensor_pulses(sensor: Sensor, noise_kev: Any, beam: Spectrum) -> Pulses:
    singles, pairs = _all_pulses(sensor, starts := _starts(beam))
    heights, least = np.arange(len(pairs)) + 0.5, nominal(noise_kev) < FINEST_NOISE_KEV
    sd = FINEST_NOISE_KEV if least else noise_kev

    def above(edges: Any) -> Any:
        return maths(edges, sd).ndtr((heights - edges[:, None]) / sd)

    zones = tuple(np.bincount(sensor.zone_of_segment) / sensor.segments)
    return Pulses(heights, above, 1.0, _blend(beam.energy_kev, starts), singles, pairs, zones)


def absorbed(body: Body, groups: tuple[int, ...], beam: Spectrum) -> list[np.ndarray]:
    """`groups` says which measurement each layer belongs to, or −1. For each energy and
    measurement: the mean energy left, the chance of any, and the mean product with each other's."""
    starts = _starts(beam)
    blocks = [_absorbed_tables(body, groups, start, edition()) for start in starts]
    tables = (np.concatenate(table) for table in zip(*blocks, strict=True))
    return [np.tensordot(_blend(beam.energy_kev, starts), table, 1) for table in tables]


@lru_cache(4)
def _all_pulses(sensor: Sensor, starts: range) -> tuple[np.ndarray, np.ndarray]:
    size, zones = BLOCK * len(starts), min(ZONES, sensor.segments)
    singles, pairs = np.zeros((zones, size, size)), np.zeros((size, size, size))
    for start in starts:
        rows, low = slice(start, start + BLOCK), slice(start + BLOCK)
        singles[:, rows, low], pairs[rows, low, low] = _pulse_tables(sensor, start, edition())
    return singles, pairs


def _starts(beam: Spectrum) -> range:
    if (highest := beam.energy_kev[beam.photons > 0][-1]) > HIGHEST_KEV:
        raise ValueError(
            f"transport in a sensor is for photons of up to {HIGHEST_KEV} keV, and the spectrum "
            f"reaches {highest:g}"
        )
    return range(0, ceil(highest + 0.5), BLOCK)


def _blend(energy_kev: np.ndarray, starts: range) -> np.ndarray:
    """(energy, tabulated energy). A mixture of two neighbours is itself a possible detector."""
    return np.maximum(1 - abs(energy_kev[:, None] - 0.5 - np.arange(BLOCK * len(starts))), 0)


def _lit(body: Body, energy_kev: float) -> tuple[Collisions, float]:
    """Evenly over a pixel, by photons that all interact; and the weight of each."""
    mu = [attenuation_per_mm(name, energy_kev) for name in body.materials]
    chance = 1.0 if body.foil_mm else -np.expm1(-np.dot(mu, body.thickness_mm))
    shift = (energy_kev * np.sqrt([[2], [3], [5]])) % 1
    across, along, level = (_even_points() + shift) % 1
    place = body.period_mm * np.c_[across, along, np.zeros(PHOTONS)]
    inward = np.broadcast_to([0.0, 0.0, 1.0], place.shape)
    return transport(body, energy_kev, place, inward, -np.log1p(-chance * level)), chance / PHOTONS


@lru_cache(1)
def _even_points() -> np.ndarray:
    from scipy.stats.qmc import Sobol

    return Sobol(3, rng=0).random(PHOTONS).T


@lru_cache(128)
@on_disk
def _absorbed_tables(
    body: Body, groups: tuple[int, ...], start_kev: int, edition: str
) -> tuple[np.ndarray, ...]:
    rows, layers = [], len(body.materials)
    for energy_kev in start_kev + 0.5 + np.arange(BLOCK):
        hits, weight = _lit(body, energy_kev)
        left = np.bincount(hits.photon * layers + hits.layer, hits.left_kev, PHOTONS * layers)
        left = left.reshape(PHOTONS, layers) @ np.equal.outer(groups, range(max(groups) + 1))
        rows.append([weight * sums for sums in (left.sum(0), (left > 0).sum(0), left.T @ left)])
    return tuple(np.array(table) for table in zip(*rows, strict=True))


@lru_cache(64)
@on_disk
def _pulse_tables(sensor: Sensor, start_kev: int, edition: str) -> tuple[np.ndarray, np.ndarray]:
    """(zone, energy, height) and (energy, height, height): pulses, and ordered pairs of them."""
    size, cloud = start_kev + BLOCK, sensor.cloud_mm / sensor.pitch_mm
    zone = sensor.zone_of_segment
    singles, pairs = np.zeros((zone[-1] + 1, BLOCK, size)), np.zeros((BLOCK, size, size))
    ends_mm = sensor.segment_ends_mm
    for row in range(BLOCK):
        hits, weight = _lit(sensor.body, start_kev + 0.5 + row)
        active = (hits.layer == 0) & (hits.left_kev > 0)
        (x, y, z), photon, left = (
            hits.place_mm[active].T,
            hits.photon[active],
            hits.left_kev[active],
        )
        places = (
            x / sensor.pitch_mm,
            y / sensor.pitch_mm,
            np.searchsorted(ends_mm, z),
        )
        clouds = cloud, 0.0 if sensor.edge_on else cloud
        _tally(photon, left, *places, *clouds, weight, zone, singles[:, row], pairs[row])
    return singles, pairs.astype(np.float32)


@kernel(nogil=True)
def _tally(
    photon: Any,
    left: Any,
    x: Any,
    y: Any,
    segment: Any,
    sd_x: float,
    sd_y: float,
    weight: float,
    zone: Any,
    singles: Any,
    pairs: Any,
) -> None:
    """Each deposit is a normal cloud of charge. Lengths are in pixels."""
    counters, heights, used = np.empty(4096, np.int64), np.empty(4096), 0
    for hit in range(len(photon)):
        for i in range(int(np.floor(x[hit] - 4 * sd_x)), int(np.floor(x[hit] + 4 * sd_x)) + 1):
            strip = left[hit] * _share(x[hit] - i, sd_x)
            for j in range(int(np.floor(y[hit] - 4 * sd_y)), int(np.floor(y[hit] + 4 * sd_y)) + 1):
                counter, slot = (i << 40) + (j << 16) + segment[hit], 0
                while slot < used and counters[slot] != counter:
                    slot += 1
                if slot == used:
                    counters[slot], heights[slot], used = counter, 0.0, min(used + 1, 4095)
                heights[slot] += strip * _share(y[hit] - j, sd_y)
        if hit + 1 < len(photon) and photon[hit + 1] == photon[hit]:
            continue
        for a in range(used):
            if heights[a] >= LEAST_PULSE_KEV:
                singles[zone[counters[a] & 0xFFFF], int(heights[a])] += weight
                for b in range(used):
                    if b != a and heights[b] >= LEAST_PULSE_KEV:
                        pairs[int(heights[a]), int(heights[b])] += weight
        used = 0


@kernel(nogil=True)
def _share(centre: float, sd: float) -> float:
    """Of a cloud, in the pixel from 0 to 1."""
    if 4 * sd <= centre <= 1 - 4 * sd:
        return 1.0
    return (erf((1 - centre) / (sd * np.sqrt(2))) + erf(centre / (sd * np.sqrt(2)))) / 2
