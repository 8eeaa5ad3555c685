"""Populations that are a Gaussian mixture fitted to samples from patients."""

import json
from abc import abstractmethod
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
import xarray as xr
from pydantic import Field, NonNegativeInt
from pytensor.tensor import TensorVariable

from idealobs.models._core.random_streams import stream
from idealobs.models.objects.base import Fold, ObjectModel
from idealobs.models.objects.components import Components
from idealobs.models.objects.mixture import MAX_COMPONENTS, GaussianMixture, Standardised
from idealobs.models.space import QUANTITY

CANDIDATES = (1, 2, 3, 5, 8, 11, 16, 22)
USUAL_COMPONENTS = 11  # Xu and Noo's number, for when nothing can be held out
FOLDS = 4
FEWEST_GROUPS = 3
VALIDATION_SAMPLES = 12_000
SHOWN_SAMPLES = 4000
HELD_BY_ONE_FIT = 5  # a population that is fitted only once trains without every fifth group

ComponentCount = Annotated[int, Field(ge=1, le=MAX_COMPONENTS)]
Refits = Annotated[int, Field(ge=0, le=50)]


class Grouped(NamedTuple):
    """Samples in random order. Those of one group, such as a patient, are not independent."""

    samples: np.ndarray
    groups: np.ndarray
    unit: str


class FittedPopulation(ObjectModel):
    """Without `mixture_components`, their number is chosen on held-out groups. A study repeats the
    fit `refits` times, on groups resampled with replacement.

    Parameters
    ----------
    mixture_components
        The number of normal components in the mixture.
    refits
        How many times the fit is repeated, to show how much of a result it decides.
    seed
        The random seed of the samples and of the fit.
    """

    mixture_components: ComponentCount | None = None
    refits: Refits = 5
    seed: NonNegativeInt = 0

    @abstractmethod
    def _gather(self) -> Grouped: ...

    @cached_property
    def grouped(self) -> Grouped:
        return self._gather()

    @property
    def samples(self) -> np.ndarray:
        """What the mixture is fitted to, of shape (sample, variable)."""
        return self.grouped.samples

    @cached_property
    def validation(self) -> xr.Dataset:
        """The mean `held_out` log density for each `candidate` number of components, and the
        standard error of its gap to the best. It is empty if there was no choice to make."""
        samples, groups = (part[:VALIDATION_SAMPLES] for part in self.grouped[:2])
        groups = np.unique_inverse(groups).inverse_indices
        if self.mixture_components or groups.max() + 1 < FEWEST_GROUPS:
            return xr.Dataset()
        sizes, scores = np.bincount(groups), []
        fold = groups % FOLDS
        for count in CANDIDATES:
            if count > 1 and 20 * count > len(samples) - np.bincount(fold).max():
                break
            log_density = np.empty(len(samples))
            for k in np.unique(fold):
                fit = Standardised(samples[fold != k], self.variables, count, self.seed, rough=True)
                log_density[fold == k] = fit.log_density(samples[fold == k])
            scores.append(np.bincount(groups, log_density) / sizes)
            if np.argmax(np.mean(scores, 1)) < len(scores) - 2:
                break
        means = np.mean(scores, 1)
        errors = (scores - scores[means.argmax()]).std(1, ddof=1) / np.sqrt(len(sizes))
        return xr.Dataset(
            {"held_out": ("candidate", means), "held_out_se": ("candidate", errors)},
            {"candidate": list(CANDIDATES[: len(scores)])},
        )

    @cached_property
    def mixture(self) -> GaussianMixture:
        count, tried = self.mixture_components or USUAL_COMPONENTS, self.validation
        if tried:
            as_good = tried["held_out"] + tried["held_out_se"] >= tried["held_out"].max()
            count = tried["candidate"].values[as_good.values][0]
        return GaussianMixture.fit(self.samples, self.variables, count, self.seed)

    @property
    def refit_count(self) -> int:
        return self.refits

    def refitted(self, number: int) -> GaussianMixture:
        samples, groups, _ = self.grouped
        rng = stream(self.seed, "refit", number)
        labels, groups = np.unique_inverse(groups)
        if len(labels) < FEWEST_GROUPS:
            labels = groups = np.arange(len(samples))
        times = np.bincount(rng.integers(len(labels), size=len(labels)), minlength=len(labels))
        resampled = np.repeat(samples, times[groups], 0)
        count = max(1, min(len(self.mixture.weights), len(resampled) // 10))
        return GaussianMixture.fit(resampled, self.variables, count, int(rng.integers(2**31)))

    def resolved(self) -> GaussianMixture:
        return self.mixture

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        return self.mixture.add(name, dims)

    def components(self) -> Components:
        return self.mixture.components()

    def source(self) -> xr.Dataset:
        count = len(self.mixture.weights)
        shown = shown_samples(
            self.grouped, self.variables, f"The mixture of {count} normal component(s)"
        )
        fits = json.dumps([fit.model_dump(mode="json") for fit in self._fold_fits()])
        return shown.merge(self.validation).assign_attrs(components=count, fold_fits=fits)

    def _fold_fits(self) -> list[GaussianMixture]:
        """Each without the groups of one fold."""
        samples, groups = self.samples[:VALIDATION_SAMPLES], _numbered(self.grouped)
        if groups.max() + 1 < FEWEST_GROUPS:
            return []
        fold, fits = groups[:VALIDATION_SAMPLES] % FOLDS, []
        for k in range(min(FOLDS, groups.max() + 1)):
            training = samples[fold != k]
            if len(training) < 10 or not np.ptp(training, 0).all():
                return []
            count = min(len(self.mixture.weights), len(training) // 10)
            fits.append(GaussianMixture.fit(training, self.variables, count, self.seed))
        return fits


def _numbered(grouped: Grouped) -> np.ndarray:
    return np.unique_inverse(grouped.groups).inverse_indices


def shown_samples(grouped: Grouped, variables: tuple[str, ...], fit: str) -> xr.Dataset:
    return xr.Dataset(
        {
            "samples": (("sample", QUANTITY), grouped.samples[:SHOWN_SAMPLES]),
            "group": ("sample", _numbered(grouped)[:SHOWN_SAMPLES]),
        },
        {QUANTITY: list(variables)},
        {"fit": fit, "fitted": len(grouped.samples), "groups": grouped.unit},
    )


def stored_folds(source: xr.Dataset, population: ObjectModel) -> list[Fold]:
    """The held-out samples that results keep of a population, each with a fit that never saw it."""
    if "group" not in source:
        return []
    fits, period = [population.resolved()], HELD_BY_ONE_FIT
    if "fold_fits" in source.attrs:
        fits = [GaussianMixture(**values) for values in json.loads(source.attrs["fold_fits"])]
        period = FOLDS
    samples, groups = source["samples"].values, source["group"].values
    held = [groups % period == k for k in range(len(fits))]
    folds = [Fold(f, samples[h], groups[h]) for f, h in zip(fits, held, strict=True) if h.any()]
    return folds if sum(len(np.unique(fold.groups)) for fold in folds) > 1 else []
