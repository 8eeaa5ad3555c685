"""How far the AUCs move when a population is fitted again, to resampled patients."""

import numpy as np
import xarray as xr

from idealobs.observers.auc import expected_auc
from idealobs.studies.chunks import Work
from idealobs.studies.runner import Runner
from idealobs.studies.study import Study

CASES = 5000
EXACT = ("intrinsic", "ideal")


def refit_aucs(study: Study, on: Runner) -> xr.Dataset | None:
    """`auc` along (refit, refit_result), for the exact observers. Refit 0 is the study's own
    fit."""
    rows = [row for row, (_, observer) in enumerate(study.pairs) if observer in EXACT]
    if not (rows and (count := study.task.refit_count)):
        return None
    fixed = study.changed(systems=study.imaging, dose=None, cases=CASES, readers=1)
    tasks, pairs = (
        [study.task, *map(study.task.refitted, range(count))],
        tuple(study.pairs[k] for k in rows),
    )
    aucs = np.empty((len(tasks), len(rows)))
    for number, ratings in on.rate_all(
        [Work(fixed.changed(task=task), pairs, "refit") for task in tasks]
    ):
        aucs[number] = [expected_auc(log_lr[0]) for log_lr in ratings["log_lr"].values]
    return xr.Dataset({"auc": (("refit", "refit_result"), aucs)}, {"refit_result": rows})
