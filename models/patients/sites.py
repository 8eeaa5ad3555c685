"""The places in a patient where a lesion can be: some tissues, or a mask."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat
from scipy import ndimage

from idealobs.models._core.parameters import AS_DIGEST, Entry, Matrices, pair
from idealobs.models.patients.decomposition import relative_to_water
from idealobs.models.patients.segmentation import Slice, distance_mm

TISSUE_RANGES_HU = {
    "lung": (-950, -500),
    "fat": (-200, -30),
    "soft tissue": (-30, 200),  # with room for an enhancing organ
    "bone": (200, np.inf),
}
SMOOTHING_MM = 1.5  # so that noise does not break a tissue up
THINNEST_SITE_MM = 6  # which leaves out the skin, and the blurred edge between two other tissues
MOST_OUTSIDE = 0.05  # of a mask, that may lie outside the body
SHOWN_LABELS = 40
MASK_ORDER = "; list the masks in the patients' order, which for DICOM is alphabetical by ID"

PixelSize = Annotated[tuple[PositiveFloat, PositiveFloat], BeforeValidator(pair)]
Site = Annotated[
    Literal["soft tissue", "lung", "fat", "bone", "anything"],
    BeforeValidator(lambda name: name.strip().casefold() if isinstance(name, str) else name),
]


class Volume(Entry):
    """Axial slices (slice, row, column). Two volumes are registered if their `grid` is equal.

    Parameters
    ----------
    values
        The image, as (slice, row, column), in the unit of the key that takes this volume.
    pixel_mm
        The side of a pixel in mm, or its [height, width].
    """

    fixed = ("pixel_mm",)

    values: Annotated[Matrices, AS_DIGEST]
    pixel_mm: PixelSize | None = None
    grid: tuple[float, ...] = Field((), exclude=True)


class Places(NamedTuple):
    pixels: np.ndarray
    area_mm2: float


def lesion_places(one: Slice, materials: Sequence[str], tissues: Sequence[str]) -> Places:
    """The slice's own mask if it has one, and otherwise the tissues."""
    pixels = _in_tissues(one, materials, tissues) if one.marked is None else one.marked
    return Places(pixels, pixels.sum() * one.pixel_mm[0] * one.pixel_mm[1])


def _in_tissues(one: Slice, materials: Sequence[str], tissues: Sequence[str]) -> np.ndarray:
    """The pixels whose CT number at 70 keV is that of one of the tissues."""
    hu = 1000 * (one.maps @ relative_to_water(materials) - 1)
    hu = ndimage.gaussian_filter(hu, SMOOTHING_MM / np.array(one.pixel_mm))
    ranges = [TISSUE_RANGES_HU[name] for name in tissues]
    within = np.pad(np.any([(low <= hu) & (hu < high) for low, high in ranges], 0), 1)
    radius = max(THINNEST_SITE_MM / 2, min(one.pixel_mm))
    cores = distance_mm(~within, one.pixel_mm) > radius
    return (within & (distance_mm(cores, one.pixel_mm) <= radius))[1:-1, 1:-1]


def marked_pixels(
    mask: Sequence[Volume],
    labels: Sequence[int] | None,
    bodies: Sequence[Sequence[np.ndarray]],
    pixel_mm: Sequence[tuple[float, float]],
) -> list[np.ndarray]:
    """Each patient's mask as booleans. `bodies` has each patient's outline in each slice."""
    if len(mask) != len(bodies):
        raise ValueError(f"mask needs a volume for each of {len(bodies)} patients, not {len(mask)}")
    present = np.unique(np.concatenate([np.unique(volume.values) for volume in mask]))
    if absent := [label for label in labels or () if label not in present]:
        listed = ", ".join(f"{value:g}" for value in present[present != 0][:SHOWN_LABELS])
        more = " and more" * bool(np.count_nonzero(present) > SHOWN_LABELS)
        raise ValueError(
            f"the label {absent[0]} is absent from the mask, which has {listed or 'none'}{more}"
        )
    found, order = [], MASK_ORDER * (len(mask) > 1)
    for number, (volume, body, pixel) in enumerate(zip(mask, bodies, pixel_mm, strict=True), 1):
        whose = f"the mask of patient {number}" if len(mask) > 1 else "the mask"
        shapes = {(len(body), *outline.shape) for outline in body}
        if shapes != {volume.values.shape}:
            raise ValueError(
                f"{whose} has (slices, rows, columns) {volume.values.shape}, but the images "
                f"{max(shapes)}{order}"
            )
        if not np.allclose(volume.pixel_mm or pixel, pixel, rtol=0.01):
            raise ValueError(
                f"{whose} has pixels of {volume.pixel_mm} mm, but the images {pixel}{order}"
            )
        if not labels and len(np.unique(volume.values[volume.values != 0])) > 1:
            raise ValueError(
                f"{whose} has several values; name those where a lesion can be, as in labels = [5]"
            )
        marked = np.isin(volume.values, labels) if labels else volume.values != 0
        if (marked & ~np.array(body)).sum() > MOST_OUTSIDE * marked.sum():
            raise ValueError(
                f"over {MOST_OUTSIDE:.0%} of {whose} lies outside the body, so it is not "
                f"registered to the images{order}"
            )
        found.append(marked)
    return found
