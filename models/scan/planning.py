"""What a scanner's rays owe to the patient as a whole: the tube current, and the scatter.

Both are worked out from a coarse scout of the patient's mean maps, as tables over half a turn.
A lesion and the texture change neither.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from idealobs.models._core.symbolic import maths
from idealobs.models.scan.fan import disk_area
from idealobs.models.scan.scout import BROAD_LINES, Outline
from idealobs.models.xray.attenuation import linear_attenuation

STANDARD_MM, STANDARD_KEV = 300, np.array([70.0])  # the water cylinder that scatter is stated for
CLIPPING_STEPS = 12

type Transmission = Callable[[np.ndarray, np.ndarray], np.ndarray]  # offsets, energies → shares


def tube_current(outline: Outline, mu: np.ndarray, strength: Any, highest: float) -> Any:
    """(angle, 1): exp(strength × the view's largest line integral), with a mean of 1.

    A view that would need more than `highest` gets that, and the others make up for it.
    """
    xp, depth = maths(strength), (outline.thickness @ mu).max(1, keepdims=True)
    current = xp.exp(strength * (depth - depth.max()))
    current = current / current.mean()
    for _ in range(CLIPPING_STEPS if highest < np.exp(np.ptp(depth)) else 0):
        current = xp.minimum(current, max(highest, 1))
        current = current / current.mean()
    return current


def scatter_shares(
    outline: Outline, mu: np.ndarray, energy_kev: np.ndarray, bowtie: Transmission
) -> np.ndarray:
    """(2, angle, energy): the tube's own scatter and a second tube's, as shares of the central
    ray's air count, if each equals the primary behind the middle of the standard cylinder.

    A ray of line integral p sends forward scatter in proportion to p·exp(−p), the chance of exactly
    one collision. A tube at right angles scatters in proportion to all that the patient stops.
    """

    def sources(depth: np.ndarray, offsets_mm: np.ndarray, energy: np.ndarray) -> np.ndarray:
        entering, passing = bowtie(offsets_mm, energy) * np.ptp(offsets_mm[:2]), np.exp(-depth)
        return (entering * np.array([depth * passing, 1 - passing])).sum(-2)

    edges, step = np.linspace(-STANDARD_MM / 2, STANDARD_MM / 2, BROAD_LINES + 1, retstep=True)
    offsets = edges[1:] - step / 2
    water = linear_attenuation("water", STANDARD_KEV)
    chords = np.diff(disk_area(edges, STANDARD_MM / 2))[None, :, None] / step
    standard = sources(water * chords, offsets, STANDARD_KEV) / np.exp(-water * STANDARD_MM)
    own, crossing = sources(outline.thickness @ mu, outline.offsets_mm, energy_kev) / standard
    return np.array([own, np.roll(crossing, len(crossing) // 2, 0)])
