"""A PyMC distribution for a normal mixture with a lower bound on one coordinate."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from idealobs.models._core.symbolic import maths
from idealobs.models.objects.components import Components


class SoftBound(Transform):
    """Keeps one coordinate above a bound, and is the identity a few `scale`s away from it.

    A logarithm would bend the straight ridge of a material decomposition at every thickness.
    """

    name = "bounded"
    ndim_supp = 1

    def __init__(self, index: int, lower: float, scale: float) -> None:
        self.index, self.lower, self.scale = index, lower, scale

    def forward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        gap = (value[..., self.index] - self.lower) / self.scale
        return value[..., self.index].set(self.scale * (gap + pt.log1mexp(-gap)))

    def backward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        gap = pt.softplus(value[..., self.index] / self.scale)
        return value[..., self.index].set(self.lower + self.scale * gap)

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        return -pt.softplus(-value[..., self.index] / self.scale)


def kept_shares(means: Any, covariances: Any, bounded: int, lower: float) -> Any:
    """Of each component, that lies above the bound."""
    if lower == -np.inf:
        return np.ones(1) + 0 * means[:, bounded]
    return maths(means).ndtr((means[:, bounded] - lower) / covariances[:, bounded, bounded] ** 0.5)


def _arrays(parts: Components) -> tuple[Any, ...]:
    xp, order = maths(parts.means), parts.bounded_first
    # x = mean + root @ z, and only z[0] moves the bound
    roots = xp.linalg.cholesky(parts.reordered(order).covariances)[:, np.argsort(order)]
    kept = kept_shares(parts.means, parts.covariances, parts.bounded, parts.lower)
    weights = xp.exp(parts.log_weights) * kept
    return weights / weights.sum(), kept, parts.means, roots, xp.linalg.inv(roots), parts.log_peaks


def truncated_mixture(
    name: str, parts: Components, dims: tuple[str, ...], varied: Components | None = None
) -> TensorVariable:
    """Add the variable to the current model. An infinite bound gives the ordinary mixture.

    With uncertain parameters, `varied` has them as tensors and `parts` as typical numbers.
    """
    fixed, size = _arrays(parts), len(parts.direction)

    def draw(*arguments: TensorVariable) -> TensorVariable:
        *given, batch = arguments
        weights, kept, means, roots, *_ = map(pt.as_tensor, given or fixed)
        component = pm.Categorical.dist(weights, size=batch)
        above = kept[component] * (1 - pm.Uniform.dist(size=batch))
        z = pm.Normal.dist(np.zeros(size), size=None if rv_size_is_none(batch) else (*batch, size))
        z = z[..., 0].set(np.sqrt(2) * pt.erfcinv(2 * above))
        return means[component] + (roots[component] * z[..., None, :]).sum(-1)

    def logp(x: TensorVariable, *given: TensorVariable) -> TensorVariable:
        _, _, means, _, whiteners, log_peaks = given or fixed
        offset = x[..., None, :] - means
        z = pt.add(*(offset[..., k, None] * whiteners[..., k] for k in range(size)), 0)
        density = pt.logsumexp(log_peaks - (z**2).sum(-1) / 2, axis=-1)
        return pt.switch(x[..., parts.bounded] >= parts.lower, density, -np.inf)

    least_sd = parts.covariances[:, parts.bounded, parts.bounded].min() ** 0.5
    start = fixed[0] @ parts.means
    start[parts.bounded] = max(start[parts.bounded], parts.lower + least_sd)
    bound = SoftBound(parts.bounded, parts.lower, least_sd / 10)
    return pm.CustomDist(
        name,
        *(_arrays(varied) if varied else ()),
        dist=draw,
        logp=logp,
        support_point=lambda rv, *_: pt.broadcast_to(start, rv.shape),
        signature="(c),(c),(c,d),(c,d,d),(c,d,d),(c)->(d)" if varied else "->(d)",
        default_transform=bound if np.isfinite(parts.lower) else None,
        dims=dims,
    )
