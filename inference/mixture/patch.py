"""The two evidences within one cell of the data, as sums of exponentials of polynomials.

A log ratio has sharp ridges where one component gives way to another. A single component's log
evidence has none: it is nearly quadratic in the logarithms of the data, and in the signal's
amplitude u. So that is what is interpolated, and the sums over components and over u are left for
each case. A component's errors count in proportion to its share of the case's evidence.
"""

from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from idealobs.inference.mixture.amplitude import legendre
from idealobs.inference.mixture.chebyshev import Polynomials
from idealobs.inference.mixture.node_values import PLACES, NodeValues
from idealobs.models.objects.components import Amplitude

BLOCK = 96  # cases in every matrix product, so that a case's rounding is always the same
MAX_AMPLITUDES = 64
RANGE = 300.0  # of the logarithms that are exponentiated
FAINTEST = 40.0  # a log evidence this far from the highest term at a node is not trusted
REACH = 11.0  # SDs beyond an end of the amplitude's range, where a term is fainter than that

_to_series = np.linalg.inv(chebvander(PLACES, len(PLACES) - 1))


class Patch:
    """From each hypothesis's values at the nodes, and its law of the amplitude.

    `unseen` bounds the log evidence that second solutions could add to each, and `error` is what
    every case of the cell has besides. `gaps` is each component's error from interpolation.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        solved: list[NodeValues],
        laws: list[Amplitude | None],
        polynomials: Polynomials,
        unseen: np.ndarray,
        error: float,
    ) -> None:
        self.polynomials, self.error = polynomials, error
        self.gaps = np.concatenate([polynomials.error(own.values).max(1) for own in solved])
        terms, sizes, in_u = map(np.concatenate, zip(*map(_terms, solved, laws), strict=True))
        self.level = terms.max()
        self.series = polynomials.series(terms - self.level)
        self.unseen = np.exp(np.minimum(unseen - self.level, RANGE))[:, None]
        self._sides = np.repeat(np.eye(2), [len(own.values) for own in solved], 1)
        self._members = np.repeat(np.eye(len(sizes)), sizes, 1)
        errors = self.gaps + in_u + np.concatenate([own.error for own in solved])
        self._sums = np.r_[self._sides, self._sides * doubt(errors)] @ self._members
        if not np.isfinite(errors).all():  # a fit failed, so that any share could be wrong
            self.error = np.inf

    def __call__(self, places: np.ndarray) -> np.ndarray:
        """At `places` (axis, case): both log evidences, and the error of their difference."""
        sums = self._weighted(self._sums, places)
        logs, error = np.log(sums[:2]), ((sums[2:] + self.unseen) / sums[:2]).sum(0) + self.error
        error[abs(logs).max(0) > FAINTEST] = np.inf
        return np.vstack([logs + self.level, error])

    def shares(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each component's share of its hypothesis's evidence (component, case), and each case's
        error from unseen solutions."""
        each = self._weighted(self._members, places)
        totals = self._sides @ each
        return each / (self._sides.T @ totals), (self.unseen / totals).sum(0)

    def _weighted(self, weights: np.ndarray, places: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(places), -(-places.shape[1] // BLOCK), BLOCK))
        padded.reshape(len(places), -1)[:, : places.shape[1]] = places
        terms = self.series @ self.polynomials.basis(padded).swapaxes(0, 1)
        np.exp(terms.clip(-RANGE, RANGE, out=terms), out=terms)
        return (weights @ terms).swapaxes(0, 1).reshape(len(weights), -1)[:, : places.shape[1]]


def doubt(errors: np.ndarray) -> np.ndarray:
    """How much a term may be off, as a multiple of itself. A large error is itself unsure."""
    return np.expm1(np.minimum(errors * (1 + 2 * np.minimum(errors, 1)), RANGE))


def _terms(solved: NodeValues, law: Amplitude | None) -> tuple[np.ndarray, ...]:
    """The logs (term, node) of what is summed, and each component's number of terms and its error
    from the amplitude."""
    values = np.where(np.isfinite(solved.values), solved.values, -RANGE)
    if law is None:
        return values[:, 0], np.ones(len(values), int), np.zeros(len(values))
    in_u = _to_series @ values
    _, slope, bend, cubic, quartic = abs(in_u).max(2).T
    steepest = 2 * REACH * np.sqrt(bend) + 1  # at an end, of a term that is not too faint
    sizes = (2.5 + np.sqrt(4 * np.minimum(slope, steepest) + 20 * bend)).clip(max=MAX_AMPLITUDES)
    sizes = sizes.astype(int)
    rules = _gauss_rules(law)  # type: ignore[arg-type]
    bases, log_weights = (table[sizes, : sizes.max()] for table in rules)
    terms = (bases @ in_u + log_weights)[log_weights[..., 0] > -np.inf]
    # Each rule is tried against a finer one, on the whole range of slopes that its term can have.
    trial, limit = in_u.copy(), (steepest + 4 * bend)[:, None]
    ends = np.clip(np.c_[in_u[:, 1].min(1), in_u[:, 1].max(1)], -limit, limit)
    trial[:, 1] = np.linspace(ends[:, 0], ends[:, 1], in_u.shape[2], axis=1)
    finer = (table[sizes + 3, : sizes.max() + 3] for table in rules)
    used, better = bases @ trial + log_weights, next(finer) @ trial + next(finer)
    top = better.max(1, keepdims=True)
    miss = abs(np.log(np.exp(used - top).sum(1) / np.exp(better - top).sum(1))).max(1)
    # The last coefficient may be small by luck, so the decay of those before it counts too.
    cut_off = 2 * quartic + cubic * np.fmin(cubic / bend, 0.1)
    return terms, sizes, np.fmin(2 * miss + cut_off, RANGE)


@cache
def _gauss_rules(law: Amplitude) -> tuple[np.ndarray, np.ndarray]:
    """The law's own Gauss rules, by Golub and Welsch's method: for each size, the Chebyshev
    polynomials at its nodes, and its log weights. Both are padded with nodes of no weight."""
    most = MAX_AMPLITUDES + 3
    u, chances = law.rule(*law.support, *legendre(3 * most))
    places = np.interp(u, law.support, (-1, 1))
    chances = chances * np.exp(-law.precision * u**2 / 2)
    orthogonal = np.linalg.qr(np.sqrt(chances)[:, None] * chebvander(places, most - 1)).Q
    jacobi = orthogonal.T * places @ orthogonal
    nodes, log_weights = np.zeros((most + 1, most)), np.full((most + 1, most, 1), -np.inf)
    for size in range(1, most + 1):
        nodes[size, :size], vectors = np.linalg.eigh(jacobi[:size, :size])
        log_weights[size, :size, 0] = np.log(vectors[0] ** 2 * chances.sum())
    return chebvander(nodes, len(PLACES) - 1), log_weights
