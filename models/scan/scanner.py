"""A CT scanner, as a PyMC model and as the plain arrays of one patient's scan."""

import re
from contextlib import suppress
from typing import Any, Self

import numpy as np
from pydantic import Field, InstanceOf

from idealobs.models._core.parts import at_typical
from idealobs.models._core.priors import nominal, scaled
from idealobs.models.objects.base import ObjectModel
from idealobs.models.patients.slice_objects import Patients
from idealobs.models.patients.slices import PatientSlice, SliceSites
from idealobs.models.scan.planning import scatter_shares, tube_current
from idealobs.models.scan.scan import Beam, Scan, Scanner, around
from idealobs.models.scan.scout import Outline, reach_mm, scout_of
from idealobs.models.scan.settings import ScanSettings
from idealobs.models.scan.stages import FanProjection, Illumination, Switching
from idealobs.models.space import MAPS, Space
from idealobs.models.systems.noise import NoiseLaw
from idealobs.models.systems.staged import StagedSystem
from idealobs.models.systems.stages import Stage

GRAPH = ("add", "mean", "chain", "law")


class CtScan(StagedSystem, ScanSettings):
    """One turn of a fan-beam CT scanner around a slice. Every ray follows the one-ray model:

        y = FanProjection | BeerLambert | bowtie, tube current and scatter | detector

    y is (view, channel, measurement). An exposure's `photons` are the air count of the central
    channel in one view, and its `mas` and `air_kerma_ugy` are those of the whole turn.

    >>> from idealobs.models import Exposure
    >>> CtScan(exposures=[Exposure(kvp=120, filters_mm={"Al": 6}, mas=150)]).shape
    (1152, 736, 1)

    Parameters
    ----------
    exposures
        The spectra, each with its amount and any thresholds.
    acquisition
        With `"every-view"` or `"dual-source"`, each exposure is made at every view. With
        `"kv-switching"` they take turns, and a row of y holds one view of each.
    detector
        The detector that records each exposure.
    views
        The number of even angles over 360°.
    channels
        The number of detector channels across the fan, which is equiangular and centred.
    channel_mm
        The channels' spacing at the isocentre, in mm.
    aperture
        The share of that spacing over which a channel records.
    slice_mm
        The slice's thickness at the isocentre, in mm. It turns mAs into photons.
    focal_spot_mm
        The width of a uniform focal spot, in mm.
    source_to_isocentre_mm
        The distance from the focal spot to the isocentre, in mm.
    source_to_detector_mm
        The distance from the focal spot to the detector, in mm, which sets the focal spot's blur.
        By default it is 1.8 times `source_to_isocentre_mm`.
    collimation_mm
        The whole beam's width along the couch at the isocentre, in mm, for CTDIvol.
    bowtie
        A `Bowtie`, or the name of a file with one.
    modulation
        The strength of the tube-current modulation, with no unit. The current goes as
        exp(modulation × the view's largest line integral), with the same mean. A half gives the
        least noise at the centre, and 1 the same signal in every view.
    scatter_to_primary
        The ratio of scattered to primary photons behind the middle of 300 mm of water at 70 keV. It
        grows with the patient.
    cross_scatter_to_primary
        The same ratio for the scatter from a dual-source scanner's other tube.
    view_ms
        The duration of a view, in ms, for pile-up and the tube's limits. By default a turn is 1 s.
    max_ma
        The tube's highest current, in mA: by default 1,300, for amounts other than `photons`.
    max_kw
        The tube's highest power, in kW: by default 120, for amounts other than `photons`.
    attenuation
        A table of mass attenuation coefficients, in place of xraydb's.
    materials
        Those of the maps. A task sets this.
    grid_mm
        The size of the maps' pixels, in mm. A task sets this.
    """

    kinds = (MAPS,)

    outline: InstanceOf[Outline] | None = Field(None, exclude=True, repr=False)  # of a lone slice

    def on(self, space: Space) -> Self:
        system = self._taking("materials", space.variables)
        if space.pixel_mm:
            system = system._taking("grid_mm", space.pixel_mm)
        system.ray.mu  # noqa: B018 (an unknown material fails here, before any work)
        return system if system.takes == space else system.changed(takes=space)

    def given(self, population: ObjectModel) -> Self:
        whole = population.structure(SliceSites) or population.structure(Patients)
        if whole is None:
            return self
        for one in whole.slices:
            self._check_width(one)
        if not (self._follows_patient and len(whole.slices) == 1):
            return self if self.outline is None else self.changed(outline=None)
        outline = scout_of(whole.slices[0]).outline
        same = self.outline and np.array_equal(self.outline.thickness, outline.thickness)
        return self if same else self.changed(outline=outline)

    def _check_width(self, one: PatientSlice) -> None:
        if (reach := reach_mm(one)) > self.fan.radius_mm:
            raise ValueError(
                f"patient {one.patient + 1} is wider than the fan: the body needs a field of view "
                f"of {2 * reach:.0f} mm, and {self.channels} channels of {self.channel_mm:g} mm "
                f"cover {2 * self.fan.radius_mm:.0f} mm. Use more channels, or wider ones"
            )

    @property
    def coords(self) -> dict[str, Any]:
        rays = {"view": range(self.views // self.stride), "channel": range(self.channels)}
        return rays | self.ray.coords

    def law(self) -> NoiseLaw:
        return self.ray.law()

    def chain(self) -> tuple[Stage, ...]:
        return self._stages(at_typical(self), self.ray.chain())

    def _graph_chain(self, name: str) -> tuple[Stage, ...]:
        return self._stages(self.in_graph(name), self.ray._graph_chain(name))

    def _stages(self, p: Self, of_ray: tuple[Any, ...]) -> tuple[Stage, ...]:
        """`p` has the parameters, as numbers or as tensors."""
        if self.grid_mm is None:
            raise ValueError("these maps do not say how large their pixels are; give grid_mm")
        if self._follows_patient and self.outline is None:
            raise ValueError(
                "modulation and scatter follow the patient, so a PyMC model with either needs a "
                "population of one slice, and `task.bind(system)`"
            )
        (beer_lambert, sums), fan = of_ray, self.fan
        # The ray's stages may have spare energies, which no photon has.
        energy = np.where(
            beer_lambert.energy_kev > 0, beer_lambert.energy_kev, self.ray.energy_kev[0]
        )
        current, scatter = self._plan(p, self.outline, energy, beer_lambert.mu)
        rows = len(self.outline.thickness) if self.outline else 1
        light = Illumination(
            bowtie=p.across_bowtie(fan.fan_angles, energy),
            current=around(np.ones((1, 1)) if current is None else current, fan.view_angles, rows)[
                :, 0
            ],
            scatter=around(
                np.zeros((1, len(energy))) if scatter is None else scatter, fan.view_angles, rows
            ),
        )
        owners = [int(re.findall(r"\d+", label)[0]) - 1 for label in sums.sums.labels]
        switching = [Switching(owners=tuple(owners))] if self.stride > 1 else []
        return FanProjection(fan=fan, grid_mm=self.grid_mm), beer_lambert, light, sums, *switching

    @property
    def _follows_patient(self) -> bool:
        amounts = self.modulation, self.scatter_to_primary, self.cross_scatter_to_primary
        return any(map(nominal, amounts))

    def _plan(
        self, p: Self, outline: Outline | None, energy_kev: np.ndarray, mu: np.ndarray
    ) -> tuple[Any, Any]:
        """Tables over half a turn: the current, and the scatter as a share of the air count."""
        if outline is None or not self._follows_patient:
            return None, None
        photons = np.sum([self.ray.on_grid(beam) for beam in self.ray.beams], 0)
        effective_mu = self.ray.mu @ photons / photons.sum()
        current = tube_current(outline, effective_mu, p.modulation, 1 / max(self.tube_load, 1e-9))
        plain, source = at_typical(self), self.source_to_isocentre_mm

        def bowtie(offsets_mm: np.ndarray, energy: np.ndarray) -> np.ndarray:
            return plain.across_bowtie(np.arcsin(np.clip(offsets_mm / source, -1, 1)), energy)

        own, crossing = scatter_shares(outline, mu, energy_kev, bowtie)
        other_tube = current[np.roll(np.arange(len(own)), len(own) // 2)]
        own, crossing = current * own, other_tube * crossing
        return current, p.scatter_to_primary * own + p.cross_scatter_to_primary * crossing

    def scanner(self) -> Scanner | None:
        """None for a subclass with a graph of its own, which the arrays would not follow."""
        if any(getattr(type(self), name) is not getattr(CtScan, name) for name in GRAPH):
            return None
        return Scanner(self.scan_of, self.costs, lambda: self.tube_load, self.check_tube)

    def scan_of(self, patient: PatientSlice, materials: tuple[str, ...]) -> Scan:
        """The scan of one slice, whose maps are of these materials."""
        if self.uncertain:
            raise ValueError("a scanner with a prior on a parameter is only a PyMC model")
        if materials != self.materials:
            return self.changed(materials=materials, takes=None).scan_of(patient, materials)
        self._check_width(patient)
        ray, beams = self.ray, []
        outline = scout_of(patient).outline if self._follows_patient else None
        current, scatter = self._plan(self, outline, ray.energy_kev, ray.mu)
        for k, (spectrum, readout) in enumerate(zip(ray.beams, ray.readouts, strict=True)):
            energy, photons = spectrum.energy_kev, spectrum.photons
            columns = np.searchsorted(ray.energy_kev, energy).clip(max=len(ray.energy_kev) - 1)
            beam = Beam(
                readout=readout,
                views=np.arange(k % self.stride, self.views, self.stride),
                energy_kev=energy,
                photons=photons,
                mu=ray.mu[:, columns],
                bowtie=self.bowtie_mm,
                bowtie_mu=self.bowtie_mu(energy),
                current=current,
                scatter=None if scatter is None else scatter[:, columns] * photons,
            )
            beams.append(beam)
        return Scan(self.fan, patient, materials, tuple(beams))

    def costs(self, phantom_cm: int) -> list[dict[str, float]]:
        """A row for each exposure. An amount that cannot be known is NaN."""
        ctdi, seconds = np.full(len(self.mas), np.nan), self.dwell_ms * self.shape[0] / 1000
        with suppress(ValueError):  # the phantom does not fit in a small scanner
            ctdi = self.ctdi_mgy_per_mas(phantom_cm)
        return [
            {"mean_energy_kev": beam.mean_energy_kev, "photons": beam.photons.sum()}
            | {"mas": mas, "ma": mas / seconds, "ctdi_vol_mgy": mas * per_mas}
            for beam, mas, per_mas in zip(self.ray.beams, self.mas, ctdi, strict=True)
        ]

    def check(self) -> None:
        self.ray.check()

    @property
    def omits(self) -> list[str]:
        left_out = {
            "scatter": not self.scatter_to_primary,
            "the bias that scatter leaves after its correction": self.scatter_to_primary,
            "the focal spot's size": not self.focal_spot_mm,
            "the time that the voltage takes to switch": self.stride > 1,
        }
        return [
            *self.detector.omits,
            *(what for what, absent in left_out.items() if absent),
            *("the cone angle and partial volume", "motion", "noise shared between channels"),
        ]

    def at_dose(self, factor: float) -> Self:
        self.check()
        more = ({k: scaled(v, factor) for k, v in e.amounts.items()} for e in self.exposures)
        pairs = zip(self.exposures, more, strict=True)
        return self.changed(exposures=[exposure.giving(**amount) for exposure, amount in pairs])

    def smoothed(self) -> Self:
        return self.changed(
            exposures=self.ray.changed(exposures=self.exposures).smoothed().exposures
        )

    def resolved(self) -> Self:
        exposures = tuple(exposure.resolved() for exposure in self.exposures)
        return self.changed(exposures=exposures, attenuation=self.ray.resolved().attenuation)
