"""A short quadrature rule over energy, for rays through a given range of objects.

Attenuation is smooth in x, so the transmission at a few dozen energies fixes it at all the others:

    exp(−x·μ(E)) ≈ Σ_k exp(−x·μ(E_k)) · interpolation[k, E]
"""

from typing import NamedTuple

import numpy as np

from idealobs.models._core.threads import one_blas_thread

SIZES = (32, 64)  # few, so that protocols share compiled code
WITHIN = 2e-4  # of the counts' SD, for nine in ten of the objects that the fit did not see


class EnergyRule(NamedTuple):
    kept: np.ndarray
    interpolation: np.ndarray


@np.errstate(all="ignore")
def energy_rule(spectra: np.ndarray, mu: np.ndarray, objects: np.ndarray) -> EnergyRule | None:
    """The shortest rule that serves these objects, if one does."""
    sizes = [size for size in SIZES if 2 * size <= mu.shape[1]]
    if not sizes:
        return None
    from scipy.linalg import interpolative

    seen, unseen = np.array_split(np.exp(-np.matvec(mu.T, objects)), 2)
    shape = (spectra / spectra.sum(1, keepdims=True)).sum(0) + 1e-30
    detected = seen * shape
    detected /= detected.sum(1, keepdims=True)
    if not np.isfinite(detected).all():
        return None
    with one_blas_thread():  # so that every worker rounds alike, and picks the same energies
        counts = unseen @ spectra.T
        for size in sizes:
            order, rest = interpolative.interp_decomp(detected, size, rand=False)
            kept = order[:size]
            matrix = interpolative.reconstruct_interp_matrix(order, rest)
            matrix *= shape[kept, None] / shape
            gaps = abs(unseen[:, kept] @ (matrix @ spectra.T) - counts) / np.sqrt(counts + 1e-300)
            if np.quantile(gaps.max(1), 0.9) < WITHIN:
                return EnergyRule(kept, matrix)
    return None
