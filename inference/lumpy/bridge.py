"""The log likelihood ratio from a chain's log ratios, with its Monte Carlo error.

The chain samples p(θ) · max(p(y | θ, H0), p(y | θ, H1) · exp(−balance)). Then

    Λ = exp(balance) · mean(w₁) / mean(w₀),    w₀ = min(1, exp(−x)),  w₁ = min(1, exp(x)),

where x is a draw's log ratio less the balance. Neither weight exceeds 1, so neither has a tail.
With a balance of +∞ the draws are from H0, and this is the plain mean of the ratio.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from idealobs.inference.engine import evidence_tree
from idealobs.models._core.checks import BadValue
from idealobs.models._core.threads import in_threads

BATCHES = 40
SHOWN_DRAWS = 1000


class Trace(NamedTuple):
    """`correction` is each draw's log importance weight, if the chain sampled another density."""

    log_ratio: np.ndarray
    balance: float = np.inf
    correction: np.ndarray | None = None

    def extended(self, more: "Trace") -> "Trace":
        """Less its first tenth, in which the chain may still have been settling."""

        def join(old: Any, new: Any) -> Any:
            return None if old is None else np.concatenate([old[len(old) // 10 :], new])

        log_ratio = join(self.log_ratio, more.log_ratio)
        return Trace(log_ratio, self.balance, join(self.correction, more.correction))

    def _log_weights(self) -> tuple[float, np.ndarray]:
        balance = self.log_ratio.max() if np.isinf(self.balance) else self.balance
        log_weights = np.minimum([balance - self.log_ratio, self.log_ratio - balance], 0)
        return balance, log_weights if self.correction is None else log_weights + self.correction

    def estimate(self) -> tuple[float, float]:
        """The log LR and its standard error."""
        if np.isinf(self.balance):
            weights = self.log_ratio - (top := self.log_ratio.max())
            mean = np.exp(weights, out=weights).mean()
            return top + np.log(mean), batch_error(weights) / mean
        balance, log_weights = self._log_weights()
        tops = log_weights.max(1)
        weights = np.exp(log_weights - tops[:, None])
        means = weights.mean(1)
        h0, h1 = tops + np.log(means)
        return balance + h1 - h0, batch_error(weights[1] / means[1] - weights[0] / means[0])

    def history(self) -> xr.Dataset:
        """Evenly spaced draws' `log_ratio`, and the `running` estimate of the log LR at each."""
        balance, log_weights = self._log_weights()
        h0, h1 = np.logaddexp.accumulate(log_weights, 1)
        draws = np.linspace(0, len(h0) - 1, SHOWN_DRAWS).astype(int)
        columns = {
            "draws": draws + 1,
            "log_ratio": self.log_ratio[draws],
            "running": (balance + h1 - h0)[draws],
        }
        return xr.Dataset({name: ("point", values) for name, values in columns.items()})


def batch_error(series: np.ndarray) -> float:
    """The standard error of a series' mean, from batch means and their own autocorrelation."""
    batches = series[len(series) % BATCHES :].reshape(BATCHES, -1).mean(1)
    batches -= batches.mean()
    covariances = np.correlate(batches, batches, "full")[BATCHES - 1 :] / (BATCHES - 1)
    positive = np.cumprod(covariances[1:] > 0)
    return float(np.sqrt((covariances[0] + 2 * covariances[1:] @ positive) / BATCHES))


def run_chains(run: Callable[[int], tuple[Trace, float, float]], cases: int) -> xr.DataTree:
    return evidence_tree(*chain_columns(run, cases))


def chain_columns(
    run: Callable[[int], tuple[Trace, float, float]], cases: int
) -> tuple[dict[str, np.ndarray], xr.Dataset]:
    """`run(case)` gives a trace, a log LR and its error. The first case's history is kept."""

    def one(case: int) -> tuple[xr.Dataset | None, tuple[float, float, int]]:
        try:
            trace, log_lr, error = run(case)
        except ValueError as problem:
            raise BadValue((case,), str(problem)) from problem
        return trace.history() if case == 0 else None, (log_lr, error, len(trace.log_ratio))

    with threadpool_limits(1):
        histories, rows = zip(*in_threads(one, range(cases)), strict=True)
    columns = zip(("log_ratio", "error", "effort"), zip(*rows, strict=True), strict=True)
    return {name: np.array(values) for name, values in columns}, histories[0]
