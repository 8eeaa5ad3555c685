"""Finds cases that a task and system cannot have produced, and guesses what went wrong.

A case's features are compared with those of simulated cases. A fence stands where an exponential
tail through the simulated extremes leaves a chance of 1e-13, so that valid data pass.
"""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import xarray as xr

from idealobs.models.custom.declarations import as_in_graph
from idealobs.models.objects.base import Fields, ObjectModel
from idealobs.models.objects.gaussian_fields import GivenFields
from idealobs.models.simulation import Simulator
from idealobs.models.systems.base import System
from idealobs.models.task import Task

SIMULATED = 128  # of each class
TAIL = 0.15  # of them, which give the tail's scale
FENCE, TYPICAL = 30.0, 6.0  # in those scales
LEAST_SCALE = 1.3  # of a log density: one more than a normal's, for parts too rare to simulate
NAMED = 3
FACTORS = (10, 2, 100, 1000, 10**6)
SWAPPED_COLUMNS = 8  # at most, of which every pair is tried

type Rate = Callable[[np.ndarray], xr.Dataset]


class Impossible(ValueError):
    """So many cases, and the likely cause for each of the first few."""

    def __init__(self, count: int, causes: dict[int, str]) -> None:
        super().__init__(f"{count} case(s) cannot have come from this system")
        self.count, self.causes = count, causes


class Plausibility:
    """`rate` is an exact observer that gives each case's `log_density`. Without one, a case is an
    image, and is judged by its level, its contrast and its noise."""

    def __init__(self, task: Task, system: System, rate: Rate | None) -> None:
        simulator = Simulator(task if rate else _evenly_mixed(task), [system], 0, "plausible")
        data = np.concatenate([simulator.draw(truth, 0, SIMULATED).y[0] for truth in (0, 1)])
        self.rate, self.unit = rate, np.quantile(abs(_sizes(data)), 0.9, axis=0) + 1e-300
        features = self._features(data)
        edge = np.quantile(features, TAIL, axis=0, method="higher")
        scale = np.maximum(edge - features, 0).mean(0) / TAIL
        least = LEAST_SCALE if rate else features.std(0) / 3 + 1e-9
        self.fence, self.typical = (edge - k * np.maximum(scale, least) for k in (FENCE, TYPICAL))

    def check(self, data: np.ndarray) -> xr.Dataset | None:
        """Raises `Impossible`, or returns the exact observer's scores."""
        scores = self.rate(data) if self.rate else None
        bad = np.flatnonzero(~(self._features(data, scores) >= self.fence).all(1)).tolist()
        if bad:
            raise Impossible(len(bad), {case: self._cause(data[case]) for case in bad[:NAMED]})
        return scores

    def _cause(self, case: np.ndarray) -> str:
        """The simplest mistake that would make this case a typical one."""
        for words, mended in self._mended(case):
            if (self._features(mended[None]) >= self.typical).all():
                return words
        return "no swap of columns or change of scale explains it"

    def _features(self, data: np.ndarray, scores: xr.Dataset | None = None) -> np.ndarray:
        """(case, feature), with only low values unusual."""
        if self.rate:
            return (self.rate(data) if scores is None else scores)["log_density"].values[:, None]
        sizes = np.arcsinh(_sizes(data) / self.unit)  # which shortens a heavy tail
        return np.c_[sizes, -sizes]

    def _mended(self, case: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        if case.ndim == 1:
            for a, b in combinations(range(min(len(case), SWAPPED_COLUMNS)), 2):
                swapped = case.copy()
                swapped[[a, b]] = case[[b, a]]
                yield f"measurements {a + 1} and {b + 1} seem to be swapped", swapped
            if len(case) > 3:
                yield "the measurements seem to be in reverse order", case[::-1]
        advice = "check the count in air, and the units"
        rounded = np.round if (case == case.round()).all() else np.asarray
        for factor in FACTORS:
            yield (
                f"the values seem about {factor:,} times too high ({advice})",
                rounded(case / factor),
            )
            if abs(case).max() * factor < 1e13:
                yield f"the values seem about {factor:,} times too low ({advice})", case * factor


def _sizes(data: np.ndarray) -> np.ndarray:
    flat = data.reshape(len(data), -1)
    return np.c_[flat.mean(1), flat.std(1), abs(np.diff(flat, prepend=flat[:, :1])).mean(1)]


def _evenly_mixed(task: Task) -> Task:
    """So that a rare texture is among the simulated images."""

    def even(population: ObjectModel) -> ObjectModel:
        if not (fields := population.structure(Fields)) or len(fields.weights) == 1:
            return population
        return GivenFields(**fields._replace(weights=np.ones(len(fields.weights)))._asdict())

    return as_in_graph(task, None)[0].mapped(even)
