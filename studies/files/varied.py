"""Numbers that a study file varies: a small table stands where the number would."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from idealobs.models._core.parameters import Entry
from idealobs.studies.errors import place
from idealobs.studies.sweep import MAX_POINTS, RESERVED

MARKS = {"values", "start", "from", "to", "points"}

type Path = tuple[str | int, ...]


class Varied(Entry):
    """A small table that stands where a number would. For a sweep give `values`, or `from`, `to`
    and `points`. For `optimize` give `start`, `from` and `to`.

    Parameters
    ----------
    values
        The values to sweep over, in the number's own unit.
    start
        Where a search starts, in the number's own unit. A plain run uses this value.
    low
        The lower end of the range, in the number's own unit.
    high
        The upper end of the range, in the number's own unit.
    points
        How many evenly spaced values to sweep over, with both ends among them.
    name
        What the results call the number. Numbers of one name move together.
    """

    values: Annotated[tuple[int | float, ...], Field(min_length=1)] | None = None
    start: float | None = None
    low: float | None = Field(None, alias="from")
    high: float | None = Field(None, alias="to")
    points: Annotated[int, Field(ge=2, le=MAX_POINTS)] | None = None
    name: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        forms = [{"values"}, {"low", "high", "points"}, {"low", "high", "start"}]
        if self.model_fields_set - {"name"} not in forms:
            raise ValueError(
                "a varied number needs values = [...], or from, to and points, or from, to and "
                "start"
            )
        return self

    @property
    def grid(self) -> list[float]:
        if self.points:
            even = np.linspace(self.low or 0, self.high or 0, self.points)
            return [float(f"{value:.12g}") for value in even]
        return np.array(self.values or ()).tolist()  # one float makes them all floats


def find_varied(values: Mapping[str, Any]) -> tuple[dict[str, Varied], dict[Path, str]]:
    """Each varied number by name, and the name that belongs at each place."""
    found = dict(_walk(values, ()))
    numbers: dict[str, Varied] = {}
    places = {}
    for path, number in found.items():
        places[path] = name = number.name or _short_name(path, list(found))
        if numbers.setdefault(name, number) != number:
            raise ValueError(f"the numbers named {name!r} must be varied in the same way")
    return numbers, places


def filled(node: Any, numbers: Mapping[Path, float], path: Path = ()) -> Any:
    """A copy of the parsed file with a number at each of those places."""
    if path in numbers:
        return numbers[path]
    if not any(place[: len(path)] == path for place in numbers):
        return node
    if isinstance(node, list):
        return [filled(item, numbers, (*path, key)) for key, item in enumerate(node, 1)]
    return {key: filled(item, numbers, (*path, key)) for key, item in node.items()}


def _walk(node: Any, path: Path) -> Iterator[tuple[Path, Varied]]:
    if isinstance(node, list):
        for key, item in enumerate(node, 1):
            yield from _walk(item, (*path, key))
    elif isinstance(node, dict):
        free_keys = path in ((), ("systems",)) or path[-1] == "parameters" or "model" in node
        if node.keys() & MARKS and not free_keys:
            with place(".".join(map(str, path))):
                yield path, Varied.model_validate(node)
        else:
            for key, item in node.items():
                yield from _walk(item, (*path, key))


def _short_name(path: Path, paths: list[Path]) -> str:
    """The key, with as much of what leads to it as tells it from the others."""
    for length in range(1, len(path) + 1):
        tail = path[-length:]
        alone = sum(other[-length:] == tail for other in paths) == 1
        name = re.sub(r"\W+", "_", "_".join(map(str, tail)), flags=re.ASCII).strip("_")
        material = length == 1 < len(path) and str(path[-2]).endswith("_mm")
        if alone and name[:1].isalpha() and name not in RESERVED and not material:
            break
    return name
