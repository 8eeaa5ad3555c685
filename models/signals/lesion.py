"""A lesion in a whole slice: what it is made of, and where it lies."""

from itertools import groupby
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import Entry, position
from idealobs.models._core.random_streams import stream
from idealobs.models.objects.base import ObjectModel
from idealobs.models.patients.grids import centres
from idealobs.models.patients.lesioned import AtSites, WithLesion
from idealobs.models.patients.segmentation import distance_mm
from idealobs.models.patients.slice_objects import Patients, even_chances, with_materials
from idealobs.models.patients.slices import LesionSite, PatientSlice, SliceSites
from idealobs.models.signals.base import KnownSignal, Signal
from idealobs.models.signals.contrast_agents import new_agents
from idealobs.models.space import MAPS
from idealobs.models.xray.attenuation import material, usual_density

USUAL_PLACES = 8
MAX_PLACES = 1000  # in each patient

Point = tuple[float, float]  # (x, y) in mm
type Place = tuple[int, Point]  # with its slice's number

_NOT_TOO_MANY = Field(min_length=1, max_length=MAX_PLACES)

_named = BeforeValidator(lambda given: {"material": given} if isinstance(given, str) else given)
_one_or_more = BeforeValidator(
    lambda given: [given] if np.ndim(np.array(given, object)) == 1 and len(given) else given
)


class Substance(Entry):
    """What fills a lesion. A study file may give a material's name in place of this table.

    Parameters
    ----------
    material
        A name, such as `blood`, `hydroxyapatite` or `uric acid`.
    formula
        A chemical formula, in place of a name.
    density_g_ml
        The density, in g/ml. A formula needs it, and a named material has its own by default.
    """

    fixed = ("density_g_ml",)

    material: str | None = None
    formula: str | None = None
    density_g_ml: Annotated[float, Field(gt=0, le=25)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.material is None) == (self.formula is None):
            raise ValueError("give either a material or a formula")
        if self.formula and not self.density_g_ml:
            raise ValueError("a formula needs its density_g_ml")
        elements = material(self.name).masses
        if self.formula and not all(element in self.formula for element in elements):
            raise ValueError(
                f"{self.formula!r} is read as {', '.join(elements)}; write a formula with its "
                "capitals and counts, as in C1O1, and a name as material"
            )
        self.density  # noqa: B018 (an unknown density fails here)
        return self

    @property
    def name(self) -> str:
        return self.material or self.formula or ""

    @property
    def density(self) -> float:
        return self.density_g_ml or usual_density(self.name)


class Contents(Entry):
    """How a lesion differs from the tissue around it.

    Parameters
    ----------
    adds_mg_ml
        What it adds to the density of each material, in mg/ml. An amount may be negative.
    replaces_with
        A `Substance` that takes the place of the tissue. `adds_mg_ml` is then added to that.
    """

    fixed: ClassVar[tuple[str, ...]] = ("adds_mg_ml",)

    adds_mg_ml: dict[str, Annotated[float, Field(ge=-25_000, le=25_000)]] | None = None
    replaces_with: Annotated[Substance, _named] | None = None

    @property
    def densities(self) -> list[tuple[str, float]]:
        """In g/ml."""
        added = [(name, mg / 1000) for name, mg in (self.adds_mg_ml or {}).items() if mg]
        filling = self.replaces_with
        return [(filling.name, filling.density), *added] if filling else added

    def change(self, materials: tuple[str, ...], tissue: np.ndarray) -> np.ndarray:
        """In g/ml, where the maps' mean over the lesion is `tissue`."""
        change = -tissue if self.replaces_with else np.zeros(len(materials))
        for name, density in self.densities:
            change[position(name, materials, "the object's materials")] += density
        return change


