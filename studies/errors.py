"""Error messages that say where the trouble is."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError


def explain(error: Exception) -> str:
    """One line about one cause."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if not isinstance(error, ValidationError):
        return " ".join(str(error).split())
    first = next(e for e in error.errors() if e["type"] != "default_factory_not_called")
    steps = (f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
    where, message = "".join(steps).lstrip("."), first["msg"].removeprefix("Value error, ")
    if first["type"] == "missing":
        message = "this key is required"
    elif first["type"] in ("union_tag_not_found", "union_tag_invalid", "model_attributes_type"):
        known = first.get("ctx", {}).get("expected_tags")
        message = 'must be a table like { model = "..." }' + (f", with {known}" if known else "")
    elif first["type"] != "value_error":
        message = message.replace("Tuple should", "must").replace(" after validation", "")
        message = message.replace("Input should", "must").replace("valid tuple", "list")
        if isinstance(first["input"], str | int | float):
            message += f", not {first['input']!r}"
        elif first["type"] == "float_type" and isinstance(first["input"], list):
            message += f"; to sweep it, write {{ values = {first['input']} }}"
    return f"{where}: {message}" if where else message


@contextmanager
def place(name: object) -> Iterator[None]:
    """Put `name` in front of the message of any input error raised inside."""
    try:
        yield
    except OSError as error:
        raise ValueError(f"{name}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"{name}: {explain(error)}") from error
