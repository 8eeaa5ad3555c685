"""Populations of rays through images, made as Xu and Noo make theirs.

Image → material maps → fan-beam line integrals → Gaussian mixture.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
import xarray as xr
from pydantic import Field, PositiveFloat

from idealobs.models.decomposition import BASIS
from idealobs.models.drawing import stream
from idealobs.models.fitted import FEWEST_GROUPS, USUAL_COMPONENTS, FittedPopulation, Grouped
from idealobs.models.projection import FanBeam
from idealobs.models.space import QUANTITY

MAX_SLICES = 120  # that are read from files, spread evenly over the patients
SLICE_BLOCKS = 12  # neighbouring slices are near copies, so they are held out together
SHOWN_PIXELS = 256


class Slice(NamedTuple):
    """Densities in g/ml (row, column, material) of the patient alone, and a pixel's size."""

    maps: np.ndarray
    pixel_mm: tuple[float, float]


class RayPopulation(FittedPopulation):
    """The thicknesses, in mm × g/ml, along the rays that cross at least `min_water_mm` of patient.

    `rays` of the scanner's rays are picked at random and shared between the slices: neighbouring
    rays are near copies, so the rest would add time and no information.
    """

    about_maps: ClassVar[str] = (
        "A single-energy image has no true decomposition: each pixel is taken as a blend of two "
        "standard tissues, so contrast agent in the image counts as bone. Fat has negative iodine."
    )

    min_water_mm: PositiveFloat = 10
    rays: Annotated[int, Field(ge=1000, le=800_000)] = 60_000

    @property
    def variables(self) -> tuple[str, ...]:
        return BASIS

    @property
    @abstractmethod
    def owners(self) -> Sequence[int]:
        """The number of each slice's patient. A patient's slices are in order along the body."""

    @abstractmethod
    def slices(self) -> Iterator[Slice]: ...

    def _gather(self) -> Grouped:
        scanner, rng, groups = FanBeam(), stream(self.seed, "rays"), np.array(self.owners)
        each, parts, unit = -(-self.rays // len(groups)), [], "patients"
        for maps, pixel_mm in self.slices():
            chosen = np.sort(rng.choice(scanner.views * scanner.channels, each, replace=False))
            parts.append(scanner.project(maps, pixel_mm, chosen))
        if len(set(groups)) < FEWEST_GROUPS:
            groups, unit = np.arange(len(groups)) * SLICE_BLOCKS // len(groups), "slices"
        order = rng.permutation(each * len(groups))
        thickness, groups = np.concatenate(parts)[order], groups[order // each]
        water = [name.casefold() == "water" for name in self.variables]
        kept = thickness[:, water if any(water) else ...].sum(1) >= self.min_water_mm
        if kept.sum() < 10 * (self.mixture_components or USUAL_COMPONENTS):
            raise ValueError(
                f"only {kept.sum()} rays cross min_water_mm = {self.min_water_mm:g} of the "
                "patient, too few for the mixture"
            )
        return Grouped(thickness[kept], groups[kept], unit)

    def source(self) -> xr.Dataset:
        maps, pixel_mm = next(self.slices())
        step = -(-max(maps.shape[:2]) // SHOWN_PIXELS)
        row_mm, column_mm = (
            ((np.arange(size) - (size - 1) / 2) * pixel)[::step]
            for size, pixel in zip(maps.shape, pixel_mm, strict=False)
        )
        density = ("row_mm", "column_mm", QUANTITY), maps[::step, ::step].astype(np.float32)
        shown = super().source().assign(density_g_ml=density, row_mm=row_mm, column_mm=column_mm)
        return shown.assign_attrs(
            images=len(self.owners), min_water_mm=self.min_water_mm, maps=self.about_maps
        )


def spread_over(count: int, wanted: int) -> np.ndarray:
    """At most `wanted` of `count` places, evenly spread."""
    wanted = min(wanted, count)
    return (2 * np.arange(wanted) + 1) * count // (2 * wanted)
