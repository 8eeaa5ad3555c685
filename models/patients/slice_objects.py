"""Populations of whole slices, as PyMC models: a slice is drawn, and a texture added to it."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pydantic import Field
from pytensor.gradient import grad_undefined
from pytensor.tensor import TensorVariable
from scipy import fft

from idealobs.models._core.ops import RowOp
from idealobs.models._core.parameters import declared_by
from idealobs.models.objects.base import ObjectModel
from idealobs.models.patients.decomposition import relative_to_water
from idealobs.models.patients.grids import covering, padded
from idealobs.models.patients.slices import PatientSlice, common_shape
from idealobs.models.space import MAX_SIDE, Space

FINEST_GRID_MM = 0.5  # unless a finer one is asked for
GRID_STEP_MM = 0.25
MAX_GRID = 1024
WRAP_SCALES = 8  # the margin that keeps a periodic field's opposite edges apart

GridSize = Annotated[float, Field(ge=0.01, le=20)]


class Region(NamedTuple):
    """Where in a slice a lesion can be, on a centred grid of its own."""

    pixels: np.ndarray
    pixel_mm: tuple[float, float]


@declared_by("whole_slices")
class Patients(NamedTuple):
    """The structure of whole slices, each with a region for lesions. `about` names that region."""

    materials: tuple[str, ...]
    slices: tuple[PatientSlice, ...]
    regions: tuple[Region, ...]
    about: str


class SliceObject(ObjectModel):
    """x = the maps of a slice + a Gaussian texture inside its body. Patients are equally likely."""

    @abstractmethod
    def whole_slices(self) -> Patients: ...

    @property
    def variables(self) -> tuple[str, ...]:
        return self.whole_slices().materials

    @property
    def space(self) -> Space:
        slices = self.whole_slices().slices
        return Space.maps(self.variables, common_shape(slices), slices[0].pixel_mm)

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        slices = self.whole_slices().slices
        chances = even_chances([one.patient for one in slices])
        chosen = add_choice(f"{name}_slice", chances, dims)
        return add_textured(name, dims, self.space, slices, chosen, lambda k: slices[k].maps)


def even_chances(patients: Sequence[int]) -> np.ndarray:
    """Every patient counts the same, however often it is listed."""
    _, _, which, counts = np.unique_all(patients)
    return 1 / (counts[which] * len(counts))


def add_choice(name: str, chances: Any, dims: tuple[str, ...]) -> TensorVariable:
    """One of some options, by number. A lone option needs no discrete variable."""
    if len(chances) == 1:
        lengths = [pm.modelcontext(None).dim_lengths[dim] for dim in dims]
        return pm.Deterministic(name, pt.zeros(lengths, "int64"), dims=dims or None)
    # A sampler may propose a number that does not exist, and reject it only afterwards.
    return pm.Categorical(name, chances, dims=dims or None).clip(0, len(chances) - 1)


def add_textured(
    name: str,
    dims: tuple[str, ...],
    space: Space,
    slices: Sequence[PatientSlice],
    chosen: TensorVariable,
    mean: Callable[[int], np.ndarray],
) -> TensorVariable:
    """x = `mean` of the chosen slice + its texture, which is filtered white noise."""
    labelled, (*shape, materials) = space.dims(name, dims), space.shape

    def looked_up(image: Callable[[int], np.ndarray], depth: int) -> TensorVariable:
        def stack(numbers: np.ndarray) -> np.ndarray:
            return np.array([padded(image(k), shape) for k in numbers])

        return RowOp(stack, (0,), (*shape, depth))(chosen)

    x = looked_up(mean, materials)
    if any(one.texture.covariance.any() for one in slices):
        body = looked_up(lambda k: slices[k].body[..., None], 1)
        x += body * _texture(name, dims, space, slices, chosen)
    return pm.Deterministic(name, x, dims=labelled)


def _texture(
    name: str,
    dims: tuple[str, ...],
    space: Space,
    slices: Sequence[PatientSlice],
    chosen: TensorVariable,
) -> TensorVariable:
    (rows, columns, materials), pixel_mm = space.shape, slices[0].pixel_mm
    scale_mm = max(one.texture.scale_mm for one in slices)
    margin = min(WRAP_SCALES * scale_mm / pixel_mm, 2 * max(rows, columns))
    wide = [2 * fft.next_fast_len(int((n + margin) / 2) + 1) for n in (rows, columns)]
    axes = f"{name}_source", f"{name}_white_row", f"{name}_white_column"
    pm.modelcontext(None).add_coords(dict(zip(axes, map(range, (materials, *wide)), strict=True)))
    white = pm.Normal(f"{name}_white", dims=(*dims, *axes))

    frequency = np.hypot(fft.fftfreq(wide[0], pixel_mm)[:, None], fft.rfftfreq(wide[1], pixel_mm))

    def filtered(noise: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        gains = np.sqrt([slices[k].texture.power(frequency) for k in numbers]) / pixel_mm
        return fft.irfft2(gains[:, None] * fft.rfft2(noise), wide)

    fields = _Filter(filtered, (3, 0), (materials, *wide))(white, chosen)[..., :rows, :columns]
    factors = pt.constant(np.array([one.texture.factor for one in slices]))[chosen]
    return (pt.moveaxis(fields, -3, -1)[..., None, :] * factors[..., None, None, :, :]).sum(-1)


class _Filter(RowOp):
    """Of white noise, by the spectrum of a numbered slice. It is its own transpose."""

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[TensorVariable]:
        return [self(cotangents[0], inputs[1]), grad_undefined(self, 1, inputs[1])]


def grid_for(extent_mm: float, stated_mm: float | None) -> float:
    """The stated pixel size, or else the finest round one at which the body fits in 512 pixels."""
    if stated_mm is None:
        return max(FINEST_GRID_MM, GRID_STEP_MM * np.ceil(extent_mm / MAX_SIDE / GRID_STEP_MM))
    if not 4 <= (side := covering(np.full(2, extent_mm), stated_mm)[0]) <= MAX_GRID:
        raise ValueError(
            f"grid_mm = {stated_mm:g} makes a body of {extent_mm:.0f} mm {side:,} pixels wide; "
            f"the limits are 4 and {MAX_GRID:,}"
        )
    return stated_mm


def water_equivalent_mm(maps: np.ndarray, materials: Sequence[str], pixel_mm: float) -> float:
    """The diameter of the water cylinder that attenuates as much: 2 √(∫ (1 + HU / 1000) dA / π)."""
    area_mm2 = maps.sum((0, 1), dtype=float) @ relative_to_water(materials) * pixel_mm**2
    return float(2 * np.sqrt(max(area_mm2, 0) / np.pi))


def with_materials(one: PatientSlice, count: int) -> PatientSlice:
    """With further materials, which it has none of."""
    covariance = np.pad(one.texture.covariance, (0, count - one.maps.shape[-1]))
    texture = one.texture._replace(covariance=covariance)
    return one._replace(maps=with_zero_maps(one.maps, count), texture=texture)


def with_zero_maps(maps: np.ndarray, count: int) -> np.ndarray:
    """With maps of zeros for the materials that it lacks."""
    missing = count - maps.shape[-1]
    return np.pad(maps, [(0, 0), (0, 0), (0, missing)]) if missing else maps
