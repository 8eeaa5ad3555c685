"""The Hotelling observers, and those that do not prewhiten."""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from idealobs.models.signals.spots import GaussianSignal
from idealobs.models.task import Task
from idealobs.observers.base import Method, Need, Observer, Scorer
from idealobs.observers.linear import templates as linear
from idealobs.observers.linear.channelized import Channelized
from idealobs.observers.linear.exact_moments import has_moments
from idealobs.observers.linear.moments import Moments, flat
from idealobs.observers.linear.simulated_moments import (
    FEWEST_CASES,
    SimulatedMoments,
    training_cases,
)
from idealobs.observers.needs import IMAGES, SPOT
from idealobs.observers.scan.image_observer import ReadsReconstructions
from idealobs.observers.sources import Simulation, Source

STRUCTURE = Need.of_model(
    "a spot, seen through a blur or in one Gaussian field with Gaussian noise", has_moments
)
TRAINED = (
    "estimates its means and covariance from training cases, none of them among the cases, so its "
    "AUC can be a little below the one with exact moments. More `training_cases` narrow the gap."
)


class Linear(Observer):
    method = "linear template"
    is_linear: ClassVar[bool] = True

    training_cases: Annotated[int, Field(ge=FEWEST_CASES, le=1_000_000)] | None = None

    @property
    def methods(self) -> tuple[Method, ...]:
        return (
            Method(self.method, (*self.needs, STRUCTURE), self.fit),
            Method(f"{self.method}, trained", self.needs, self.fit, note=TRAINED),
        )

    def check(self, source: Source) -> None:
        super().check(source)
        if source.has_model and not STRUCTURE.met(source):
            training_cases(source.shape, self.training_cases)

    def moments(self, source: Source) -> Moments:
        return source.moments(self.training_cases)


class Hotelling(Linear):
    """Is the best linear observer.

    Parameters
    ----------
    training_cases
        How many pairs of cases to simulate, where the model does not give the moments. The default
        is from 200 to 20,000, by the size of the data.
    """

    def fit(self, source: Source) -> Scorer:
        template = linear.hotelling_template(moments := self.moments(source))
        settings = "" if moments.ridge is None else f"ridge {moments.ridge:.2g}"
        return linear.LinearScorer.of(moments, template, settings)


class Cho(Linear, Channelized, ReadsReconstructions):
    """Is the best linear observer of the channel outputs.

    Parameters
    ----------
    channels
        The templates that reduce the data to a few numbers. The default is 80 SVD channels for a
        blur, Laguerre-Gauss channels for stacks of images and for scans, and otherwise up to 20
        Krylov channels.
    training_cases
        How many pairs of cases to simulate for training, by default as many as for `hotelling`.
    """

    def fit(self, source: Source) -> Scorer:
        moments, (channels, templates) = self.moments(source), self.built(source)
        if moments.count < 2 * len(templates):
            raise ValueError(
                f"{moments.count} training images are too few for {len(templates)} channels"
            )
        template = linear.channelized_template(moments, templates)
        return linear.LinearScorer.of(moments, template, channels.describe())

    def patch_templates(self, patch: Any) -> np.ndarray:
        return patch.channels(self.channels)


class Npw(Linear):
    """Matches the signal and ignores the background's texture.

    Parameters
    ----------
    training_cases
        How many pairs of cases to simulate for training, by default as many as for `hotelling`.
    """

    def fit(self, source: Source) -> Scorer:
        return linear.LinearScorer.of(moments := self.moments(source), moments.signal)


class Npwe(Linear, ReadsReconstructions):
    """Matches the signal through an eye filter.

    Parameters
    ----------
    peak_per_pixel
        The frequency at which the filter peaks, in cycles a pixel.
    training_cases
        How many pairs of cases to simulate for training, by default as many as for `hotelling`.
    """

    needs = (IMAGES,)

    peak_per_pixel: Annotated[float, Field(ge=0.001, le=0.5)] = linear.EYE_PEAK_PER_PIXEL

    def fit(self, source: Source) -> Scorer:
        template = linear.eye_filtered_template(
            moments := self.moments(source), self.peak_per_pixel
        )
        return linear.LinearScorer.of(moments, template)

    def patch_templates(self, patch: Any) -> np.ndarray:
        return linear.eye_filtered_template(patch, self.peak_per_pixel)[None]


class ScanningHotelling(Linear):
    """Applies the Hotelling observer of every possible signal, and takes the highest.

    Parameters
    ----------
    training_cases
        How many pairs of cases to simulate for training, by default as many as for `hotelling`.
    """

    needs, method = (SPOT,), "linear templates"

    def fit(self, source: Simulation) -> Scorer:
        task, spots = source.task, source.task.signal_support()
        if STRUCTURE.met(source):
            scene = source.scene
            return lambda cases: linear.scanning_scores(scene.scan(cases.data))
        # With one fixed spot, the covariance has none of the signal's own variation.
        *centre, width, magnitude = spots[np.square(spots - spots.mean(0)).sum(1).argmin()]
        one = GaussianSignal(center=centre, width=width, magnitude=magnitude)
        fixed = task if task.known_signal else Task.detection(task.background, one)
        moments = SimulatedMoments(fixed, source.system, source.seed, self.training_cases)
        signals = moments.signals(spots)
        rows, constants = linear.calibrated(moments.held_out, moments.solve_each(signals), signals)
        return lambda cases: linear.scanning_scores(flat(cases.data) @ rows.T - constants)
