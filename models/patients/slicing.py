"""From patients' images to a few whole slices of each, with their textures.

An image is three things: anatomy, texture and noise. The maps keep the anatomy, at up to 256 pixels
a side. The texture becomes a random field, and most of the noise is smoothed away.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
from scipy.spatial import ConvexHull

from idealobs.models.patients.decomposition import relative_to_water
from idealobs.models.patients.given_slices import (
    MAX_KEPT_SLICES,
    GivenSlice,
    GivenSlices,
    body_of,
)
from idealobs.models.patients.grids import covering, resampled
from idealobs.models.patients.segmentation import Slice
from idealobs.models.patients.sites import lesion_places
from idealobs.models.patients.slice_objects import with_zero_maps
from idealobs.models.patients.slices import TextureCovariance
from idealobs.models.patients.texture import USUAL_IODINE_SHARE, Texture
from idealobs.models.patients.texture_fit import LEAST_AREA_MM2, TissueSpectrum
from idealobs.models.signals.contrast_agents import new_agents

USUAL_SLICES = 4  # of each patient
OWN_TEXTURE_PIXELS = 8000  # of tissue, from which a slice's texture is fitted to that slice alone
FIELD_RADIUS_MM = 235  # within which a patient is kept, if moving the couch can do it
ANATOMY_PIXELS = 256
SAME_TISSUE_HU, SMOOTHING_STEPS = 25, 4
DENSITY_LEVELS = 1024  # from nothing to a map's highest, at least


def chosen_slices(
    own: Sequence[Slice], count: int, materials: tuple[str, ...], tissues: Sequence[str]
) -> list[Slice]:
    """Of one patient, each marked with where a lesion can be. They divide a mask's volume evenly,
    or without one, the patient's length."""
    room = np.cumsum([1 if one.marked is None else one.marked.sum() for one in own])
    middles = (np.arange(count) + 0.5) / count * room[-1]
    numbers = np.unique(np.searchsorted(room, middles)) if count < len(own) else range(len(own))
    marked = (
        own[k]._replace(marked=lesion_places(own[k], materials, tissues).pixels) for k in numbers
    )
    return [one for one in marked if np.any(one.marked)]


def given_slices(
    slices: Iterable[tuple[int, Slice]],
    materials: tuple[str, ...],
    *,
    tissues: Sequence[str],
    count: int,
    texture: Texture,
    one_energy: bool,
    grid_mm: float | None,
    about: str,
) -> GivenSlices:
    """`slices` has each one's patient. With `one_energy`, the maps come from a single image."""
    every = *materials, *new_agents(texture.materials, materials)
    stated = texture.stated(every)
    if texture.iodine_share is not None and not one_energy:
        raise ValueError("these maps measure how much of the texture is iodine; omit iodine_share")
    kept: list[tuple[int, Slice, TextureCovariance | None]] = []
    for patient, run in groupby(slices, itemgetter(0)):
        own = [one._replace(maps=one.maps.astype(np.float32)) for _, one in run]
        own = chosen_slices(own, count, materials, tissues)
        for _, same in groupby(own, lambda one: one.pixel_mm):
            alike = list(same)
            textures = (
                [stated] * len(alike) if stated else _fitted(alike, materials, texture, one_energy)
            )
            kept += [
                (patient, _anatomy(one, materials), own)
                for one, own in zip(alike, textures, strict=True)
            ]
        if len(kept) > MAX_KEPT_SLICES:
            raise ValueError(f"the limit for a scan is {MAX_KEPT_SLICES:,} slices")
    if not kept:
        raise ValueError(f"no slice has room for a lesion in {about}")
    usual = _usual([covariance for *_, covariance in kept if covariance], about)
    given = [
        GivenSlice(
            maps=with_zero_maps(one.maps, len(every)),
            region=np.asarray(one.marked),
            pixel_mm=one.pixel_mm,
            patient=patient,
            **(covariance or usual)._asdict(),
        )
        for patient, one, covariance in kept
    ]
    return GivenSlices(materials=every, slices=tuple(given), grid_mm=grid_mm, about=about)


