"""A cache for functions of models, which are immutable but cannot be hashed."""

from collections import deque
from collections.abc import Callable
from functools import wraps
from operator import is_
from typing import Any

from idealobs.models._core.parts import has_own_code


def for_same_objects[Function: Callable[..., Any]](function: Function) -> Function:
    """Remembers the last few results, each for the very objects that it was called with. A user's
    own code may behave otherwise next time, so nothing that holds any is remembered."""
    recent: deque[tuple[tuple[Any, ...], Any]] = deque(maxlen=32)

    @wraps(function)
    def remembered(*arguments: Any) -> Any:
        for known, result in tuple(recent):
            if all(map(is_, known, arguments)):
                return result
        result = function(*arguments)
        if not has_own_code(arguments):
            recent.appendleft((arguments, result))
        return result

    return remembered  # type: ignore[return-value]
