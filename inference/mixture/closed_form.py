"""Exact inference for Gaussian mixtures seen through a linear detector with Gaussian noise."""

from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, softmax

from idealobs.inference.engine import (
    CHAINS,
    Draws,
    Engine,
    Posterior,
    Request,
    Solution,
    evidence_columns,
)
from idealobs.models._core.random_streams import case_stream
from idealobs.models.objects.base import ObjectModel
from idealobs.models.objects.components import Components
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import LinearGaussian
from idealobs.models.task import Task


def plain_mixture(population: ObjectModel) -> Components | None:
    parts = population.structure(Components)
    return parts if parts and parts.plain else None


def log_terms(
    log_weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """log π_c N(point; mean_c, covariance_c), of shape (component, point)."""
    terms = []
    for mean, root in zip(means, np.linalg.cholesky(covariances), strict=True):
        z = solve_triangular(root, (points - mean).T, lower=True)
        terms.append(-(z**2).sum(0) / 2 - np.log(np.sqrt(2 * np.pi) * np.diag(root)).sum())
    return log_weights[:, None] + terms


class ClosedForm(Engine):
    """Under component c, y ~ N(Hμ_c, HΣ_cHᵀ + K), so the ratio and the draws are exact.

    The posterior is Xu and Noo's equation 20, with the detector's variance where they print that
    of the data.

    Parameters
    ----------
    task
        Two Gaussian mixtures without bounds.
    system
        A linear system with Gaussian noise.
    """

    tolerance = 0.01

    def __init__(self, task: Task, system: System) -> None:
        super().__init__(task, system)
        self.populations = [parts for p in self.task.populations if (parts := plain_mixture(p))]
        if len(self.populations) < 2 or (linear := self.system.structure(LinearGaussian)) is None:
            raise ValueError("the closed form needs Gaussian mixtures and a linear-Gaussian system")
        self.response, self.noise = response, noise = linear
        self.spreads = [response @ p.covariances @ response.T + noise for p in self.populations]

    def solve(self, y: np.ndarray, tolerance: float, seed: int) -> Solution:
        terms = [
            log_terms(parts.log_weights, parts.means @ self.response.T, spread, y)
            for parts, spread in zip(self.populations, self.spreads, strict=True)
        ]
        evidence = evidence_columns(*(logsumexp(h, 0) for h in terms), error=np.zeros(len(y)))
        return Solution(evidence, partial(self._draws, y, terms))

    def _draws(self, y: np.ndarray, terms: list[np.ndarray], cases: range, asked: Request) -> Draws:
        (h, count, seed), response, draws = asked, self.response, []
        parts, seen = self.populations[h], response.T @ np.linalg.solve(self.noise, response)
        gains = np.linalg.solve(self.spreads[h], response @ parts.covariances).mT
        roots = np.linalg.cholesky(np.linalg.inv(np.linalg.inv(parts.covariances) + seen))
        for case in cases:
            rng = case_stream(seed, "posterior", y[case])
            means = parts.means + np.matvec(gains, y[case] - parts.means @ response.T)
            c = rng.choice(len(means), (CHAINS, count), p=softmax(terms[h][:, case]))
            draws.append(means[c] + np.matvec(roots[c], rng.standard_normal(means[c].shape)))
        return {"x": np.stack(draws, 2)}


def closed_form(
    task: Task, system: System, y: ArrayLike, posterior: Posterior | None = None
) -> xr.DataTree:
    """`ClosedForm` in one call.

    Parameters
    ----------
    task
        Two Gaussian mixtures without bounds.
    system
        A linear system with Gaussian noise.
    y
        The measurements of one case, or of many along a first axis.
    posterior
        The draws and expectations that are wanted.
    """
    return ClosedForm(task, system)(y, posterior=posterior)
