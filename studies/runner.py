"""Runs a study in chunks. A chunk depends on the study and its range of cases, and nothing else."""

import json
from collections.abc import Callable
from importlib.metadata import version
from itertools import product
from math import prod

import numpy as np
import xarray as xr

from idealobs.models.simulation import Simulator
from idealobs.studies.study import Study

FORMAT_VERSION = 1
CHUNK_CASES = 16_384
CHUNK_VALUES = 2**21  # of one system's measurements


def chunk_size(case_shape: tuple[int, ...]) -> int:
    return max(1, min(CHUNK_CASES, CHUNK_VALUES // prod(case_shape)))


def run_study(study: Study, progress: Callable[[float], object] = lambda done: None) -> xr.DataTree:
    """Every observer's `log_lr` and `error` along (result, reader, case), and the `truth`.

    A result is one system and observer: `results.to_dataset().sel(system="80+120")`. A reader is
    one repeat of a random method. `progress` is told what fraction of the work is done.
    """
    study.check_methods()
    setups = {name: study.setup(name) for name in ("", *study.systems)}
    raters = [study.prepared(observer, setups[name], name) for name, observer in study.pairs]
    progress(0)
    systems = [setups[name].system for name in study.systems]
    simulator = Simulator(study.task, systems, study.seed)
    chunk = min((chunk_size(system.shape) for system in systems), default=CHUNK_CASES)
    log_lr, error = np.empty((2, len(raters), study.readers, 2, study.cases))
    firsts: dict[int, xr.Dataset] = {}
    done = 0
    for truth, start in product((0, 1), range(0, study.cases, chunk)):
        cases = slice(start, min(start + chunk, study.cases))
        batch = simulator.draw(truth, cases.start, cases.stop)
        data = {"": batch.x, **dict(zip(study.systems, batch.y, strict=True))}
        for row, (rate, (name, _)) in enumerate(zip(raters, study.pairs, strict=True)):
            for reader in range(study.readers):
                if reader == 0 or firsts[row].attrs["random"]:
                    scores = rate(data[name], batch.background, reader)
                    firsts.setdefault(row, scores.drop_dims("case"))
                log_lr[row, reader, truth, cases] = scores["log_lr"]
                error[row, reader, truth, cases] = scores["error"]
                done += len(batch.x)
                progress(done / log_lr.size)
    return _results(study, log_lr, error, list(firsts.values()))


def _results(
    study: Study, log_lr: np.ndarray, error: np.ndarray, firsts: list[xr.Dataset]
) -> xr.DataTree:
    """`firsts` has each result's attributes, and a chain's history of the first case."""
    dims, shape = ("result", "reader", "case"), (*log_lr.shape[:2], -1)
    results = xr.Dataset(
        {
            "log_lr": (dims, log_lr.reshape(shape)),
            "error": (dims, error.reshape(shape)),
            "truth": ("case", np.repeat(np.array([0, 1], np.int8), study.cases)),
            **{
                key: ("result", [first.attrs[key] for first in firsts])
                for key in ("sees", "method", "tolerance")
            },
        },
        {
            "system": ("result", [system for system, _ in study.pairs]),
            "observer": ("result", [observer for _, observer in study.pairs]),
        },
        {
            "format_version": FORMAT_VERSION,
            "idealobs_version": version("idealobs"),
            "name": study.name,
            "fingerprint": study.fingerprint,
            "study": json.dumps(study.statement()),
            "resolved_study": json.dumps(study.statement(resolved=True)),
        },
    )
    groups = {"/": results, "population": study.task.h0.source()}
    if chains := [
        first.drop_attrs().expand_dims(chain_result=[row])
        for row, first in enumerate(firsts)
        if first
    ]:
        groups["history"] = xr.concat(chains, "chain_result")
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group})
