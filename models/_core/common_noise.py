"""Draws that move smoothly with their parameters, so that two designs can share their noise.

NumPy draws these laws by rejection: a small change to one parameter can use up another random
number, and every later draw is then unrelated. Inverting the distribution takes one number a draw.
"""

from typing import Any

import numpy as np
import scipy
from pytensor.compile import Mode
from pytensor.graph import Apply, FunctionGraph
from pytensor.graph.rewriting.basic import SequentialGraphRewriter, in2out, node_rewriter
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from idealobs.models._core.random_streams import INLINE, drawn_by
from idealobs.models.systems.poisson import poisson_quantile


def _by_quantile(law: str, kind: type, *parameters: Any, rng: Any, size: Any) -> Any:
    level = rng.random(np.broadcast(*parameters).shape if size is None else size)
    values = getattr(scipy.stats, law).ppf(level, *parameters)
    if np.isnan(values).any():
        raise ValueError(f"some simulated objects give invalid parameters to a {law} distribution")
    return values.astype(kind)


class Inverting(np.random.Generator):
    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        mean = np.broadcast_to(np.asarray(lam, float), np.shape(lam) if size is None else size)
        counts = poisson_quantile(mean.ravel(), self.standard_normal(mean.size))
        return counts.astype(int).reshape(mean.shape)[()]

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return _by_quantile("binom", int, n, p, rng=self, size=size)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return _by_quantile("nbinom", int, n, p, rng=self, size=size)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return _by_quantile("gamma", float, shape, 0, scale, rng=self, size=size)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return _by_quantile("beta", float, a, b, rng=self, size=size)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        return _by_quantile("t", float, df, rng=self, size=size)


@node_rewriter([RandomVariable])
def _invert(fgraph: FunctionGraph, node: Apply) -> list[TensorVariable]:
    """PyTensor turns any generator that it is given into a plain one, so the op must wrap it."""
    draw = node.op.rng_fn
    return drawn_by(node, lambda rng, *arguments: draw(Inverting(rng.bit_generator), *arguments))


COUPLED = Mode("py", SequentialGraphRewriter(INLINE, in2out(_invert, ignore_newtrees=True)))
