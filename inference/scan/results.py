"""What a method says of each site."""

from typing import NamedTuple

import numpy as np


class Detectabilities(NamedTuple):
    """d′ at each site, an estimate of its absolute error, and the name of the route taken."""

    d: np.ndarray
    error: np.ndarray
    method: tuple[str, ...]
