"""What the locally Fourier route leaves out, from two small solves.

With a texture that has no edge, the lines of each angle are independent of all the others, so the
change of information across the lesion is a problem in one dimension. The end of the texture at the
skin is a problem on a small patch, with the information taken as the same everywhere.
"""

from itertools import islice

import numpy as np
from scipy.fft import dct, dctn, idct, idctn

from idealobs.inference.scan.conjugate_gradients import iterates
from idealobs.inference.scan.lines import CHORDS, GRID, STEP, Lines
from idealobs.models.patients.slices import LesionSite
from idealobs.models.scan.scan import Scan
from idealobs.models.scan.scout import skin_of
from idealobs.models.scan.texture_grid import body_at, cosine_frequencies

SETTLED = 5e-4  # of d′²: what a small solve may leave undone
MOST_STEPS = 60
PATCH = 32  # points a side


def seen_power(scan: Scan, frequency: np.ndarray) -> np.ndarray:
    """The texture's power times the response of back-projection, MTF² / f."""
    blur = scan.fan.transfer(frequency, scan.fan.source_mm)
    return scan.patient.texture.power(frequency) * blur**2 / frequency


def across_lesion(
    scan: Scan, lines: Lines, diameter_mm: np.ndarray, stationary: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(site, angle): the factor on each angle's part of d′², and the error of that factor."""
    if not len(lines.strength):
        return np.ones_like(stationary), np.zeros_like(stationary)
    frequency = cosine_frequencies(len(GRID), STEP)[:, None] / diameter_mm
    power = np.repeat(seen_power(scan, frequency), stationary.shape[1], 1)[:, None]
    root, profile = np.sqrt(power), lines.profile.reshape(*lines.profile.shape[:3], -1)
    fields = np.ascontiguousarray(profile[:, 1:, 1:])
    strength, hidden = (a.reshape(len(a), -1) for a in (lines.strength, lines.hidden))

    def gram(z: np.ndarray) -> np.ndarray:
        seen = np.einsum("tijs,tjs->tis", fields, idct(root * z, axis=0, norm="ortho"))
        return root * dct(seen, axis=0, norm="ortho")

    known, diagonal = lines.own.ravel() * (CHORDS**2).sum(), power * strength
    lost = dct(CHORDS, norm="ortho") ** 2 @ (hidden * diagonal / (1 + diagonal)).sum(1)
    even = np.maximum(known - lost, 0) + 1e-12 * known + 1e-300
    b = root * dct(CHORDS[:, None, None] * profile[:, 0, 1:], axis=0, norm="ortho")
    for state in islice(iterates(gram, diagonal, b), MOST_STEPS):
        lacking = (state.lacking / even).reshape(stationary.shape)
        if ((lacking * stationary).sum(1) <= SETTLED * stationary.sum(1)).all():
            break
    return (np.maximum(known - state.gain, 0) / even).reshape(stationary.shape), lacking


def at_skin(
    scan: Scan, lines: Lines, sites: list[LesionSite], d_squared: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By site: what d′² gains because the texture ends with the body, and the solve's error."""
    if not len(lines.strength):
        return np.zeros(len(sites)), np.zeros(len(sites))
    body, lesion, steps = map(np.array, zip(*(_patch(scan, site) for site in sites), strict=True))
    along = cosine_frequencies(PATCH, 1)
    frequency = np.hypot(along[:, None], along)[..., None, None] / steps
    shape = (PATCH, PATCH, len(lines.strength), len(sites))
    inside, lesion = (np.moveaxis(a, 0, -1)[:, :, None] for a in (body, lesion))
    root = np.sqrt(scan.patient.texture.power(frequency))
    response = seen_power(scan, frequency) / root**2 * lines.strength.mean(-1)
    # Each field imitates a lesion of this amplitude.
    squared = lines.hidden.mean(-1) / (lines.strength.mean(-1) + 1e-300)
    signal = dctn(lesion, axes=(0, 1), norm="ortho") * steps * np.sqrt(squared)

    def masked(spectrum: np.ndarray) -> np.ndarray:
        field = inside * idctn(spectrum, axes=(0, 1), norm="ortho")
        return dctn(field, axes=(0, 1), norm="ortho")

    def gram(z: np.ndarray) -> np.ndarray:
        return (root * masked(response * masked(root * z.reshape(shape)))).reshape(z.shape)

    diagonal, b = root**2 * response, root * masked(response * signal)
    endless = (signal**2 * response * diagonal / (1 + diagonal)).sum((0, 1, 2))
    flat = (a.reshape(PATCH**2, -1) for a in (diagonal, b))
    for state in islice(iterates(gram, *flat), MOST_STEPS):
        gain, lacking = (a.reshape(shape[2:]).sum(0) for a in (state.gain, state.lacking))
        if (lacking <= SETTLED * d_squared).all():
            break
    return endless - gain, lacking


def _patch(scan: Scan, site: LesionSite) -> tuple[np.ndarray, np.ndarray, float]:
    """The body and the lesion on a grid that reaches well past the nearest skin, and its step."""
    depth = abs(skin_of(scan.patient) - complex(*site.at_mm)).min()
    step = 4 * (depth + site.diameter_mm) / PATCH
    centres = (np.arange(PATCH) - PATCH // 2) * step
    body = body_at(scan.patient, *(centres + at for at in site.at_mm))
    radius = np.hypot(centres, centres[:, None])
    lesion = np.clip((site.diameter_mm / 2 - radius) / step + 0.5, 0, 1) * body
    lesion[PATCH // 2, PATCH // 2] = 1
    return body, lesion * np.pi * (site.diameter_mm / 2 / step) ** 2 / lesion.sum(), step
