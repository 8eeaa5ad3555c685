"""Runs a study in chunks. A chunk depends on the study and its range of cases, and nothing else."""

import json
from collections.abc import Callable
from importlib.metadata import version

import numpy as np
import xarray as xr

from idealobs.models.simulation import BLOCK, Simulator
from idealobs.observers.catalogue import observe
from idealobs.studies.study import Study

FORMAT_VERSION = 1
CHUNK = 16 * BLOCK


def run_study(study: Study, progress: Callable[[int], object] = lambda cases: None) -> xr.DataTree:
    """Every observer's `log_lr` and `error` along (result, case), and the `truth`.

    A result is one system and observer: `results.to_dataset().sel(system="80+120")`. `progress` is
    told how many more cases have been scored by all observers.
    """
    study.check_methods()
    progress(0)
    systems = {name: system.on(study.task.variables) for name, system in study.systems.items()}
    simulator = Simulator(study.task, list(systems.values()), study.seed)
    log_lr, error = np.empty((2, len(study.pairs), 2, study.cases))
    methods = {}
    for truth in 0, 1:
        for start in range(0, study.cases, CHUNK):
            stop = min(start + CHUNK, study.cases)
            x, y = simulator.draw(truth, start, stop)
            data = {"": x, **dict(zip(systems, y, strict=True))}
            for row, (name, observer) in enumerate(study.pairs):
                scores = observe(
                    observer, study.task, systems.get(name), data[name], study.tolerance, study.seed
                )
                log_lr[row, truth, start:stop] = scores["log_lr"]
                error[row, truth, start:stop] = scores["error"]
                methods[row] = scores.attrs
            progress(stop - start)

    results = xr.Dataset(
        {
            "log_lr": (("result", "case"), log_lr.reshape(len(log_lr), -1)),
            "error": (("result", "case"), error.reshape(len(error), -1)),
            "truth": ("case", np.repeat(np.array([0, 1], np.int8), study.cases)),
            "method": ("result", [attrs["method"] for attrs in methods.values()]),
            "tolerance": ("result", [attrs["tolerance"] for attrs in methods.values()]),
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
    source = study.task.h0.source()
    return xr.DataTree.from_dict({"/": results} | ({"population": source} if source else {}))
