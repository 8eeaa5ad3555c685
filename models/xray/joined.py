"""The readouts of a ray's exposures, as one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import is_
from typing import Any, Self

import numpy as np
from pytensor.tensor import TensorVariable

from idealobs.models._core.symbolic import maths
from idealobs.models.space import Axis, Space
from idealobs.models.systems.noise import NoiseLaw
from idealobs.models.xray.readout import Law, Readout


def joined(parts: Sequence[Readout]) -> Readout:
    """They are one detector's, and their weights are on the same energies."""
    first, xp = parts[0], maths([part.weights for part in parts])
    labels = tuple(
        f"exposure {number} {label}".strip()
        for number, part in enumerate(parts, 1)
        for label in part.labels
    )
    if len(parts) == 1:
        return replace(first, labels=labels)
    if not first.groups:
        return Joined(labels, xp.concatenate([part.weights for part in parts]), tuple(parts))
    rows = [p.weights[k * p.size : (k + 1) * p.size] for k in range(first.groups) for p in parts]
    return replace(first, labels=labels, weights=xp.concatenate(rows))


@dataclass(frozen=True, eq=False)
class Joined(Readout):
    """The sums are each part's in turn, and the parts are independent."""

    parts: tuple[Readout, ...]

    @property
    def for_mean(self) -> int:
        return sum(part.sums for part in self.parts)

    @property
    def sums(self) -> int:
        return self.for_mean

    @property
    def recorded(self) -> np.ndarray:
        return np.concatenate([part.recorded for part in self.parts])

    def _each(self, *sums: Any) -> Iterator[tuple[Any, ...]]:
        start = 0
        for part in self.parts:
            yield part, *(one[..., start : start + part.sums] for one in sums)
            start += part.sums

    def _in_turn(self, values: Sequence[Any], matrices: bool = False) -> Any:
        if not matrices:
            return maths(values).concatenate([*values], -1)
        places = np.split(np.eye(self.size), np.cumsum([part.size for part in self.parts[:-1]]))
        return self._in_turn([at.T @ block for block, at in zip(values, places, strict=True)])

    def mean(self, sums: Any) -> Any:
        return self._in_turn([part.mean(own) for part, own in self._each(sums)])

    def slope(self, sums: Any, d_sums: Any) -> Any:
        return self._in_turn([part.slope(*own) for part, *own in self._each(sums, d_sums)])

    def covariance(self, sums: Any) -> Any:
        return self._in_turn([part.covariance(own) for part, own in self._each(sums)], True)

    def law(self, sums: Any) -> Law:
        kinds, parameters = zip(*(part.law(own) for part, own in self._each(sums)), strict=True)
        each = zip(*parameters, strict=True)
        return kinds[0], tuple(self._in_turn(one, one[0].ndim > sums.ndim) for one in each)

    @property
    def form(self) -> str:
        return " ".join(part.form for part in self.parts)

    def in_graph(self, name: str) -> Self:
        parts = (part.in_graph(f"{name}_{k}") for k, part in enumerate(self.parts, 1))
        return replace(self, parts=tuple(parts))

    def near(self, sums: np.ndarray) -> Self:
        parts = tuple(part.near(own) for part, own in self._each(sums))
        return self if any(map(is_, parts, self.parts)) else replace(self, parts=parts)

    def check(self, y: np.ndarray) -> None:
        self.parts[0].check(y)

    def least_variance(self, y: np.ndarray) -> np.ndarray:
        each = np.split(y, np.cumsum([part.size for part in self.parts[:-1]]), -1)
        return self._in_turn(
            [p.least_variance(own) for p, own in zip(self.parts, each, strict=True)]
        )

    def check_flux(self, sums: np.ndarray) -> None:
        for part, own in self._each(sums):
            part.check_flux(own)


class ReadoutNoise(NoiseLaw):
    """The law of a detector's measurements, given its readout's sums. `uncertain_readout(name)`
    is that readout in the current model, with tensors for whatever has a prior."""

    readout: Any
    uncertain_readout: Callable[[str], Readout] | None = None

    def output(self, space: Space) -> Space:
        return space.ending_in(Axis("measurement", self.readout.labels))

    def add(self, name: str, mean: TensorVariable, **options: Any) -> TensorVariable:
        readout = self.uncertain_readout(name) if self.uncertain_readout else self.readout
        return readout.add(name, mean, **options)

    def check(self, y: np.ndarray) -> None:
        self.readout.check(y)
