"""What every observer returns: a log likelihood ratio for each case, with its error."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike


def scores(log_lr: ArrayLike, error: ArrayLike, **diagnostics: ArrayLike) -> xr.Dataset:
    columns = {"log_lr": log_lr, "error": error, **diagnostics}
    data = {name: ("case", np.asarray(values)) for name, values in columns.items()}
    return xr.Dataset(data, {"case": np.arange(np.size(log_lr))})


def as_scores(ratings: ArrayLike | xr.Dataset, cases: int) -> xr.Dataset:
    """Whatever a scorer gave, checked. The error of a plain array is not known."""
    if not isinstance(ratings, xr.Dataset):
        if (values := np.asarray(ratings, float)).shape != (cases,):
            raise ValueError(
                f"an observer must rate each of {cases} cases once, not {values.shape}"
            )
        if np.isnan(values).any():
            raise ValueError(f"the observer's rating of case {np.isnan(values).argmax()} is NaN")
        return scores(values, np.full(cases, np.nan))
    return ratings


def with_chances(result: xr.Dataset, chances: ArrayLike) -> xr.Dataset:
    """Adds each case's chances under H1 of the values in the task's `signal_support`."""
    return result.assign(chance=(("case", "candidate"), np.asarray(chances, float)))


def labelled(ratings: ArrayLike | xr.Dataset, truth: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Checked ratings, from an array or an observer's result, and where the truth is H1."""
    values = np.asarray(ratings["log_lr"] if isinstance(ratings, xr.Dataset) else ratings, float)
    truth = np.asarray(truth)
    if values.ndim != 1 or values.shape != truth.shape:
        raise ValueError(f"need one rating for each truth, not {values.shape} and {truth.shape}")
    if np.isnan(values).any():
        raise ValueError(f"the rating of case {np.isnan(values).argmax()} is NaN")
    present = truth == 1
    if not (present | (truth == 0)).all():
        raise ValueError("the truth must be 0 or 1")
    if min(present.sum(), (~present).sum()) < 2:
        raise ValueError("each class needs at least two cases")
    return values, present


def evidence_scores(tree: xr.DataTree) -> xr.Dataset:
    """From batched inference. A chain's history of the first case comes along, on `point`."""
    result = scores(tree["evidence"]["log_ratio"], tree["evidence"]["error"])
    if "log_density" in tree["evidence"]:
        result["log_density"] = "case", tree["evidence"]["log_density"].values
    if "signal" in tree.children:
        result = with_chances(result, tree["signal"]["chance"])
    return result.merge(tree["history"].to_dataset()) if "history" in tree.children else result
