"""Runs that stop at a standard error, in place of a number of cases."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr
from scipy.special import ndtri

from idealobs.studies.areas import Area
from idealobs.studies.runner import Runner

FIRST_CASES = 256
STEP = 128  # every size is a multiple, so that a chain's chunks are all used again
GROWTH = (1.2, 16)  # the least and the most, from one look to the next
CASES_A_GROUP = 200
MARGIN = 1.1  # on the cases that the last look says are needed


def to_precision(
    wanted: float,
    most: int,
    rate: Callable[[int, Runner], xr.Dataset],
    on: Runner,
    first: int = FIRST_CASES,
) -> xr.Dataset:
    """`rate(cases, runner)` with ever more cases, until every area's standard error is as `wanted`
    or there are `most`. Each size follows from the ratings before it, so a repeat stops at the same
    one. The attributes say what was asked, and whether it was reached."""
    with nullcontext(on.saved) if on.saved else TemporaryDirectory() as folder:
        on, cases = replace(on, saved=Path(folder or "")), min(first, most)
        while (worst := _largest_error(ratings := rate(cases, on))) > wanted and cases < most:
            if "group" in ratings and cases >= CASES_A_GROUP * len(np.unique(ratings["group"])):
                break  # the error is now that of the objects, and more cases would not lower it
            needed = cases * np.clip(MARGIN * (worst / wanted) ** 2, *GROWTH)
            cases = min(STEP * int(np.ceil(needed / STEP)), most)
    return ratings.assign_attrs(asked_auc_se=wanted, reached_auc_se=worst)


def _largest_error(ratings: xr.Dataset) -> float:
    """An area of 1 has no spread, so the interval's width counts too."""
    errors = []
    for index in np.ndindex(ratings["log_lr"].shape[:-2]):
        if np.isnan(ratings["log_lr"].values[index]).all() or _is_certain(ratings, index):
            continue
        for area in filter(None, (Area.of(ratings, index), Area.joint(ratings, index))):
            low, high = area.reported.auc_interval(area.pairs)
            errors.append(area.reported.se or (high - low) / (2 * ndtri(0.975)))
    return float(max(errors, default=0))


def _is_certain(ratings: xr.Dataset, index: tuple[int, ...]) -> bool:
    """As when only the signal contains an agent, and the observer sees the object."""
    return bool(np.isinf(ratings["log_lr"].values[index]).all())
