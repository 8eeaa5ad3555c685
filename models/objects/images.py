"""A user's own objects, used as they are: whole images, or slices and patches of volumes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pydantic import (
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    ValidationInfo,
    model_validator,
)
from pytensor.tensor import TensorVariable

from idealobs.models._core.ops import RowOp
from idealobs.models._core.parameters import read_named_file
from idealobs.models.objects.base import PixelObject
from idealobs.models.objects.slicing import Slicing, patch_corners
from idealobs.models.objects.stack import (
    Finite,
    Volumes,
    dependent_run,
    divide,
    image_mark,
    independent_groups,
)
from idealobs.models.space import MAX_SIDE, Size

FEWEST_IMAGES = 4  # to train on, and again to test on
FITTING_SHARE = 0.8  # of the training objects; the rest are for validation
MAX_PATCHES = 2_000_000
PROBED_PATIENTS = 4

type Part = Literal["all", "testing", "training", "validation"]


def _volumes(value: Any, info: ValidationInfo) -> Volumes:
    if isinstance(value, Volumes):
        return value
    if isinstance(value, str):
        return Volumes.of(read_named_file("patients", info, value))
    if isinstance(value, np.ndarray):
        value = list(value) if value.ndim == 4 else [value]
    if not isinstance(value, Sequence) or not len(value):
        raise ValueError("must be an array (image, row, column), or a list of one for each patient")
    arrays = [one if isinstance(one, np.memmap) else np.array(one) for one in value]
    return Volumes.of([array[None] if array.ndim == 2 else array for array in arrays])


class Pool(NamedTuple):
    """Objects that can be drawn. `at` has rows of (volume, image, top, left)."""

    at: np.ndarray
    patients: np.ndarray

    def where(self, mask: np.ndarray) -> "Pool":
        return Pool(self.at[mask], self.patients[mask])

    @property
    def images(self) -> np.ndarray:
        return np.unique(self.at[:, :2], axis=0)


class Images(PixelObject):
    """Noise-free objects of the user's own, each equally likely. Nothing is fitted to them.

    Observers train on some, and the cases are made from the others, so no patient is in both. A
    study's intervals count patients, not cases. In one stack, each image counts, unless neighbours
    are found to be alike; then slabs do, and a gap is left between training and testing.

    Parameters
    ----------
    images
        An array (image, row, column), or a list with one for each patient. A study file gives
        `file`: a stack, a volume, or a folder with a file or a folder for each patient.
    patients
        For one stack, a name or number for each image's patient.
    training_share
        The fraction of the patients, or of one stack, that observers may train on.
    gap
        How many neighbours of an image depend on it. Without it, that is measured.
    axis
        The axis of the arrays along which they are sliced.
    slices
        The first and the last slice to use, counted from 0.
    labels
        For volumes of tissue labels, the value of each label, in the object's units. A patch with
        any other is not used.
    thickness
        How many neighbouring slices are averaged into each image.
    binning
        How many pixels a side are averaged into one.
    scale
        A factor on every value, which turns the file's units into the object's units.
    frame
        The rows and columns to which each image is cropped, or padded with 0, about its centre.
    patch
        The side of the patches that are cut from the images, or their rows and columns.
    above
        Only patches whose pixels are all above this are used, which leaves out air. It is in the
        units that the values have before `scale` is applied.
    part
        In Python, which objects `add` draws. A simulation chooses that itself, by the cases'
        purpose.
    """

    model_config = ConfigDict(validate_by_name=True)
    fixed: ClassVar[tuple[str, ...]] = ("training_share", "labels", "scale", "above")

    images: Annotated[Volumes, Field(alias="file"), PlainValidator(_volumes), PlainSerializer(str)]
    patients: Annotated[tuple[str | int, ...] | None, Field(exclude=True)] = None
    training_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    gap: NonNegativeInt | None = None
    axis: Literal[0, 1, 2] = 0
    slices: tuple[NonNegativeInt, NonNegativeInt] | None = None
    labels: dict[int, float] | None = None
    thickness: PositiveInt = 1
    binning: PositiveInt = 1
    scale: float = 1
    frame: Size | None = None
    patch: Size | None = None
    above: float | None = None
    part: Part = "all"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.above is not None and not self.patch:
            raise ValueError("above chooses among patches, so it needs patch")
        if len(sizes := {stack.shape[1:] for stack in self._stacks}) > 1 and not self.patch:
            raise ValueError(f"the images differ in size, {sorted(sizes)[:2]}; give frame or patch")
        if max(self.size) > MAX_SIDE:
            raise ValueError(
                f"images of {self.size} are over the limit of {MAX_SIDE} pixels a side; give "
                "binning, frame or patch"
            )
        self._pools  # noqa: B018 (too few images fail here)
        return self

    @cached_property
    def _stacks(self) -> list[np.ndarray]:
        slicing = Slicing(*(getattr(self, key) for key in Slicing._fields))
        return slicing.of(self.images.arrays, whole=not self.patch)

    @property
    def size(self) -> tuple[int, int]:
        return self.patch or self._stacks[0].shape[1:]

    @cached_property
    def _gap(self) -> int:
        found = self.gap
        if found is None:
            found = max(map(dependent_run, self._stacks[:PROBED_PATIENTS]))
        return max(found, self.thickness - 1)

    def _all(self) -> Pool:
        places = [(v, k) for v, stack in enumerate(self._stacks) for k in range(len(stack))]
        at = np.pad(places, [(0, 0), (0, 2)])
        if self.patch:
            most = max(MAX_PATCHES // len(places), 1)
            corners = [
                patch_corners(self._stacks[v][k], self.patch, self.above, most) for v, k in places
            ]
            at = np.c_[np.repeat(places, list(map(len, corners)), 0), np.concatenate(corners)]
            if not len(at):
                raise ValueError(f"no patch of {self.patch} lies wholly within the tissue")
        if self.patients is None:
            return Pool(at, at[:, 0])
        (first, *others), start = self.images.arrays, self.slices[0] if self.slices else 0
        if others or self.axis or self.thickness > 1 or len(self.patients) != len(first):
            raise ValueError("patients needs one stack, as it is, and has a name for each image")
        numbers = np.unique(list(map(str, self.patients)), return_inverse=True)[1]
        return Pool(at, numbers[at[:, 1] + start])

    def _halves(self, pool: Pool, share: float, gap: int) -> list[Pool]:
        """A copy of an image of the second part is left out of the first."""
        first, second = map(pool.where, divide(pool.at[:, 1], pool.patients, share, gap))
        taken, width = self._marks(second), pool.at[:, 1].max() + 1
        copies = [v * width + k for v, k in first.images if image_mark(self._stacks[v][k]) in taken]
        return [first.where(~np.isin(first.at[:, :2] @ [width, 1], copies)), second]

    def _marks(self, pool: Pool) -> set[bytes]:
        return {image_mark(self._stacks[v][k]) for v, k in pool.images}

    @cached_property
    def _pools(self) -> dict[Part, Pool]:
        training, testing = self._halves(pool := self._all(), self.training_share, self._gap)
        counts = len(training.images), len(testing.images)
        if min(counts) < FEWEST_IMAGES or not np.ptp(self._groups_in(testing)):
            alike = f", of which any within {self._gap} places are alike" * bool(self._gap)
            raise ValueError(
                f"{len(pool.images)} images{alike} are too few: {counts[0]} different ones would "
                f"train and {counts[1]} test. Each side needs {FEWEST_IMAGES}, and the test two "
                "independent groups"
            )
        fitting, validation = self._halves(training, FITTING_SHARE, self._gap)
        if len(fitting.at) < len(validation.at):  # the gap would leave too little to learn from
            fitting, validation = self._halves(training, FITTING_SHARE, 0)
        if not len(fitting.at):
            raise ValueError("the training images are all the same; for one background, use flat")
        return {"all": pool, "testing": testing, "training": fitting, "validation": validation}

    def _groups_in(self, pool: Pool) -> np.ndarray:
        return independent_groups(pool.at[:, 1], pool.patients, self._gap)

    def _objects(self, choices: np.ndarray) -> np.ndarray:
        (rows, columns), at = self.size, self._pools[self.part].at
        found = np.empty((len(choices), rows, columns))
        for one, (v, k, top, left) in zip(found, at[choices.astype(int)], strict=True):
            one[:] = self._stacks[v][k, top : top + rows, left : left + columns]
        return found * self.scale

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        groups = self._groups_in(self._pools[self.part])
        choice = pm.DiscreteUniform(f"{name}_image", 0, len(groups) - 1, dims=dims or None)
        choice = choice.clip(0, len(groups) - 1)  # a sampler may propose one that does not exist
        pm.Deterministic(f"{name}_group", pt.as_tensor(groups)[choice], dims=dims or None)
        x = RowOp(self._objects, (0,), self.size)(choice)
        return pm.Deterministic(name, x, dims=self.space.dims(name, dims))

    def only(self, part: Part) -> Self:
        copy = self.model_copy(update={"part": part})
        vars(copy).update(_stacks=self._stacks, _gap=self._gap, _pools=self._pools)
        return copy

    def examples(self, count: int) -> np.ndarray:
        return PixelObject.examples(self.only("training"), count)

    def finite(self) -> Finite:
        return Finite(self.only, self._members, self._account)

    def _members(self, part: Part) -> frozenset[Any]:
        pool, start = self._pools[part], self.slices[0] if self.slices else 0
        names = [str(self.patients[k + start]) for k in pool.images[:, 1]] if self.patients else []
        return frozenset([*self._marks(pool), *names])

    def _account(self) -> str:
        trained = sum(len(self._pools[part].images) for part in ("training", "validation"))
        testing = self._pools["testing"]
        groups, kind = len(set(self._groups_in(testing))), "patches of " * bool(self.patch)
        words = (
            f"Observers were trained on {kind}{trained:,} of the images, and tested "
            f"on {kind}{len(testing.images):,} others. The intervals count "
        )
        if np.ptp(testing.patients):
            return words + f"those as {groups:,} independent patients or objects."
        if self._gap:
            words += f"those as {groups} slabs, since images within {self._gap} places are alike."
        else:
            words += "each of those once, however many cases were made from it."
        return words + " If they are one patient's, the results speak of that patient alone."
