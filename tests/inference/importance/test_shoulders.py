"""A narrow peak on a low shoulder, seen along a thin ridge of likelihood."""

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import logsumexp

from idealobs.models import KnownSignal, Linear, PymcObject, Task, simulate
from idealobs.observers import ideal_observer

WEIGHTS, SDS = np.array([0.7, 0.3]), np.array([0.02, 1.0])
MATRIX, SHIFT = np.array([[1000.0, 1000.0], [0, 1.0]]), np.array([0, 0.5])


def exact(y, mean):
    covariances = [MATRIX @ np.diag([100, sd**2]) @ MATRIX.T + np.eye(2) for sd in SDS]
    parts = [stats.multivariate_normal(MATRIX @ mean, c).logpdf(y) for c in covariances]
    return logsumexp(parts, 0, b=WEIGHTS[:, None])


def test_the_shoulders_mass_is_counted():
    objects = PymcObject(
        function=lambda: [pm.Normal("a", 0, 10), pm.NormalMixture("b", WEIGHTS, [0, 0], SDS)]
    )
    task = Task.detection(objects, KnownSignal(amounts={"x2": SHIFT[1]}))
    system = Linear(matrix=MATRIX.tolist(), noise_sd=1)
    y = simulate(task, system, 100).y
    found = ideal_observer(task, system, y)
    error = abs(found["log_lr"].values - exact(y, SHIFT) + exact(y, 0 * SHIFT))
    assert error.max() < 0.1 and (error < 2 * found["error"].values).mean() > 0.9
