"""Ratings of sinograms. The data show which slice they are of, but not which of its sites may hold
the lesion, so the likelihood ratio is averaged over those."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax

from idealobs.inference.scan.templates import known_background_log_lr, site_templates
from idealobs.models._core.checks import BadValue
from idealobs.models.patients.slices import LesionSite, SliceSites
from idealobs.models.scan.scan import Scan, Scanner, in_blocks
from idealobs.observers.scores import scores

GLIMPSED_VIEWS = 12
SLACK = 0.02  # of a mean, for the lesion and the maps' pixels
UNLIKELY = 4  # SDs, for the median ray
HELD_TEMPLATE_VALUES = 2**28


class ScanRatings:
    def __init__(self, whole: SliceSites, scanner: Scanner) -> None:
        self.whole = whole
        self._scan = lru_cache(2)(lambda k: scanner.scan_of(whole.slices[k], whole.materials))
        self._templates = lru_cache(2)(lambda k: site_templates(self._scan(k), self._sites(k)))
        self._glimpses = [_glimpse(self._scan(k)) for k in range(len(whole.slices))]

    def _sites(self, number: int) -> list[LesionSite]:
        return [site for site in self.whole.sites if site.slice == number]

    def ideal(self, y: np.ndarray) -> xr.Dataset:
        def at_sites(number: int, rows: np.ndarray) -> np.ndarray:
            if len(self._sites(number)) > (most := HELD_TEMPLATE_VALUES // y[0].size):
                raise ValueError(f"scoring such scans takes at most {most} places in a slice")
            flat = y.reshape(len(y), -1)[rows if len(rows) < len(y) else slice(None)]
            return np.array(
                [
                    (flat @ one.weights.ravel() - one.offset, np.full(len(rows), one.error))
                    for one in self._templates(number)
                ]
            )

        return self._rated(y, at_sites)

    def known_background(self, y: np.ndarray, background: np.ndarray) -> xr.Dataset:
        fan = self._scan(0).fan
        if background.shape[1:3] != (fan.views, fan.channels):
            raise ValueError("a scan's background is its thicknesses along each view and channel")

        def at_sites(number: int, rows: np.ndarray) -> np.ndarray:
            cases, scan = (y[rows], background[rows]), self._scan(number)
            rated = [known_background_log_lr(scan, site, *cases) for site in self._sites(number)]
            return np.stack([rated, np.zeros_like(rated)], 1)

        return self._rated(y, at_sites)

    def _rated(
        self, y: np.ndarray, at_sites: Callable[[int, np.ndarray], np.ndarray]
    ) -> xr.Dataset:
        """`at_sites` gives (site, log LR or error, case) for some cases of one slice."""
        numbers, (log_lr, error) = self._slices_of(y), np.empty((2, len(y)))
        for number in np.unique(numbers).tolist():
            rows = np.flatnonzero(numbers == number)
            chances = np.array([site.weight for site in self._sites(number)])
            ratios, errors = at_sites(number, rows).swapaxes(0, 1)
            terms = ratios + np.log(chances / chances.sum())[:, None]
            log_lr[rows], error[rows] = logsumexp(terms, 0), (softmax(terms, 0) * errors).sum(0)
        return scores(log_lr, error)

    def _slices_of(self, y: np.ndarray) -> np.ndarray:
        misfit, typical = np.empty((2, len(self._glimpses), len(y)))
        for k, (step, mean, sd, shadow) in enumerate(self._glimpses):
            z = abs(y[:, ::step][:, : len(mean)] - mean) / sd
            misfit[k] = np.log1p(z**2).mean((1, 2, 3))
            typical[k] = np.median(z[:, shadow], 1).max(1)
        numbers = misfit.argmin(0)
        if (unlike := (away := typical[numbers, np.arange(len(y))]) > UNLIKELY).any():
            raise BadValue(
                (int(unlike.argmax()),),
                f"this is no scan of the study's patients by this scanner: a typical ray is "
                f"{away[unlike][0]:.3g} SDs from the nearest one's. The data must be the "
                "detector's raw measurements, at the study's dose",
            )
        return numbers


def _glimpse(scan: Scan) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The mean and SD of every `step`th row of the data, and which of those rays meet the body."""
    rows, patient = len(scan.beams[0].views), scan.patient
    step, means, variances = max(rows // GLIMPSED_VIEWS, 1), [], []
    maps = np.dstack([patient.maps, patient.body]).astype(float)
    for beam in scan.beams:
        start, arc = scan.fan.view_angles[beam.views[0]], 2 * np.pi * (rows // step) * step / rows
        few = replace(scan, fan=scan.fan._replace(views=rows // step, start=start, arc=arc))
        paths = np.maximum(few.project(maps, patient.pixel_mm), 0)
        angles = few.fan.view_angles[:, None], few.fan.fan_angles
        sums = in_blocks(lambda rays, beam=beam: beam.sums(*rays)[0], paths[..., :-1], *angles)  # type: ignore[misc]
        means.append(mean := beam.readout.mean(sums))
        swing = scan.texture_depth(paths[..., -1:]) + SLACK
        variances.append(beam.readout.variance(sums) + (swing * mean) ** 2 + 1)
    return step, np.dstack(means), np.sqrt(np.dstack(variances)), paths[..., -1] > patient.pixel_mm
