"""d′ of a linear observer on a scan's reconstructed image.

Its templates' outputs have a mean difference Δ between the classes and a covariance K, from the
noise and the texture, and d′² = Δᵀ K⁻¹ Δ. Back-projection turns a template into weights on the
rays, which gives both exactly. The quick route takes the fan to be parallel near the lesion: a
template with the transform t then weights the lines of each angle by |f| · MTF(f) · t(f).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage
from scipy.special import diric

from idealobs.inference.scan.lines import NODES, node_information
from idealobs.inference.scan.results import Detectabilities
from idealobs.models.patients.slices import LesionSite
from idealobs.models.reconstruction.decomposition import Decomposition
from idealobs.models.reconstruction.images import Reconstruction
from idealobs.models.scan.scan import Scan
from idealobs.models.scan.scout import ANGLES, reach_mm
from idealobs.models.scan.sinograms import texture_grid
from idealobs.models.scan.texture_grid import body_at, loadings
from idealobs.observers.scan.templates import Patch, Templates, disk_spectrum

QUICK, EXACT = "locally Fourier", "sum over every ray"
QUICK_FLOOR, EXACT_FLOOR = 0.01, 0.004  # relative errors of d′


class Outputs(NamedTuple):
    """The moments of the templates' outputs."""

    shift: np.ndarray
    covariance: np.ndarray

    @property
    def combination(self) -> np.ndarray:
        return np.linalg.lstsq(self.covariance, self.shift, 1e-12)[0]

    @property
    def d(self) -> float:
        return float(np.sqrt(max(self.shift @ self.combination, 0)))


