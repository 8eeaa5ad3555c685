"""From each ray's measurements to its thicknesses of water and iodine.

With the mean μ(x), its slope D and the covariance C, a step of Fisher scoring is

    x ← x + F⁻¹ Dᵀ C⁻¹ (y − μ(x)),    F = Dᵀ C⁻¹ D.

The first steps fit data that are smoothed where photons are few. The last takes the ray's own data,
so the estimate is linear in its noise, with covariance F⁻¹, even where a bin is empty.
A scanner with one spectrum has water alone, which is the usual correction for beam hardening.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from idealobs.models.patients.decomposition import BASIS
from idealobs.models.patients.slice_objects import with_materials
from idealobs.models.scan.scan import Beam, Rays, Scan, in_blocks
from idealobs.models.xray.attenuation import mass_attenuation

PILOT_STEPS = 1
FEW_PHOTONS = 3000  # in a ray, below which it leans on its neighbours for the first steps
NEIGHBOURS = (5, 5, 1)  # views, channels and measurements
LONGEST_STEP = 2.0  # in optical depth
ONE_SPECTRUM = 1e-7  # 1 − the squared correlation of the two estimates, below which they are one
TYPICAL_MM = 200.0


@dataclass(frozen=True, eq=False)
class Decomposition:
    """`scan` has the basis among its materials, at `columns`."""

    scan: Scan
    columns: list[int]

    @classmethod
    def of(cls, scan: Scan) -> "Decomposition":
        scan = _with_basis(scan)
        columns = [_names(scan).index(name) for name in BASIS]
        thickness = TYPICAL_MM * np.eye(len(scan.materials))[columns[:1]]
        (water, cross), (_, iodine) = scan.information(thickness, 0, 0)[0][np.ix_(columns, columns)]
        return cls(scan, columns if cross**2 < (1 - ONE_SPECTRUM) * water * iodine else columns[:1])

    @property
    def basis(self) -> tuple[str, ...]:
        return BASIS[: len(self.columns)]

    def linearised(self, information: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
        """For a weighted sum of the estimates, from rays' Fisher matrices (..., material,
        material): its variance, and (..., material) its response to each thickness."""
        rows = information[..., self.columns, :]
        solved = _solve(rows[..., self.columns], np.broadcast_to(weights, rows.shape[:-1]))
        return solved @ weights, np.einsum("...b,...bk->...k", solved, rows)

    def thickness(self, y: np.ndarray) -> np.ndarray:
        """(view, channel, basis) in mm × g/ml, from one sinogram. Rays that miss the patient are
        zero. The scout is only where the steps start."""
        scan, (fan, lit) = self.scan, self.scan.lit_fan
        beams = [replace(beam, mu=beam.mu[self.columns]) for beam in scan.beams]
        parts = np.split(y[:, lit], np.cumsum([beam.readout.size for beam in beams])[:-1], -1)
        own = [_at_every_view(p, beam, fan.views) for p, beam in zip(parts, beams, strict=True)]
        pilot = [_steadied(part, beam) for part, beam in zip(own, beams, strict=True)]
        angles = fan.view_angles[:, None], fan.fan_angles
        packed = np.dstack([scan.thickness_at(*angles) @ self._in_basis, *pilot, *own])
        found = in_blocks(partial(_estimate, beams), packed, *angles)
        return np.pad(found, ((0, 0), (lit.start,) * 2, (0, 0)))

    @property
    def _in_basis(self) -> np.ndarray:
        """(material, basis): roughly the same attenuation."""
        mu = np.hstack([b.mu * np.sqrt(b.photons * b.energy_kev**4) for b in self.scan.beams])
        return np.linalg.lstsq(mu[self.columns].T, mu.T)[0].T


def _names(scan: Scan) -> list[str]:
    return [name.strip().casefold() for name in scan.materials]


def _with_basis(scan: Scan) -> Scan:
    if not (missing := [name for name in BASIS if name not in _names(scan)]):
        return scan
    materials = *scan.materials, *missing
    beams = (
        replace(b, mu=np.vstack([b.mu, *(mass_attenuation(m, b.energy_kev) for m in missing)]))
        for b in scan.beams
    )
    patient = with_materials(scan.patient, len(materials))
    return replace(scan, patient=patient, materials=materials, beams=tuple(beams))


def _at_every_view(y: np.ndarray, beam: Beam, views: int) -> np.ndarray:
    """Under kV switching, a beam's missing views lie on a line between its own."""
    if len(y) == views:
        return y
    index, rest = np.divmod((np.arange(views) - beam.views[0]) * len(y) / views, 1)
    before, after = (y.take(index.astype(int) + k, 0, mode="wrap") for k in (0, 1))
    return before + rest[:, None, None] * (after - before)


def _steadied(y: np.ndarray, beam: Beam) -> np.ndarray:
    smooth = ndimage.uniform_filter(y, NEIGHBOURS, mode=("wrap", "nearest", "nearest"))
    one_photon = beam.readout.mean(beam.readout.weights @ beam.photons * 1e-6).sum()
    photons = smooth.sum(-1, keepdims=True) * 1e-6 * beam.photons.sum() / one_photon
    return y + (smooth - y) / (1 + (photons / FEW_PHOTONS) ** 2)


def _estimate(beams: Sequence[Beam], rays: Rays) -> np.ndarray:
    """`rays.thickness` holds the start, then the steadied data, and then the rays' own."""
    count, sizes = len(beams[0].mu), [beam.readout.size for beam in beams]
    x, *data = np.split(rays.thickness, np.cumsum([count, *sizes, *sizes])[:-1], -1)
    for step in range(PILOT_STEPS + 1):
        last, information, score = step == PILOT_STEPS, np.zeros((*x.shape, count)), 0 * x
        for beam, y in zip(beams, data[last * len(beams) :], strict=False):
            sums, d_sums = beam.sums(x, rays.view_angle, rays.fan_angle)
            mean, slope = beam.readout.mean(sums) + 1e-30, beam.readout.slope(sums, d_sums)
            # Far from the answer, the logarithm of the data is more nearly linear in x.
            residual = y - mean if last else mean * np.log((y / mean).clip(0.1, 1e3))
            weighted = beam.readout.solve(sums, slope)
            information += np.einsum("rkm,rlm->rkl", weighted, slope)
            score += np.einsum("rkm,rm->rk", weighted, residual)
        change = _solve(information, score)
        depth = abs(change) @ beams[0].effective_mu
        x = x + (change if last else change / np.maximum(depth / LONGEST_STEP, 1)[:, None])
    return x


def _solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """For one material or two. A ray that no photon crosses stays finite."""
    a = matrices[..., 0, 0] + 1e-30
    if vectors.shape[-1] == 1:
        return vectors / a[..., None]
    b, d, (u, v) = matrices[..., 0, 1], matrices[..., 1, 1] + 1e-30, np.moveaxis(vectors, -1, 0)
    determinant = np.maximum(a * d - b * b, 1e-12 * a * d)
    return np.stack([d * u - b * v, a * v - b * u], -1) / determinant[..., None]
