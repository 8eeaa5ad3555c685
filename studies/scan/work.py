"""A scan study's work in chunks: all that is asked of one slice, which needs nothing else."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, groupby
from typing import Any, NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from idealobs.models._core.parts import described, has_own_code
from idealobs.models.patients.slices import LesionSite, PatientSlice, SliceSites
from idealobs.models.scan.scan import Scanner
from idealobs.models.systems.base import System
from idealobs.observers.base import Observer
from idealobs.studies.chunks import Chunk, Span
from idealobs.studies.fingerprints import digest, software_versions
from idealobs.studies.runner import Runner

SITES_A_CHUNK, TRIALS_A_CHUNK = 64, 64


class Trial(NamedTuple):
    """One observer of one system, with multiples of the texture's SD and the lesion's diameter."""

    system: System
    observer: Observer
    tolerance: float
    texture: float = 1.0
    size: float = 1.0


class Rated(NamedTuple):
    """Arrays (trial, site)."""

    d: np.ndarray
    error: np.ndarray
    method: np.ndarray


@dataclass(frozen=True, eq=False)
class SliceWork:
    patient: PatientSlice
    materials: tuple[str, ...]
    sites: tuple[LesionSite, ...]
    trials: tuple[Trial, ...]
    seed: int

    pairs = ()  # whose observers a runner must train first

    @property
    def portable(self) -> Self:
        """It holds the slice's maps, and nothing else about the patient."""
        return self

    @property
    def sent(self) -> Any:
        return [(trial.system, trial.observer) for trial in self.trials]

    @cached_property
    def key(self) -> str | None:
        if has_own_code(self.sent):
            return None
        asked = [tuple(part) for part in (*self.sites, *self.trials)]
        stated = [*self.patient[:4], *self.patient.texture, self.materials, self.seed, *asked]
        return digest(software_versions(), described(stated))[:32]

    def rater(self) -> Callable[[Span], Chunk]:
        return self._rate

    def _rate(self, span: Span) -> Chunk:
        found = []
        with threadpool_limits(1):  # the matrices are small, and every worker must round alike
            for _, same in groupby(self.trials, lambda trial: id(trial.system)):
                trials = list(same)
                scanner: Any = trials[0].system.structure(Scanner)
                scan = scanner.scan_of(self.patient, self.materials)
                for _, observer, tolerance, texture, size in trials:
                    sites = [s._replace(diameter_mm=size * s.diameter_mm) for s in self.sites]
                    seen = scan if texture == 1 else scan.with_texture(texture)
                    found.append(observer.at_sites(seen, sites, tolerance, self.seed))  # type: ignore[attr-defined]
        return dict(zip(Rated._fields, map(np.array, zip(*found, strict=True)), strict=True))


def rate_sites(whole: SliceSites, trials: Sequence[Trial], seed: int, on: Runner) -> Rated:
    """The sites of each slice must be together, as a task gives them."""
    places: dict[SliceWork, Any] = {}
    for number, same in groupby(range(len(whole.sites)), lambda k: whole.sites[k].slice):
        for columns in batched(same, SITES_A_CHUNK):
            sites = tuple(whole.sites[k] for k in columns)
            for rows in batched(range(len(trials)), TRIALS_A_CHUNK):
                asked = tuple(trials[k] for k in rows)
                work = SliceWork(whole.slices[number], whole.materials, sites, asked, seed)
                places[work] = np.ix_(rows, columns)
    shape = len(trials), len(whole.sites)
    rated = Rated(np.empty(shape), np.empty(shape), np.empty(shape, object))
    with closing(on.chunks([(work, Span(0, 0, len(work.sites))) for work in places])) as chunks:
        for done, ((work, _), chunk) in enumerate(chunks, 1):
            for name, array in zip(Rated._fields, rated, strict=True):
                array[places[work]] = chunk[name]
            on.progress(done / len(places))
    return rated._replace(method=rated.method.astype(str))
