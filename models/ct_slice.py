"""The population of rays through one real CT slice."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import ConfigDict, Field, PositiveFloat, field_serializer, model_validator
from scipy import ndimage

from idealobs.models.decomposition import AIR_HU
from idealobs.models.entry import Entry, Matrix, from_file
from idealobs.models.rays import Image, RayPopulation

TISSUE_HU = -400
THINNEST_BODY_PART_MM = 8
SMALLEST_BODY_PART = 0.05  # of the largest one's area
SKIN_MM = 2


class CtImage(Entry):
    """CT numbers, and a pixel's height and width. It carries nothing else about the patient."""

    hu: Matrix
    pixel_mm: tuple[PositiveFloat, PositiveFloat]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.hu.min() > -800:
            raise ValueError(
                f"the lowest value is {self.hu.min():g}, but air is −1000 HU: these are not CT "
                "numbers, or the patient fills the whole image"
            )
        return self

    @field_serializer("hu")
    def _digest(self, hu: np.ndarray) -> str:
        return f"{hu.shape} sha256:{hashlib.sha256(hu.tobytes()).hexdigest()}"

    @cached_property
    def body(self) -> np.ndarray:
        """True inside the patient. A couch's shell, sheets and leads are too thin to count."""

        def distance_mm(to: np.ndarray) -> np.ndarray:
            return ndimage.distance_transform_edt(~to, sampling=self.pixel_mm)

        radius = THINNEST_BODY_PART_MM / 2
        cores, count = ndimage.label(distance_mm(self.hu < TISSUE_HU) > radius)
        if count == 0:
            raise ValueError(f"the image holds no body {THINNEST_BODY_PART_MM} mm thick or more")
        areas = np.bincount(cores.ravel())[1:]
        large = np.isin(cores, 1 + np.flatnonzero(areas >= SMALLEST_BODY_PART * areas.max()))
        return ndimage.binary_fill_holes(distance_mm(large) <= radius + SKIN_MM)


class CtSlice(RayPopulation):
    """Rays through one slice, without the couch. A study file gives the DICOM `file`."""

    model_config = ConfigDict(validate_by_name=True)

    image: Annotated[CtImage, Field(alias="file"), from_file("ct_image")]

    @property
    def image_count(self) -> int:
        return 1

    def images(self) -> Iterator[Image]:
        body = self.image.body
        box = ndimage.find_objects(body.astype(int))[0]  # cropping centres the patient
        yield np.where(body, self.image.hu, AIR_HU)[box], self.image.pixel_mm