@dataclass(frozen=True, eq=False)
class ImageReader:
    """An observer of one scan's image. `make` gives its templates for a lesion of each size."""

    scan: Scan
    reconstruction: Reconstruction
    make: Callable[[Patch], Templates]

    def at_sites(self, sites: Sequence[LesionSite], tolerance: float) -> Detectabilities:
        """`tolerance` is the relative error in d′ above which the quick route is not used."""
        found = []
        for site in sites:
            (outputs, error), method = self.quick(site), QUICK
            if error > tolerance:
                outputs, error, method = self.exact(site), EXACT_FLOOR, EXACT
            depth = self.scan.optical_depth(site.contrast) * site.diameter_mm
            found.append((outputs.d, outputs.d * (error + min(depth**2 / 48, 1)), method))
        d, errors, methods = zip(*found, strict=True)
        return Detectabilities(np.array(d), np.array(errors), methods)

    def templates(self, site: LesionSite) -> Templates:
        return self.make(Patch(self.reconstruction.fbp(self.scan.fan), site.diameter_mm))

    @cached_property
    def _decomposition(self) -> Decomposition:
        return Decomposition.of(self.scan)

    @property
    def _stride(self) -> int:
        """Under kV switching, a beam's views are this far apart, and interpolation blurs them."""
        return self.scan.fan.views // len(self.scan.beams[0].views)

    def _linearised(self, information: np.ndarray) -> tuple[np.ndarray, ...]:
        weights = self.reconstruction.weights(self._decomposition)
        return self._decomposition.linearised(information, weights)

    def _in_basis(self, site: LesionSite) -> tuple[Scan, LesionSite]:
        scan = self._decomposition.scan
        further = len(scan.materials) - len(site.contrast)
        return scan, site._replace(change=np.pad(site.change, ((0, 0), (0, further))))

    def quick(self, site: LesionSite) -> tuple[Outputs, float]:
        """With the relative error of its d′. Arrays start with a line's (end, angle)."""
        (scan, site), patch = self._in_basis(site), (templates := self.templates(site)).patch
        information, distance = node_information(scan, [site])
        variance, response = self._linearised(information[:, :, 0])
        f, offsets = templates.frequency_per_mm, templates.offsets_mm
        distance, response = distance[:, 0, :, None], response[:, len(NODES) // 2]
        filtered, step = patch.fbp.transfer(f, distance), np.pi / len(ANGLES)
        speed_mm = np.dot(site.at_mm, [np.cos(ANGLES), np.sin(ANGLES)])  # across the fan, a radian
        turn = 4 * np.pi**2 / scan.fan.views * speed_mm[:, None] * f
        filtered = filtered * diric(turn, self._stride) ** 2

        # A line's two ends are averaged. Their noise is independent, but they see one object.
        weights = fft.irfft((f * filtered / 2)[:, :, None] * templates.polar) / patch.pixel_mm
        between = [np.interp(offsets, site.diameter_mm * NODES, row) for row in np.eye(len(NODES))]
        variance = np.exp(np.log(variance).swapaxes(1, 2) @ between)[:, :, None]
        noise = step * patch.pixel_mm * ((weights * variance) @ weights.mT).sum((0, 1))

        seen = np.einsum("eaf,eak->afk", filtered * scan.fan.transfer(f, distance), response) / 2
        area = 2 * step * f[1] * np.maximum(f, f[1] / 12)  # the trapezoid rule misses |f|'s kink
        gain, texture = area * (seen @ site.contrast), scan.patient.texture
        signal = gain * disk_spectrum(f, site.diameter_mm)
        power = area * texture.power(f) * np.square(seen @ loadings(texture)).sum(-1)
        clutter = ((templates.polar * power[:, None]) @ templates.polar.conj().mT).real.sum(0)
        outputs = Outputs(np.einsum("acf,af->c", templates.polar.real, signal), noise + clutter)
        return outputs, _doubt(scan, site, templates, outputs, gain, power)

    def exact(self, site: LesionSite) -> Outputs:
        """To first order in the noise, the texture and the lesion."""
        (scan, site), patch = self._in_basis(site), (templates := self.templates(site)).patch
        fan, lit = scan.lit_fan
        weights = patch.fbp.adjoint(np.moveaxis(templates.images, 0, -1), *patch.about(site.at_mm))
        between = np.bartlett(2 * self._stride + 1) / self._stride
        weights = ndimage.convolve1d(weights[:, lit], between, 0, mode="wrap")
        chords = fan.chords(site.at_mm, site.diameter_mm)
        halfway = scan.thickness[:, lit] + chords[..., None] * site.change.mean(0)
        information = scan.information(halfway, fan.view_angles[:, None], fan.fan_angles)
        variance, response = self._linearised(information)
        rows = weights.reshape(-1, weights.shape[2])
        covariance = rows.T * variance.ravel() @ rows
        grid = texture_grid(scan, site.diameter_mm)
        for loading in loadings(scan.patient.texture).T:
            rays = weights * (response @ loading)[..., None]
            fields = grid.adjoint(fan.backproject(rays, grid.body.shape, grid.pixel_mm))
            covariance += np.tensordot(fields, fields, ((0, 1), (0, 1)))
        return Outputs((chords * (response @ site.contrast)).ravel() @ rows, covariance)


def _doubt(
    scan: Scan,
    site: LesionSite,
    templates: Templates,
    outputs: Outputs,
    gain: np.ndarray,
    power: np.ndarray,
) -> float:
    """What the quick route ignores: air beside the lesion, which has no texture, and aliasing.
    `gain` and `power` (angle, frequency) weight the lesion's spectrum and the template's power."""
    if not (d_squared := outputs.d**2):
        return 0.0
    fan, f, combination = scan.fan, templates.frequency_per_mm, outputs.combination
    polar, image = combination @ templates.polar, np.tensordot(combination, templates.images, 1)
    clutter = (power * abs(polar) ** 2).sum(0) / d_squared
    outside = ~body_at(scan.patient, *templates.patch.about(site.at_mm))
    in_air = 2 * clutter.sum() * np.square(image[outside]).sum() / np.square(image).sum()

    # Views fold distant texture on to the lesion, and channels fold its own fine detail. That
    # cancels over the views, unless the lesion lies near the isocentre.
    views, radius_mm = len(scan.beams[0].views), np.hypot(*site.at_mm)
    copies = np.floor((reach_mm(scan.patient) + radius_mm) * f * 2 * np.pi / views)
    signal, mirrored = (gain * polar.real).sum(0) / d_squared, 1 / fan.channel_mm - f
    own, folded = (
        disk_spectrum(at, site.diameter_mm) * fan.transfer(at, fan.source_mm)
        for at in (f, mirrored)
    )
    signal /= fan.transfer(f, fan.source_mm)
    coherence = min(1, np.sqrt(fan.channel_mm / (np.pi**2 * radius_mm + 1e-9)))
    fine = abs(signal * own) @ (f * fan.channel_mm) ** 4
    aliasing = clutter @ copies / 2 + 2 * coherence * abs(signal @ folded) + fine
    return float(QUICK_FLOOR + in_air + clutter[0] / 2 + aliasing)
