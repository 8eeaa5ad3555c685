"""A user's images, by patient, and how they divide into parts that have nothing in common.

Patients are independent of each other. One patient's slices are not, and nor may be the images of
a stack that names no patients, so their correlation is measured.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import ndimage

from idealobs.models._core.parameters import declared_by

MAX_SENT_MB = 500  # a larger mapped file is not sent to workers, which must open it themselves
PROBED, PROBED_SIDE = 400, 96  # images, and the pixels a side, from which correlation is measured
DETAIL_PX = 4
CLEAR = 4  # standard errors
NEGLIGIBLE = 0.1  # a correlation
MOST_SLABS = 12


@declared_by("finite")
class Finite(NamedTuple):
    """The structure of a population whose objects recur, in the parts "training", "validation" and
    "testing". In a model, its variable NAME_group numbers the objects that are not independent.

    `only(part)` is the population of one part, `members(part)` marks that part's objects and
    patients, and `account()` tells a report's reader how they were divided.
    """

    only: Callable[[Any], Any]
    members: Callable[[Any], frozenset[Any]]
    account: Callable[[], str]


@dataclass(frozen=True, eq=False)
class Volumes:
    """Arrays (image, row, column), which stay on the disk if they are mapped. A study's
    fingerprint reads only the `digest`, so they are gone through once."""

    digest: str

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray]) -> Self:
        marks = []
        for number, array in enumerate(arrays, 1):
            if array.ndim != 3 or array.dtype.kind not in "iuf" or not array.size:
                raise ValueError(
                    f"expected real numbers as (image, row, column), not {array.dtype} of shape "
                    f"{array.shape}"
                )
            for index, image in enumerate(array):
                if not np.isfinite(image).all():
                    owner = f" of patient {number}" * (len(arrays) > 1)
                    raise ValueError(f"image {index + 1}{owner} contains NaN or infinity")
                marks.append(image_mark(image))
        shapes = repr([array.shape for array in arrays]).encode()
        volumes = cls(hashlib.sha256(shapes + b"".join(marks)).hexdigest())
        vars(volumes)["arrays"] = tuple(arrays)
        return volumes

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """`of` sets them. After pickling, the large ones are mapped again."""
        return tuple(np.load(a, "r") if isinstance(a, str) else a for a in vars(self)["sent"])

    def __getstate__(self) -> dict[str, Any]:
        def sent(array: Any) -> Any:
            file = array.nbytes > MAX_SENT_MB * 1e6 and getattr(array, "filename", None)
            whole = file and str(file).endswith(".npy") and _is_all_of(array, np.load(file, "r"))
            return str(file) if whole else np.asarray(array)

        return {"digest": self.digest, "sent": list(map(sent, self.arrays))}

    def __str__(self) -> str:
        return f"{sum(map(len, self.arrays))} images, sha256:{self.digest}"


def _is_all_of(part: np.ndarray, whole: np.ndarray) -> bool:
    return (part.shape, part.strides, part.dtype) == (whole.shape, whole.strides, whole.dtype)


def image_mark(image: np.ndarray) -> bytes:
    """Equal for copies, whatever their data type."""
    return hashlib.sha1(np.ascontiguousarray(image, float).data).digest()


def dependent_run(images: np.ndarray) -> int:
    """For how many places along a stack the images' fine detail stays correlated.

    It comes from the distances between images, so that what all of them share does not count.
    """
    start, step = max(len(images) - PROBED, 0) // 2, -(-max(images.shape[1:]) // PROBED_SIDE)
    if len(probed := images[start : start + PROBED]) < 6:
        return 0
    rows = []
    for image in probed:
        image = np.nan_to_num(np.asarray(image, float))
        rows.append((image - ndimage.gaussian_filter(image, DETAIL_PX))[::step, ::step].ravel())
    detail = np.array(rows) - np.mean(rows, 0)
    detail /= np.linalg.norm(detail, axis=1, keepdims=True) + 1e-300
    alike = detail @ detail.T
    far = alike[np.triu_indices(len(alike), len(alike) // 3)]
    lags = np.array([alike.diagonal(k).mean() for k in range(1, len(alike) // 3 + 1)]) - far.mean()
    if lags[0] <= CLEAR * far.std() / np.sqrt(len(alike)) + 1e-9:
        return 0
    return max(int(np.cumprod(lags > NEGLIGIBLE * (1 - far.mean())).sum()), 1)


def divide(
    places: np.ndarray, patients: np.ndarray, share: float, gap: int
) -> tuple[np.ndarray, np.ndarray]:
    """Two masks, the first for about that share. Several patients are dealt out evenly. One is cut
    in two by `places`, and the `gap` places before the cut belong to neither part."""
    names, patient = np.unique(patients, return_inverse=True)
    if len(names) > 1:
        count = int(np.clip(share * len(names), 1, len(names) - 1))
        first = np.isin(patient, np.arange(count) * len(names) // count)
        return first, ~first
    ordered = np.unique(places)
    cut = ordered[int(np.clip(np.ceil(share * len(ordered)), 0, len(ordered) - 1))]
    return places < cut - gap, places >= cut


def independent_groups(places: np.ndarray, patients: np.ndarray, gap: int) -> np.ndarray:
    """A number for each image, the same for those that are not independent: its patient's, or
    within one patient its own, or that of a slab over twice as thick as the `gap`."""
    if np.ptp(patients):
        return patients
    if not gap:
        return places
    length = np.ptp(places) + 1
    slabs = np.clip(length // (2 * gap + 1), 1, MOST_SLABS)
    return (places - places.min()) * slabs // length