class Lesion(Signal, Contents):
    """A disk through the whole thickness of a slice. The observer knows where it would be.

    Parameters
    ----------
    adds_mg_ml
        What it adds to the density of each material, in mg/ml. An amount may be negative.
    replaces_with
        A material's name, or a `Substance`, that takes the place of the tissue. `adds_mg_ml` is
        then added to that.
    diameter_mm
        The lesion's diameter, in mm.
    at_mm
        Its centre [x, y] in mm from the isocentre, or a list of them. x rises to the
        right of the picture, and y downwards.
    places
        Without `at_mm`: how many places are drawn in each patient. By default there are 8.
    seed
        The random seed with which the places are drawn.
    versus
        The `Contents` of another lesion, of the same size, that H0 has in the same place.
    """

    kinds = (MAPS,)
    fixed = ("adds_mg_ml", "diameter_mm", "at_mm")

    diameter_mm: Annotated[float, Field(ge=0.05, le=200)]
    at_mm: Annotated[tuple[Point, ...], _one_or_more, _NOT_TOO_MANY] | None = None
    places: Annotated[int, Field(ge=1, le=MAX_PLACES)] | None = None
    seed: NonNegativeInt = 0
    versus: Contents | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.at_mm and self.places:
            raise ValueError("give either at_mm or places, not both")
        if self.adds_mg_ml is None and self.replaces_with is None:
            raise ValueError("a lesion needs adds_mg_ml or replaces_with")
        return self

    @property
    def adds_to(self) -> tuple[str, ...]:
        densities = self.densities + (self.versus.densities if self.versus else [])
        return tuple({name.strip().casefold(): name for name, _ in densities}.values())

    def add(
        self, variables: tuple[str, ...], name: str = "signal", dims: tuple[str, ...] = ()
    ) -> TensorVariable:
        """The densities that it brings, in g/ml. A task's `h1` puts them in their place."""
        brought = self.change(variables, np.zeros(len(variables)))
        amounts = dict(zip(variables, brought.tolist(), strict=True))
        return KnownSignal(amounts=amounts).add(variables, name, dims)

    def populations(self, background: ObjectModel) -> tuple[ObjectModel, ObjectModel]:
        patients = background.patients if isinstance(background, AtSites) else background
        if patients.structure(Patients) is None:
            raise ValueError(
                "a lesion lies in a whole slice, so the object must be a cylinder, the torsos, "
                "CT images or material maps"
            )
        h0 = AtSites(patients=patients, lesion=self)
        return h0, WithLesion(background=h0, signal=self)

    def placed(self, patients: Patients) -> SliceSites:
        materials = *patients.materials, *new_agents(self.adds_to, patients.materials)
        places = self._stated(patients) if self.at_mm else self._drawn(patients)
        slices = {k: with_materials(patients.slices[k], len(materials)) for k in dict(places)}
        numbers = {k: number for number, k in enumerate(slices)}
        chances, sites = even_chances([slices[k].patient for k, _ in places]), []
        for (k, at_mm), chance in zip(places, chances, strict=True):
            site = LesionSite(numbers[k], at_mm, self.diameter_mm, np.zeros(0), float(chance))
            tissue = _tissue_at(slices[k], site)
            change = [held.change(materials, tissue) for held in (self.versus or Contents(), self)]
            sites.append(site._replace(change=np.array(change)))
        return SliceSites(materials, tuple(slices.values()), tuple(sites))

    def _stated(self, patients: Patients) -> list[Place]:
        return [(k, at_mm) for k in range(len(patients.slices)) for at_mm in self.at_mm or ()]

    def _drawn(self, patients: Patients) -> list[Place]:
        """A patient's slices take turns. Each has its pixels in one random order, and uses the
        first ones with room, so that lesions of different sizes share their places."""
        places, count = [], self.places or USUAL_PLACES
        numbers = range(len(patients.slices))
        for patient, own in groupby(numbers, lambda k: patients.slices[k].patient):
            turns = []
            for order, k in enumerate(own):
                pixels, pixel_mm = patients.regions[k]
                rows, columns = np.nonzero(pixels)
                room = distance_mm(~np.pad(pixels, 1), pixel_mm)[rows + 1, columns + 1]
                shuffled = stream(self.seed, "places", patient, order).permutation(len(rows))
                fitting = shuffled[room[shuffled] - max(pixel_mm) / 2 >= self.diameter_mm / 2]
                y, x = map(centres, pixels.shape, pixel_mm)
                for turn, i in enumerate(fitting[:count]):
                    turns.append((turn, k, (float(x[columns[i]]), float(y[rows[i]]))))
            places += sorted((k, at_mm) for _, k, at_mm in sorted(turns)[:count])
        if not places:
            raise ValueError(
                f"no slice has room for a lesion of {self.diameter_mm:g} mm in {patients.about}"
            )
        return places


def _tissue_at(one: PatientSlice, site: LesionSite) -> np.ndarray:
    """The mean of the maps over the lesion, which must lie inside the body."""
    coverage = site.coverage(one.body.shape, one.pixel_mm)
    inside = np.nonzero((coverage > 0) & one.body)
    if coverage[inside].sum() * one.pixel_mm**2 < 0.99 * np.pi * site.diameter_mm**2 / 4:
        height, width = np.multiply(one.body.shape, one.pixel_mm / 2)
        raise ValueError(
            f"the lesion of {site.diameter_mm:g} mm at [{site.at_mm[0]:g}, {site.at_mm[1]:g}] lies "
            f"{'partly ' * bool(len(inside[0]))}outside the body of patient {one.patient + 1}, "
            f"which reaches ±{width:.0f} mm in x and ±{height:.0f} mm in y"
        )
    return np.average(one.maps[inside], 0, coverage[inside])
