"""How far the AUCs move when a population is fitted again, to resampled patients."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import xarray as xr

from idealobs.models.task import Task
from idealobs.observers.statistics.ratio_roc import expected_auc
from idealobs.studies.chunks import Work, fit_stands_in
from idealobs.studies.runner import Runner
from idealobs.studies.study import Study

CASES = 5000
EXACT = ("intrinsic", "ideal")


class Watched(NamedTuple):
    """Some of a study's results, and the study's place in a sweep."""

    study: Study
    rows: list[int]
    at: str = ""


def exact_rows(study: Study) -> list[int]:
    return [row for row, (_, observer) in enumerate(study.pairs) if observer in EXACT]


def refit_aucs(watched: Sequence[Watched], on: Runner) -> xr.Dataset | None:
    """`auc` along (refit, refit_result). Refit 0 is the study's own fit."""
    watched = [part for part in watched if part.rows and fit_stands_in(part.study.task)]
    if not (count := min((part.study.task.refit_count for part in watched), default=0)):
        return None
    fits, works = cache(lambda task: _fits(task, count)), []
    for study, rows, _ in watched:
        fixed = study.changed(systems=study.imaging, dose=None, cases=CASES, readers=1)
        fixed = fixed.in_passing()
        pairs = tuple(study.pairs[row] for row in rows)
        works += [Work(fixed.changed(task=task), pairs, "refit") for task in fits(study.task)]
    found = {
        number: [expected_auc(log_lr[0]) for log_lr in ratings["log_lr"].values]
        for number, ratings in on.rate_all(works)
    }
    aucs = [
        np.concatenate([found[number] for number in range(refit, len(works), count + 1)])
        for refit in range(count + 1)
    ]
    places, at = zip(*((row, part.at) for part in watched for row in part.rows), strict=True)
    return xr.Dataset(
        {"auc": (("refit", "refit_result"), aucs), "at": ("refit_result", list(at))},
        {"refit_result": list(places)},
    )


def _fits(task: Task, count: int) -> list[Task]:
    return [task, *map(task.refitted, range(count))]
