"""The moments of a user's own images. Cross-validation chooses the ridge and the channels."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from idealobs.observers.linear.channels import Channels
from idealobs.observers.linear.moments import channel_weights
from idealobs.observers.linear.sample_moments import MAX_RANK, SampleMoments, outputs

RIDGES = tuple(np.geomspace(1e-4, 1e3, 15))
FOLDS = 3

type Classes = Sequence[np.ndarray]  # each class's (image, region, ...)


class StackMoments(SampleMoments):
    def __init__(self, images: Classes, centre: Callable[[], tuple[float, float]]) -> None:
        super().__init__(_pooled(images))
        self.images, self._centre = images, centre
        if not all(np.not_equal(stack.max(0), stack.min(0)).any() for stack in self.stacks):
            raise ValueError("the training images do not vary")

    @cached_property
    def signal_centre(self) -> tuple[float, float]:
        return self._centre()

    def solve_each(self, images: np.ndarray) -> np.ndarray:
        if self.ridge is None and min(self.count, self.signal.size) <= MAX_RANK:
            merit = np.zeros(len(RIDGES))
            for rest, held in _folds(self.images):
                part = SampleMoments(_pooled(rest))
                templates = part.solve_with(part.signal[None], RIDGES)
                del part, rest
                merit += _merit(*(outputs(stack, templates) for stack in held))
            self.ridge = RIDGES[merit.argmax()]
        return super().solve_each(images)

    def settled(self, channels: Channels) -> Channels:
        choices = channels.open_choices(min(self.shape), most=int(self.count) // 4)
        return max(choices, key=self._channel_merit) if len(choices) > 1 else choices[0]

    def _channel_merit(self, channels: Channels) -> float:
        try:
            templates = channels.on(self)
        except ValueError:  # channels too wide or too narrow for these images
            return -np.inf
        merit = 0.0
        for rest, held in _folds([outputs(stack, templates) for stack in self.images]):
            part = SampleMoments(_pooled(rest))
            weights = channel_weights(part.between(np.eye(len(templates))), part.signal)
            merit += _merit(*(values @ weights[:, None] for values in held)).item()
        return merit


def _pooled(classes: Classes) -> list[np.ndarray]:
    return [stack.reshape(-1, *stack.shape[2:]) for stack in classes]


def _folds(stacks: Classes) -> Iterator[tuple[Classes, Classes]]:
    """The images that train, and a run of neighbours that is held out."""
    for fold in range(FOLDS):
        held = [slice(fold * len(s) // FOLDS, (fold + 1) * len(s) // FOLDS) for s in stacks]
        pairs = list(zip(stacks, held, strict=True))
        yield [np.delete(s, part, 0) for s, part in pairs], [s[part] for s, part in pairs]


def _merit(absent: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Of each template, from its held-out outputs as (image, region, template)."""
    spread = np.sqrt(absent.var((0, 1)) + present.var((0, 1)))
    shift = present.mean((0, 1)) - absent.mean((0, 1))
    return np.divide(shift, spread, out=np.sign(shift), where=spread > 0)
