"""Posterior draws from per-component Laplace fits."""

import numpy as np
from scipy.special import softmax

from idealobs.inference._metropolis import independence_chains
from idealobs.inference.engine import CHAINS
from idealobs.inference.mixture.refinement import Terms
from idealobs.models._core.random_streams import case_stream


def draw_components(terms: Terms, cases: np.ndarray, count: int, seed: int) -> np.ndarray:
    """x of shape (chain, count, case, quantity), for some of the terms' cases.

    The fits only propose. An independence Metropolis chain corrects for their error, so the draws
    come from the posterior itself, and ArviZ's effective sample size shows how good the fits were.
    """
    places, log_mass = terms.fine_rule(terms.table)
    picks, jitter, thresholds = [], [], []
    for index, y in zip(cases, terms.y[cases], strict=True):
        rng, own = case_stream(seed, "posterior", y), np.flatnonzero(terms.table["case"] == index)
        chances = softmax(np.nan_to_num(log_mass[own].ravel(), nan=-np.inf))
        row, place = np.divmod(rng.choice(len(chances), CHAINS * count, p=chances), places.shape[1])
        picks.append([own[row], place])
        jitter.append(rng.standard_normal((CHAINS * count, len(terms.order))))
        thresholds.append(rng.standard_exponential((CHAINS, count)))
    row, place = np.concatenate(picks, 1)
    chosen, at = terms.table[row], places[row, place, None]
    log_z, x, _ = terms.evaluate(chosen, at, 1, np.concatenate(jitter))
    log_weight = np.nan_to_num(log_z - terms.interpolate(chosen["values"], at), nan=-np.inf)

    held = independence_chains(log_weight.reshape(-1, count), np.concatenate(thresholds))
    x = x.reshape(*held.shape, -1)[np.arange(len(held))[:, None], held][
        ..., np.argsort(terms.order)
    ]
    return np.moveaxis(x.reshape(len(cases), CHAINS, count, -1), 0, 2)
