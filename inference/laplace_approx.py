"""The Laplace approximation of any differentiable PyMC model, for one case or a batch."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import xarray as xr
from jax import Array
from jax.tree_util import Partial
from numpy.typing import ArrayLike
from pymc.initial_point import make_initial_point_fn
from pymc.util import get_default_varnames

from idealobs.inference._jax.batches import CPU_BATCH, map_batches
from idealobs.inference._jax.compile import to_jax
from idealobs.inference._jax.newton import Peak, maximise, second_order
from idealobs.inference.engine import CHAINS
from idealobs.models._core.floats import in_float64
from idealobs.models._core.random_streams import case_stream, stream

RESTARTS = 3

type Shapes = tuple[tuple[int, ...], ...]


@in_float64
def laplace(
    model: pm.Model | None = None,
    data: Mapping[str, ArrayLike] | None = None,
    draws: int = 1000,
    seed: int = 0,
    initvals: Mapping[str, Any] | None = None,
) -> xr.DataTree:
    """One normal at the posterior's mode, with the inverse of the negative Hessian as covariance.

    The fit is made in PyMC's unconstrained space. Of several modes it finds one.

    The group `posterior` has four chains of independent draws. The group `fit` has the `mode`,
    `covariance` and `log_evidence`, and whether the search `converged`.

    Parameters
    ----------
    model
        A model of continuous variables. By default, the one that is open.
    data
        For a `pm.Data` of the model, a value for each case along a new first axis. The results then
        have a `case` dimension: `laplace(task.model(system, y[0]), {"measured": y})`.
    draws
        The number in each chain.
    seed
        The seed of the draws.
    initvals
        Values of variables, by name, from which to start in place of the model's initial point.
    """
    from arviz_base import from_dict
    from pymc.backends.arviz import coords_and_dims_for_inferencedata

    model = pm.modelcontext(model)
    if discrete := [variable.name for variable in model.discrete_value_vars]:
        raise ValueError(f"Laplace needs continuous variables, and {', '.join(discrete)} is not")
    batch = _batch(model, data or {})
    inputs = [*model.value_vars, *(model[name] for name in data or {})]
    initial = make_initial_point_fn(model=model, overrides=dict(initvals or {}))(seed)
    values = [np.asarray(initial[variable.name]) for variable in model.value_vars]
    shapes, start = tuple(v.shape for v in values), np.concatenate([v.ravel() for v in values])
    count = len(batch[0]) if batch else 1
    size = 1 if count == 1 else max(1, CPU_BATCH // max(1, len(start) // 4) ** 2)

    try:
        fit = partial(_fit, to_jax(inputs, model.logp()), shapes)
    except NotImplementedError as error:
        raise ValueError(f"Laplace needs a model that JAX can differentiate: {error}") from error
    peak, converged = _climb(
        partial(map_batches, fit, size=size), np.tile(start, (count, 1)), batch
    )
    if not converged.any():
        raise ValueError("no mode was found: the log density must be finite at the start, and peak")
    if not converged.all():
        warnings.warn(f"no mode was found for {(~converged).sum()} case(s)", stacklevel=2)

    covariance = np.where(converged[:, None, None], peak.covariance, np.eye(len(start)))
    noise = [
        case_stream(seed, "laplace", *(values[case] for values in batch)).standard_normal(
            (CHAINS * draws, len(start))
        )
        for case in range(count)
    ]
    points = peak.x[:, None] + noise @ np.linalg.cholesky(covariance).mT
    points[~converged] = np.nan
    outputs = get_default_varnames(model.unobserved_value_vars, include_transformed=False)
    constrain = partial(_constrain, to_jax(inputs, outputs), shapes)
    samples = map_batches(constrain, points, *batch, size=size)

    coords, dims = coords_and_dims_for_inferencedata(model)
    cases = ["case"] if batch else []
    posterior = {
        variable.name: np.moveaxis(sample.reshape(count, CHAINS, draws, *sample.shape[2:]), 0, 2)
        for variable, sample in zip(outputs, samples, strict=True)
    }
    tree = from_dict(
        {"posterior": {name: x if batch else x[:, :, 0] for name, x in posterior.items()}},
        coords=coords,
        dims={name: [*cases, *dims.get(name, [])] for name in posterior},
        check_conventions=False,
    )
    names = [variable.name for variable in model.value_vars]
    summary = _summary(peak, converged, names, shapes)
    tree["fit"] = summary if batch else summary.isel(case=0, drop=True)
    return tree


def _climb(
    fit: Callable[..., Peak], starts: np.ndarray, batch: list[np.ndarray]
) -> tuple[Peak, np.ndarray]:
    """Each case's peak, and whether it is a mode. A symmetric model can start on a saddle or in a
    hollow, where the slope is zero. Such a case starts again from a little to one side."""
    peak = fit(starts, *batch)
    for nudge in stream(0, "saddle").standard_normal((RESTARTS, starts.shape[1])):
        if not (again := ~(peak.pivots > 0).all(-1)).any():
            break
        scale = np.sqrt(abs(peak.covariance[again].diagonal(0, 1, 2)))
        stopped = np.where(np.isfinite(peak.x), peak.x, starts)[again]
        moved = stopped + nudge * np.where(scale > 0, np.nan_to_num(scale, posinf=1), 1) / 2
        for whole, part in zip(peak, fit(moved, *(rows[again] for rows in batch)), strict=True):
            whole[again] = part
    return peak, np.asarray(peak.converged & (peak.pivots > 0).all(-1))


def _batch(model: pm.Model, data: Mapping[str, ArrayLike]) -> list[np.ndarray]:
    known = {variable.name: variable for variable in model.data_vars}
    batch = []
    for name, values in data.items():
        if name not in known:
            raise ValueError(f"the model has no pm.Data named {name!r}; it has {list(known)}")
        batch.append(np.asarray(values, known[name].dtype))
        expected = (len(batch[0]), *known[name].get_value().shape)
        if batch[-1].shape != expected or not np.isfinite(batch[-1]).all():
            raise ValueError(f"{name} needs finite values of shape {expected}, one row a case")
    return batch


def _unravel(point: Array, shapes: Shapes) -> list[Array]:
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    parts = jnp.split(point, ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


@partial(jax.jit, static_argnames="shapes")
def _fit(logp: Partial, shapes: Shapes, start: Array, *data: Array) -> Peak:
    batched = second_order(lambda point, *data: logp(*_unravel(point, shapes), *data))
    peak = maximise(lambda point: batched(point, *data), start.T, within=1e-10, max_steps=1000)
    return jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), peak)


@partial(jax.jit, static_argnames="shapes")
def _constrain(outputs: Partial, shapes: Shapes, points: Array, *data: Array) -> list[Array]:
    each_draw = jax.vmap(lambda x, data: outputs(*_unravel(x, shapes), *data), (0, None))
    return jax.vmap(each_draw)(points, data)


def _summary(peak: Peak, converged: np.ndarray, names: list[str], shapes: Shapes) -> xr.Dataset:
    labels = [
        f"{name}{list(index) or ''}"
        for name, shape in zip(names, shapes, strict=True)
        for index in np.ndindex(shape)
    ]
    log_volume = np.log(2 * np.pi / abs(peak.pivots)).sum(-1) / 2
    return xr.Dataset(
        {
            "mode": (("case", "parameter"), peak.x),
            "covariance": (("case", "parameter", "other_parameter"), peak.covariance),
            "log_evidence": ("case", peak.value + log_volume),
            "converged": ("case", converged),
        },
        {"case": range(len(converged)), "parameter": labels, "other_parameter": labels},
    )
