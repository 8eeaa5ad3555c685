"""What Laplace's method leaves out of a field's log evidence. It is small for a ray, but adds up.

With a and b the third and fourth derivatives of each ray's log likelihood at the mode, and S the
posterior covariance of the line integrals, the next term of the expansion is

    Σ_i b_i S_ii² / 8  +  Σ_ij a_i S_ii S_ij S_jj a_j / 8  +  Σ_ij a_i S_ij³ a_j / 12.

S is never formed. Products of different posterior draws estimate each sum without bias.
"""

import numpy as np

GROUP = 8  # draws whose every pair and triple is used

_apart = ~np.eye(GROUP, dtype=bool)
_all_apart = _apart[:, :, None] & _apart[:, None] & _apart


def skew_terms(draws: np.ndarray, third: np.ndarray, fourth: np.ndarray) -> np.ndarray:
    """(term, draw), from centred `draws` (GROUP, ray) of the line integrals. Their mean over the
    draws is the estimate, and they scatter as independent estimates would."""
    squares = draws**2
    pairs = (squares * fourth) @ squares.T * _apart / 8
    cubes = np.stack([(draws * (third * one)) @ draws.T for one in draws])
    through = cubes[range(GROUP), range(GROUP)]  # [k, m] is Σ_i a_i δ_k² δ_m
    triples = np.stack([through[:, None] * through / 8, cubes**2 / 12]) * _all_apart
    by_draw = np.vstack(
        [
            pairs.sum(1) / (GROUP - 1),
            sum(triples.sum(axes) for axes in ((1, 2), (1, 3), (2, 3)))
            * GROUP
            / (3 * _all_apart.sum()),
        ]
    )
    means = by_draw.mean(1, keepdims=True)
    return means + np.array([[2], [3], [3]]) * (by_draw - means)
