"""The compiled moves among the candidates for a signal that is not known exactly."""

from math import exp, log
from typing import NamedTuple

import numpy as np

from idealobs.inference.lumpy.coarse_fit import CoarseImage, inner
from idealobs.inference.lumpy.tiles import dot, through, tile, vector

LARGEST = 300.0  # exponent


class Search(NamedTuple):
    factors: np.ndarray  # (candidate, axis, tile, 16): a signal is their outer product
    proposals: np.ndarray  # candidates, each `listed` in proportion to its chance of being proposed
    listed: np.ndarray
    steps: int  # in a block
    cold_steps: int


@inner
def change_signal(
    image: CoarseImage, search: Search, held: int, candidate: int, ratio: float, beta: float,
    balance: float, cold: bool, rng: np.random.Generator,
) -> tuple[int, float, float]:  # fmt: skip
    """Metropolis steps with the lumps fixed, whose residual is `held`.

    Gives the last candidate, its log ratio, and the log ratio that weighs the two hypotheses as the
    steps do on average, which is less noisy.
    """
    odds, h0, h1 = exp(min(max(beta * ratio - balance, -LARGEST), LARGEST)), 0.0, 0.0
    for _ in range(search.cold_steps if cold else search.steps):
        other = search.proposals[int(rng.random() * len(search.proposals))]
        new_ratio = image.constants[other]
        for down in range(image.weights.shape[0]):
            for across in range(image.weights.shape[1]):
                left = tile(image.residuals, (held, down, across))
                rows = through(search.factors, (other, 0, down), left)
                new_ratio += dot(rows, vector(search.factors, (other, 1, across)))
        new_odds = exp(min(max(beta * new_ratio - balance, -LARGEST), LARGEST))
        now, then = (1 + odds) * search.listed[other], (1 + new_odds) * search.listed[candidate]
        if rng.random() * now < then:
            candidate, ratio, odds = other, new_ratio, new_odds
        h0 += 1 / (1 + odds)
        h1 += odds / (1 + odds)
    return candidate, ratio, (balance + log(h1 / h0)) / beta
