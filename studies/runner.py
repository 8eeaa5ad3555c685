"""Where chunks are rated, where the finished ones are kept, and who hears of the progress."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import xarray as xr

from idealobs.studies.chunks import Chunk, Rater, Ratings, Span, Work
from idealobs.studies.study import Pair, Study

type Job = tuple[Work, Span]


@dataclass(frozen=True)
class Runner:
    """`client` is a Dask `Client`; without one the work is done in this process. Chunks in the
    folder `saved` are not rated again. `progress` is told what fraction of the work is done."""

    client: Any = None
    saved: Path | None = None
    progress: Callable[[float], object] = lambda done: None

    def part(self, start: float, stop: float) -> "Runner":
        """For the stretch of the work between those fractions."""
        return replace(self, progress=lambda done: self.progress(start + (stop - start) * done))

    def rate(self, study: Study, pairs: Sequence[Pair], purpose: str = "") -> xr.Dataset:
        ((_, ratings),) = self.rate_all([Work(study, tuple(pairs), purpose)])
        return ratings

    def rate_all(self, works: Sequence[Work]) -> Iterator[tuple[int, xr.Dataset]]:
        """Each work's number and ratings, as it is finished."""
        numbers, collected = {work: number for number, work in enumerate(works)}, {}
        jobs = [(work, span) for work in works for span in work.spans]
        self.progress(0)
        with closing(self._chunks(jobs)) as chunks:
            for done, ((work, span), chunk) in enumerate(chunks, 1):
                if work not in collected:
                    collected[work] = Ratings(work)
                collected[work].add(span, chunk)
                self.progress(done / len(jobs))
                if not collected[work].missing:
                    yield numbers[work], collected.pop(work).dataset()

    def _chunks(self, jobs: list[Job]) -> Any:
        waiting = []
        for job in jobs:
            if (chunk := self._load(job)) is None:
                waiting.append(job)
            else:
                yield job, chunk
        if self.client:
            from idealobs.studies.cluster import on_workers
        with closing(on_workers(self.client, waiting) if self.client else _here(waiting)) as rated:
            for job, chunk in rated:
                if path := self._path(job):
                    with (partial := path.with_suffix(".part")).open("wb") as file:
                        np.savez(file, allow_pickle=False, **chunk)
                    partial.replace(path)
                yield job, chunk

    def _path(self, job: Job) -> Path | None:
        return self.saved and Path(self.saved, "{}-{}-{}-{}.npz".format(job[0].key, *job[1]))

    def _load(self, job: Job) -> Chunk | None:
        """A file that a power cut damaged fails its checksum, and is rated again."""
        if path := self._path(job):
            with (
                suppress(FileNotFoundError, BadZipFile, EOFError, ValueError),
                path.open("rb") as file,
            ):
                return dict(np.load(file))
        return None


def _here(jobs: list[Job]) -> Any:
    current, rater = None, None
    for work, span in jobs:
        if rater is None or work is not current:
            current, rater = work, Rater(work.portable)
        yield (work, span), rater(span)


def runner(client: Any) -> Runner:
    """What the library's `client` arguments take: nothing, a Dask `Client`, or a `Runner`."""
    return client if isinstance(client, Runner) else Runner(client)
