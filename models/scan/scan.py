"""One scanner's scan of one patient, as plain arrays.

A ray at view angle β and fan angle γ, through thicknesses x of the materials, receives

    n(E) = current(β) · N(E) · bowtie(γ, E) · exp(−Σ_k μ_k(E) x_k) + scatter(β, E)

photons of energy E. The tube current and the scatter are fixed by the patient's mean maps.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from idealobs.models._core.parameters import declared_by
from idealobs.models._core.threads import in_threads
from idealobs.models.patients.slices import PatientSlice
from idealobs.models.scan.fan import Fan
from idealobs.models.scan.scout import Scout, reach_mm, scout_of
from idealobs.models.scan.texture_grid import path_variance
from idealobs.models.xray.readout import Readout

BLOCK = 2048  # rays whose spectra are held at once


class Rays(NamedTuple):
    """Flat lists of rays. `thickness` is (ray, material)."""

    thickness: np.ndarray
    view_angle: np.ndarray
    fan_angle: np.ndarray


def in_blocks(
    work: Callable[[Rays], np.ndarray], thickness: np.ndarray, beta: ArrayLike, gamma: ArrayLike
) -> np.ndarray:
    """`work` for rays of any leading shape."""
    shape = np.broadcast_shapes(thickness.shape[:-1], np.shape(beta), np.shape(gamma))
    flat = np.broadcast_to(thickness, (*shape, thickness.shape[-1])).reshape(
        -1, thickness.shape[-1]
    )
    columns = flat, *(np.broadcast_to(angle, shape).ravel() for angle in (beta, gamma))
    blocks = [Rays(*(c[k : k + BLOCK] for c in columns)) for k in range(0, len(flat), BLOCK)]
    done = np.concatenate(in_threads(work, blocks) if len(blocks) > 32 else [*map(work, blocks)])
    return done.reshape(*shape, *done.shape[1:])


def around(table: Any, view_angle: np.ndarray, rows: int | None = None) -> Any:
    """Interpolates a table whose rows are evenly spread over half a turn, and then repeat."""
    index, rest = np.divmod(view_angle * (rows := rows or len(table)) / np.pi, 1)
    before, after = (table[(index.astype(int) + k) % rows] for k in (0, 1))
    return before + rest[..., None] * (after - before)


@dataclass(frozen=True, eq=False)
class Beam:
    """One exposure, made at the fan's `views`.

    `photons` is N(E), and `mu` is (material, energy). `bowtie` gives the thicknesses of its layers
    at any fan angles, less those at the centre, and `bowtie_mu` their attenuation. `current`
    (angle, 1) and the photons of `scatter` (angle, energy) are tables for `around`, or None.
    """

    readout: Readout
    views: np.ndarray
    energy_kev: np.ndarray
    photons: np.ndarray
    mu: np.ndarray
    bowtie: Callable[[np.ndarray], np.ndarray]
    bowtie_mu: np.ndarray
    current: np.ndarray | None = None
    scatter: np.ndarray | None = None

    def sums(
        self, thickness: np.ndarray, view_angle: ArrayLike, fan_angle: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray]:
        """The readout's sums, and (..., material, sum) the derivatives of those in its mean."""
        shape = np.broadcast_shapes(thickness.shape[:-1], np.shape(view_angle), np.shape(fan_angle))
        paths, beta = np.empty((*shape, len(self._exponents))), np.asarray(view_angle)
        paths[..., : len(self.mu)] = thickness
        paths[..., len(self.mu) :] = self.bowtie(np.asarray(fan_angle))
        exponent = paths.reshape(-1, paths.shape[-1]) @ self._exponents
        both = (np.exp(exponent, out=exponent) @ self._weights).reshape(*shape, -1)
        if self.current is not None:
            both *= around(self.current, beta)
        sums, slopes = np.split(both, [len(self.readout.weights)], -1)
        if self.scatter is not None:
            sums = sums + around(self._scatter_sums, beta)
        return sums, slopes.reshape(*shape, len(self.mu), -1)

    def information(self, rays: Rays) -> np.ndarray:
        return self.readout.information(*self.sums(*rays))

    def mean(self, rays: Rays) -> np.ndarray:
        return self.readout.mean(self.sums(*rays)[0])

    @cached_property
    def effective_mu(self) -> np.ndarray:
        """Each material's attenuation, averaged over the beam."""
        return self.mu @ self.photons / self.photons.sum()

    @cached_property
    def _lit(self) -> np.ndarray:
        """Softer photons than these are too few to count even in air."""
        return self.photons.cumsum() * (self.photons > 0) > 1e-9 * self.photons.sum()

    @cached_property
    def _exponents(self) -> np.ndarray:
        return -np.vstack([self.mu, self.bowtie_mu])[:, self._lit]

    @cached_property
    def _weights(self) -> np.ndarray:
        in_air = self.readout.weights * self.photons
        slopes = -self.mu[:, None] * in_air[: self.readout.for_mean]
        return np.vstack([in_air, *slopes]).T[self._lit]

    @cached_property
    def _scatter_sums(self) -> np.ndarray:
        return self.scatter @ self.readout.weights.T


