"""Populations of rays through real CT images: a slice, a series, a volume, or pairs."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Annotated, Any, Self

import numpy as np
import xarray as xr
from pydantic import (
    ConfigDict,
    Field,
    PositiveFloat,
    ValidationInfo,
    field_validator,
    model_validator,
)

from idealobs.models._core.parameters import AS_DIGEST, Entry, Matrix, from_file, read_named_file
from idealobs.models.patients.decomposition import material_maps, two_energy_maps
from idealobs.models.patients.fitted import USUAL_COMPONENTS, ComponentCount, Refits
from idealobs.models.patients.rays import ScannedPopulation, patient_volumes
from idealobs.models.patients.segmentation import (
    NO_BODY,
    Slice,
    body_mask,
    is_cut_off,
    patient_only,
)
from idealobs.models.patients.sites import PixelSize, Volume, marked_pixels

Energy = Annotated[float, Field(ge=20, le=200)]


class CtImage(Entry):
    """CT numbers, and a pixel's height and width. `patient` is a number that tells a study's
    patients apart; the image carries nothing else about them. `files` is the reader's account of
    the folder that the image came from: how many files it used and passed over, and why.

    Parameters
    ----------
    hu
        The CT numbers (row, column), in HU.
    pixel_mm
        The height and width of a pixel, in mm.
    patient
        The number of its patient.
    """

    fixed = ("pixel_mm",)

    hu: Annotated[Matrix, AS_DIGEST]
    pixel_mm: tuple[PositiveFloat, PositiveFloat]
    patient: int = 0
    files: Annotated[str, Field(exclude=True)] = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.hu.min() > -800:
            raise ValueError(
                f"the lowest value is {self.hu.min():g}, but air is −1000 HU: these are not CT "
                "numbers, or the patient fills the whole image"
            )
        return self

    @cached_property
    def body(self) -> np.ndarray:
        return body_mask(self.hu, self.pixel_mm)


Images = Annotated[tuple[CtImage, ...], Field(min_length=1)]


class _CtPopulation(ScannedPopulation):
    model_config = ConfigDict(validate_by_name=True)

    @property
    @abstractmethod
    def _images(self) -> Images: ...

    @cached_property
    def _occupied(self) -> list[int]:
        """The slices with a body in them."""
        if not (found := [k for k, image in enumerate(self._images) if image.body.any()]):
            raise ValueError(NO_BODY)
        return found

    @property
    def owners(self) -> list[int]:
        return [self._images[k].patient for k in self._occupied]

    @cached_property
    def _marked(self) -> dict[int, np.ndarray]:
        """The mask of each slice, by its place among the images."""
        if self.mask is None:
            return {}
        numbers = np.array([image.patient for image in self._images])
        places = [np.flatnonzero(numbers == patient) for patient in np.unique(numbers)]
        bodies = [[self._images[k].body for k in own] for own in places]
        pixel_mm = [self._images[own[0]].pixel_mm for own in places]
        marked = marked_pixels(self.mask, self.labels, bodies, pixel_mm)
        return dict(zip(chain(*places), chain(*marked), strict=True))

    def marked_slices(self) -> Iterator[Slice]:
        for k in self._occupied:
            image = self._images[k]
            yield patient_only(self._maps(k), image.body, image.pixel_mm, self._marked.get(k))

    @property
    def accounts(self) -> dict[str, str]:
        """Which files were read, by their numbers alone."""
        accounts = dict.fromkeys(image.files for image in self._images if image.files)
        return {"files": " ".join(accounts)} if accounts else {}

    def source(self) -> xr.Dataset:
        return super().source().assign_attrs(self.accounts)

    def _maps(self, index: int) -> np.ndarray:
        return material_maps(self._images[index].hu)


class CtSlice(_CtPopulation):
    """Rays through one slice, without the couch. A study file gives the DICOM `file`.

    Parameters
    ----------
    file
        The DICOM file. In Python it is the `CtImage` called `image`.
    """

    image: Annotated[CtImage, Field(alias="file"), from_file("ct_image")]
    mixture_components: ComponentCount = USUAL_COMPONENTS
    refits: Refits = 0

    @property
    def _images(self) -> Images:
        return (self.image,)


class CtSeries(_CtPopulation):
    """Rays through the slices of one patient or many. A study file gives a DICOM `folder`.

    Parameters
    ----------
    folder
        The folder of DICOM files, with any below it. In Python it is the list `images`.
    """

    images: Annotated[Images, Field(alias="folder"), from_file("ct_series")]

    @property
    def _images(self) -> Images:
        return self.images


class CtVolume(_CtPopulation):
    """Rays through the axial slices of volumes of CT numbers, such as NIfTI files.

    Parameters
    ----------
    file
        A NIfTI, MetaImage or `.npy` volume in HU, or a list with one for each patient. In Python,
        arrays of (slice, row, column).
    pixel_mm
        The height and width of a pixel in mm, for volumes that do not state them.
    """

    volumes: Annotated[tuple[Volume, ...], Field(alias="file", min_length=1)]
    pixel_mm: PixelSize | None = None

    @field_validator("volumes", mode="before")
    @classmethod
    def _read_volumes(cls, given: Any, info: ValidationInfo) -> Any:
        return patient_volumes(given, info)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_grids(self.volumes, self.pixel_mm)
        if any(all(map(is_cut_off, volume.values)) for volume in self.volumes):
            raise ValueError(
                "every slice of a volume is cut off by its field of view, or it is not in HU"
            )
        self._images  # noqa: B018 (values that are not CT numbers fail here)
        return self

    @cached_property
    def _images(self) -> Images:
        stated: Any = self.pixel_mm
        return tuple(
            CtImage(hu=hu, pixel_mm=volume.pixel_mm or stated, patient=patient)
            for patient, volume in enumerate(self.volumes)
            for hu in volume.values
        )

    @cached_property
    def _occupied(self) -> list[int]:
        return [k for k in super()._occupied if not is_cut_off(self._images[k].hu)]


class CtPairs(_CtPopulation):
    """Rays through registered images at two `energies_kev`, monoenergetic or effective, which are
    decomposed into water and iodine. A study file gives a DICOM file or folder for each.

    Parameters
    ----------
    low
        The images at the lower energy.
    high
        The images at the higher energy.
    energies_kev
        The two energies [low, high], in keV.
    """

    about_maps = "They are decomposed from the two images, whose noise widens the population."
    one_energy = False

    low: Images
    high: Images
    energies_kev: tuple[Energy, Energy]

    @model_validator(mode="before")
    @classmethod
    def _read_files(cls, values: Any, info: ValidationInfo) -> Any:
        if isinstance(values, dict) and isinstance(values.get("low"), str) and "high" in values:
            low, high = read_named_file("ct_pairs", info, values["low"], values["high"])
            return values | {"low": low, "high": high}
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.energies_kev[1] - self.energies_kev[0] < 5:
            raise ValueError("energies_kev must be [low, high], at least 5 keV apart")
        grids = ([(i.hu.shape, i.pixel_mm) for i in images] for images in (self.low, self.high))
        if next(grids) != next(grids):
            raise ValueError("low and high must have the same slices, matrix and pixel size")
        low, high = (
            np.concatenate([i.hu[::4, ::4].ravel() for i in s]) for s in (self.low, self.high)
        )
        if np.array_equal(low, high):
            raise ValueError("low and high are the same images")
        if ((low > -400) != (high > -400)).sum() > 0.05 * (low > -400).sum():
            raise ValueError("low and high are not registered: their outlines differ by over 5%")
        if (low - high)[np.maximum(low, high) > 120].sum() < 0:
            raise ValueError(
                "bone or iodine is brighter in high than in low, so they seem to be swapped"
            )
        return self

    @property
    def _images(self) -> Images:
        return self.high

    def _maps(self, index: int) -> np.ndarray:
        return two_energy_maps(self.low[index].hu, self.high[index].hu, self.energies_kev)
