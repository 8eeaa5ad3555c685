"""One calibrated log LR from several observers' ratings, fitted on cases that none trained on."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

PRICE = 2.0  # in log likelihood, that each observer but the first must earn to be used
CLEAR, FEWEST_GROUPS = 2.0, 3  # standard errors of a gain, where there are so many groups
LEAST_SLOPE = 1e-6  # for each SD of a rating, so that one which shows nothing keeps its order


class Blend(NamedTuple):
    weights: np.ndarray
    constant: float

    def __call__(self, ratings: np.ndarray) -> np.ndarray:
        return ratings @ self.weights + self.constant


def balanced(truth: np.ndarray) -> np.ndarray:
    """Weights that sum to the number of cases, and give the classes equal odds."""
    return len(truth) / 2 / np.bincount(truth, minlength=2)[truth]


def calibration(ratings: np.ndarray, truth: np.ndarray, targets: np.ndarray) -> tuple[Blend, float]:
    """Logistic regression on (case, observer) with no negative weight, and its log loss.

    `targets` are the labels, or anything with the same expectation given the data. They are moved
    in by one case, as Platt's are, so that classes which do not overlap get a finite slope.
    """
    centre, sd = ratings.mean(0), np.where(ratings.std(0) > 0, ratings.std(0), 1)
    design, share = np.c_[(ratings - centre) / sd, np.ones(len(truth))], balanced(truth)
    targets = targets + (1 - 2 * targets) / (len(truth) / 2 + 2)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ weights
        misfit = share @ log_losses(logits, targets)
        return misfit, (share * (expit(logits) - targets)) @ design

    bounds = [(LEAST_SLOPE, None)] * len(sd) + [(None, None)]
    best = minimize(loss, np.full(len(bounds), 0.5), jac=True, bounds=bounds)
    weights = best.x[:-1] / sd
    return Blend(weights, float(best.x[-1] - weights @ centre)), float(best.fun)


def best_blend(
    ratings: np.ndarray, truth: np.ndarray, targets: np.ndarray, groups: np.ndarray | None = None
) -> Blend:
    """Of the observers that are clearly worth having. With none, it is the first alone.

    Cases of one of the `groups` share a patient, so the gain must also hold from group to group.
    """
    count, found = ratings.shape[1], []
    for used in (list(c) for k in range(count) for c in combinations(range(count), k + 1)):
        blend, loss = calibration(ratings[:, used], truth, targets)
        weights = np.zeros(count)
        weights[used] = blend.weights
        price = PRICE * np.count_nonzero(used) + (len(used) - 1)
        found.append((loss + price, blend._replace(weights=weights)))
    first, best = found[0][1], min(found, key=lambda pair: pair[0])[1]
    if groups is None or len(labels := np.unique(groups)) < FEWEST_GROUPS:
        return best
    gains = log_losses(first(ratings), targets) - log_losses(best(ratings), targets)
    sums = np.bincount(np.searchsorted(labels, groups), gains - gains.mean())
    return best if gains.sum() > CLEAR * sums.std(ddof=1) * len(sums) ** 0.5 else first


def log_losses(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, logits) - targets * logits
