"""Correlation between neighbouring images of a stack, and an AUC's error that allows for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np
from scipy.fft import dct, idct

from idealobs.observers.linear.sample_moments import blocks, residual_products
from idealobs.observers.statistics.estimate import Estimate
from idealobs.observers.statistics.roc import Roc, standard_error

BINS = (1, 4, 16, 64)  # pixels a side: anatomy may be shared where the noise is not
MAX_IMAGES, MAX_PRODUCTS = 1000, 5e9
CLEAR, LASTING = 3.5, 2  # standard errors: to find any correlation, and to follow it further
NEGLIGIBLE = 0.05  # a correlation
LEAK = 0.1  # standard errors of the AUC
MARGIN = 1.45  # a short stack hides the end of a long correlation
SPANS_A_COSINE = 2.5


class Neighbours(NamedTuple):
    """`correlation` is that of adjacent images. Those with `gap` others between them count
    as independent, and `span` images in a row are worth one independent image."""

    correlation: float = 0.0
    gap: int = 0
    span: float = 1.0

    @classmethod
    def of(cls, stacks: Sequence[np.ndarray]) -> "Neighbours":
        """From each class's (image, region, row, column), at the scale where it is strongest."""
        sizes = [size for size in BINS if size == 1 or 2 * size <= min(stacks[0].shape[2:])]
        count, correlation, gap, span = min(map(len, stacks)), 0.0, 0, 1.0
        for size in sizes:
            binned = [_binned(stack, size) for stack in stacks]
            lags, pixels = _correlations(binned)
            if not len(lags):
                continue
            correlation, span = max(correlation, lags[0]), max(span, 1 + 2 * lags.sum())
            gap = max(gap, min(int((lags > NEGLIGIBLE).sum()), count // 4))
            if len(stacks[0]) == len(stacks[1]):  # what the classes share leaves the template
                lags, pixels = _correlations([np.subtract(*binned, dtype=np.float32)])
            gap = max(gap, _safe_gap(lags, pixels, count))
        return cls(float(correlation), gap, float(span))


def _safe_gap(lags: np.ndarray, pixels: float, count: int) -> int:
    """A template holds its training images' noise, and finds it again in their neighbours.

    Over many pixels even a faint correlation adds up to a false signal. With g images left out,
    that is Σ (k − g) ρ_k √pixels / (span · count / 2) standard errors, over the lags k > g.
    """
    leak = lags[::-1].cumsum().cumsum() * np.sqrt(pixels) / (1 + 2 * lags.sum()) / (count / 2)
    return int(MARGIN * (leak > LEAK).sum())


def _binned(stack: np.ndarray, size: int) -> np.ndarray:
    regions, (rows, columns) = stack.shape[1], np.array(stack.shape[2:]) // size
    stack = stack[: min(MAX_IMAGES, int(np.sqrt(MAX_PRODUCTS / (regions * rows * columns))) + 4)]
    if size == 1:
        return stack
    whole = stack[..., : rows * size, : columns * size]
    parts = (whole[part] for part in blocks(len(stack), stack[0].size))
    tiles = (part.reshape(-1, regions, rows, size, columns * size) for part in parts)
    sums = np.concatenate([tile.sum(3, dtype=float) for tile in tiles])
    return sums.reshape(len(stack), -1, size).sum(2)


def _correlations(stacks: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """At the lags 1, 2, … up to the last at which there clearly is any; and the number of
    independent pixels that an image is worth.

    They come from the distances between images, which do not depend on a stack's unknown mean.
    """
    products = [residual_products([stack]) for stack in stacks]
    distances = [np.add.outer(p.diagonal(), p.diagonal()) - 2 * p for p in products]
    count = min(map(len, stacks))
    lags = [np.concatenate([d.diagonal(k) for d in distances]) for k in range(1, count)]
    means, counts = np.array([lag.mean() for lag in lags]), np.array([len(lag) for lag in lags])
    scatter = sum(lag.var() * len(lag) for lag in lags) / (counts - 1).sum()
    errors, found = np.sqrt(scatter / counts), np.zeros(0)
    for _ in range(4):
        apart = np.average(means[len(found) :], weights=counts[len(found) :])
        if (excess := apart - means)[0] <= CLEAR * errors[0] + 1e-9 * apart:
            return np.zeros(0), 0
        lasting = excess > LASTING * errors * np.sqrt(1 + found.sum())
        found = excess[: 1 + np.cumprod(lasting[1 : count // 2]).sum()] / apart
    return found, 2 * apart**2 / max(scatter, 1e-9 * apart**2)


@dataclass(frozen=True, eq=False)
class StackRoc(Roc):
    """A curve whose placements are independent stand-ins for those of dependent images."""

    df: float = field(default=np.inf, kw_only=True)

    @classmethod
    def of(cls, curve: Roc, neighbours: Neighbours, cross_validated: bool) -> "StackRoc":
        """Slow cosines along the stack hardly feel the correlation, and each estimates the mean's
        variance. Cross-validation doubles that, since each of two images helps to rate the other:
        without a signal, the same product of their noise enters the AUC twice."""
        placements = []
        for values in curve.placements:
            count = len(values)
            if neighbours.span > 1:
                count = min(count, 1 + max(round(count / neighbours.span / SPANS_A_COSINE), 1))
            slow = dct(values, norm="ortho")[:count] * np.sqrt(count / len(values))
            # What each cosine loses if the correlation falls off exponentially, the usual worst.
            lost = (np.pi * np.arange(1, count) / len(values)) ** 2 * (neighbours.span**2 - 1) / 4
            slow[1:] *= np.sqrt((1 + lost) * (1 + cross_validated))
            placements.append(idct(slow, norm="ortho"))
        counts, df = np.array([len(values) for values in placements]), np.inf
        if neighbours.span > 1 or cross_validated:
            df = float((1 / counts).sum() ** 2 / (1 / counts**2 / (counts - 1)).sum())
        known = {one.name: getattr(curve, one.name) for one in fields(curve)}
        known |= {"se": standard_error(*placements), "placements": tuple(placements)}
        return cls(**known, df=df)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        pairs = min(map(len, self.placements))
        return Estimate(self.auc, self.se**2, self.df).auc_interval(pairs, level)
