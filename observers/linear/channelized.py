"""What the observers that see their data through channels have in common."""

from math import prod

import numpy as np

from idealobs.models.systems.structures import Blur
from idealobs.observers.base import Observer
from idealobs.observers.linear.channels import (
    AnyChannels,
    Channels,
    KrylovChannels,
    LaguerreGaussChannels,
    SvdChannels,
)
from idealobs.observers.linear.moments import Moments
from idealobs.observers.sources import Source


class Channelized(Observer):
    """Sees the data through a few templates.

    Parameters
    ----------
    channels
        The templates. By default they are `svd` for a blur, `laguerre-gauss` for stacks of images,
        and otherwise `krylov`.
    """

    channels: AnyChannels | None = None

    def _stated(self, source: Source) -> Channels:
        if self.channels:
            return self.channels
        if not source.has_model:
            return LaguerreGaussChannels()
        if source.system.structure(Blur):
            return SvdChannels(count=min(SvdChannels().count, prod(source.shape)))
        return KrylovChannels()

    def check(self, source: Source) -> None:
        self._stated(source).check(source.shape, drawn=source.has_model)

    def templates_held(self, source: Source) -> int:
        return self._stated(source).number

    def moments(self, source: Source) -> Moments:
        return source.moments()

    def built(self, source: Source) -> tuple[Channels, np.ndarray]:
        """The channels as the data settled them, and their templates."""
        moments = self.moments(source)

        def build() -> tuple[Channels | None, Channels, np.ndarray]:
            channels = moments.settled(self._stated(source))
            return self.channels, channels, channels.on(moments, source.seed)  # keeps the id alive

        return source.remembered((id(self.channels), id(moments)), build)[1:]

    def channels_for(self, source: Source) -> np.ndarray:
        return self.built(source)[1]
