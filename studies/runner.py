"""Runs a study in chunks. A chunk depends on the study and its range of cases, and nothing else."""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod

import numpy as np
import xarray as xr

from idealobs.models.simulation import Simulator
from idealobs.studies.study import Pair, Study

CHUNK_CASES = 16_384
CHUNK_VALUES = 2**21  # of one system's measurements

type Progress = Callable[[float], object]  # is told what fraction of the work is done


def silent(done: float) -> None:
    """Shows no progress."""


def part_of(progress: Progress, start: float, stop: float) -> Progress:
    return lambda done: progress(start + (stop - start) * done)


def chunk_size(case_shape: tuple[int, ...]) -> int:
    return max(1, min(CHUNK_CASES, CHUNK_VALUES // prod(case_shape)))


def rate_cases(
    study: Study, pairs: Sequence[Pair], progress: Progress = silent, purpose: str = ""
) -> xr.Dataset:
    """`log_lr` and `error` along (result, reader, case), with H0's cases first.

    Each `purpose` has cases of its own. A chain's history of the first case lies along `point`.
    """
    setups = {name: study.setup(name) for name, _ in pairs}
    raters = [study.prepared(observer, setups[name], name) for name, observer in pairs]
    progress(0)
    systems = {name: setup.system for name, setup in setups.items() if name}
    simulator = Simulator(study.task, list(systems.values()), study.seed, purpose)
    chunk = min((chunk_size(system.shape) for system in systems.values()), default=CHUNK_CASES)
    log_lr, error = np.empty((2, len(raters), study.readers, 2, study.cases))
    firsts: dict[int, xr.Dataset] = {}
    done = 0
    for truth, start in product((0, 1), range(0, study.cases, chunk)):
        cases = slice(start, min(start + chunk, study.cases))
        batch = simulator.draw(truth, cases.start, cases.stop)
        data = {"": batch.x, **dict(zip(systems, batch.y, strict=True))}
        for row, (rate, (name, _)) in enumerate(zip(raters, pairs, strict=True)):
            for reader in range(study.readers):
                if reader == 0 or firsts[row].attrs["random"]:
                    scores = rate(data[name], batch.background, reader)
                    firsts.setdefault(row, scores.drop_dims("case"))
                log_lr[row, reader, truth, cases] = scores["log_lr"]
                error[row, reader, truth, cases] = scores["error"]
                done += len(batch.x)
                progress(done / log_lr.size)

    dims, shape = ("result", "reader", "case"), (*log_lr.shape[:2], -1)
    ratings = xr.Dataset(
        {
            "log_lr": (dims, log_lr.reshape(shape)),
            "error": (dims, error.reshape(shape)),
            **{
                key: ("result", [first.attrs[key] for first in firsts.values()])
                for key in ("sees", "method", "tolerance")
            },
        },
        {
            "system": ("result", [system for system, _ in pairs]),
            "observer": ("result", [observer for _, observer in pairs]),
        },
    )
    chains = [
        one.drop_attrs().expand_dims(chain_result=[row]) for row, one in firsts.items() if one
    ]
    return ratings.merge(xr.concat(chains, "chain_result")) if chains else ratings
