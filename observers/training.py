"""The ensemble of backgrounds that a learning observer is trained on, and its channels."""

from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import ndimage

from idealobs.models.drawing import stream
from idealobs.models.entry import Entry
from idealobs.models.measuring import mean_measurer
from idealobs.models.simulation import Simulator
from idealobs.models.systems import System
from idealobs.models.task import Task

CHANNELS = 36
BACKGROUNDS_PER_CHANNEL = 20  # at the least
CHANNEL_BACKGROUNDS = 2000  # from which the channels are found


class Training(Entry):
    """How many noise-free backgrounds `cio` learns from, and through how many channels."""

    backgrounds: Annotated[int, Field(ge=1, le=500_000)] = 100_000
    channels: Annotated[int, Field(ge=1, le=100)] = CHANNELS

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_training_size(self.backgrounds, self.channels)
        return self

    def images(self, task: Task, system: System, seed: int) -> Iterator[np.ndarray]:
        """Stacks of backgrounds, from a stream that no scored case comes from."""
        simulator, measure = Simulator(task, [], seed, "training"), mean_measurer(task, system)
        for start in range(0, self.backgrounds, simulator.block):
            yield measure(
                simulator.draw(0, start, min(start + simulator.block, self.backgrounds)).x
            )


def leading_sample(stacks: Iterator[np.ndarray]) -> tuple[np.ndarray, Iterator[np.ndarray]]:
    """The backgrounds from which the channels are found, and all the stacks from their start."""
    first: list[np.ndarray] = []
    while sum(map(len, first)) < CHANNEL_BACKGROUNDS and (stack := next(stacks, None)) is not None:
        first.append(stack)
    return np.concatenate(first or [np.empty(0)])[:CHANNEL_BACKGROUNDS], chain(first, stacks)


def check_training_size(backgrounds: int, channels: int) -> None:
    if backgrounds < (least := BACKGROUNDS_PER_CHANNEL * channels):
        raise ValueError(
            f"{backgrounds} training images are too few for {channels} channels; "
            f"give at least {least}"
        )


def windowed_components(
    backgrounds: np.ndarray, signal: np.ndarray, count: int, seed: int = 0
) -> np.ndarray:
    """The signal, a few blurred copies, and the backgrounds' principal components around it.

    The copies measure the background just beside the signal, which in a fine texture no leading
    component does. The window is the root of each pixel's correlation with what the signal's own
    template sees.
    """
    from sklearn.utils.extmath import randomized_svd

    if count == 1:
        return signal[None]
    flat = backgrounds.reshape(len(backgrounds), -1)
    flat = flat - flat.mean(0)
    seen = flat @ signal.ravel()
    if not seen.std() > 0:
        raise ValueError("the training backgrounds do not vary where the signal is")
    window = abs(seen @ flat / np.maximum(np.linalg.norm(flat, axis=0), 1e-300)) ** 0.5
    window /= window.max()
    radius = abs(signal).sum() ** 0.5 / (2 * np.pi * abs(signal).max()) ** 0.5
    scales = [s for s in radius * np.array([1, 2, 4])[: count // 4] if s < min(signal.shape) / 4]
    copies = [signal, *(ndimage.gaussian_filter(signal, s, mode="constant") for s in scales)]
    components = randomized_svd(
        flat * window, count - len(copies), random_state=stream(seed, "svd").integers(2**31)
    )[2]
    return np.vstack([np.reshape(copies, (len(copies), -1)), components * window]).reshape(
        count, *signal.shape
    )
