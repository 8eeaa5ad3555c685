"""How far the AUCs move when a population is fitted again, to resampled patients."""

import numpy as np
import xarray as xr

from idealobs.observers.auc import expected_auc
from idealobs.studies.runner import Progress, part_of, rate_cases
from idealobs.studies.study import Study

CASES = 5000
EXACT = ("intrinsic", "ideal")


def refit_aucs(study: Study, progress: Progress) -> xr.Dataset | None:
    """`auc` along (refit, refit_result), for the exact observers. Refit 0 is the study's own
    fit."""
    rows = [row for row, (_, observer) in enumerate(study.pairs) if observer in EXACT]
    if not (rows and (count := study.task.refit_count)):
        return None
    fixed = study.changed(systems=study.imaging, dose=None, cases=CASES, readers=1)
    aucs = []
    for number in range(count + 1):
        task = study.task.refitted(number - 1) if number else study.task
        step = part_of(progress, number / (count + 1), (number + 1) / (count + 1))
        ratings = rate_cases(
            fixed.changed(task=task), [study.pairs[k] for k in rows], step, "refit"
        )
        aucs.append([expected_auc(log_lr[0]) for log_lr in ratings["log_lr"].values])
    return xr.Dataset({"auc": (("refit", "refit_result"), np.array(aucs))}, {"refit_result": rows})
