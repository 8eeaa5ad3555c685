"""Brings a parameter's prior into the PyMC model that is being built.

A variable of that model is used as it is. Any other, such as `pm.LogNormal.dist(...)` or a variable
of another model, is copied in once, however many parameters share it.
"""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from idealobs.models._core.floats import in_float64
from idealobs.models._core.parameters import unknown
from idealobs.models._core.priors import Prior, prior_of
from idealobs.models._core.random_streams import drawer, stream
from idealobs.models._core.symbolic import is_tensor

DRAWS = 1000

_copies: WeakKeyDictionary[pm.Model, dict[Any, Any]] = WeakKeyDictionary()


@in_float64
def stated_variable(value: Any) -> Any:
    """With each `{"prior": name, **parameters}` made that PyMC distribution, `times` a factor."""
    if isinstance(value, list | tuple):
        return [stated_variable(item) for item in value]
    if not isinstance(value, dict):
        return value
    laws: dict[str, Any] = {
        name.casefold(): law
        for name in pm.distributions.__all__
        if isinstance(law := getattr(pm, name), type) and issubclass(law, pm.Continuous)
    }
    parameters = dict(value)
    name, factor = str(parameters.pop("prior", "")), parameters.pop("times", None)
    if (key := name.replace("-", "").strip().casefold()) not in laws:
        raise unknown("prior", name, laws)
    try:
        variable = laws[key].dist(**parameters)
    except (TypeError, NotImplementedError) as error:
        raise ValueError(f"these are not the parameters of PyMC's {name}: {error}") from None
    return variable if factor is None else factor * variable


def drawn(variable: TensorVariable) -> np.ndarray:
    try:
        draw, rng = drawer(variable), stream(0, "prior")
        draws = np.array([draw(rng) for _ in range(DRAWS)], float)
    except Exception as error:
        raise ValueError(f"its prior cannot be drawn from: {str(error).splitlines()[0]}") from error
    if not np.isfinite(draws).all():
        raise ValueError("its prior gives values that are not finite")
    return draws


def random_sources(variable: TensorVariable) -> set[TensorVariable]:
    return {node.outputs[-1] for node in toposort([variable]) if _is_random(node)}


def _is_random(node: Any) -> bool:
    return isinstance(node.op, RandomVariable | SymbolicRandomVariable)


def in_model(prior: Prior, name: str) -> TensorVariable:
    """The prior's variable in the current model. A copy keeps its name, or else gets this one."""
    model = pm.modelcontext(None)
    copies = _copies.setdefault(model.root, {})
    nodes = list(toposort([prior.variable], blockers=[*model.root.basic_RVs, *copies]))
    components = {v for n in nodes if isinstance(n.op, SymbolicRandomVariable) for v in n.inputs}
    for node in nodes:
        inputs = [copies.get(variable, variable) for variable in node.inputs]
        if inputs == node.inputs and not _is_random(node):
            continue
        copies.update(zip(node.outputs, node.clone_with_new_inputs(inputs).outputs, strict=True))
        original = node.outputs[-1]
        if _is_random(node) and (original.name or original not in components):
            label = (original.name or name).rpartition("::")[2]
            while model.name_for(label) in model.root.named_vars:
                label += "_"
            model.register_rv(copies[original], label)
    tensor = pt.identity(copies.get(prior.variable, prior.variable))
    tensor.tag.prior = prior
    return tensor


def has_copied_priors(model: pm.Model) -> bool:
    return bool(_copies.get(model))


def scratch_model(**options: Any) -> pm.Model:
    """A model apart from the current one, in which each prior is still the current model's."""
    scratch, outer = pm.Model(model=None, **options), pm.Model.get_context(error_if_none=False)
    if outer is not None:
        _copies[scratch] = _copies.get(outer.root, {}) | {v: v for v in outer.root.basic_RVs}
    return scratch


def model_data(name: str, value: Any) -> TensorVariable:
    """A parameter in the current model. Numbers go in as `pm.Data`, so that other values of them
    compile nothing."""
    if is_tensor(value):
        return value
    return in_model(prior, name) if (prior := prior_of(value)) else pm.Data(name, value)
