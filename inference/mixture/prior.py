"""A population's normal components, laid out for the batched kernels."""

from dataclasses import dataclass, field
from typing import Self

import jax
import numpy as np
from jax import Array

from idealobs.models._core.jax_precision import on_device
from idealobs.models.objects.components import Amplitude, Components


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Prior:
    """Matrix axes first, then the components, then an axis of length one for the batch.

    `log_peaks` is each component's weighted log density at its own mean. `precisions` is zero
    beyond the `free` variables, where the agents are.
    """

    log_peaks: Array
    means: Array
    precisions: Array
    direction: Array
    lower: Array
    amplitude: Amplitude | None = field(metadata={"static": True})
    bounded: int = field(metadata={"static": True})
    free: int = field(metadata={"static": True})

    @classmethod
    def of(cls, parts: Components) -> Self:
        padding = (0, 0), (0, parts.agents), (0, parts.agents)
        arrays = (
            parts.log_peaks[:, None],
            parts.means.T[..., None],
            np.moveaxis(np.pad(np.linalg.inv(parts.free_covariances), padding), 0, -1)[..., None],
            parts.direction[:, None, None],
            np.float64(parts.lower),
        )
        log_peaks, means, precisions, direction, lower = on_device(arrays)
        layout = parts.amplitude, parts.bounded, parts.free
        return cls(log_peaks, means, precisions, direction, lower, *layout)
