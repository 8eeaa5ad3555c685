"""A study's ratings in chunks. A chunk depends on the study and its cases, and on nothing else."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from idealobs.models._core.parts import has_own_code, is_ours
from idealobs.models.simulation import Batch, Simulator, object_values
from idealobs.models.task import Task
from idealobs.observers.catalogue import choose_method
from idealobs.studies.fingerprints import digest, unreadable_parts
from idealobs.studies.study import Pair, Study

CHUNK_CASES, LARGE_CHUNK_CASES = 16_384, 131_072
FEWEST_LARGE_CHUNKS = 16  # in a class
CHUNK_VALUES = 2**23  # of one system's measurements
HELD_VALUES = 2**26  # of the measurements and templates of all the systems that are rated together
HISTORY, LEARNING = "history ", "learning "
STAGES = 12  # points of a learning curve, at the most

type Chunk = dict[str, np.ndarray]


class Span(NamedTuple):
    truth: int
    start: int
    stop: int


def chunk_size(case_shape: tuple[int, ...], most: int = CHUNK_CASES) -> int:
    """A power of two, so that chunks line up with the blocks in which cases are drawn."""
    return min(most, 2 ** max(0, int(np.log2(CHUNK_VALUES / prod(case_shape)))))


def fit_stands_in(task: Task) -> bool:
    """Whether the task is the same with its populations replaced by their fits."""
    rebuilt = [task, *[task.h1] * bool(task.signal), *[task.h0] * bool(task.agents)]
    return all(is_ours(type(part)) for part in rebuilt) and all(
        type(population.stand_in()) is type(population.resolved())
        for population in (task.background, task.h1)
    )


@dataclass(frozen=True, eq=False)
class Work:
    """Some of a study's (system, observer) pairs. Each `purpose` has cases of its own."""

    study: Study
    pairs: tuple[Pair, ...]
    purpose: str = ""
    trained: dict[Pair, bytes] = field(default_factory=dict, repr=False)  # by `train_all`

    @cached_property
    def portable(self) -> "Work":
        """With its fits made and its doses set: it holds no patient's data, and needs no file."""
        study = self.study
        systems = {name: study.imaging[name] for name, _ in self.pairs if name}
        observers = tuple(dict.fromkeys(observer for _, observer in self.pairs))
        task = study.task.resolved if fit_stands_in(study.task) else study.task
        alone = study.changed(task=task, systems=systems, dose=None, observers=observers)
        return Work(alone, self.pairs, self.purpose, self.trained)

    @property
    def sent(self) -> Study:
        """What goes to a worker, and may hold a user's code."""
        task = self.study.task
        if any(part.resolved() is not part for part in (task.background, task.h1)):
            raise ValueError(
                "this subclass of a fitted population would take its patients' data to the "
                "workers; run it without them, or give it a `resolved` method that returns its fit"
            )
        return self.study

    def rater(self) -> "Rater":
        return Rater(self)

    @cached_property
    def key(self) -> str | None:
        """What its chunks are filed under. None if they could not be shown to be its own later."""
        if unreadable_parts(study := self.portable.study):
            return None
        any_size = study.model_copy(update={"cases": 0, "auc_se": None})
        return digest(any_size.fingerprint, self.pairs, self.purpose)[:32]

    @cached_property
    def methods(self) -> list:
        study = self.study
        return [
            choose_method(study.chosen[o], study.task, study.imaging.get(name))
            for name, o in self.pairs
        ]

    @property
    def _candidates(self) -> tuple[int, ...]:
        return () if (spots := self.study.task.spots) is None else spots.shape

    @cached_property
    def parts(self) -> dict["Work", list[int]]:
        """The work in groups of systems that fit in memory together, with each group's rows."""
        study, cases = self.study, self.spans[0].stop
        held: dict[str, int] = {}
        for name, observer in self.pairs:
            images = study.chosen[observer].templates_held(study.source(name))
            images += 2 * prod(self._candidates[:1])
            size = prod(study.imaging[name].shape) if name else 0
            held[name] = held.get(name, cases * size) + images * size
        groups: list[list[str]] = [[]]
        for name, values in held.items():
            if groups[-1] and values + sum(held[k] for k in groups[-1]) > HELD_VALUES:
                groups.append([])
            groups[-1].append(name)
        if len(groups) == 1:
            return {self: list(range(len(self.pairs)))}
        rows = [[k for k, pair in enumerate(self.pairs) if pair[0] in group] for group in groups]
        return {Work(study, tuple(self.pairs[k] for k in r), self.purpose): r for r in rows}

    @cached_property
    def spans(self) -> list[Span]:
        study = self.study
        shapes = [study.imaging[name].shape for name, _ in self.pairs if name]
        objects = study.task.h0.space.field_of_view or (), (object_values(study.task),)
        large = study.cases >= FEWEST_LARGE_CHUNKS * LARGE_CHUNK_CASES
        most = LARGE_CHUNK_CASES if large else CHUNK_CASES
        sizes = (chunk_size(shape, most) for shape in (*shapes, *objects, self._candidates))
        size = min(*sizes, *(method.cases_at_once or most for method in self.methods))
        starts = range(0, study.cases, size)
        return [Span(truth, k, min(k + size, study.cases)) for truth in (0, 1) for k in starts]


