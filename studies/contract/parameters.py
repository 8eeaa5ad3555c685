"""Puts a prior on each real number of a part, and checks that the model then follows it.

With the prior's variable held at some value, the model must be the one that is made with that
value as a plain number. A parameter that were read as its typical number would fail this.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, get_args

import numpy as np
import pymc as pm
import pytensor

from idealobs.models import System, Task, may_vary
from idealobs.models._core.floats import in_float64
from idealobs.models._core.parameters import Entry
from idealobs.models._core.random_streams import NUMPY
from idealobs.models._core.vectorize import one_draw

REACH = 0.005  # of a parameter's value; so near, every check of the part still holds
AT = 0.9

type Change = Callable[[Callable[[Any], Any]], Any]  # (value → new value) → the whole, changed


def _mentions(annotation: Any, what: Any) -> bool:
    return annotation is what or any(_mentions(part, what) for part in get_args(annotation))


def real_parameters(
    value: Any, path: str = "", real: bool = False, arrays: bool = False
) -> Iterator[tuple[str, Change]]:
    """Each real number at any depth, and each array that is marked `may_vary`."""
    if isinstance(value, Entry):
        for key, field in type(value).model_fields.items():
            if not field.exclude and key not in value.fixed:
                marked = may_vary in field.metadata or _mentions(field.annotation, may_vary)
                found = real_parameters(
                    getattr(value, key), f"{path}.{key}", _mentions(field.annotation, float), marked
                )
                for name, change in found:
                    yield name.lstrip("."), lambda f, k=key, c=change: value.changed(**{k: c(f)})  # type: ignore[misc]
    elif isinstance(value, dict | tuple):
        items = value if isinstance(value, dict) else dict(enumerate(value))
        for index, item in items.items():
            for name, change in real_parameters(item, f"{path}.{index}", real, arrays):

                def within(f: Any, key: Any = index, change: Any = change) -> Any:
                    new = items | {key: change(f)}
                    return new if items is value else tuple(new.values())

                yield name, within
    elif (real and isinstance(value, int | float)) or (arrays and isinstance(value, np.ndarray)):
        yield path, lambda f: f(value)


def _moved(value: Any, u: Any) -> Any:
    return value * (1 + REACH * u) if np.any(value) else value + REACH * u


@in_float64
def check_priors(
    part: Entry, setting: Callable[[Any], tuple[Task, System]], clause: Callable[[str], Any]
) -> None:
    for name, change in real_parameters(part):
        with clause(f"{name} must take a prior (`may_vary`, `in_graph`), or be named in `fixed`"):
            with pm.Model(model=None):
                u = pm.Uniform("u", 0, 1)
            task, system = setting(change(partial(_moved, u=u)))
            varied, plain = _model(task, system), _model(*setting(change(partial(_moved, u=AT))))
            drawn = dict(zip(map(str, varied.free_RVs), one_draw(varied.free_RVs), strict=True))
            found, right = (_log_densities(model, drawn | {"u": AT}) for model in (varied, plain))
            for key, values in right.items():
                np.testing.assert_allclose(
                    _cut(found[key], values.shape), values, 1e-6, 1e-5, err_msg=key
                )


def _model(task: Task, system: System) -> pm.Model:
    with pm.Model(model=None) as model:
        task.bind(system).add(task.h1.add("x"))
    return model


def _cut(values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A list of slots is longer where the count that fills it is uncertain."""
    corner: Any = (*map(slice, shape), ...)
    return np.asarray(values)[corner]


def _log_densities(model: pm.Model, point: dict[str, Any]) -> dict[str, np.ndarray]:
    variables = model.free_RVs
    values = [
        _cut(point[v.name], np.shape(own))
        for v, own in zip(variables, one_draw(variables), strict=True)
    ]
    terms = {v.name: pm.logp(v, v) for v in variables}
    evaluate = pytensor.function(
        variables, list(terms.values()), mode=NUMPY, on_unused_input="ignore"
    )
    return dict(zip(terms, evaluate(*values), strict=True))
