"""Runs a JAX kernel over any number of rows, in batches of one fixed size."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from idealobs.models._core.jax_precision import jax_doubles
from idealobs.models._core.threads import in_threads

CPU_BATCH = 256  # a batch's spectra stay in one core's cache
ACCELERATOR_FACTORS = (1, 4, 16, 64)


def map_batches(kernel: Callable[..., Any], *rows: np.ndarray, size: int = CPU_BATCH) -> Any:
    """`kernel(*rows)`, where every input and output has a leading axis of rows.

    The last batch is padded, because each new size would compile again. It also makes a row's
    result independent of how many others there are. An accelerator takes the smallest of a few
    larger sizes that holds the rows.
    """
    count = len(rows[0])
    if jax.default_backend() != "cpu":
        size *= next((k for k in ACCELERATOR_FACTORS if k * size >= count), ACCELERATOR_FACTORS[-1])

    @jax_doubles
    def run(start: int) -> Any:
        chosen = np.minimum(np.arange(start, start + size), count - 1)
        return jax.tree.map(np.asarray, kernel(*(array[chosen] for array in rows)))

    first = run(0)  # alone, so that only one thread compiles
    rest = in_threads(run, range(size, count, size))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], first, *rest)
