"""Populations of rays through images, made as Xu and Noo make theirs.

Image → material maps → fan-beam line integrals → Gaussian mixture.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Annotated, Any, ClassVar, Final, Self

import numpy as np
import xarray as xr
from pydantic import Field, PositiveFloat, ValidationInfo, field_validator, model_validator

from idealobs.models._core.parameters import listed, read_named_file
from idealobs.models._core.random_streams import stream
from idealobs.models.objects.base import ObjectModel
from idealobs.models.patients.decomposition import BASIS
from idealobs.models.patients.fitted import (
    FEWEST_GROUPS,
    USUAL_COMPONENTS,
    FittedPopulation,
    Grouped,
)
from idealobs.models.patients.given_slices import GivenSlices
from idealobs.models.patients.segmentation import Slice
from idealobs.models.patients.sites import Places, Site, Volume, lesion_places
from idealobs.models.patients.slice_objects import GridSize, Patients
from idealobs.models.patients.slicing import USUAL_SLICES, given_slices
from idealobs.models.patients.texture import Texture
from idealobs.models.space import QUANTITY
from idealobs.models.systems.projection import FanBeam

MAX_SLICES = 120  # that are read from files, spread evenly over the patients
SLICE_BLOCKS = 12  # neighbouring slices are near copies, so they are held out together
SHOWN_PIXELS = 256
ALL_RAYS: Final = ("anything",)
SOFT_TISSUE: tuple[Site, ...] = ("soft tissue",)

Sites = Annotated[tuple[Site, ...], Field(min_length=1), listed]


class RayPopulation(FittedPopulation):
    """The thicknesses, in mm × g/ml, along the rays that pass through a lesion.

    Each of the `rays` has a patient, a place that is uniform over that patient's tissues named in
    `rays_through`, and a view. With `rays_through = "anything"` they are picked evenly from all of
    the scanner's rays instead. Those that cross less than `min_water_mm` are left out.

    With a `lesion` as the signal, the same patients give whole slices instead: `slices_a_patient`
    of each, with a `texture`, on pixels of `grid_mm`.

    Parameters
    ----------
    rays_through
        The tissues where a lesion can be, for rays and for slices: `"soft tissue"`, `"lung"`,
        `"fat"`, `"bone"` or a list of them. `"anything"` gives all rays, and puts a slice's lesion
        in soft tissue.
    min_water_mm
        The least water that a ray must cross to be kept, in mm.
    rays
        How many rays the mixture is fitted to.
    texture
        For slices: a `Texture`. By default it is fitted to the tissue where a lesion can be.
    slices_a_patient
        For slices: the most slices that each patient gives. By default there are 4.
    grid_mm
        For slices: the size of the maps' pixels, in mm. By default the widest body fills up to 512
        of them.
    """

    about_maps: ClassVar[str] = (
        "A single-energy image has no true decomposition: each pixel is taken as a blend of two "
        "standard tissues, so contrast agent in the image counts as bone. Fat has negative iodine."
    )

    fixed = ("min_water_mm", "grid_mm", "pixel_mm", "energies_kev")
    one_energy: ClassVar[bool] = True  # whether the maps come from a single image
    usual_texture: ClassVar[Texture] = Texture()

    rays_through: Sites = SOFT_TISSUE
    min_water_mm: PositiveFloat = 10
    rays: Annotated[int, Field(ge=1000, le=800_000)] = 60_000
    texture: Texture | None = None
    slices_a_patient: Annotated[int, Field(ge=1, le=MAX_SLICES)] | None = None
    grid_mm: GridSize | None = None

    @field_validator("rays_through")
    @classmethod
    def _alone(cls, sites: tuple[str, ...]) -> tuple[str, ...]:
        if ALL_RAYS[0] in sites and sites != ALL_RAYS:
            raise ValueError('"anything" means all rays, so it cannot be listed with a tissue')
        return sites

    @property
    def variables(self) -> tuple[str, ...]:
        return BASIS

    @property
    @abstractmethod
    def owners(self) -> Sequence[int]:
        """The number of each slice's patient. A patient's slices are in order along the body."""

    @abstractmethod
    def marked_slices(self) -> Iterator[Slice]: ...

    def slices(self) -> Iterator[tuple[np.ndarray, tuple[float, float]]]:
        """Each slice's densities and pixel size, as `FanBeam.project` takes them."""
        return ((one.maps, one.pixel_mm) for one in self.marked_slices())

    @property
    def _everywhere(self) -> bool:
        return self.rays_through == ALL_RAYS

    @property
    def _tissues(self) -> tuple[str, ...]:
        return SOFT_TISSUE if self.rays_through == ALL_RAYS else self.rays_through

    @property
    def _about_sites(self) -> str:
        return " or ".join(self._tissues)

    def whole_slices(self) -> Patients:
        return self._given_slices.whole_slices()

    def resolved_slices(self) -> ObjectModel:
        """The slices, with nothing else of the images that they were made from."""
        return self._given_slices

    @cached_property
    def _given_slices(self) -> GivenSlices:
        return given_slices(
            zip(self.owners, self.marked_slices(), strict=True),
            self.variables,
            tissues=self._tissues,
            count=self.slices_a_patient or USUAL_SLICES,
            texture=self.texture or self.usual_texture,
            one_energy=self.one_energy,
            grid_mm=self.grid_mm,
            about=self._about_sites,
        )

    @cached_property
    def _sites(self) -> list[Places]:
        marked = self.marked_slices()
        sites = [lesion_places(one, self.variables, self.rays_through) for one in marked]
        if not any(site.area_mm2 for site in sites):
            raise ValueError(
                f"no slice has room for a lesion in {self._about_sites}; choose other places with "
                'rays_through, or all rays with rays_through = "anything"'
            )
        return sites

    def _all_rays(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        scanner, each = FanBeam(), -(-self.rays // len(self.owners))
        for maps, pixel_mm in self.slices():
            chosen = np.sort(rng.choice(scanner.views * scanner.channels, each, replace=False))
            yield scanner.project(maps, pixel_mm, chosen)

    def _lesion_rays(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        scanner, owners = FanBeam(), np.array(self.owners)
        areas = np.array([site.area_mm2 for site in self._sites])
        shares = areas / np.maximum(np.bincount(owners, areas), 1e-300)[owners]
        counts = np.diff(np.round(np.r_[0, shares.cumsum()] / shares.sum() * self.rays)).astype(int)
        for (maps, pixel_mm), site, count in zip(self.slices(), self._sites, counts, strict=True):
            points = rng.choice(np.argwhere(site.pixels), count)
            points = points + rng.uniform(-0.5, 0.5, points.shape)
            yield scanner.through(maps, pixel_mm, points, rng.integers(scanner.views, size=count))

    def _gather(self) -> Grouped:
        rng, groups, unit = stream(self.seed, "rays"), np.array(self.owners), "patients"
        parts = list((self._all_rays if self._everywhere else self._lesion_rays)(rng))
        counts = np.array([len(part) for part in parts])
        if len(set(groups[used := counts > 0])) < FEWEST_GROUPS:
            groups, unit = (used.cumsum() - 1) * SLICE_BLOCKS // used.sum(), "slices"
        order = rng.permutation(counts.sum())
        thickness, groups = np.concatenate(parts)[order], np.repeat(groups, counts)[order]
        water = [name.casefold() == "water" for name in self.variables]
        kept = thickness[:, water if any(water) else ...].sum(1) >= self.min_water_mm
        if kept.sum() < 10 * (self.mixture_components or USUAL_COMPONENTS):
            raise ValueError(
                f"only {kept.sum()} rays cross min_water_mm = {self.min_water_mm:g} of the "
                "patient, too few for the mixture"
            )
        return Grouped(thickness[kept], groups[kept], unit)

    def source(self) -> xr.Dataset:
        everywhere = self._everywhere
        chosen = 0 if everywhere else int(np.argmax([site.area_mm2 for site in self._sites]))
        maps, pixel_mm = next(islice(self.slices(), chosen, None))
        step = -(-max(maps.shape[:2]) // SHOWN_PIXELS)
        row_mm, column_mm = (
            ((np.arange(size) - (size - 1) / 2) * pixel)[::step]
            for size, pixel in zip(maps.shape, pixel_mm, strict=False)
        )
        density = ("row_mm", "column_mm", QUANTITY), maps[::step, ::step].astype(np.float32)
        shown = super().source().assign(density_g_ml=density, row_mm=row_mm, column_mm=column_mm)
        if not everywhere:
            sites = self._sites[chosen].pixels[::step, ::step].astype(np.int8)
            shown["sites"] = ("row_mm", "column_mm"), sites, {"about": self._about_sites}
        return shown.assign_attrs(
            images=len(self.owners), min_water_mm=self.min_water_mm, maps=self.about_maps
        )


class ScannedPopulation(RayPopulation):
    """A `mask` says where a lesion can be, in place of `rays_through`: an array or volume file on
    the images' grid, or a list with one for each patient. `labels` picks some of its values.

    Parameters
    ----------
    mask
        A volume on the images' grid, or one for each patient, that is not zero where a lesion can
        be.
    labels
        The values of the mask that count, if it has several.
    """

    mask: Annotated[tuple[Volume, ...], Field(min_length=1)] | None = None
    labels: Annotated[tuple[int, ...], Field(min_length=1), listed] | None = None

    @field_validator("mask", mode="before")
    @classmethod
    def _read_mask(cls, given: Any, info: ValidationInfo) -> Any:
        return given if given is None else patient_volumes(given, info)

    @model_validator(mode="after")
    def _check_mask(self) -> Self:
        if self.mask is None and self.labels:
            raise ValueError("labels are values in a mask, so give the mask too")
        if self.mask is not None and "rays_through" in self.model_fields_set:
            raise ValueError("give either mask or rays_through, not both")
        return self

    def _check_grids(self, volumes: Sequence[Volume], pixel_mm: object) -> None:
        if (None in {volume.pixel_mm for volume in volumes}) != bool(pixel_mm):
            raise ValueError("pixel_mm is needed for arrays, and only for them")
        for volume, mask in zip(volumes, self.mask or (), strict=False):
            if len(volume.grid) == len(mask.grid) and volume.grid != mask.grid:
                raise ValueError("the mask must be on the same grid as the maps or images")

    @property
    def _about_sites(self) -> str:
        return "the mask" if self.mask else super()._about_sites


def patient_volumes(given: Any, info: ValidationInfo) -> list[Any]:
    """From an array, a file's name, or a list with one for each patient."""
    patients, found = given if isinstance(given, list | tuple) else [given], []
    for one in patients:
        if isinstance(one, str):
            one = read_named_file("volume", info, one, slices=max(1, MAX_SLICES // len(patients)))
        found.append({"values": np.array(one, ndmin=3)} if isinstance(one, np.ndarray) else one)
    return found


def spread_over(count: int, wanted: int) -> np.ndarray:
    """At most `wanted` of `count` places, evenly spread."""
    wanted = min(wanted, count)
    return (2 * np.arange(wanted) + 1) * count // (2 * wanted)
