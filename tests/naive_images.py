"""Slow, plain versions of what the image models do quickly."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp


def clustered_lumpy(model, clusters):
    """From (angle, blob centres) for each cluster, every blob at every pixel."""
    row, column = np.indices(model.size) + 0.5
    image, (a, b) = np.zeros(model.size), model.half_axes
    for angle, centres in clusters:
        for y, x in centres:
            theta = np.arctan2(row - y, column - x) - angle
            length = a * b / np.hypot(b * np.cos(theta), a * np.sin(theta))
            image += np.exp(-model.alpha * np.hypot(row - y, column - x) ** model.beta / length)
    return image


def random_clusters(model, rng):
    return [
        (
            rng.uniform(0, 2 * np.pi),
            rng.normal(
                rng.uniform(0, model.size), model.cluster_sd, (rng.poisson(model.mean_blobs), 2)
            ),
        )
        for _ in range(rng.poisson(model.mean_clusters))
    ]


def field_covariance(spectrum, size):
    autocovariance = np.fft.irfft2(spectrum, size)
    row, column = np.indices(size).reshape(2, -1)
    return autocovariance[row[:, None] - row, column[:, None] - column]


def dense(task, system):
    """H, and each component's log weight, mean and covariance."""
    weights, means, spectra = task.h0.fields()
    size = means.shape[1:]
    matrix = system.imaging().forward(np.eye(np.prod(size)).reshape(-1, *size))
    parts = zip(np.log(weights), means, spectra, strict=True)
    return matrix.reshape(len(matrix), -1).T, [
        (w, m.ravel(), field_covariance(s, size)) for w, m, s in parts
    ]


def spot(size, row, column, width, magnitude):
    distance = ((np.indices(size) + 0.5 - np.reshape([row, column], (2, 1, 1))) ** 2).sum(0)
    return magnitude * np.exp(-distance / (2 * width**2)).ravel()


def gaussian_log_lrs(task, system, y):
    """(case, spot), from dense covariance matrices."""
    matrix, parts = dense(task, system)
    noise = np.diag(system.noise_law().variance(y[0]).ravel())
    y, size = y.reshape(len(y), -1), task.h0.space.field_of_view
    laws = [
        (
            w,
            stats.multivariate_normal(
                matrix @ m,
                stats.Covariance.from_cholesky(np.linalg.cholesky(matrix @ c @ matrix.T + noise)),
            ),
        )
        for w, m, c in parts
    ]

    def log_p(y):
        return logsumexp([w + law.logpdf(y) for w, law in laws], 0)

    return np.transpose([log_p(y - matrix @ spot(size, *s)) - log_p(y) for s in task.signal.spots])


def transmission_log_lr(task, system, y, draws=4000):
    """One case, by importance sampling from a dense Newton fit to each component."""
    (matrix, parts), noise, y = dense(task, system), system.noise_law(), y.ravel()
    signal, floor = spot(task.h0.space.field_of_view, *task.signal.spots[0]), noise.electronic_sd**2
    normal = np.random.default_rng(0).normal(size=(draws // 2, len(signal)))
    normal = np.r_[normal, -normal]

    def log_evidence(mean, covariance):
        through, z = matrix @ np.linalg.cholesky(covariance), np.zeros(len(mean))
        for _ in range(25):
            photons = noise.photons * np.exp(-matrix @ mean - through @ z)
            precision = np.eye(len(z)) + through.T * (photons**2 / (photons + floor)) @ through
            z += np.linalg.solve(precision, through.T @ (photons * (1 - y / (photons + floor))) - z)
        root = np.linalg.cholesky(np.linalg.inv(precision))
        z = z + normal @ root.T
        counts = noise.photons * np.exp(-matrix @ mean - z @ through.T) + floor
        log_weights = (y * np.log(counts) - counts).sum(1) + (normal**2 - z**2).sum(1) / 2
        return logsumexp(log_weights) + np.log(np.diag(root)).sum()

    h0, h1 = (logsumexp([w + log_evidence(m + s, c) for w, m, c in parts]) for s in (0, signal))
    return h1 - h0
