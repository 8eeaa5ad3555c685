"""The parts of a model at any depth: what they state, and which of them are a user's own code.

Our own classes are settled by their parameters. A user's class or function may also depend on
files, globals or other modules, which no checksum of its source or its output can rule out.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from pydantic import BaseModel
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from idealobs.models._core.priors import Prior, prior_of

type Memo = dict[int, tuple[Any, Any]]  # by id: a value, kept alive, and what was made of it

_SCALARS = (type(None), bool, int, float, str, bytes, range)
_STORED_OPERATOR = type(aslinearoperator(np.zeros((1, 1))))


def is_ours(kind: Any) -> bool:
    return kind.__module__.startswith("idealobs.")


def class_path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _is_data(value: Any) -> bool:
    if prior := prior_of(value):
        return prior.stated is not None
    if isinstance(value, np.ndarray | np.generic):
        return not value.dtype.hasobject
    return isinstance(value, _SCALARS) or type(value) is _STORED_OPERATOR


def _children(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, BaseModel):
        return {name: getattr(value, name) for name in type(value).model_fields}
    if is_dataclass(value) and not callable(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else None


def own_parts(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each instance of a user's class and each model that holds a function, with its place."""
    if _is_data(value):
        return
    children, kind = _children(value), type(value)
    if children is None or any(callable(c) and not _is_data(c) for c in children.values()):
        yield path, value
        return
    if not (is_ours(kind) or kind in (list, tuple, dict)):
        yield path, value
    for name, child in children.items():
        yield from own_parts(child, f"{path}.{name}".lstrip("."))


def priors_in(value: Any) -> list[Prior]:
    """The priors of every uncertain parameter, each once."""
    if prior := prior_of(value):
        return [prior]
    found = (
        child._priors if hasattr(type(child), "_priors") else priors_in(child)
        for child in (_children(value) or {}).values()
    )
    return list(dict.fromkeys(chain.from_iterable(found)))


def substituted(value: Any, change: Callable[[Prior, str], Any], path: str) -> Any:
    """An unchecked copy with `change(prior, path)` in the place of each uncertain parameter."""
    if prior := prior_of(value):
        return change(prior, path)
    if not priors_in(value):
        return value
    children = _children(value) or {}
    return _rebuilt(value, {k: substituted(c, change, f"{path}_{k}") for k, c in children.items()})


def with_values(value: Any, numbers: Mapping[Prior, Any]) -> Any:
    """A model with each of its priors replaced by that number."""
    return substituted(value, lambda prior, _: numbers[prior], "")


def at_typical(value: Any) -> Any:
    """A model with each of its priors replaced by its typical number."""
    return substituted(value, lambda prior, _: prior.typical, "")


def _rebuilt(value: Any, new: dict[Any, Any]) -> Any:
    children = _children(value) or {}
    changes = {name: child for name, child in new.items() if child is not children[name]}
    if isinstance(value, BaseModel):
        return value.model_copy(update=changes)
    if type(value) in (list, tuple, dict):
        return type(value)(new if isinstance(value, dict) else new.values())
    ours = any(map(is_ours, type(value).__mro__)) and is_dataclass(value)
    return replace(value, **changes) if ours else value


def has_own_code(value: Any) -> bool:
    return any(own_parts(value))


def described(value: Any, memo: Memo | None = None) -> str:
    """A checksum of every class's name and every parameter, with all of each array."""
    memo = {} if memo is None else memo
    if prior := prior_of(value):
        return described((prior.statement, prior.draws))
    if isinstance(value, _SCALARS):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if id(value) in memo:
        return memo[id(value)][1]
    summed = hashlib.sha256(class_path(type(value)).encode())
    if type(value) is _STORED_OPERATOR:
        summed.update(described(value.A, memo).encode())
    elif sparse.issparse(value):
        rows = value.tocsr()
        summed.update(described((rows.shape, rows.data, rows.indices, rows.indptr)).encode())
    elif _is_data(value):
        summed.update(f"{value.dtype} {value.shape}".encode())
        summed.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
    else:
        for name, child in (_children(value) or {}).items():
            summed.update(f"{described(name)}={described(child, memo)};".encode())
    memo[id(value)] = value, summed.hexdigest()
    return memo[id(value)][1]


def renewed(value: Any, memo: Memo) -> Any:
    """A copy that remembers nothing of what the user's code did before, such as a compiled form
    of it. Parts without such code are shared."""
    if id(value) not in memo:
        if (children := _children(value)) is None or not has_own_code(value):
            return value
        new = {name: renewed(child, memo) for name, child in children.items()}
        memo[id(value)] = value, _rebuilt(value, new)
    return memo[id(value)][1]