class Rater:
    """Trains and compiles a work's observers once, and then rates any span of its cases."""

    def __init__(self, work: Work) -> None:
        self.work, study = work, work.study
        ready: dict[Pair, Any] = {}
        for system in dict(work.pairs):  # only one system's training cases are held at a time
            source, names = study.source(system), (o for s, o in work.pairs if s == system)
            for name in names:
                trained = work.trained.get((system, name))
                ready[system, name] = study.prepared(name, source, system, trained)
        self._drawing: dict[Span, Future[Batch]] = {}
        self.observers = [ready[pair] for pair in work.pairs]
        self.simulator = Simulator(
            study.task, list(study.imaging.values()), study.seed, work.purpose
        )

    def in_turn(self, spans: list[Span]) -> Iterator[Chunk]:
        """Where drawing rays costs as much as rating them, the next are drawn meanwhile. A user's
        code need not be safe in threads."""
        study = self.work.study
        if len(spans) < 3 or not study.rays or study.task.finite or has_own_code(study):
            yield from map(self, spans)
            return
        with ThreadPoolExecutor(1) as thread:
            for k, span in enumerate(spans):
                for soon in (own for own in spans[k : k + 2] if own not in self._drawing):
                    self.simulator.prepare(soon.truth)
                    self._drawing[soon] = thread.submit(self.simulator.draw, *soon)
                yield self(span)

    def __call__(self, span: Span) -> Chunk:
        """Arrays of shape (result, reader, case). The first also has each chain's history."""
        study, drawing = self.work.study, self._drawing.pop(span, None)
        batch = drawing.result() if drawing else self.simulator.draw(*span)
        data, goal = (
            {"": batch.x, **dict(zip(study.imaging, batch.y, strict=True))},
            study.task.goal,
        )
        shape = len(self.observers), study.readers, len(batch.x)
        chunk: Chunk = {name: np.full(shape, np.nan, kind) for name, kind in columns(study).items()}
        if study.task.finite:
            chunk["group"][:] = self.simulator.groups(*span)
        for row, (rate, (name, _)) in enumerate(zip(self.observers, self.work.pairs, strict=True)):
            for reader in range(study.readers):
                if reader == 0 or self.work.methods[row].random:
                    scores = rate(data[name], batch.background, reader)
                    if goal and span.truth and "estimate" in scores:
                        truth = goal.parameter(batch.signal, study.task.signal_variables)
                        scores["utility"] = "case", goal.utility(scores["estimate"].values, truth)
                for key in columns(study).keys() & scores.keys():
                    chunk[key][row, reader] = scores[key]
                if reader == 0 and span[:2] == (0, 0):
                    history = scores.drop_dims("case")
                    chunk |= {f"{HISTORY}{row} {k}": v.values for k, v in history.items()}
                    if "learning" in scores.attrs:
                        chunk[f"{LEARNING}{row}"] = scores.attrs["learning"][-STAGES:]
        return chunk


def columns(study: Study) -> dict[str, type]:
    estimates = {"joint_rating": np.float64, "utility": np.float32} if study.task.goal else {}
    groups = {"group": np.float32} if study.task.finite else {}  # cases that share an object
    return {"log_lr": np.float64, "error": np.float32, **estimates, **groups}


class Ratings:
    """Collects a work's chunks, in any order."""

    def __init__(self, work: Work) -> None:
        self.work, self.missing = work, sum(len(part.spans) for part in work.parts)
        shape = len(work.pairs), work.study.readers, 2, work.study.cases
        self.arrays: Chunk = {
            name: np.empty(shape, kind) for name, kind in columns(work.study).items()
        }
        self.histories: dict[int, dict[str, tuple[str, np.ndarray]]] = {}
        self.learning = np.full((len(work.pairs), STAGES, 2), np.nan)

    def add(self, part: Work, span: Span, chunk: Chunk) -> None:
        self.missing, rows = self.missing - 1, self.work.parts[part]
        for name, values in chunk.items():
            if name.startswith(HISTORY):
                _, row, key = name.split()
                self.histories.setdefault(rows[int(row)], {})[key] = "point", values
            elif name.startswith(LEARNING):
                self.learning[rows[int(name.split()[1])], : len(values)] = values
            else:
                self.arrays[name][:, :, span.truth, span.start : span.stop][rows] = values

    def dataset(self) -> xr.Dataset:
        """Along (result, reader, case), with H0's cases first. Histories lie along `point`."""
        study, (systems, observers) = self.work.study, zip(*self.work.pairs, strict=True)
        labels = {
            "sees": [study.chosen[name].sees for name in observers],
            "exact": [np.int8(study.chosen[name].exact) for name in observers],
            "method": [method.name for method in self.work.methods],
            "tolerance": [method.limit(study.tolerance) for method in self.work.methods],
        }
        ratings = xr.Dataset(
            {
                k: (("result", "reader", "case"), v.reshape(*v.shape[:2], -1))
                for k, v in self.arrays.items()
            }
            | {name: ("result", values) for name, values in labels.items()},
            {"system": ("result", list(systems)), "observer": ("result", list(observers))},
        )
        if goal := study.task.goal:
            ratings["utility"].attrs["curve"] = goal.curve
        if any(study.chosen[name].saved for name in observers):
            for name, values in zip(("cases", "auc"), self.learning.T, strict=True):
                ratings[f"learning_{name}"] = ("result", "stage"), values.T
        chains = [
            xr.Dataset(h).expand_dims(chain_result=[row])
            for row, h in sorted(self.histories.items())
        ]
        return ratings.merge(xr.concat(chains, "chain_result")) if chains else ratings
