"""One hypothesis's evidence, Σ_c π_c E_u[Z_c(u)], as a sum of terms that are refined at need.

A term is one case, one component and one interval of the signal's amplitude u. Z_c(u) can be
needle-sharp, but its logarithm is nearly quadratic. So log Z_c is computed at five Chebyshev points
of the interval, and the interpolant is integrated on a fine rule placed where its mass is.

A term has two errors. The one in u is the gap between that interpolant and the parabola through
three of the points, and is reduced by halving the interval. The one in x is the change from the
previous Gauss-Hermite rule, raised where it may be small by luck, and is reduced by the next rule.

Those rules stand on one mode. A term that may have another, or on which they fail, is `sliced`: its
first variable is integrated by a search for every peak, and the rules take only the second.
"""

from functools import partial

import numpy as np
from jax.tree_util import Partial
from numpy.polynomial import chebyshev
from scipy.special import softmax

from idealobs.inference._jax.batches import map_batches
from idealobs.inference.mixture.amplitude import legendre, window
from idealobs.inference.mixture.gauss_hermite import component_evidence, hermite
from idealobs.inference.mixture.slices import integrate_slices
from idealobs.models.objects.components import Components

NODES = np.array([1, 3, 5, 9, 17, 33, 65])  # on each axis of x
SLOW_LEVEL = 4
FASTEST_FALL = 5  # a change that falls by more from one rule to the next may be luck
MAX_GRID = 20_000
MAX_TERMS = 64  # for each case and component, on average
FINE_NODES = 28
DROP = 18.0
MAX_SLICED = 2  # variables: with more, the rest of a slice could fold too
UNSEEN = 1e-4  # of the evidence, which modes beyond a fold may hold without being searched for
TRUSTED_GAP = 3.0  # beyond this, the parabola no longer shows where the interpolant's mass is


