"""The two classes of a task on whole slices: patients at the sites of a lesion."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from pydantic import model_serializer
from pytensor.tensor import TensorVariable

from idealobs.models.objects.base import ObjectModel
from idealobs.models.patients.slice_objects import Patients, add_choice, add_textured
from idealobs.models.patients.slices import SliceSites
from idealobs.models.signals.base import Signal, WithSignal
from idealobs.models.space import QUANTITY, Space
from idealobs.models.zoo import entry_name


class AtSites(ObjectModel):
    """H0: a site is drawn, and with it a slice, to which a texture is added. The observer knows the
    site. A study file states this population as its `patients`."""

    patients: ObjectModel
    lesion: Signal

    @model_serializer
    def _as_its_patients(self, info: Any) -> dict[str, Any]:
        options = {key: getattr(info, key) for key in ("mode", "by_alias", "exclude_none")}
        stated = self.patients.model_dump(context=info.context, **options)
        return {"model": entry_name(self.patients), **stated}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AtSites) and dict(self) == dict(other)

    def slice_sites(self) -> SliceSites:
        return self._sites

    @cached_property
    def _sites(self) -> SliceSites:
        return self.lesion.placed(self.patients.structure(Patients))  # type: ignore[attr-defined]

    @property
    def variables(self) -> tuple[str, ...]:
        return self._sites.materials

    @property
    def space(self) -> Space:
        return Space.maps(self.variables, self._sites.shape, self._sites.slices[0].pixel_mm)

    def add(self, name: str = "x", dims: tuple[str, ...] = (), truth: int = 0) -> TensorVariable:
        sites = self._sites.sites
        slices = [self._sites.slices[site.slice] for site in sites]

        def mean(k: int) -> np.ndarray:
            disk = sites[k].coverage(slices[k].body.shape, slices[k].pixel_mm)
            return slices[k].maps + disk[..., None] * sites[k].change[truth]

        chosen = add_choice(f"{name}_site", [site.weight for site in sites], dims)
        return add_textured(name, dims, self.space, slices, chosen, mean)

    def resolved(self) -> Self:
        """With patients' images replaced by the slices that were made of them."""
        plain = getattr(self.patients, "resolved_slices", self.patients.resolved)()
        return self if plain is self.patients else self.changed(patients=plain)

    def source(self) -> xr.Dataset:
        """Each slice's patient, counted from 1, with its size and its texture."""
        slices = self._sites.slices
        sd = [1000 * np.sqrt(np.diag(one.texture.covariance)) for one in slices]
        return xr.Dataset(
            {
                "patient": ("slice", [one.patient + 1 for one in slices]),
                "water_equivalent_mm": ("slice", [one.water_equivalent_mm for one in slices]),
                "texture_sd_mg_ml": (("slice", QUANTITY), sd),
                "texture_scale_mm": ("slice", [one.texture.scale_mm for one in slices]),
            },
            {QUANTITY: list(self.variables)},
            {"about": self.patients.structure(Patients).about}  # type: ignore[union-attr]
            | getattr(self.patients, "accounts", {}),
        )


class WithLesion(WithSignal):
    """H1: the same patients and sites, with the lesion."""

    background: AtSites

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        return self.background.add(name, dims, truth=1)
