"""One hypothesis's evidence, Σ_c π_c E_u[Z_c(u)], as a term for each case and component.

Z_c(u) can be needle-sharp in the signal's amplitude u, but its logarithm is nearly quadratic. So
each term has a window of u that holds its mass. log Z_c is computed at a few Chebyshev points of
the window, and the interpolant is integrated on a fine rule.
"""

from functools import cache, partial

import numpy as np
from jax.tree_util import Partial
from numpy.polynomial import chebyshev
from scipy.special import logsumexp, softmax

from idealobs.inference.amplitude import legendre, window
from idealobs.inference.batches import map_batches
from idealobs.inference.nested import component_evidence, hermite
from idealobs.models.components import Components

FINE_NODES = 40
LEAST_DROP, AIMED_DROP, MOST_DROP = 11.0, 18.0, 40.0  # at a window's edges, in log units
MAX_MOVES = 12


@cache
def _chebyshev(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points on [−1, 1], and the matrix that turns values there into coefficients."""
    points = chebyshev.chebpts2(count) if count > 1 else np.zeros(1)
    return points, np.linalg.inv(chebyshev.chebvander(points, count - 1)).T


def interpolate(values: np.ndarray, at: np.ndarray) -> np.ndarray:
    """From `values` (..., Chebyshev point) to the places `at` (..., place) in [−1, 1]."""
    coefficients = values @ _chebyshev(values.shape[-1])[1]
    return chebyshev.chebval(at, np.moveaxis(coefficients, -1, 0)[..., None], tensor=False)


class Terms:
    """`log_z` and `error` hold the terms case by case. They start as Laplace approximations."""

    def __init__(
        self, log_likelihood: Partial, parts: Components, y: np.ndarray, start: np.ndarray
    ) -> None:
        self.order = parts.bounded_first
        self.parts = parts.reordered(self.order)
        self.kernel = partial(component_evidence, log_likelihood, tuple(self.order.tolist()))
        self.y, self.shape = y, (len(y), len(parts.means))
        self.precisions = np.linalg.inv(self.parts.covariances)
        self.case, self.component = (index.ravel() for index in np.indices(self.shape))
        self.law = parts.amplitude
        self.windows = np.tile(self.law.typical if self.law else (-1.0, 1.0), (len(self.case), 1))
        self.modes = np.repeat(start[self.case][:, self.order, None], 3 if self.law else 1, -1)
        self.laplace = np.empty((len(self.case), self.modes.shape[-1]))
        lost = self._locate()
        self.log_z = logsumexp(self.mass(slice(None), self.laplace)[1], -1)
        self.error = np.where(lost | np.isnan(self.log_z), np.inf, 1.0)  # 1: not yet known

    def log_evidence(self) -> np.ndarray:
        return logsumexp(self._found(), -1)

    def error_shares(self) -> np.ndarray:
        """(case, component): what each term adds to the error of the log evidence."""
        error = self.error.reshape(self.shape)
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(error), softmax(self._found(), -1) * error, np.inf)

    def refine(self, chosen: np.ndarray, amplitudes: int, nodes: int) -> None:
        """Compute the `chosen` terms again by a higher rule. The change is their error."""
        rows = np.flatnonzero(chosen.ravel() & np.isfinite(self.error))
        if len(rows) == 0:
            return
        places = _chebyshev(amplitudes if self.law else 1)[0]
        log_z = logsumexp(self.mass(rows, self.evaluate(rows, places, nodes)[0])[1], -1)
        rows, log_z = rows[np.isfinite(log_z)], log_z[np.isfinite(log_z)]
        self.error[rows], self.log_z[rows] = abs(log_z - self.log_z[rows]), log_z

    def evaluate(
        self, rows: np.ndarray, places: np.ndarray, nodes: int, jitter: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """log π_c Z_c(u) (row, place) at `places` in each window, and x (row, place, variable)."""
        u = self._amplitude(rows, places)
        start = interpolate(self.modes[rows], places[..., None, :]).mT.reshape(u.size, -1)
        case, component = (np.repeat(a[rows], u.shape[1]) for a in (self.case, self.component))
        shift = u.reshape(-1, 1) * self.parts.direction
        log_z, x = map_batches(
            partial(self.kernel, hermite(nodes)),
            self.y[case],
            self.parts.means[component] + shift,
            self.precisions[component],
            self.parts.lower + shift[:, 0],
            start,
            np.broadcast_to(jitter, start.shape),
        )
        return (log_z + self.parts.log_peaks[component]).reshape(u.shape), x.reshape(*u.shape, -1)

    def mass(self, rows: np.ndarray | slice, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fine rule's places in each window, and the log mass that `values` imply at each."""
        if self.law is None:
            return np.zeros_like(values), values
        low, high = self.windows[rows, :1], self.windows[rows, 1:]
        u, weights = self.law.rule(low, high, *legendre(FINE_NODES))
        places = (2 * u - low - high) / (high - low)
        return places, interpolate(values, places) - self.law.precision * u**2 / 2 + np.log(weights)

    def _found(self) -> np.ndarray:
        return np.where(np.isnan(self.log_z), -np.inf, self.log_z).reshape(self.shape)

    def _amplitude(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        low, high = self.windows[rows, :1], self.windows[rows, 1:]
        return (low + high + (high - low) * places) / 2

    def _locate(self) -> np.ndarray:
        """Move each window until a parabola through three Laplace fits confirms it."""
        rows, places = np.arange(len(self.case)), _chebyshev(self.laplace.shape[1])[0]
        for move in range(MAX_MOVES + 1):
            self.laplace[rows], x = self.evaluate(rows, places, 1)
            self.modes[rows] = np.where(np.isfinite(x.mT), x.mT, self.modes[rows])
            if self.law is None:
                return np.zeros(len(rows), bool)
            u = self._amplitude(rows, places)
            left, middle, right = (self.laplace[rows] - self.law.precision * u**2 / 2).T
            limits = [(edge - u[:, 1]) / (u[:, 2] - u[:, 1]) for edge in self.law.support]
            inner, aimed, outer = (
                np.column_stack(
                    window((right - left) / 2, 2 * middle - left - right, limits, drop)[1:]
                )
                for drop in (LEAST_DROP, AIMED_DROP, MOST_DROP)
            )
            wrong = ((inner * [-1, 1] > 1 + 1e-6) | (outer * [-1, 1] < 1 - 1e-6)).any(1)
            rows, aimed = rows[wrong], aimed[wrong]
            if len(rows) == 0 or move == MAX_MOVES:
                break
            moved = (aimed.sum(1, keepdims=True) + np.diff(aimed) * places) / 2
            self.modes[rows] = interpolate(self.modes[rows], np.clip(moved, -3, 3)[:, None])
            self.windows[rows] = np.clip(self._amplitude(rows, aimed), *self.law.support)
        return np.isin(np.arange(len(self.case)), rows)