class Terms:
    """`table` has a row for each term. They start as Laplace fits over the whole range of u.

    `ceiling` bounds each case's log likelihood, and `hidden` is `Folds.hidden`.
    """

    def __init__(
        self,
        log_likelihood: Partial,
        parts: Components,
        y: np.ndarray,
        start: np.ndarray,
        ceiling: np.ndarray,
        hidden: np.ndarray,
    ) -> None:
        self.order, self.ceiling, self.hidden = parts.bounded_first, ceiling, hidden
        self.parts, self.law, self.y = parts.reordered(self.order), parts.amplitude, y
        self.kernel = partial(component_evidence, log_likelihood, tuple(self.order.tolist()))
        self.precisions = np.linalg.inv(self.parts.free_covariances)
        self.places = chebyshev.chebpts2(5) if self.law else np.zeros(1)  # on [−1, 1]
        self.to_series = np.linalg.inv(chebyshev.chebvander(self.places, len(self.places) - 1)).T
        self.top_level = np.flatnonzero(NODES ** float(parts.free) <= MAX_GRID)[-1]
        fields = [
            *((name, int) for name in ("case", "component", "level")),
            *(
                (name, float)
                for name in ("middle", "half_width", "log_z", "log_u_error", "x_error")
            ),
            ("sliced", bool),
            *((name, float) for name in ("slice_error", "uneven", "change")),
            ("values", float, self.places.shape),
            ("modes", float, (len(self.order), len(self.places))),
        ]
        self.table = table = np.zeros(len(y) * len(parts.means), np.dtype(fields, align=True))
        table["case"], table["component"] = np.divmod(np.arange(len(table)), len(parts.means))
        table["modes"] = start[table["case"]][:, self.order, None]
        table["middle"], table["half_width"] = self._range(table)
        table["x_error"] = 1  # unknown until a second rule has been tried
        self._compute(table)

    @property
    def one_mode(self) -> np.ndarray:
        """For each case, whether a mode to each component is all that can matter."""
        return self._by_case(self.table["sliced"] | self._unseen_modes()) == 0

    def log_evidence(self) -> np.ndarray:
        top = np.full(len(self.y), -np.inf)
        np.maximum.at(top, self.table["case"], self.table["log_z"])
        with np.errstate(invalid="ignore"):
            return top + np.log(
                self._by_case(np.exp(self.table["log_z"] - top[self.table["case"]]))
            )

    def error(self) -> np.ndarray:
        return self._by_case(self._error_shares())

    def modes(self) -> np.ndarray:
        """For each case, the object at which its heaviest term peaks."""
        ranked = np.lexsort((self.table["log_z"], self.table["case"]))
        best = self.table[ranked[np.bincount(self.table["case"]).cumsum() - 1]]
        modes = best["modes"][np.arange(len(best)), :, best["values"].argmax(1)]
        return modes[:, np.argsort(self.order)]

    def improve(self, cases: np.ndarray, tolerance: float) -> np.ndarray:
        """Refine the terms that carry the marked cases' error, and mark the cases that changed."""
        table = self.table
        if not cases.any():
            return cases
        sliceable = cases[table["case"]] & ~table["sliced"] & (self.parts.free <= MAX_SLICED)
        shares = self._error_shares()
        doubtful = sliceable & (lost := ~np.isfinite(table["log_z"]) | self._unseen_modes())
        if doubtful.any():  # first, since the other terms' shares depend on these
            return self._slice(doubtful)
        count = self._by_case(np.ones(len(table)))[table["case"]]
        chosen = cases[table["case"]] & ~lost & (shares > tolerance / (4 * count))
        halve = table["log_u_error"] > np.log(np.minimum(table["x_error"], tolerance) + 1e-300)
        halve &= chosen & (count < MAX_TERMS * len(self.parts.means))
        climb = chosen & ~halve & (table["level"] < self.top_level)
        # A rule that needs this many nodes is converging too slowly for its changes to show it.
        slow = sliceable & chosen & ~halve & (table["level"] >= SLOW_LEVEL)
        climb &= ~slow

        higher = table[climb]
        higher["level"] += 1
        halves = np.repeat(table[halve], 2)
        side = np.tile([-1, 1], halve.sum())
        halves["modes"] = self.interpolate(halves["modes"], (side[:, None, None] + self.places) / 2)
        halves["half_width"] /= 2
        halves["middle"] += side * halves["half_width"]
        changed = np.concatenate([higher, halves])
        self._compute(changed)
        new, second = changed[: len(higher)], (higher["level"] == 1) & ~higher["sliced"]
        new["x_error"], new["change"] = rule_error(
            new["log_z"] - higher["log_z"], higher["change"], new["uneven"], second
        )
        sliced = self._slice(slow)
        self.table = np.concatenate([table[~(halve | climb)], changed])
        return sliced | (np.bincount(changed["case"], minlength=len(self.y)) > 0)

    def evaluate(
        self, terms: np.ndarray, places: np.ndarray, nodes: int, jitter: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, ...]:
        """log π_c Z_c(u) (term, place) in each interval, x (term, variable, place), and how far
        from normal each term's posterior is."""
        case, component, mean, lower, start = self._rows(terms, places)
        log_z, x, uneven = map_batches(
            partial(self.kernel, 0, hermite(nodes)),
            *(self.y[case], mean, self.precisions[component], lower, start),
            np.broadcast_to(jitter, start.shape),
        )
        log_z = (log_z + self.parts.log_peaks[component]).reshape(len(terms), -1)
        uneven = np.vecdot(softmax(log_z, 1), uneven.reshape(log_z.shape))
        return log_z, x.reshape(len(terms), -1, x.shape[1]).mT, uneven

    def interpolate(self, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        """From `values` (..., Chebyshev point) to other `places` (..., place) in [−1, 1]."""
        series = np.moveaxis(np.einsum("...p,pk->...k", values, self.to_series), -1, 0)
        return chebyshev.chebval(places, series[..., None], tensor=False)

    def fine_rule(
        self, terms: np.ndarray, nodes: int = FINE_NODES
    ) -> tuple[np.ndarray, np.ndarray]:
        """Places in each term's interval, and the log of the term's mass at each."""
        if self.law is None:
            return np.zeros_like(terms["values"]), terms["values"]
        middle, half_width = terms["middle"][:, None], terms["half_width"][:, None]
        slope, curvature = _parabola(terms["values"])
        slope -= self.law.precision * middle * half_width
        curvature += self.law.precision * half_width**2
        _, low, high = window(slope, curvature, (-1, 1), DROP)
        low, high = (np.clip(middle + half_width * t, *self.law.support) for t in (low, high))
        u, weights = self.law.rule(low, high, *legendre(nodes))
        places = (u - middle) / half_width
        log_weights = np.log(weights + 1e-300) - self.law.precision * u**2 / 2
        return places, self.interpolate(terms["values"], places) + log_weights

    def amplitude_posterior(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Values of u, their posterior chances, and the case that each belongs to."""
        totals = self.log_evidence()[self.table["case"]]
        terms, totals = (a[self.table["log_z"] > totals - 12] for a in (self.table, totals))
        places, log_mass = self.fine_rule(terms, 256)
        u = terms["middle"][:, None] + terms["half_width"][:, None] * places
        return u, np.exp(log_mass - totals[:, None]), terms["case"][:, None]

    def _rows(self, terms: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each term and place: the case, the component, its mean and bound, and a start."""
        u = terms["middle"][:, None] + terms["half_width"][:, None] * places
        start = self.interpolate(terms["modes"], places[..., None, :]).mT.reshape(u.size, -1)
        case, component = (np.repeat(terms[name], u.shape[1]) for name in ("case", "component"))
        shift = u.reshape(-1, 1) * self.parts.direction
        mean, lower = self.parts.means[component] + shift, self.parts.lower + shift[:, 0]
        return case, component, mean, lower, start

    def _evaluate_in_slices(self, terms: np.ndarray, nodes: int) -> tuple[np.ndarray, ...]:
        """What `evaluate` gives at the Chebyshev points, and each term's error in the slicing."""
        case, component, mean, lower, start = self._rows(terms, self.places)
        log_peaks = self.parts.log_peaks[component]

        def on_slices(rows: np.ndarray, first: np.ndarray, guesses: np.ndarray) -> tuple:
            log_z, x, _ = map_batches(
                partial(self.kernel, 1, hermite(nodes)),
                *(self.y[case[rows]], mean[rows], self.precisions[component[rows]], lower[rows]),
                point := np.c_[first, guesses],
                np.zeros(point.shape),
            )
            return log_z + log_peaks[rows], x[:, 1:]

        sd = np.sqrt(self.parts.covariances[component, 0, 0])
        ceiling = self.ceiling[case] + self.parts.log_weights[component]
        start = np.where(np.isfinite(start), start, mean)
        log_z, error, x = integrate_slices(on_slices, mean[:, 0], sd, lower, ceiling, start)
        log_z, error = log_z.reshape(len(terms), -1), error.reshape(len(terms), -1)
        return log_z, x.reshape(len(terms), -1, x.shape[1]).mT, error.max(1)

    def _slice(self, marked: np.ndarray) -> np.ndarray:
        """Start those terms again in slices, and mark their cases."""
        terms = self.table[marked]
        terms["sliced"], terms["level"], terms["x_error"], terms["change"] = True, 0, 1, 0
        self._compute(terms)
        self.table[marked] = terms
        return self._by_case(marked) > 0

    def _unseen_modes(self) -> np.ndarray:
        """The terms that stand on one mode, and could have another that matters."""
        case, component = self.table["case"], self.table["component"]
        most = self.hidden[component] + (self.ceiling - self.log_evidence())[case]
        return ~self.table["sliced"] & (most > np.log(UNSEEN))

    def _compute(self, terms: np.ndarray) -> None:
        kinds = 2 * terms["level"] + terms["sliced"]
        for kind in np.unique(kinds):
            rows, (level, sliced) = kinds == kind, divmod(kind, 2)
            if sliced:
                found = self._evaluate_in_slices(terms[rows], NODES[level])
                terms["values"][rows], x, terms["slice_error"][rows] = found
            else:
                found = self.evaluate(terms[rows], self.places, NODES[level])
                terms["values"][rows], x, terms["uneven"][rows] = found
            if level == 0:
                terms["modes"][rows] = x
        places, log_mass = self.fine_rule(terms)
        shares = softmax(log_mass, -1)
        log_z = log_mass.max(-1) - np.log(shares.max(-1))
        terms["log_z"] = np.where(np.isnan(log_z), -np.inf, log_z)
        terms["log_u_error"] = -np.inf
        if self.law is not None:
            slope, curvature = _parabola(terms["values"])
            gaps = terms["values"] - terms["values"][:, 2:3]
            gaps -= self.places * (slope - curvature * self.places / 2)
            near_mass = (shares * abs(self.interpolate(gaps, places))).sum(-1)
            widest = abs(gaps).max(-1)
            terms["log_u_error"] = np.where(
                widest > TRUSTED_GAP, 3 * widest, np.log(near_mass + 1e-300)
            )

    def _error_shares(self) -> np.ndarray:
        """What each term adds to the error of its case's log evidence; a failed fit or an unseen
        mode, infinity."""
        table = self.table
        with np.errstate(all="ignore"):
            log_share = table["log_z"] - self.log_evidence()[table["case"]]
            shares = np.exp(log_share) * (table["x_error"] + table["slice_error"])
            shares += np.exp(log_share + table["log_u_error"])
        return np.where(np.isfinite(table["log_z"]) & ~self._unseen_modes(), shares, np.inf)

    def _by_case(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.table["case"], values, len(self.y))

    def _range(self, terms: np.ndarray) -> tuple[float, np.ndarray | float]:
        """The middle and half-width of an interval of u that holds all the mass."""
        low, high = self.law.support if self.law else (0, 0)
        if np.isfinite(high - low):
            return (low + high) / 2, (high - low) / 2
        # Exact data would pull u to where the component, or its bound, meets them.
        parts, x = self.parts, terms["modes"][..., 0]
        gap = x - parts.means[terms["component"]]
        if parts.agents:
            return 0, 8 + 2 * abs(gap @ parts.direction) / (parts.direction @ parts.direction)
        push = self.precisions[terms["component"]] @ parts.direction
        best = np.vecdot(push, gap) / (1 + push @ parts.direction)
        forced = np.maximum(parts.lower - x[:, 0], 0) / (parts.direction[0] or 1)
        return 0, 8 + 2 * np.maximum(abs(best), forced)


def rule_error(
    step: np.ndarray, last_change: np.ndarray | float, uneven: np.ndarray, second: np.ndarray | bool
) -> tuple[np.ndarray, np.ndarray]:
    """A rule's error and its change, from the `step` by which it differs from the rule before."""
    # Three nodes can agree with one by luck: they see only two thirds of what a skew adds.
    change = np.where(np.isfinite(step), np.fmax(abs(step), uneven / 3 * second), abs(step))
    return np.maximum(change, last_change / FASTEST_FALL), change


def _parabola(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope at 0 and the negative second derivative, from the values at −1, 0 and 1."""
    left, middle, right = values[:, :1], values[:, 2:3], values[:, 4:]
    return (right - left) / 2, 2 * middle - left - right
