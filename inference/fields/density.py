"""The density of an image under a mixture of Gaussian fields, with or without modes."""

import numpy as np
from scipy.special import logsumexp

from idealobs.inference.fields.anatomy import Root, field_parts
from idealobs.inference.fields.solver import inner
from idealobs.models.objects.base import Fields
from idealobs.models.objects.field_fit import FLOOR
from idealobs.models.task import Task


def field_log_ratios(task: Task, x: np.ndarray) -> np.ndarray | None:
    """log p₁(x) / p₀(x) for a stack of images, or None unless both classes are fields."""
    (h0, modes0), (h1, modes1) = field_parts(task)
    return _log_density(h1, modes1, x) - _log_density(h0, modes0, x) if h0 and h1 else None


def _log_density(fields: Fields, modes: np.ndarray | None, x: np.ndarray) -> np.ndarray:
    terms = []
    for weight, mean, spectrum in zip(fields.weights, fields.means, fields.spectra, strict=True):
        if spectrum.min() <= 100 * FLOOR * spectrum.max():
            raise ValueError("a field with no power at some frequency has no density")
        root = Root(spectrum, np.zeros((1, *mean.shape)) if modes is None else modes)
        white = root.inverse(x - mean)
        terms.append(np.log(weight) - root.log_det - inner(white, white) / 2)
    return logsumexp(terms, 0)
