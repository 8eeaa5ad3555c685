"""The log likelihood ratio as an average over posterior draws under H0, from any sampler.

That holds only where H0 can produce everything that H1 can, and the average can have a heavy tail.
Each result therefore carries `pareto_k`: above 0.7 the estimate and its error are both unreliable.
"""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from jax.tree_util import Partial
from scipy.special import logsumexp

from idealobs.inference._jax.batches import map_batches
from idealobs.inference._jax.compile import log_density
from idealobs.inference.engine import HYPOTHESIS
from idealobs.inference.fields.density import field_log_ratios
from idealobs.inference.mixture.density import has_density
from idealobs.models._core.random_streams import case_stream, sampler
from idealobs.models.task import LOG_RATIO, Task
from idealobs.observers.ideal.intrinsic import intrinsic_log_lr
from idealobs.observers.scores import scores

PAIRS_AT_ONCE = 32_768
MIN_DRAWS = 100


def extrinsic_log_lr(
    task: Task, idata: xr.DataTree, signal_draws: int | None = None, seed: int = 0, name: str = "x"
) -> xr.Dataset:
    """The log of a ratio's mean over draws of pr(x | y, H0): Xu and Noo's equation 10.

    The ratio is p₁(x) / p₀(x) for a few quantities with densities. Otherwise it is each draw's
    `log_ratio`, that of y if the draw's background were known, and failing that the ratio of two
    Gaussian fields' densities. The error allows for the chains' autocorrelation, but not for a
    sampler that is only approximate.

    Parameters
    ----------
    task
        The task that the draws were made for.
    idata
        Draws under H0, from any engine or from a PyMC sampler on `task.model`. They may have a
        dimension `case`.
    signal_draws
        With a number, p₁(x) / p₀(x) is itself estimated from so many random signals (equation 19).
    seed
        The seed of those signals.
    name
        The object's name in the draws.
    """
    if task.agents:
        raise ValueError(f"no H0 object has {task.agents[0]}, so this average fails; use `ideal`")
    posterior = _under_h0(idata, name)
    densities = all(map(has_density, task.populations))
    known = LOG_RATIO in posterior and not (densities and name in posterior)
    if not (known or name in posterior):
        raise ValueError(f"the draws have no object {name!r}, only {list(posterior.data_vars)}")
    draws = posterior[LOG_RATIO if known else name]
    batched = "case" in draws.dims
    x = (draws if batched else draws.expand_dims("case")).transpose("case", "chain", "draw", ...)
    shape, rows = x.shape[:3], x.values.reshape(-1, *x.shape[3:])
    if shape[1] * shape[2] < MIN_DRAWS:
        raise ValueError(f"an error estimate needs at least {MIN_DRAWS} posterior draws")

    ratios: np.ndarray | None
    signals = None
    if known:
        ratios = rows
    elif densities and signal_draws is not None:
        by_case = rows.reshape(shape[0], -1, rows.shape[-1])
        ratios, signals = shifted_ratios(task, by_case, signal_draws, seed)
    elif densities:
        ratios = intrinsic_log_lr(task, rows)["log_lr"].values
    elif (ratios := field_log_ratios(task, rows)) is None:
        raise ValueError(
            "this task has no ratio to average: its objects have no densities, and the draws have "
            f"no `{LOG_RATIO}`, which needs a known signal or a list of spots; use `ideal`"
        )
    result = mean_ratio(ratios.reshape(shape), correlated=True)
    if signals is not None:
        over_signals = mean_ratio(signals[:, None])
        result["error"] = np.hypot(result["error"], over_signals["error"])
        result["pareto_k"] = np.fmax(result["pareto_k"], over_signals["pareto_k"])
    return result if batched else result.isel(case=0, drop=True)


def _under_h0(idata: xr.DataTree, name: str) -> xr.Dataset:
    if "posterior" not in idata:
        raise ValueError("there are no posterior draws; ask for them with `Posterior(draws=...)`")
    posterior = idata["posterior"].to_dataset()
    stated = posterior.attrs.get(HYPOTHESIS)
    if "constant_data" in idata:
        stated = idata["constant_data"].get(HYPOTHESIS)
    if stated or f"{name}_background" in posterior:
        raise ValueError("these draws are from the H1 model; the average is over pr(x | y, H0)")
    return posterior


def shifted_ratios(task: Task, x: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, ...]:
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


def mean_ratio(log_ratios: np.ndarray, correlated: bool = False) -> xr.Dataset:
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
