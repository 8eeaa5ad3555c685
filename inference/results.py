"""The `DataTree` that batched inference returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from idealobs.models.space import FIELD, QUANTITY
from idealobs.models.task import Task

CHAINS = 4
EXPECTATION_DRAWS = 500
DRAWS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Posterior:
    """What to return of pr(x | y, hypothesis), besides the evidence ratio.

    `draws` is the number kept for each of four chains. `expect` names functions of
    x (..., quantity) whose posterior means are wanted; without `draws`, no draws are kept.
    """

    draws: int = 0
    expect: Mapping[str, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    hypothesis: int = 0
    seed: int = 0


def evidence_columns(h0: np.ndarray, h1: np.ndarray, **others: np.ndarray) -> dict[str, np.ndarray]:
    """From the two log evidences. A case that neither class can produce has a log ratio of 0."""
    possible = (h0 > -np.inf) | (h1 > -np.inf)
    log_ratio = np.subtract(h1, h0, out=np.zeros(len(h0)), where=possible)
    return {"log_ratio": log_ratio, **others, "log_density": np.logaddexp(h0, h1) - np.log(2)}


def batch_tree(
    evidence: Mapping[str, np.ndarray],
    task: Task,
    wanted: Posterior | None,
    draw: Callable[[range, int], np.ndarray],
    chances: np.ndarray | None = None,
) -> xr.DataTree:
    """`draw(cases, n)` gives x of shape (chain, n, case, ...), and `chances` is the posterior of
    the signal under H1, over the task's `signal_support`."""
    cases = range(len(evidence["log_ratio"]))
    coords = {"case": cases}
    groups = {"evidence": xr.Dataset({k: ("case", v) for k, v in evidence.items()}, coords)}
    if chances is not None:
        groups["signal"] = xr.Dataset({"chance": (("case", "candidate"), chances)}, coords)
    if wanted is None:
        return xr.DataTree.from_dict(groups)

    space = task.h0.space
    labels = (
        dict(zip(FIELD, map(range, space.field_of_view), strict=True))
        if space.field_of_view
        else {QUANTITY: list(space.variables)}
    )
    count, kept, means = wanted.draws or EXPECTATION_DRAWS, [], []
    step = max(1, DRAWS_AT_ONCE // (CHAINS * count * int(np.prod(space.field_of_view or 1))))
    for start in cases[::step]:
        x = draw(cases[start : start + step], count)
        if wanted.draws:
            kept.append(x)
        if wanted.expect:
            means.append(_expectations({name: f(x) for name, f in wanted.expect.items()}))
    if kept:
        groups["posterior"] = xr.Dataset(
            {"x": (("chain", "draw", "case", *labels), np.concatenate(kept, 2))},
            {"chain": range(CHAINS), "draw": range(count), **labels, **coords},
        )
    if means:
        groups["expectations"] = xr.concat(means, "case").assign_coords(coords)
    return xr.DataTree.from_dict(groups)


def independence_chains(log_weights: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Which proposal each Metropolis chain (chain, step) holds, given exponential `slack`."""
    chains, held = np.arange(len(slack)), np.zeros(slack.shape, int)
    held[:, 0] = (log_weights + slack)[:, :8].argmax(1)  # so that none starts on a stray draw
    for step in range(1, slack.shape[1]):
        accept = log_weights[:, step] + slack[:, step] > log_weights[chains, held[:, step - 1]]
        held[:, step] = np.where(accept, step, held[:, step - 1])
    return held


def _expectations(values: dict[str, np.ndarray]) -> xr.Dataset:
    from arviz_stats import mcse

    draws = xr.Dataset({name: (("chain", "draw", "case"), v) for name, v in values.items()})
    errors = mcse(draws).rename({name: f"{name}_error" for name in values})
    return xr.merge([draws.mean(("chain", "draw")), errors])
