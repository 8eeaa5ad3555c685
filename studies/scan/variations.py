"""How a study's d′ would change with the dose, the lesion's size, the texture and the place."""

from collections.abc import Sequence
from itertools import groupby, islice
from typing import Any

import numpy as np
import xarray as xr

from idealobs.models.scan.scout import skin_of
from idealobs.models.scan.texture_grid import body_at
from idealobs.observers.base import BACKGROUND
from idealobs.observers.statistics.site_roc import SiteRoc, pooled_detectability
from idealobs.studies.runner import Runner
from idealobs.studies.scan.population import by_size, site_roc, site_table, trial_of
from idealobs.studies.scan.work import Trial, rate_sites
from idealobs.studies.study import Study

FACTORS = {"dose": (0.25, 0.5, 2, 4), "size": (0.5, 0.7, 1.4, 2), "texture": (0.25, 4)}
SAMPLED_SITES = 12
MAP_SITES = 160


def quick_merit(study: Study, system: str, worst_size: bool, on: Runner) -> float:
    """A search's objective: the ideal d′ by the quick route, which is smooth in the settings."""
    trial = Trial(study.imaging[system].smoothed(), study.observer_for("ideal"), np.inf)
    (d,), *_ = rate_sites(study.scanned, [trial], study.seed, on)  # type: ignore[arg-type]
    sites = site_table(study)
    return min(by_size(sites, d)) if worst_size else pooled_detectability(d, sites["weight"].values)


class Variations:
    """Only the quick route is used, at a few sites of each slice. The change that it finds there is
    applied to the run's own values at all of the slice's sites."""

    def __init__(self, study: Study, observer: str, own: dict[str, SiteRoc], on: Runner) -> None:
        whole: Any = study.scanned
        self.study, self.observer, self.own, self.on = study, observer, own, on
        self.sites, count = site_table(study), max(SAMPLED_SITES // len(whole.slices), 1)
        slices = groupby(whole.sites, lambda site: site.slice)
        self.few = whole._replace(sites=tuple(s for _, same in slices for s in islice(same, count)))
        member = np.equal.outer(*([site.slice for site in w.sites] for w in (self.few, whole)))
        self._spread = member / member.sum(0)
        self._base = dict(zip(own, self._quick([self.trial(name) for name in own])[0], strict=True))

    def trial(self, system: str, varied: str = "dose", factor: float = 1) -> Trial:
        trial = trial_of(self.study, system, self.observer)._replace(tolerance=np.inf)
        if varied != "dose":
            return trial._replace(**{varied: factor})  # type: ignore[arg-type]
        return trial if factor == 1 else trial._replace(system=trial.system.at_dose(factor))

    def _quick(self, trials: Sequence[Trial]) -> tuple[np.ndarray, np.ndarray]:
        """(trial, site): each slice's mean log d′ and relative error."""
        d, error, _ = rate_sites(self.few, trials, self.study.seed, self.on)
        d = np.maximum(d, 1e-300)
        return np.log(d) @ self._spread, error / d @ self._spread

    def rocs(self, asked: Sequence[tuple[str, str, float]]) -> list[SiteRoc]:
        """For each system, what is varied, and the factor."""
        logs, errors = self._quick([self.trial(*one) for one in asked])
        changes = np.exp(logs - [self._base[name] for name, *_ in asked])
        values = changes * [self.own[name].d for name, *_ in asked]
        return [site_roc(self.sites, d, d * error) for d, error in zip(values, errors, strict=True)]

    def curves(self) -> xr.Dataset:
        """A row for each point: its `scanner`, what is `varied` by which `factor`, and d′."""
        hidden = self.study.observer_for(self.observer).sees != BACKGROUND
        textured = hidden and any(one.texture.covariance.any() for one in self.few.slices)
        kinds = [kind for kind in FACTORS if kind != "texture" or textured]
        asked = [(name, kind, k) for name in self.own for kind in kinds for k in FACTORS[kind]]
        rocs = dict(zip(asked, self.rocs(asked), strict=True))
        rocs |= {(name, kind, 1): roc for name, roc in self.own.items() for kind in kinds}
        rows = [(*key, roc.detectability, roc.numerical_error) for key, roc in rocs.items()]
        names = "scanner", "varied", "factor", "pooled", "relative_error"
        columns = zip(names, zip(*rows, strict=True), strict=True)
        return xr.Dataset({name: ("curve_point", list(values)) for name, values in columns})

    def map(self, system: str) -> xr.Dataset:
        """d′ on a grid over the slice of middle size, with the contrast of its first site."""
        sizes = [one.water_equivalent_mm for one in self.few.slices]
        one = self.few.slices[number := int(np.argsort(sizes, stable=True)[len(sizes) // 2])]
        site = next(site for site in self.few.sites if site.slice == number)
        step, skin = one.pixel_mm * np.sqrt(one.body.sum() / MAP_SITES), skin_of(one)
        x, y = (step * np.arange(-(n := int(at[-1] / step)), n + 1) for at in one.centres_mm)
        depth = abs((x + 1j * y[:, None])[..., None] - skin).min(-1)
        rows, columns = np.nonzero(body_at(one, x, y) & (depth >= site.diameter_mm / 2))
        sites = tuple(site._replace(at_mm=at) for at in zip(x[columns], y[rows], strict=True))
        d = np.full((len(y), len(x)), np.nan)
        grid, trials = self.few._replace(sites=sites), [self.trial(system)]
        d[rows, columns] = rate_sites(grid, trials, self.study.seed, self.on).d[0]
        return xr.Dataset(
            {"mapped": (("row_mm", "column_mm"), d)},
            {"row_mm": y, "column_mm": x},
            {"scanner": system, "slice": number + 1, "patient": one.patient + 1},
        )
