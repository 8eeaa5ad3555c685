"""`cio` as an observer. Its network loads only when it is fitted."""

import numpy as np

from idealobs.observers.base import Observer, Scorer
from idealobs.observers.learned.training import Training, leading_sample, windowed_components
from idealobs.observers.needs import BLUR, KNOWN_SIGNAL, SPOT
from idealobs.observers.sources import Simulation, Source


class Cio(Observer):
    """Is a channelized ideal observer learned from an ensemble of backgrounds. It knows nothing
    about how they were made, and sees only the image.

    Parameters
    ----------
    training
        How many backgrounds it learns from, and through how many channels.
    """

    needs, method = (SPOT, KNOWN_SIGNAL, BLUR), "learned density"

    training: Training = Training()

    def fit(self, source: Simulation) -> Scorer:
        from idealobs.observers.learned.cio import LearnedCio

        scene, count = source.scene, self.training.channels
        backgrounds = self.training.images(source.task, source.system, source.seed)
        cio = LearnedCio.fit(backgrounds, scene.signal, scene.noise, count, source.seed)
        return lambda cases: cio(cases.data)

    @property
    def note(self) -> str:
        return (
            f"was trained on {self.training.backgrounds:,} backgrounds, none of them among the "
            f"cases, through {self.training.channels} channels."
        )

    def check(self, source: Source) -> None:
        self.training.check(source.shape)

    def templates_held(self, source: Source) -> int:
        return self.training.channels

    def channels_for(self, source: Simulation) -> np.ndarray:
        sample, _ = leading_sample(self.training.images(source.task, source.system, source.seed))
        return windowed_components(sample, source.scene.signal, self.training.channels, source.seed)
