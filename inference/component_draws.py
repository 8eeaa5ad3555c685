"""Posterior draws from per-component Laplace fits."""

import numpy as np
from scipy.special import softmax

from idealobs.inference.results import CHAINS
from idealobs.inference.terms import Terms, interpolate
from idealobs.models.simulation import stream


def draw_components(terms: Terms, cases: range, count: int, seed: int) -> np.ndarray:
    """x of shape (chain, count, case, quantity).

    The fits only propose. An independence Metropolis chain corrects for their error, so the draws
    come from the posterior itself, and ArviZ's effective sample size shows how good the fits were.
    """
    places, log_mass = terms.mass(slice(None), terms.laplace)
    chances = softmax(np.nan_to_num(log_mass, nan=-np.inf).reshape(len(cases), -1), axis=1)
    picks, jitter, thresholds = [], [], []
    for chance, case in zip(chances, cases, strict=True):
        rng = stream(seed, "posterior", case)
        picks.append(rng.choice(len(chance), CHAINS * count, p=chance))
        jitter.append(rng.standard_normal((CHAINS * count, len(terms.order))))
        thresholds.append(rng.standard_exponential((CHAINS, count)))
    flat = (picks + chances.shape[1] * np.arange(len(cases))[:, None]).ravel()
    rows, at = flat // places.shape[1], places.reshape(-1, 1)[flat]
    log_z, x = terms.evaluate(rows, at, 1, np.concatenate(jitter))
    log_weight = np.nan_to_num(log_z - interpolate(terms.laplace[rows], at), nan=-np.inf)

    log_weight, slack = log_weight.reshape(-1, count), np.concatenate(thresholds)
    chains, held = np.arange(len(slack)), np.zeros(slack.shape, int)
    for step in range(1, count):
        accept = log_weight[:, step] + slack[:, step] > log_weight[chains, held[:, step - 1]]
        held[:, step] = np.where(accept, step, held[:, step - 1])
    x = x.reshape(len(slack), count, -1)[chains[:, None], held][..., np.argsort(terms.order)]
    return np.moveaxis(x.reshape(len(cases), CHAINS, count, -1), 0, 2)
