"""Polychromatic X-ray transmission along one ray."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pymc as pm
from pydantic import Field, model_validator

from idealobs.models._core.parameters import Positive, from_file
from idealobs.models._core.parts import has_own_code
from idealobs.models._core.priors import may_vary, scaled
from idealobs.models._core.recent import for_same_objects
from idealobs.models._core.symbolic import maths
from idealobs.models.objects.base import ObjectModel
from idealobs.models.space import QUANTITIES, QUANTITY, Axis, Space
from idealobs.models.systems.noise import NoiseLaw
from idealobs.models.systems.staged import StagedSystem
from idealobs.models.systems.stages import Stage
from idealobs.models.systems.structures import GraphForm, Monotone, OneRay
from idealobs.models.xray._energy_quadrature import EnergyRule, energy_rule
from idealobs.models.xray.attenuation import (
    NANOJOULES_PER_KEV,
    Attenuation,
    Layers,
    air_kerma_ugy_mm2,
    transmission,
)
from idealobs.models.xray.detectors import AnyDetector, PhotonCounting
from idealobs.models.xray.integrators import Integrator
from idealobs.models.xray.joined import ReadoutNoise, joined
from idealobs.models.xray.readout import Readout
from idealobs.models.xray.stages import BeerLambert, EnergySums, coefficients, transmitted
from idealobs.models.xray.tube import MAX_PHOTONS, Exposure, Spectrum

ENERGY_BLOCK = 72  # grids are padded to a multiple, so that protocols share compiled code
MAX_EXPOSURES = 256
MAX_MEASUREMENTS = 512  # the bins or layers of all the exposures together

_rays = for_same_objects(lambda population: population.examples(2048))


class Spectral(StagedSystem):
    """Measurement i records n_i(E) = N_i(E) · (exp(−Σ_k μ_k(E) x_k) + scatter_to_air) photons.

    x_k is the thickness of basis material k in mm × g/ml, and N_i what it records in an air scan.
    The `detector` turns them into y; by default y_i ~ Poisson(Σ_E n_i(E)). Every exposure's amount
    is that of the beam behind the bowtie. A task sets `materials` to its object's variables.

    >>> Spectral(exposures=[Exposure(kvp=80, filters_mm={"Al": 2.5}, photons=2e6)]).coords
    {'measurement': ('exposure 1',)}

    Parameters
    ----------
    exposures
        The spectra, each with its amount and any thresholds.
    detector
        What records each exposure. By default it is a perfect photon counter.
    bowtie_mm
        The bowtie along this ray, in mm by material.
    scatter_to_air
        The share of the air scan's photons that scatter adds, whatever the patient.
    view_ms
        The duration of one exposure, in ms. A detector with a dead time needs it.
    ray_area_mm2
        The ray's area at the isocentre, in mm². It relates mAs and air kerma to photons.
    source_to_isocentre_mm
        The distance from the focal spot to the isocentre, in mm. It relates mAs to photons.
    attenuation
        A table of mass attenuation coefficients, in place of xraydb's.
    materials
        Those whose thicknesses make up an object. A task sets this.
    """

    kinds = (QUANTITIES,)

    exposures: Annotated[tuple[Exposure, ...], Field(min_length=1, max_length=MAX_EXPOSURES)]
    detector: AnyDetector = PhotonCounting()
    bowtie_mm: Layers = Field(default_factory=dict)
    scatter_to_air: Annotated[float, Field(ge=0, le=1), may_vary] = 0
    view_ms: Positive | None = None
    ray_area_mm2: Positive | None = None
    source_to_isocentre_mm: Positive = 595
    attenuation: Annotated[Attenuation | None, from_file("attenuation")] = None
    materials: tuple[str, ...] = ("water", "iodine")

    _rule: EnergyRule | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        bins = sum(1 if e.thresholds_kev is None else len(e.thresholds_kev) for e in self.exposures)
        if (count := bins if bins > MAX_MEASUREMENTS else len(self._labels)) > MAX_MEASUREMENTS:
            raise ValueError(
                f"the exposures make {count:,} measurements, counting each bin or layer; "
                f"the limit is {MAX_MEASUREMENTS}"
            )
        for number, (output, readout) in enumerate(zip(self.outputs, self.readouts, strict=True)):
            for label, chance in zip(readout.labels, readout.recorded, strict=True):
                if not chance @ output.photons > 0:
                    what = f"fall in the bin {label}" if "keV" in label else "are recorded"
                    raise ValueError(f"exposure {number + 1}: no photons {what}")
        return self

    def chain(self) -> tuple[Stage, ...]:
        return self._stages(self.readout, self.scatter_to_air)

    def _graph_chain(self, name: str) -> tuple[Stage, ...]:
        if not self.uncertain:
            return self.chain()
        return self._stages(self._uncertain_readout(name), self.in_graph(name).scatter_to_air)

    def _uncertain_readout(self, name: str) -> Readout:
        p, beams, readouts = self.in_graph(name), [], []
        for index, (exposure, output) in enumerate(zip(self.exposures, self.outputs, strict=True)):
            energy_kev, ((unit, amount),) = output.energy_kev, p.exposures[index].amounts.items()
            photons = exposure.emitted(name) * transmission(p.bowtie_mm, energy_kev)
            beams.append(
                photons / photons.sum() * amount * p._photons_per(unit, energy_kev, photons)
            )
            readouts.append(
                p.detector.readout(output, p.exposures[index].thresholds_kev, p.view_ms)
            )
        return self._in_air(readouts, beams)

    def _in_air(self, readouts: list[Readout], photons: list[Any]) -> Readout:
        each = zip(readouts, photons, self.outputs, strict=True)
        return joined(
            [replace(r, weights=self._placed(r.weights * n, o.energy_kev)) for r, n, o in each]
        )

    def _stages(self, readout: Readout, scatter_to_air: Any) -> tuple[Stage, ...]:
        each = (f"exposure {k}" for k, r in enumerate(self.readouts, 1) for _ in range(r.sums))
        in_air, sums = readout.weights, Axis("sum", readout.labels * readout.groups or (*each,))
        weights = (
            np.matvec(self._rule.interpolation, in_air) if self._rule else self._at_nodes(in_air)
        )
        nodes = self._at_nodes(self.energy_kev[None])[0]
        return (
            BeerLambert.model_construct(energy_kev=nodes, mu=self._at_nodes(self.mu)),
            EnergySums.model_construct(
                weights=weights, offset=scatter_to_air * in_air.sum(1), sums=sums
            ),
        )

    def law(self) -> NoiseLaw:
        in_graph = self._uncertain_readout if self.uncertain else None
        return ReadoutNoise.model_construct(readout=self._shapes, uncertain_readout=in_graph)

    def _at_nodes(self, table: np.ndarray) -> np.ndarray:
        if self._rule:
            return table[:, self._rule.kept]
        padding = table[:, :1] * np.zeros(-len(self.energy_kev) % ENERGY_BLOCK)
        return maths(table).concatenate([table, padding], 1)

    def monotone(self) -> Monotone:
        return Monotone(self._ceiling, self._quick)

    def graph_form(self) -> GraphForm | None:
        if has_own_code(self):
            return None
        passing: Any
        sums: Any
        passing, sums = self.chain()
        values = {"y_attenuation": passing.mu, "y_weights": sums.weights, "y_offset": sums.offset}
        return GraphForm((self._shapes.form, len(self.materials)), values)

    def one_ray(self) -> OneRay:
        return OneRay(self.beams, [e.thresholds_kev for e in self.exposures], self.costs)

    def imparted_nj_per_photon(self, objects: np.ndarray) -> np.ndarray:
        """For each exposure, the mean energy that the ray loses in these objects.

        Scatter that leaves the patient is counted as imparted, so this is an upper bound.
        """
        lost_kev = self.energy_kev * (1 - np.minimum(transmitted(objects, self.mu), 1).mean(0))
        shapes = [self.on_grid(output.scaled_to(1)) for output in self.outputs]
        return NANOJOULES_PER_KEV * (shapes @ lost_kev)

    def costs(self, objects: np.ndarray) -> list[dict[str, float]]:
        """An amount that cannot be known is NaN. `fewest_integrated` is the median number of
        photons in an integrating detector's faintest measurement."""
        rows, imparted, fewest = [], self.imparted_nj_per_photon(objects), np.nan
        if isinstance(self.readouts[0], Integrator):
            fewest = np.median(self.recorded(objects), 0).min()
        for index, beam in enumerate(self.beams):
            photons, row = beam.photons.sum(), {"mean_energy_kev": beam.mean_energy_kev}
            for unit in "photons", "mas", "air_kerma_ugy":
                row[unit] = np.nan
                with suppress(ValueError):
                    row[unit] = photons / self.photons_per(unit, index)
            row |= {"energy_imparted_nj": photons * imparted[index], "fewest_integrated": fewest}
            rows.append(row)
        return rows

    def _quick(self, objects: np.ndarray) -> Self:
        if (key := objects.tobytes()) not in self._near:
            short = self.model_copy()
            for name in "_steps", "_law":
                vars(short).pop(name, None)
            short._rule = energy_rule(self.spectra, self.mu, objects)
            vars(short)["_shapes"] = self._shapes.near(self.sums(objects))
            self._near[key] = short
        short = self._near[key]
        return short if short._rule or short._shapes is not self._shapes else self

    @cached_property
    def _near(self) -> dict[bytes, Self]:
        return {}

    @cached_property
    def outputs(self) -> list[Spectrum]:
        """Each exposure's `output`, behind the bowtie."""
        return [exposure.output.filtered(self.bowtie_mm) for exposure in self.exposures]

    def photons_per(self, unit: str, index: int) -> float:
        """The ray's photons in one `photons`, `mas` or `air_kerma_ugy` of an exposure."""
        if unit == "mas" and self.ray_area_mm2 and not self.exposures[index].calibrated:
            raise ValueError(f"exposure {index + 1}: mAs needs kvp, or photons_per_mas_mm2")
        output = self.outputs[index]
        return float(self._photons_per(unit, output.energy_kev, output.photons))

    def _photons_per(self, unit: str, energy_kev: np.ndarray, output: Any) -> Any:
        if unit == "photons":
            return 1.0
        if self.ray_area_mm2 is None:
            raise ValueError("mAs and air kerma need ray_area_mm2, the ray's area at the isocentre")
        if unit == "air_kerma_ugy":
            return output.sum() * self.ray_area_mm2 / (output @ air_kerma_ugy_mm2(energy_kev))
        return output.sum() * self.ray_area_mm2 * (1000 / self.source_to_isocentre_mm) ** 2

    @cached_property
    def beams(self) -> list[Spectrum]:
        """The photons that each exposure sends into the patient along the ray."""
        beams = []
        for index, exposure in enumerate(self.exposures):
            if exposure.dose_share or not exposure.amounts:
                raise ValueError(
                    f"exposure {index + 1} needs photons, mas or air_kerma_ugy, unless the study "
                    "has a [dose] budget; `study.imaging` has its systems with that spent"
                )
            ((unit, amount),) = exposure.amounts.items()
            if (photons := amount * self.photons_per(unit, index)) > MAX_PHOTONS:
                raise ValueError(
                    f"exposure {index + 1} is over the limit of {MAX_PHOTONS:g} photons"
                )
            beams.append(self.outputs[index].scaled_to(photons))
        return beams

    @cached_property
    def readouts(self) -> list[Readout]:
        """Each exposure's, for one photon at each of its energies."""
        pairs = zip(self.outputs, self.exposures, strict=True)
        return [self.detector.readout(beam, e.thresholds_kev, self.view_ms) for beam, e in pairs]

    @cached_property
    def _shapes(self) -> Readout:
        """The readout before the exposures have amounts, which a noise law does not need."""
        return self._in_air(self.readouts, [output.photons for output in self.outputs])

    @cached_property
    def readout(self) -> Readout:
        """Of all the exposures, with the weights of an air scan, at each of `energy_kev`."""
        return self._in_air(self.readouts, [beam.photons for beam in self.beams])

    @cached_property
    def energy_kev(self) -> np.ndarray:
        """Every energy at which some exposure has photons, or may have."""
        lit = (s.energy_kev[(s.photons > 0) | self.uncertain] for s in self.outputs)
        return np.unique(np.concatenate([*lit]))

    def on_grid(self, spectrum: Spectrum) -> np.ndarray:
        """The photons of one of the system's spectra, at each of `energy_kev`."""
        return self._placed(spectrum.photons, spectrum.energy_kev)

    def _placed(self, photons: Any, energy_kev: np.ndarray) -> Any:
        nearest = np.searchsorted(energy_kev, self.energy_kev).clip(max=len(energy_kev) - 1)
        return photons[..., nearest] * (energy_kev[nearest] == self.energy_kev)

    @cached_property
    def spectra(self) -> np.ndarray:
        """N_i(E), of shape (measurements, energies)."""
        return self.readout.recorded

    @cached_property
    def mu(self) -> np.ndarray:
        """μ_k(E) in 1/mm per g/ml, of shape (materials, energies)."""
        return coefficients(self.materials, self.energy_kev, self.attenuation)

    @cached_property
    def _labels(self) -> tuple[str, ...]:
        return self._shapes.labels

    @property
    def coords(self) -> dict[str, Any]:
        return {"measurement": self._labels}

    @property
    def input_space(self) -> Space:
        return Space.quantities(self.materials)

    def _unlabelled(self, shape: tuple[int, ...]) -> Space:
        return Space.quantities(pm.modelcontext(None).coords.get(QUANTITY) or self.materials)

    def on(self, space: Space) -> Self:
        system = self._taking("materials", space.variables)
        system.mu  # noqa: B018 (an unknown material fails here, before any work)
        return system

    def _ceiling(self, y: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(2 * np.pi * self.readout.least_variance(y), 1)).sum(1) / 2

    def recorded(self, x: np.ndarray, power: int = 0) -> np.ndarray:
        """(object, measurement): the sum of Eᵖᵒʷᵉʳ over the photons that are recorded."""
        passing = transmitted(x, self.mu) + self.scatter_to_air
        return passing @ (self.spectra * self.energy_kev**power).T

    def sums(self, x: np.ndarray) -> np.ndarray:
        """(object, sum): what the `readout` turns into the measurements' mean and covariance."""
        return (transmitted(x, self.mu) + self.scatter_to_air) @ self.readout.weights.T

    @for_same_objects  # BLAS threads spin after this product, and slow the scoring that follows
    def check_flux(self, population: ObjectModel) -> None:
        self.readout.check_flux(self.sums(_rays(population)))

    @property
    def omits(self) -> list[str]:
        scatter = "the dependence of scatter on the patient" if self.scatter_to_air else "scatter"
        return [*self.detector.omits, scatter, "the change of a bowtie's thickness across the fan"]

    def check(self) -> None:
        self.beams  # noqa: B018

    def at_dose(self, factor: float) -> Self:
        self.check()
        more = ({k: scaled(v, factor) for k, v in e.amounts.items()} for e in self.exposures)
        return self.changed(
            exposures=[e.giving(**a) for e, a in zip(self.exposures, more, strict=True)]
        )

    def smoothed(self) -> Self:
        return self.changed(
            exposures=[
                e.changed(spectrum=e.spectrum.binned()) if e.spectrum else e for e in self.exposures
            ]
        )

    def resolved(self) -> "Spectral":
        table = dict(zip(self.materials, self.mu, strict=True))
        return self.changed(
            exposures=tuple(exposure.resolved() for exposure in self.exposures),
            detector=self.detector.resolved(),
            attenuation=Attenuation(energy_kev=self.energy_kev, materials=table),
        )
