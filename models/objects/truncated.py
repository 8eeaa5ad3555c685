"""A PyMC distribution for a normal mixture with a lower bound on one coordinate."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable
from scipy.special import ndtr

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


def truncated_mixture(name: str, parts: Components, dims: tuple[str, ...]) -> TensorVariable:
    """Add the variable to the current model. An infinite bound gives the ordinary mixture."""
    order, size = parts.bounded_first, len(parts.direction)
    triangles = np.linalg.cholesky(parts.reordered(order).covariances)
    roots = triangles[:, np.argsort(order)]  # x = mean + root @ z, and only z[0] moves the bound
    whiteners = np.linalg.inv(roots)
    bounded_sd = triangles[:, 0, 0]
    kept = ndtr((parts.means[:, parts.bounded] - parts.lower) / bounded_sd)
    weights = np.exp(parts.log_weights) * kept

    def draw(batch: TensorVariable) -> TensorVariable:
        component = pm.Categorical.dist(weights / weights.sum(), size=batch)
        above = pt.constant(kept)[component] * (1 - pm.Uniform.dist(size=batch))
        z = pm.Normal.dist(np.zeros(size), size=None if rv_size_is_none(batch) else (*batch, size))
        z = z[..., 0].set(np.sqrt(2) * pt.erfcinv(2 * above))
        spread = (pt.constant(roots)[component] * z[..., None, :]).sum(-1)
        return pt.constant(parts.means)[component] + spread

    def logp(x: TensorVariable) -> TensorVariable:
        offset = x[..., None, :] - parts.means
        z = pt.add(*(offset[..., k, None] * whiteners[..., k] for k in range(size)), 0)
        density = pt.logsumexp(parts.log_peaks - (z**2).sum(-1) / 2, axis=-1)
        return pt.switch(x[..., parts.bounded] >= parts.lower, density, -np.inf)

    start = weights @ parts.means / weights.sum()
    start[parts.bounded] = max(start[parts.bounded], parts.lower + bounded_sd.min())
    bound = SoftBound(parts.bounded, parts.lower, bounded_sd.min() / 10)
    return pm.CustomDist(
        name,
        dist=draw,
        logp=logp,
        support_point=lambda rv, batch: pt.broadcast_to(start, rv.shape),
        signature="->(d)",
        default_transform=bound if np.isfinite(parts.lower) else None,
        dims=dims,
    )
