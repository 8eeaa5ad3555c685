"""The raw data's cells, estimated from processed data alone.

Training can see each case before and after its processing, and so can regress the one on the other.
That undoes any invertible linear step, and ranks undo any rising or falling function of each value.
An observer of the raw data then serves for the processed data too.
"""

from typing import NamedTuple

import numpy as np
import scipy

from idealobs.observers.linear.moments import flat

MOST_VALUES = 4096  # of a case, for which there are enough cases to find an inverse exactly
SPARE_CASES, CHECK_CASES = 1024, 256
RIDGES = (1e-13, 1e-7, 1e-4, 1e-2, 1)  # times the mean variance
KNOTS = 2048
MONOTONE = 0.999  # the correlation of ranks, before and after, beyond which they are used


class Reader(NamedTuple):
    """Takes the values at `places` in the data, through the table `knots` (processed, raw)."""

    places: np.ndarray
    knots: np.ndarray | None

    def __call__(self, data: np.ndarray) -> np.ndarray:
        values = flat(data)[:, self.places]
        return values if self.knots is None else np.interp(values, *self.knots)


class Undoing(NamedTuple):
    reader: Reader
    centre: np.ndarray
    weights: np.ndarray
    mean: np.ndarray

    def __call__(self, data: np.ndarray) -> np.ndarray:
        change = (self.reader(data) - self.centre) @ self.weights
        return self.mean + change.reshape(-1, *self.mean.shape)


def reader_for(processed: np.ndarray, raw: np.ndarray, cells: np.ndarray) -> Reader:
    """From a sample. Of large data, it keeps the values that best follow the cells."""
    places, knots = np.arange(processed[0].size), None
    if len(places) > MOST_VALUES:
        values, wanted = (_standardised(flat(stack)) for stack in (processed, cells))
        parts = np.array_split(values, len(places) // MOST_VALUES + 1, 1)
        following = np.concatenate([np.square(wanted.T @ part).sum(0) for part in parts])
        following = scipy.ndimage.uniform_filter(following.reshape(processed.shape[1:]), 9)
        places = np.sort(np.argsort(-following, None)[:MOST_VALUES])
    if processed.shape == raw.shape and np.ptp(processed) > 0:
        after, before = (flat(stack)[:, places].ravel()[: 2**20] for stack in (processed, raw))
        if np.ptp(after) > 0 and abs(scipy.stats.spearmanr(after, before)[0]) > MONOTONE:
            order = after.argsort()
            spread = scipy.special.ndtr(np.linspace(-5, 5, KNOTS)) * (len(order) - 1)
            picks = order[spread.round().astype(int)]
            picks = picks[np.unique(after[picks], return_index=True)[1]]
            knots = np.array([after[picks], before[picks]])
    return Reader(places, knots)


def _standardised(rows: np.ndarray) -> np.ndarray:
    return ((rows - rows.mean(0)) / (rows.std(0) + 1e-300)).astype(np.float32)


def cases_needed(reader: Reader) -> int:
    return len(reader.places) + SPARE_CASES + CHECK_CASES


def undoing(reader: Reader, values: np.ndarray, cells: np.ndarray) -> Undoing:
    """Ridge regression of `cells` on the `values` that were read. The last cases choose the
    ridge."""
    centre, mean = values[:-CHECK_CASES].mean(0), cells[:-CHECK_CASES].mean(0)
    (x, x_held), (z, z_held) = (
        np.split(rows, [-CHECK_CASES]) for rows in (values - centre, flat(cells - mean))
    )
    products, crossed = x.T @ x, x.T @ z
    diagonal, least, best = products.diagonal().copy(), np.inf, 0 * crossed
    for ridge in RIDGES:
        np.fill_diagonal(products, diagonal + ridge * (diagonal.mean() or 1))
        try:
            weights = scipy.linalg.cho_solve(scipy.linalg.cho_factor(products), crossed)
        except np.linalg.LinAlgError:
            continue
        if (error := np.square(x_held @ weights - z_held).mean()) < least:
            least, best = error, weights
        if least < 1e-4:  # of the noise's variance: the step has been undone
            break
    return Undoing(reader, centre, best, mean)
