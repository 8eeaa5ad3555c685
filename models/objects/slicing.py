"""From volumes to the images and patches that are cut from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

MAX_VALUES = 500_000_000  # that are worked out, and so held in memory
STEPS_A_PATCH = 8


class Slicing(NamedTuple):
    """The keys of `Images` that make its images, in the order in which they apply."""

    axis: int
    slices: tuple[int, int] | None
    labels: dict[int, float] | None
    thickness: int
    binning: int
    frame: tuple[int, int] | None

    def of(self, volumes: Sequence[np.ndarray], whole: bool) -> list[np.ndarray]:
        """Each volume as (image, row, column), with NaN for a label that has no value, which is an
        error if images are used `whole`. Volumes that need no arithmetic stay where they are."""
        stacks = list(map(self._chosen, volumes))
        if not (self.labels or self.frame or self.thickness * self.binning > 1):
            return stacks
        shapes = [(len(s) - self.thickness + 1, *self._reduced(s[:1] * 0.0).shape) for s in stacks]
        if (count := sum(map(np.prod, shapes))) > MAX_VALUES:
            raise ValueError(
                f"the images would take {count:,} values in memory, and the limit is "
                f"{MAX_VALUES:,}; give fewer slices, or save the finished images as one .npy "
                "file, which is read from the disk as it is needed"
            )
        made = [np.empty(shape, np.float32) for shape in shapes]
        for stack, images in zip(stacks, made, strict=True):
            slab: list[np.ndarray] = []
            for last, image in enumerate(stack, 1):
                slab = [*slab, self._reduced(self._valued(image, whole)[None])][-self.thickness :]
                if last >= self.thickness:
                    images[last - self.thickness] = np.mean(slab, 0)
        return made

    def _chosen(self, volume: np.ndarray) -> np.ndarray:
        stack = np.moveaxis(volume, self.axis, 0)
        first, last = self.slices or (0, len(stack) - 1)
        if not first + self.thickness - 1 <= last < len(stack):
            raise ValueError(
                f"slices {first} to {last}, {self.thickness} at a time, are not within a stack "
                f"of {len(stack)}"
            )
        if self.binning > min(stack.shape[1:]):
            raise ValueError(f"binning is {self.binning}, but the images are {stack.shape[1:]}")
        return stack[first : last + 1]

    def _valued(self, image: np.ndarray, whole: bool) -> np.ndarray:
        if not self.labels:
            return image
        values = np.full(image.shape, np.nan, np.float32)
        for label, value in self.labels.items():
            values[image == label] = value
        if whole and len(missing := np.unique(image[np.isnan(values)])):
            raise ValueError(f"labels has no value for {missing[:8].tolist()}; give one, or patch")
        return values

    def _reduced(self, one: np.ndarray) -> np.ndarray:
        """A stack of one image, binned and framed."""
        side, (rows, columns) = self.binning, np.array(one.shape[1:]) // self.binning
        image = one[0, : rows * side, : columns * side].reshape(rows, side, columns, side)
        image = image.mean((1, 3), dtype=float)
        if not self.frame:
            return image
        lacking = np.maximum(np.subtract(self.frame, image.shape), 0)
        image = np.pad(image, np.c_[lacking // 2, lacking - lacking // 2])
        top, left = np.subtract(image.shape, self.frame) // 2
        return image[top : top + self.frame[0], left : left + self.frame[1]]


def patch_corners(
    image: np.ndarray, patch: tuple[int, int], above: float | None, most: int
) -> np.ndarray:
    """(top, left) of overlapping patches on a grid, where every pixel is finite and `above`."""
    if min(free := np.subtract(image.shape, patch) + 1) < 1:
        raise ValueError(f"a patch of {patch} does not fit in an image of {image.shape}")
    step = max(min(patch) // STEPS_A_PATCH, int(np.ceil(np.sqrt(free.prod() / most))), 1)
    good = image > (-np.inf if above is None else above)
    within = ndimage.minimum_filter(good, patch, origin=[-(side // 2) for side in patch])
    return np.argwhere(within[: free[0] : step, : free[1] : step]) * step
