"""Where chunks are rated, where the finished ones are kept, and who hears of the progress."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from idealobs.models._core.parts import Memo, described, renewed
from idealobs.studies.chunks import Chunk, Rater, Ratings, Span, Work
from idealobs.studies.study import Pair, Study
from idealobs.studies.training import train_all

type Job = tuple[Any, Span]  # a `Work`, or anything with its `key`, `portable`, `sent` and `rater`


@dataclass(frozen=True)
class Runner:
    """Where a study's chunks are rated and kept.

    Parameters
    ----------
    client
        A Dask `Client`; without one the work is done in this process.
    saved
        A folder of finished chunks, which are not rated again.
    progress
        A function that is told what fraction of the work is done.
    """

    client: Any = None
    saved: Path | None = None
    progress: Callable[[float], object] = lambda done: None
    _renewed: Memo = field(default_factory=dict, repr=False, compare=False)
    _trained: dict[str, bytes] = field(default_factory=dict, repr=False, compare=False)

    def part(self, start: float, stop: float) -> "Runner":
        """For the stretch of the work between those fractions."""
        return replace(self, progress=lambda done: self.progress(start + (stop - start) * done))

    def rate(self, study: Study, pairs: Sequence[Pair], purpose: str = "") -> xr.Dataset:
        ((_, ratings),) = self.rate_all([Work(study, tuple(pairs), purpose)])
        return ratings

    def rate_all(self, works: Sequence[Work]) -> Iterator[tuple[int, xr.Dataset]]:
        """Each work's number and ratings, as it is finished."""
        works = [replace(work, study=renewed(work.study, self._renewed)) for work in works]
        numbers = {part: number for number, work in enumerate(works) for part in work.parts}
        jobs = [(part, span) for part in numbers for span in part.spans]
        collected: dict[int, Ratings] = {}
        self.progress(0)
        with closing(self.chunks(jobs)) as chunks:
            for done, ((part, span), chunk) in enumerate(chunks, 1):
                if (number := numbers[part]) not in collected:
                    collected[number] = Ratings(works[number])
                collected[number].add(part, span, chunk)
                self.progress(done / len(jobs))
                if not collected[number].missing:
                    yield number, collected.pop(number).dataset()

    def chunks(self, jobs: list[Job]) -> Any:
        """Each job with its chunk, in any order."""
        waiting = []
        for job in jobs:
            if (chunk := self._load(job)) is None:
                waiting.append(job)
            else:
                yield job, chunk
        train_all(list(dict(waiting)), self._trained, self.saved, self.client)
        if self.client:
            from idealobs.studies.cluster import on_workers
        with closing(on_workers(self.client, waiting) if self.client else _here(waiting)) as rated:
            for job, chunk in rated:
                if path := self._path(job):
                    with (partial := path.with_suffix(".part")).open("wb") as file:
                        np.savez(file, allow_pickle=False, checksum=_checksum(path, chunk), **chunk)
                    partial.replace(path)
                yield job, chunk

    def _path(self, job: Job) -> Path | None:
        work, span = job
        if not (self.saved and work.key):
            return None
        return Path(self.saved, "{}-{}-{}-{}.npz".format(work.key, *span))

    def _load(self, job: Job) -> Chunk | None:
        """A file that is not as it was written, or not under its own name, is rated again."""
        if path := self._path(job):
            # Damage can raise nearly anything, in the zip reader or in an array's header.
            with suppress(Exception), path.open("rb") as file:
                chunk = dict(np.load(file))
                if chunk.pop("checksum").item() == _checksum(path, chunk):
                    return chunk
        return None


def _checksum(path: Path, chunk: Chunk) -> str:
    return described((path.name, chunk))


def _here(jobs: list[Job]) -> Any:
    for work, own in groupby(jobs, itemgetter(0)):
        rater, spans = work.portable.rater(), [span for _, span in own]
        chunks = rater.in_turn(spans) if isinstance(rater, Rater) else map(rater, spans)
        yield from zip(((work, span) for span in spans), chunks, strict=True)
        del rater, chunks  # its memory is free before the next is prepared


def runner(client: Any) -> Runner:
    """What the library's `client` arguments take: nothing, a Dask `Client`, or a `Runner`."""
    return (
        replace(client, _renewed={}, _trained={}) if isinstance(client, Runner) else Runner(client)
    )