@dataclass(frozen=True, eq=False)
class Scan:
    """Its data are (view, channel, measurement), with the beams' measurements side by side. Under
    kV switching a row holds one view of each beam."""

    fan: Fan
    patient: PatientSlice
    materials: tuple[str, ...]
    beams: tuple[Beam, ...]

    def with_texture(self, factor: float) -> Self:
        """With `factor` times the texture's SD."""
        texture = self.patient.texture
        texture = texture._replace(covariance=factor**2 * texture.covariance)
        return replace(self, patient=self.patient._replace(texture=texture))

    @cached_property
    def scout(self) -> Scout:
        return scout_of(self.patient)

    @cached_property
    def thickness(self) -> np.ndarray:
        """(view, channel, material), of the mean maps."""
        present = self.patient.maps.any((0, 1))
        thickness = np.zeros((self.fan.views, self.fan.channels, len(present)))
        maps = self.patient.maps[..., present].astype(float)
        thickness[..., present] = self.project(maps, self.patient.pixel_mm)
        return thickness

    @cached_property
    def lit_fan(self) -> tuple[Fan, slice]:
        """The channels that can meet the patient."""
        return self.fan.within(reach_mm(self.patient) + 2 * self.patient.pixel_mm)

    def project(self, maps: np.ndarray, pixel_mm: float) -> np.ndarray:
        """The fan's `project`, for maps that are zero outside the body."""
        fan, kept = self.lit_fan
        return np.pad(fan.project(maps, pixel_mm), ((0, 0), (kept.start,) * 2, (0, 0)))

    def thickness_at(self, view_angle: ArrayLike, fan_angle: ArrayLike) -> np.ndarray:
        """(..., material) for any rays, from the scout's coarse table."""
        offset = self.fan.source_mm * np.sin(fan_angle)
        return self.scout.at(np.add(view_angle, fan_angle), offset)

    def information(
        self, thickness: np.ndarray, view_angle: ArrayLike, fan_angle: ArrayLike
    ) -> np.ndarray:
        """(..., material, material): a ray's Fisher matrix, with each beam weighted by the share
        of the views at which it is made."""

        def of_all(rays: Rays) -> np.ndarray:
            return np.sum(
                [len(b.views) / self.fan.views * b.information(rays) for b in self.beams], 0
            )

        return in_blocks(of_all, thickness, view_angle, fan_angle)

    def beam_rays(self, *sinograms: np.ndarray) -> Iterator[tuple[Beam, tuple[np.ndarray, ...]]]:
        """Each beam, with its views of these arrays and then its rays' view and fan angles."""
        for beam in self.beams:
            angles = self.fan.view_angles[beam.views, None], self.fan.fan_angles
            yield beam, (*(sinogram[beam.views] for sinogram in sinograms), *angles)

    def mean(self, thickness: np.ndarray) -> np.ndarray:
        return np.dstack([in_blocks(beam.mean, *rays) for beam, rays in self.beam_rays(thickness)])

    def draw(self, thickness: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        parts, rows = [], max(8 * BLOCK // self.fan.channels, 1)
        for beam, (paths, beta, gamma) in self.beam_rays(thickness):
            blocks = (slice(k, k + rows) for k in range(0, len(paths), rows))
            sums = (beam.sums(paths[block], beta[block], gamma)[0] for block in blocks)
            parts.append(np.concatenate([beam.readout.draw(block, rng) for block in sums]))
        return np.dstack(parts)

    def optical_depth(self, thickness: np.ndarray) -> np.ndarray:
        """The most that these thicknesses (..., material) change the logarithm of a beam."""
        return abs(thickness @ np.transpose([beam.effective_mu for beam in self.beams])).max(-1)

    def texture_depth(self, length_mm: np.ndarray) -> np.ndarray:
        """The SD that the texture gives the logarithm of a beam, over such lengths of body."""
        texture = self.patient.texture
        variance = max(b.effective_mu @ texture.covariance @ b.effective_mu for b in self.beams)
        return np.sqrt(abs(variance) * path_variance(texture, length_mm))


@declared_by("scanner")
class Scanner(NamedTuple):
    """The structure of a system that scans slices. `scan_of` takes a slice and its materials,
    and `costs` a CTDI phantom's diameter in cm. `tube_load` is the largest share of one of the
    tube's limits that is needed, and `check_tube` raises if that is above 1."""

    scan_of: Callable[[PatientSlice, tuple[str, ...]], Scan]
    costs: Callable[[int], list[dict[str, float]]]
    tube_load: Callable[[], float]
    check_tube: Callable[[], None]
