"""The full solve: conjugate gradients on every ray of the scan.

The texture that best imitates the lesion s minimises

    d′² = min over z of (Hs − H T z)ᵀ F (Hs − H T z) + |z|²,

where T makes a texture of independent standard normals z. F is taken half-way between the two
hypotheses. The rays through the lesion then get their exact means and variances under both, so
that a strong signal has the d′ of its own ratings.

The bright rays at the body's edge slow the iterations, though they hardly matter, so they are first
dimmed. What they then add to d′² is counted as an error, and if that is too much they are restored.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import batched, islice
from typing import NamedTuple

import numpy as np

from idealobs.inference.scan.conjugate_gradients import Iterate, iterates
from idealobs.inference.scan.contrast import ray_ratios
from idealobs.inference.scan.results import Detectabilities
from idealobs.models.patients.slices import LesionSite
from idealobs.models.scan.scan import Scan, in_blocks
from idealobs.models.scan.sinograms import texture_grid
from idealobs.models.scan.texture_grid import loadings

METHOD, EXACT_SUM = "conjugate gradients", "sum over every ray"
MOST_STEPS, RECENT = 400, 6
CEILINGS = (4, np.inf)  # on a ray's information, as multiples of that through the lesion
WEAK = 0.05  # an optical depth up to which sites share their Fisher matrices
HELD_VALUES = 2**24  # of the sinograms of the sites that are solved together
GRID_ERROR = 0.004  # of d′, from the texture's pixels


class Imitation(NamedTuple):
    """The imitating texture's `thickness` (view, channel, material), and the minimum `d_squared`
    with what it may still lose. `residual` is the variance of the error that the unfinished solve
    leaves in a log likelihood ratio. `information` is the F that was used."""

    thickness: np.ndarray
    d_squared: float
    lacking: float
    residual: float
    information: np.ndarray


def full_solve(scan: Scan, sites: Sequence[LesionSite], tolerance: float) -> Detectabilities:
    """`tolerance` is the relative error in d′ at which the iterations stop."""
    d, error, textured = (
        np.empty(len(sites)),
        np.empty(len(sites)),
        scan.patient.texture.covariance.any(),
    )
    for number, imitation in imitations(scan, sites, tolerance):
        d[number], change = _with_exact_rays(scan, sites[number], imitation)
        error[number] = imitation.lacking / (2 * d[number] + 1e-300)
        error[number] += textured * (GRID_ERROR * d[number] + abs(change) / 2)
    return Detectabilities(d, error, (METHOD if textured else EXACT_SUM,) * len(sites))


def imitations(
    scan: Scan, sites: Sequence[LesionSite], tolerance: float, for_ratings: bool = False
) -> Iterator[tuple[int, Imitation]]:
    """Each site's number and its imitation. A rating needs a closer solve than d′ does."""
    depth = [scan.optical_depth(site.change).max() * site.diameter_mm for site in sites]
    weak = [k for k in range(len(sites)) if depth[k] <= WEAK]
    fields = max(loadings(scan.patient.texture).shape[1], 1)
    most = max(min(HELD_VALUES // (scan.fan.views * scan.lit_fan[0].channels), 32) // fields, 1)
    shared = _information(scan, scan.thickness) if weak else np.empty(0)
    for group in batched(weak, most):
        solved = _solve(scan, [sites[k] for k in group], shared, tolerance, for_ratings)
        yield from zip(group, solved, strict=True)
    for k in sorted(set(range(len(sites))) - set(weak)):
        chords = scan.fan.chords(sites[k].at_mm, sites[k].diameter_mm)[..., None]
        own = _information(scan, scan.thickness + chords * sites[k].change.mean(0))
        yield k, next(_solve(scan, [sites[k]], own, tolerance, for_ratings))


def _information(scan: Scan, thickness: np.ndarray) -> np.ndarray:
    information = np.zeros((*thickness.shape, thickness.shape[-1]))
    for beam, rays in scan.beam_rays(thickness):
        information[beam.views] += in_blocks(beam.information, *rays)
    return information


def _solve(
    scan: Scan, sites: list[LesionSite], information: np.ndarray, tolerance: float, ratings: bool
) -> Iterator[Imitation]:
    (fan, kept), root = scan.lit_fan, loadings(scan.patient.texture)
    chords = np.stack([fan.chords(site.at_mm, site.diameter_mm) for site in sites], -1)
    contrast, lit = np.transpose([site.contrast for site in sites]), information[:, kept]
    squares = np.tensordot(chords**2, lit, ((0, 1), (0, 1)))
    known = np.einsum("ks,skl,ls->s", contrast, squares, contrast)
    if not root.size:
        nothing = np.zeros_like(scan.thickness)
        yield from (Imitation(nothing, d_squared, 0, 0, information) for d_squared in known)
        return
    # The preconditioner takes the information through each lesion to hold everywhere.
    typical = squares / (chords**2).sum((0, 1))[:, None, None]
    root = root @ np.linalg.eigh(root.T @ typical.mean(0) @ root)[1]
    strength = np.maximum(np.einsum("ki,skl,li->is", root, typical, root), 1e-300)
    grid = texture_grid(scan, min(site.diameter_mm for site in sites))
    frequency, between = grid.frequency_per_mm, root.T @ lit @ root
    response = fan.views / (np.pi * fan.channel_mm) * fan.transfer(frequency, fan.source_mm) ** 2
    diagonal = (response * scan.patient.texture.power(frequency) / frequency)[..., None, None]

    def forward(z: np.ndarray) -> np.ndarray:
        sinograms = fan.project(grid.fields(z.reshape(*grid.shape, -1)), grid.pixel_mm)
        return sinograms.reshape(*sinograms.shape[:2], *z.shape[2:])

    def back(sinograms: np.ndarray) -> np.ndarray:
        flat = sinograms.reshape(*sinograms.shape[:2], -1)
        z = grid.adjoint(fan.backproject(flat, grid.body.shape, grid.pixel_mm))
        return z.reshape(*grid.shape, *sinograms.shape[2:])

    b = back(root.T @ lit @ contrast * chords[:, :, None])
    brightness = np.einsum("vcii->vc", between)[..., None] / strength.sum(0)
    for ceiling in (np.inf,) if ratings else CEILINGS:
        dimmed = np.where(chords > 0, 1, 1 / np.maximum(brightness / ceiling, 1))[:, :, None]

        def seen(z: np.ndarray, weights: np.ndarray = dimmed) -> np.ndarray:
            return back(weights * (between @ forward(z)))

        steps = iterates(seen, diagonal * strength, b)
        state, lacking = _settled(steps, known, tolerance, ratings)
        d_squared, fields = np.maximum(known - state.gain, 0), forward(state.z)
        at_stake = np.minimum(1 / dimmed - 1, 1) * dimmed * fields * (between @ fields)
        at_stake = at_stake.sum((0, 1, 2))
        if (at_stake <= 2 * tolerance * d_squared).all():
            break
    fields = np.pad(fields, ((0, 0), (kept.start,) * 2, (0, 0), (0, 0)))
    for k, numbers in enumerate(zip(d_squared, lacking + at_stake, state.residual, strict=True)):
        yield Imitation(fields[..., k] @ root.T, *numbers, information)


def _settled(
    steps: Iterator[Iterate], known: np.ndarray, tolerance: float, ratings: bool
) -> tuple[Iterate, np.ndarray]:
    """The last iterate, and what its gain may still lack: as much as the last few steps added."""
    gains = deque([np.zeros(len(known))], RECENT + 1)
    for state in islice(steps, MOST_STEPS):
        gains.append(state.gain)
        lacking = np.minimum(state.gain - gains[0], state.residual)
        left = state.residual / tolerance if ratings else lacking / 2
        if (left <= tolerance * np.maximum(known - state.gain, 0)).all():
            break
    return state, lacking


def hardest_pair(scan: Scan, site: LesionSite, imitation: Imitation) -> np.ndarray:
    """(hypothesis, view, channel, material): the two objects that are hardest to tell apart."""
    chords = scan.fan.chords(site.at_mm, site.diameter_mm)[..., None]
    halves = np.reshape([0.5, -0.5], (2, 1, 1, 1)) * imitation.thickness
    return scan.thickness + chords * site.change[:, None, None] + halves


def _with_exact_rays(scan: Scan, site: LesionSite, imitation: Imitation) -> tuple[float, float]:
    """d′ as the ratings' difference in mean over their root-mean-square SD, and how far that is
    from the linear one."""
    through = scan.fan.chords(site.at_mm, site.diameter_mm) > 0
    first, second = hardest_pair(scan, site, imitation)
    change = (second - first)[through]
    linear = np.einsum("rk,rkl,rl->", change, imitation.information[through], change)
    gap = variance = max(imitation.d_squared - linear, 0)
    for beam, (start, end, hit, *angles) in scan.beam_rays(first, second, through):
        if hit.any():
            chosen = (angle[hit] for angle in np.broadcast_arrays(*angles))
            ratios = ray_ratios(beam, start[hit], end[hit], *chosen)
            gap, variance = gap + ratios.gap.sum(), variance + ratios.variance.sum()
    d = float(gap / np.sqrt(variance + 1e-300))
    return d, d - np.sqrt(imitation.d_squared)
