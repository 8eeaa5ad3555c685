"""The parts of a prior, each as a normal in z, however rare or narrow they are.

Draws from the prior miss a part that holds one patient in 10,000, and yet the data may single it
out. A mixture names its parts by a discrete choice. Other peaks are found on a grid, if z has at
most two numbers.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from idealobs.inference.importance.student_mixture import Proposal
from idealobs.models._core.random_streams import stream

MAX_PARTS = 64
GRID_POINTS = 2**18
GRID_REACH = 12  # times the prior's spread

type LogPrior = Callable[[np.ndarray], np.ndarray]


@np.errstate(all="ignore")
def chosen_parts(z: np.ndarray, choices: np.ndarray, log_prior: LogPrior) -> Proposal | None:
    """From draws `z` in which the discrete `choices` were made evenly."""
    usable = np.isfinite(z).all(1)
    usable[usable] = np.isfinite(log_prior(z[usable]))
    _, labels, counts = np.unique(choices[usable], False, True, True, axis=0)
    fits, log_weights, rng = [], [], stream(0, "parts")
    for label in np.argsort(-counts, kind="stable")[: 4 * MAX_PARTS]:
        if len(points := z[usable][labels.ravel() == label]) >= 3 * z.shape[1] + 5:
            fits.append(fit := Proposal.fit(points, np.ones(len(points)), 1, rng))
            log_weights.append(np.median(log_prior(points) - fit.log_density(points)))
    if len(fits) < 2:
        return None
    means, roots = (np.concatenate([getattr(f, part) for f in fits]) for part in ("means", "roots"))
    return Proposal.weighted(np.array(log_weights), means, roots)


@np.errstate(all="ignore")
def gridded_parts(middle: np.ndarray, spread: np.ndarray, log_prior: LogPrior) -> Proposal | None:
    """The grid is finest where the prior's draws lie."""
    if (size := len(middle)) > 2:
        return None
    reach = np.arcsinh(GRID_REACH / 2)
    axis = 2 * np.sinh(np.linspace(-reach, reach, round(GRID_POINTS ** (1 / size))))
    z = middle + spread * np.stack(np.meshgrid(*[axis] * size, indexing="ij"), -1)
    values = np.concatenate([log_prior(rows) for rows in np.split(z.reshape(-1, size), 128)])
    values = np.nan_to_num(values, nan=-np.inf, neginf=-np.inf).reshape(z.shape[:-1])
    around = np.ones((3,) * size, bool)
    around[(1,) * size] = False
    highest = ndimage.maximum_filter(values, footprint=around, mode="constant", cval=np.inf)
    peaks = np.argwhere((values > highest + 1e-12) & (values > values.max() - 40))
    if len(peaks) < 2:
        return None
    sds = np.empty(peaks.shape)
    for k, step in enumerate(np.eye(size, dtype=int)):
        left, top, right = (values[*(peaks + side * step).T] for side in (-1, 0, 1))
        pitch = spread[k] * np.gradient(axis)[peaks[:, k]]
        sds[:, k] = np.minimum(pitch / np.sqrt(np.minimum(2 * top - left - right, 1)), spread[k])
    log_weights = values[*peaks.T] + np.log(np.sqrt(2 * np.pi) * sds).sum(1)
    kept = np.argsort(-log_weights)[:MAX_PARTS]
    return Proposal.weighted(log_weights[kept], z[*peaks[kept].T], sds[kept, None] * np.eye(size))
