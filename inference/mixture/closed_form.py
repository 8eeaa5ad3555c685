"""Exact inference for Gaussian mixtures seen through a linear detector with Gaussian noise."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, softmax

from idealobs.inference.results import CHAINS, Posterior, batch_tree, evidence_columns
from idealobs.models._core.random_streams import case_stream
from idealobs.models.custom.declarations import as_in_graph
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


def closed_form(
    task: Task, system: System, y: ArrayLike, posterior: Posterior | None = None
) -> xr.DataTree:
    """Under component c, y ~ N(Hμ_c, HΣ_cHᵀ + K). The result is laid out as `component_laplace`'s.

    The posterior is Xu and Noo's equation 20, with the detector's variance where they print that
    of the data.
    """
    task, system = as_in_graph(task, system)
    populations = [parts for p in task.populations if (parts := plain_mixture(p)) is not None]
    if len(populations) < 2 or (linear := system.structure(LinearGaussian)) is None:
        raise ValueError("the closed form needs Gaussian mixtures and a linear-Gaussian system")
    measured, (response, noise) = system.checked(y), linear
    spreads = [response @ parts.covariances @ response.T + noise for parts in populations]
    terms = [
        log_terms(parts.log_weights, parts.means @ response.T, spread, measured)
        for parts, spread in zip(populations, spreads, strict=True)
    ]

    def draw(cases: range, count: int) -> np.ndarray:
        assert posterior is not None
        h = posterior.hypothesis
        parts = populations[h]
        gains = np.linalg.solve(spreads[h], response @ parts.covariances).mT
        precisions = np.linalg.inv(parts.covariances) + response.T @ np.linalg.solve(
            noise, response
        )
        roots = np.linalg.cholesky(np.linalg.inv(precisions))
        draws = []
        for case in cases:
            rng = case_stream(posterior.seed, "posterior", measured[case])
            means = parts.means + np.matvec(gains, measured[case] - parts.means @ response.T)
            c = rng.choice(len(means), (CHAINS, count), p=softmax(terms[h][:, case]))
            draws.append(means[c] + np.matvec(roots[c], rng.standard_normal(means[c].shape)))
        return np.stack(draws, 2)

    evidence = evidence_columns(*(logsumexp(h, 0) for h in terms), error=np.zeros(len(measured)))
    return batch_tree(evidence, task, posterior, draw)
