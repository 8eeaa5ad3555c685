"""Integrals over a random signal's amplitude, when the log of the integrand is about quadratic.

The integrand can be a needle a millionth of the amplitude's range wide, or lie far outside it, so
the nodes go where its mass is. These functions take NumPy or JAX arrays.
"""

from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from idealobs.models.objects.components import Amplitude

DROP = 15.0  # mass further than this below the peak, in log units, is left out


@cache
def legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def window(
    slope: Any, curvature: Any, limits: tuple[Any, Any], drop: float
) -> tuple[Any, Any, Any]:
    """Where slope·u − curvature·u²/2 peaks within `limits`, and is within `drop` of that peak."""
    xp = slope.__array_namespace__()
    curvature = xp.maximum(curvature, 1e-12)
    peak = xp.clip(slope / curvature, *limits)
    rise = slope - curvature * peak  # zero, unless the peak is at a limit
    reach = 2 * drop / (abs(rise) + xp.sqrt(rise**2 + 2 * curvature * drop))
    return peak, xp.maximum(peak - reach, limits[0]), xp.minimum(peak + reach, limits[1])


def integrate_quadratic(
    law: Amplitude, slope: Array, curvature: Array, limits: tuple[Any, Any], count: int
) -> tuple[Array, Array, Array]:
    """log E[exp(slope·u − curvature·u²/2)] within `limits`, and the tilted law's nodes and weights.

    The nodes lie along a new first axis.
    """
    curvature = curvature + law.precision
    peak, low, high = window(slope, curvature, limits, DROP)
    nodes, weights = (part.reshape(-1, *[1] * slope.ndim) for part in legendre(count))
    u, weights = law.rule(low, high, nodes, weights)
    weights *= jnp.exp((u - peak) * (slope - curvature * (u + peak) / 2))
    total = weights.sum(0)
    return peak * (slope - curvature * peak / 2) + jnp.log(total), u, weights / total