def _fitted(
    slices: Sequence[Slice], materials: tuple[str, ...], texture: Texture, one_energy: bool
) -> list[TextureCovariance | None]:
    """Each slice's own, or with little of the tissue in it, that of them all; or None."""
    relative = relative_to_water(materials)
    share = USUAL_IODINE_SHARE if texture.iodine_share is None else texture.iodine_share

    def fit(spectrum: TissueSpectrum) -> TextureCovariance | None:
        if spectrum.area_mm2 < LEAST_AREA_MM2:
            return None
        if not one_energy:
            return spectrum.covariance(texture.scale_mm)
        variance, scale_mm = spectrum.fit(relative, texture.scale_mm)
        return TextureCovariance(
            np.diag(variance * np.r_[1 - share, share] / relative**2), scale_mm
        )

    spectra = [TissueSpectrum([one], relative) for one in slices]
    alone = [s.area_mm2 / np.prod(s.pixel_mm) >= OWN_TEXTURE_PIXELS for s in spectra]
    pooled = None if all(alone) else fit(TissueSpectrum(slices, relative))
    return [fit(spectrum) if own else pooled for spectrum, own in zip(spectra, alone, strict=True)]


def _usual(textures: Sequence[TextureCovariance], about: str) -> TextureCovariance:
    """For a patient with too little tissue to fit: the others' average."""
    if not textures:
        raise ValueError(
            f"there is too little of {about} to fit a texture to, which takes {LEAST_AREA_MM2:,} "
            "mm² away from its edges; state one, as in "
            "texture = { sd_mg_ml = { water = 10 }, scale_mm = 5 }"
        )
    covariances, scales_mm = zip(*textures, strict=True)
    return TextureCovariance(np.mean(covariances, 0), float(np.median(scales_mm)))


def _anatomy(one: Slice, materials: tuple[str, ...]) -> Slice:
    """Centred, smoothed within its tissues and rounded, so that it is small enough to store."""
    maps, pixel_mm, marked = _centred(one, body_of(one.maps, materials))
    extent_mm = np.multiply(maps.shape[:2], pixel_mm)
    if max(maps.shape[:2]) > ANATOMY_PIXELS:
        shape = covering(extent_mm, coarse_mm := float(extent_mm.max() / ANATOMY_PIXELS))
        maps = resampled(maps, pixel_mm, shape, coarse_mm)
        marked = resampled(np.asarray(marked, float), pixel_mm, shape, coarse_mm) > 0.5
        pixel_mm = coarse_mm, coarse_mm
    maps = _denoised(maps, relative_to_water(materials))
    steps = 2.0 ** np.floor(np.log2(np.maximum(abs(maps).max((0, 1)), 1e-4) / DENSITY_LEVELS))
    return Slice(np.round(maps / steps) * steps, pixel_mm, marked)


def _denoised(maps: np.ndarray, relative: np.ndarray) -> np.ndarray:
    """Each pixel moves towards those neighbours whose CT number is near its own. What one gains
    the other loses, so the mass of each material is kept."""
    maps = maps.copy()
    for _ in range(SMOOTHING_STEPS):
        for view in maps, maps.swapaxes(0, 1):
            flow = np.diff(view, axis=0)
            flow *= np.exp(-np.square(1000 * flow @ relative / SAME_TISSUE_HU))[..., None] / 4
            view[:-1] += flow
            view[1:] -= flow
    return maps


def _centred(one: Slice, body: np.ndarray) -> Slice:
    """Cropped about the isocentre."""
    places = np.nonzero(body)
    middles = np.round(2 * _isocentre(body, one.pixel_mm)).astype(int)  # in half pixels
    reaches = [abs(2 * index - middle).max() for index, middle in zip(places, middles, strict=True)]
    moved = tuple((2 * i - m + r) // 2 for i, m, r in zip(places, middles, reaches, strict=True))
    marked = np.zeros(np.add(reaches, 1), bool)
    maps = np.zeros((*marked.shape, one.maps.shape[-1]))
    maps[moved], marked[moved] = one.maps[places], np.asarray(one.marked)[places]
    return Slice(maps, one.pixel_mm, marked)


def _isocentre(body: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    """In pixels: the body's centroid, or the nearest point that keeps a wide body in the field."""
    points = np.argwhere(body) * pixel_mm
    centre = points.mean(0)
    if np.linalg.norm(points - centre, axis=1).max() > FIELD_RADIUS_MM:
        outline = points[ConvexHull(points, qhull_options="QJ").vertices]
        shifts = np.mgrid[-60:61:2, -60:61:2].reshape(2, -1).T
        radii = np.linalg.norm(outline - (centre + shifts)[:, None], axis=-1).max(1)
        centre += shifts[np.lexsort([np.hypot(*shifts.T), radii.clip(FIELD_RADIUS_MM)])[0]]
    return centre / pixel_mm
