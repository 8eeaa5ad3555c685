"""The ensemble of backgrounds that a learning observer is trained on, and its channels."""

from collections.abc import Iterator
from itertools import batched, chain, islice
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import ndimage

from idealobs.models._core.parameters import Entry
from idealobs.models._core.random_streams import stream
from idealobs.models.measuring import mean_measurer
from idealobs.models.simulation import Simulator
from idealobs.models.systems.base import System
from idealobs.models.task import Task

CHANNELS = 36
BACKGROUNDS_PER_CHANNEL = 20  # at the least
CHANNEL_BACKGROUNDS = 2000  # from which the channels are found
SMALL = 128**2  # pixels; the sample of larger images is kept in float32
SAMPLE_VALUES = 200_000_000  # so from 317 × 317 on, the sample has fewer backgrounds
LARGE_AT_ONCE = 32
MAX_PIXELS = 7_000_000_000  # of all the backgrounds: 100,000 of 256 × 256 are within it
MAX_OUTPUTS = 20_000_000


class Training(Entry):
    """How many noise-free backgrounds `cio` learns from, and through how many channels.

    Parameters
    ----------
    backgrounds
        The number of training backgrounds, at least 20 for each channel.
    channels
        The number of channels that it finds for itself.
    """

    backgrounds: Annotated[int, Field(ge=1, le=500_000)] = 100_000
    channels: Annotated[int, Field(ge=1, le=100)] = CHANNELS

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_training_size(self.backgrounds, self.channels)
        if self.backgrounds * self.channels > MAX_OUTPUTS:
            most = MAX_OUTPUTS // self.channels
            raise ValueError(f"with {self.channels} channels, the limit is {most:,} backgrounds")
        return self

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuse what is too much work or memory on images of that shape."""
        size, pixels = " × ".join(map(str, shape)), int(np.prod(shape))
        limits = {
            "backgrounds": MAX_PIXELS // pixels,
            "channels": SAMPLE_VALUES // pixels // BACKGROUNDS_PER_CHANNEL,
        }
        for key, most in limits.items():
            if getattr(self, key) > most:
                raise ValueError(
                    f"on images of {size}, cio's limit is {most:,} {key}; lower that in [training]"
                )

    def images(self, task: Task, system: System, seed: int) -> Iterator[np.ndarray]:
        """Stacks of backgrounds, from a stream that no scored case comes from."""
        self.check(system.shape)
        simulator, measure = Simulator(task, [], seed, "training"), mean_measurer(task, system)
        for start in range(0, self.backgrounds, simulator.block):
            yield measure(
                simulator.draw(0, start, min(start + simulator.block, self.backgrounds)).x
            )


def leading_sample(stacks: Iterator[np.ndarray]) -> tuple[np.ndarray, Iterator[np.ndarray]]:
    """The backgrounds from which the channels are found, and all the stacks from their start."""
    first = list(islice(stacks, 1))
    if first and (pixels := first[0][0].size) > SMALL:
        images = chain.from_iterable(chain(first, stacks))
        wanted = islice(images, min(CHANNEL_BACKGROUNDS, SAMPLE_VALUES // pixels))
        sample = np.fromiter(wanted, np.dtype((np.float32, first[0].shape[1:])))
        groups = batched(chain(sample, images), LARGE_AT_ONCE)
        return sample, (np.array(group, float) for group in groups)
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
    flat = flat - flat.mean(0, float).astype(flat.dtype)
    seen = flat @ signal.ravel().astype(flat.dtype)
    if not seen.std() > 0:
        raise ValueError("the training backgrounds do not vary where the signal is")
    norms = np.sqrt(sum(np.square(image, dtype=float) for image in flat))
    window = abs(seen @ flat / np.maximum(norms, 1e-300)) ** 0.5
    window /= window.max()
    radius = abs(signal).sum() ** 0.5 / (2 * np.pi * abs(signal).max()) ** 0.5
    scales = [s for s in radius * np.array([1, 2, 4])[: count // 4] if s < min(signal.shape) / 4]
    copies = [signal, *(ndimage.gaussian_filter(signal, s, mode="constant") for s in scales)]
    flat *= window
    components = randomized_svd(
        flat, count - len(copies), random_state=stream(seed, "svd").integers(2**31)
    )[2]
    return np.vstack([np.reshape(copies, (len(copies), -1)), components * window]).reshape(
        count, *signal.shape
    )
