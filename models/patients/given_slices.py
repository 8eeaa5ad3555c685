"""Slices stated as plain arrays: what patients' images resolve to."""

import base64
import io
import zlib
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, PlainSerializer, model_validator
from scipy import ndimage

from idealobs.models._core.parameters import Entry, Matrix
from idealobs.models.patients.decomposition import relative_to_water
from idealobs.models.patients.grids import covering, resampled
from idealobs.models.patients.sites import PixelSize
from idealobs.models.patients.slice_objects import (
    GridSize,
    Patients,
    Region,
    SliceObject,
    grid_for,
    water_equivalent_mm,
)
from idealobs.models.patients.slices import PatientSlice, TextureCovariance

MAX_KEPT_SLICES = 1000
MAX_PACKED_BYTES = 2**25
THINNEST_TISSUE = 0.05  # of water's attenuation; less than this, outside the body, is air


def _packed(array: np.ndarray) -> str:
    np.save(file := io.BytesIO(), array)
    return base64.b64encode(zlib.compress(file.getvalue())).decode()


def _unpacked(dtype: type, ndim: int) -> BeforeValidator:
    def check(value: Any) -> np.ndarray:
        try:
            if isinstance(value, str):
                saved = zlib.decompressobj().decompress(base64.b64decode(value), MAX_PACKED_BYTES)
                value = np.lib.format.read_array(io.BytesIO(saved))
            array: np.ndarray = np.array(value, dtype, order="C")
        except (TypeError, ValueError, MemoryError, zlib.error):
            raise ValueError("is neither an array nor one that was written out whole") from None
        if array.ndim != ndim or not array.size or not np.isfinite(array).all():
            raise ValueError(f"must be finite, with {ndim} axes")
        return array

    return BeforeValidator(check)


class GivenSlice(Entry):
    """One slice of `GivenSlices`. A file holds its two images as compressed text.

    Parameters
    ----------
    maps
        The densities (row, column, material) in g/ml, kept in half precision.
    region
        True in the pixels where a lesion can be.
    pixel_mm
        The height and width of a pixel, in mm.
    patient
        A number that tells the patients apart.
    covariance
        The texture's covariance between the materials, in (g/ml)².
    scale_mm
        The texture's scale, in mm.
    """

    fixed = ("maps", "pixel_mm", "covariance", "scale_mm")

    maps: Annotated[np.ndarray, _unpacked(np.float16, 3), PlainSerializer(_packed)]
    region: Annotated[np.ndarray, _unpacked(bool, 2), PlainSerializer(_packed)]
    pixel_mm: PixelSize
    patient: NonNegativeInt = 0
    covariance: Matrix
    scale_mm: Annotated[float, Field(gt=0)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        *shape, materials = self.maps.shape
        if list(self.region.shape) != shape or self.covariance.shape != (materials, materials):
            raise ValueError("region and covariance must match the maps' pixels and materials")
        factor = TextureCovariance(self.covariance, self.scale_mm).factor
        if not np.allclose(factor @ factor.T, self.covariance, atol=1e-12):
            raise ValueError("covariance must be symmetric and positive semi-definite")
        return self

    @property
    def extent_mm(self) -> np.ndarray:
        return np.multiply(self.region.shape, self.pixel_mm)

    def on_grid(self, materials: tuple[str, ...], pixel_mm: float) -> PatientSlice:
        shape = covering(self.extent_mm, pixel_mm)
        maps = resampled(self.maps.astype(float), self.pixel_mm, shape, pixel_mm)
        if not (body := body_of(maps, materials)).any():
            raise ValueError(f"a slice of patient {self.patient + 1} holds only air")
        maps = np.ascontiguousarray(maps * body[..., None], np.float32)
        texture = TextureCovariance(self.covariance, self.scale_mm)
        size_mm = water_equivalent_mm(maps, materials, pixel_mm)
        return PatientSlice(maps, body, pixel_mm, self.patient, texture, size_mm)


def body_of(maps: np.ndarray, materials: tuple[str, ...]) -> np.ndarray:
    """All but the air around a patient who has been cut out of an image."""
    air, _ = ndimage.label(np.pad(maps @ relative_to_water(materials) < THINNEST_TISSUE, 1, "edge"))
    outside = np.unique(np.r_[air[0], air[-1], air[:, 0], air[:, -1]])
    return ~np.isin(air, outside[outside > 0])[1:-1, 1:-1]


class GivenSlices(SliceObject):
    """Slices with their textures, as results and `best.toml` state a scan's patients.

    Parameters
    ----------
    materials
        The name of each map's material.
    slices
        The slices themselves, each as a `GivenSlice`.
    grid_mm
        The size in mm of the square pixels that they are put on. By default the widest body fills
        up to 512 of them.
    about
        What the region for lesions is, for messages.
    """

    fixed = ("grid_mm",)

    materials: Annotated[tuple[str, ...], Field(min_length=1)]
    slices: Annotated[tuple[GivenSlice, ...], Field(min_length=1, max_length=MAX_KEPT_SLICES)]
    grid_mm: GridSize | None = None
    about: str = "the given region"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(one.maps.shape[-1] != len(self.materials) for one in self.slices):
            raise ValueError("every slice needs one map for each of the materials")
        return self

    def whole_slices(self) -> Patients:
        return self._patients

    @cached_property
    def _patients(self) -> Patients:
        pixel_mm = grid_for(max(one.extent_mm.max() for one in self.slices), self.grid_mm)
        slices = tuple(one.on_grid(self.materials, pixel_mm) for one in self.slices)
        regions = tuple(Region(one.region, one.pixel_mm) for one in self.slices)
        return Patients(self.materials, slices, regions, self.about)
