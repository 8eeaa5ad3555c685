"""Xu and Noo's Monte Carlo estimators: equations 10, 18 and 19, and Algorithm 1.

They average p₁(x) / p₀(x), or p₀(x − u) / p₀(x), over draws. That holds only where H0 can produce
everything that H1 can, and the average can have a heavy tail. Each result therefore carries
`pareto_k`: above 0.7 the estimate and its error are both unreliable.
"""

import warnings
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from jax.tree_util import Partial
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from idealobs.inference._jax.batches import map_batches
from idealobs.inference._jax.compile import log_density
from idealobs.inference.laplace_approx import laplace
from idealobs.inference.mixture.density import has_density
from idealobs.inference.results import CHAINS
from idealobs.models._core.checks import checked_rows
from idealobs.models._core.random_streams import case_stream, sampler
from idealobs.models.systems.base import System
from idealobs.models.task import LOG_RATIO, MEASURED, Task
from idealobs.observers.ideal.intrinsic import intrinsic_log_lr, refuse_impossible
from idealobs.observers.scores import scores

CASES_AT_ONCE = 2048
PAIRS_AT_ONCE = 32_768
MIN_DRAWS = 100


def sampled_intrinsic_log_lr(
    task: Task, x: ArrayLike, signal_draws: int = 1000, seed: int = 0
) -> xr.Dataset:
    """Equation 18: the mean of p₀(x − u) / p₀(x) over signals u."""
    x = checked_rows(x, task.variables)

    def score(x: np.ndarray) -> xr.Dataset:
        return _average(_shifted_ratios(task, x[:, None], signal_draws, seed)[1][:, None])

    result = _in_parts(score, x)
    refuse_impossible(task, x, np.isnan(result["log_lr"].values))
    return result


def extrinsic_log_lr(
    task: Task, idata: xr.DataTree, signal_draws: int | None = None, seed: int = 0, name: str = "x"
) -> xr.Dataset:
    """The mean of the intrinsic ratio over draws of pr(x | y, H0), from any sampler (equation 10).

    With `signal_draws`, the intrinsic ratio is itself estimated by equation 18 (equation 19). The
    error allows for the chains' autocorrelation, but not for a sampler that is only approximate.
    """
    if task.agents:
        raise ValueError(f"no H0 object has {task.agents[0]}, so this average fails; use `ideal`")
    if f"{name}_background" in idata["posterior"]:
        raise ValueError("these draws are from the H1 model; the average is over pr(x | y, H0)")
    # A lumpy background has no density ratio, but its model has each draw's own (equation 4).
    draws = idata["posterior"][name if has_density(task.h1) else LOG_RATIO]
    batched = "case" in draws.dims
    x = (
        (draws if batched else draws.expand_dims("case"))
        .transpose("case", "chain", "draw", ...)
        .values
    )
    cases, chains, length = x.shape[:3]
    if chains * length < MIN_DRAWS:
        raise ValueError(f"an error estimate needs at least {MIN_DRAWS} posterior draws")
    if x.ndim == 3:
        result = _average(x, correlated=True)
    elif signal_draws is None:
        ratios = intrinsic_log_lr(task, x.reshape(-1, x.shape[-1]))["log_lr"].values
        result = _average(ratios.reshape(cases, chains, length), correlated=True)
    else:
        by_draw, by_signal = _shifted_ratios(
            task, x.reshape(cases, chains * length, -1), signal_draws, seed
        )
        result = _average(by_draw.reshape(cases, chains, length), correlated=True)
        signals = _average(by_signal[:, None])
        result["error"] = np.hypot(result["error"], signals["error"])
        result["pareto_k"] = np.fmax(result["pareto_k"], signals["pareto_k"])
    return result if batched else result.isel(case=0, drop=True)


def algorithm_1(
    task: Task,
    system: System,
    y: ArrayLike,
    draws: int = 200,
    signal_draws: int = 100,
    seed: int = 0,
) -> xr.Dataset:
    """The published estimator: one Laplace fit to the H0 posterior, then equation 19.

    One normal does not describe the posterior under a mixture prior, and `error` leaves that out.
    """
    y = task.bind(system).checked(y)
    model = task.model(system, y[0])

    def score(y: np.ndarray) -> xr.Dataset:
        idata = laplace(model, {MEASURED: y}, -(-draws // CHAINS), seed)
        if not idata["fit"]["converged"].all():
            raise ValueError("Algorithm 1 found no posterior mode for some cases; use `ideal`")
        return extrinsic_log_lr(task, idata, signal_draws if task.signal else None, seed)

    return _in_parts(score, y)


def _in_parts(score: Callable[[np.ndarray], xr.Dataset], data: np.ndarray) -> xr.Dataset:
    parts = [score(data[i : i + CASES_AT_ONCE]) for i in range(0, len(data), CASES_AT_ONCE)]
    return xr.concat(parts, "case").assign_coords(case=np.arange(len(data)))


def _shifted_ratios(task: Task, x: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, ...]:
    """For x (case, draw, quantity), the log of p₀(x − u) / p₀(x) averaged over u, and over x."""
    if (signal := task.signal) is None:
        raise ValueError("equations 18 and 19 need a task that adds a signal to a background")
    if count < MIN_DRAWS:
        raise ValueError(f"an error estimate needs at least {MIN_DRAWS} signal draws")
    draw = sampler(lambda dims: signal.add(task.variables, dims=dims), count)
    u = np.array([draw(case_stream(seed, "signal", case)) for case in x])
    size = max(1, PAIRS_AT_ONCE // (x.shape[1] * count))
    return map_batches(partial(_ratio_means, log_density(task.h0)), x, u, size=size)


@jax.jit
def _ratio_means(log_p0: Partial, x: Array, u: Array) -> tuple[Array, Array]:
    density = jnp.vectorize(log_p0, signature="(q)->()")
    ratios = density(x[:, :, None] - u[:, None]) - density(x)[:, :, None]
    return jax.nn.logmeanexp(ratios, 2), jax.nn.logmeanexp(ratios, 1)


def _average(log_ratios: np.ndarray, correlated: bool = False) -> xr.Dataset:
    """The log of the mean ratio over (case, chain, draw), with its error and tail shape."""
    from arviz_stats.base import array_stats

    count = log_ratios[0].size
    log_mean = logsumexp(log_ratios, axis=(1, 2)) - np.log(count)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        ratios = np.exp(log_ratios - log_mean[:, None, None])
        spread = ratios.std((1, 2), ddof=1)
        varied = spread > 1e-9  # ArviZ refuses a constant, which has no error and no tail
        ess, pareto_k = np.full(len(ratios), float(count)), np.full(len(ratios), np.nan)
        if varied.any():
            pareto_k[varied] = array_stats.pareto_khat(ratios[varied], r_eff=1, tail="right")
            if correlated:
                ess[varied] = np.minimum(array_stats.ess(ratios[varied], method="mean"), count)
    error = np.where(np.isfinite(log_mean), spread / np.sqrt(ess), np.inf)
    return scores(log_mean, error, pareto_k=pareto_k)
