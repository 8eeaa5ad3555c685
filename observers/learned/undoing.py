"""The raw data's cells, estimated from processed data alone.

Training can see each case before and after its processing, and so can regress the one on the other.
That undoes any invertible linear step, also when a rising or falling function of each value
follows it. An observer of the raw data then serves for the processed data too.
"""

from typing import NamedTuple

import numpy as np
import scipy

from idealobs.observers.linear.moments import flat

MOST_VALUES = 4096  # of a case, for which there are enough cases to find an inverse exactly
SPARE_CASES, CHECK_CASES = 1024, 256
RIDGES = (1e-13, 1e-7, 1e-4, 1e-2, 1)  # times the mean variance
KNOTS = 2048
DEGREE, PROBES = 9, 48  # of the function that straightens the values, and the values that find it
STRAIGHTER = 3  # times less misfit, for which it is used


class Reader(NamedTuple):
    """Takes the values at `places` in the data, through the table `knots` (given, used)."""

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
    places = np.arange(processed[0].size)
    if len(places) > MOST_VALUES:
        values, wanted = (_standardised(flat(stack)) for stack in (processed, cells))
        parts = np.array_split(values, len(places) // MOST_VALUES + 1, 1)
        following = np.concatenate([np.square(wanted.T @ part).sum(0) for part in parts])
        following = scipy.ndimage.uniform_filter(following.reshape(processed.shape[1:]), 9)
        places = np.sort(np.argsort(-following, None)[:MOST_VALUES])
    return Reader(places, _straightening(flat(processed)[:, places], flat(raw)))


def _straightening(values: np.ndarray, raw: np.ndarray) -> np.ndarray | None:
    """A table of the function that makes each value most nearly linear in a few raw ones, if that
    is far nearer than the values are themselves. It is a polynomial in their normal scores."""
    pooled = np.sort(values.ravel()[: 2**20])
    ranks = scipy.special.ndtr(np.linspace(-4.5, 4.5, KNOTS)) * (len(pooled) - 1)
    knots, first = np.unique(pooled[ranks.round().astype(int)], return_index=True)
    if len(knots) < KNOTS // 4:  # the values were rounded, and nothing can undo that
        return None
    table = np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, KNOTS)[first], DEGREE)
    table[:, 0] = (knots - pooled.mean()) / pooled.std()
    some = values[:, np.linspace(0, values.shape[1] - 1, PROBES).astype(int)]
    basis = np.stack([np.interp(some, knots, column) for column in table.T], -1)
    basis -= basis.mean(0)
    likeness = abs(_standardised(basis[..., 1]).T @ _standardised(raw))
    residuals = []
    for own, nearest in zip(basis.swapaxes(0, 1), np.argsort(-likeness), strict=True):
        design = raw[:, nearest[: len(raw) // 8]]
        residuals.append(
            own - (design := design - design.mean(0)) @ np.linalg.lstsq(design, own)[0]
        )
    left, whole = (np.einsum("ijk,ijl->kl", rows, rows) for rows in (np.array(residuals), basis))
    shares, weights = scipy.linalg.eigh(left[1:, 1:], whole[1:, 1:] + 1e-9 * np.eye(DEGREE))
    if not STRAIGHTER * shares[0] * whole[0, 0] < left[0, 0] > 1e-6 * whole[0, 0]:
        return None
    return np.array([knots, table[:, 1:] @ weights[:, 0]])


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
