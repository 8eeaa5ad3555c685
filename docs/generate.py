"""Writes the pages that are made from the code.

uv run python docs/generate.py
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

from reference_keys import reference_page, row

from idealobs.models import Task
from idealobs.models.zoo import ZOO
from idealobs.observers.base import DATA, Method
from idealobs.observers.catalogue import fitting_method, observer_named

DOCS = Path(__file__).parent
MADE = "<!-- Made by docs/generate.py. -->"
NOISES = {
    "gaussian": {"sd": 1},
    "poisson": {},
    "transmission": {"photons": 1e4},
}
ANY_NOISE = ("gaussian-blur", "projector")  # the others are tried with their example's noise
COMMON = ("intrinsic", "bke", "learned", "hotelling", "cho", "scanning-hotelling", "cio", "plug-in")
ZOO_PAGE = """# The zoo

{}

Which objects, signals and systems go together, and which observers can rate them? Find your object
in the first column, and then the row that has your signal and your system. A system's noise stands
in brackets. A combination that is in no row is refused before any work starts.

The fourth column names the method by which `ideal` is computed. Where it says "none", the observer
[`learned`](learned.md) gives a lower bound on the ideal AUC. A "ceiling" is an observer that is
told more than the data, so that no real observer can beat it. The page of [terms](terms.md)
explains the observers, and the [reference](reference.md) the models.

A `random-spot` can also be [located](harder-tasks.md), and any random signal's amount estimated.
The table was made by trying a small example of every model, and other parameters can change a row.
What decides is whether a method's [needs](#observers) are met.

| objects | signal or task | systems | method of `ideal` | other observers of the data | ceilings |
|---|---|---|---|---|---|
{}

## Observers

An observer may have several methods of computation, each with its own needs. It uses the first one
whose needs your study meets, and the report says which that was.

| name | sees | what it does | methods and their needs |
|---|---|---|---|
{}
"""

API_OPENING = """This page lists the public classes and functions of the four Python packages.
Start with the [library page](library.md), which shows the main ones in use."""


def names(values: Any) -> str:
    return ", ".join(f"`{value}`" for value in values)


def combinations() -> Iterator[tuple[tuple[str, ...], Task, Any]]:
    """Every object, signal and system that fit together: their row, task and bound system."""
    sys.path.append(str(DOCS.parent / "tests"))
    from zoo_examples import VARIABLES, example

    objects = {name: example("object", name) for name in ZOO["object"]}
    objects["black-box"] = objects["black-box"].changed(variables=VARIABLES)
    systems = {}
    for name in ZOO["system"]:
        system = example("system", name)
        if name not in ANY_NOISE:
            systems[f"`{name}`"] = system
        for noise, keys in NOISES.items() if name in ANY_NOISE else ():
            with suppress(ValueError):
                systems[f"`{name}` ({noise})"] = system.changed(noise={"model": noise, **keys})
    for (name, population), signal in product(objects.items(), [*ZOO["signal"], None]):
        with suppress(ValueError):
            task = (
                Task.detection(population, example("signal", signal))
                if signal
                else Task(population, population)
            )
            for label, system in systems.items():
                with suppress(ValueError):
                    what, bound = f"`{signal}`" if signal else "two classes", task.bind(system)
                    yield (f"`{name}`", what, label, *observed(task, bound)), task, bound


def observed(task: Task, system: Any) -> tuple[str, str, str]:
    """The method of `ideal`, the others that see only the data, and those that see more."""
    ideal = fitting_method("ideal", task, system)
    fitting = [name for name in COMMON if fitting_method(name, task, system)]
    real = [name for name in fitting if observer_named(name).sees == DATA]
    return ideal.name if ideal else "none", names(real), names(k for k in fitting if k not in real)


def zoo_page() -> str:
    rows = [cells for cells, _, _ in combinations()]
    for column in 0, 2, 1:  # rows that differ in one column become one
        merged = defaultdict(list)
        for cells in rows:
            merged[cells[:column], cells[column + 1 :]].append(cells[column])
        rows = [(*before, ", ".join(cells), *after) for (before, after), cells in merged.items()]
    methods = [
        row(f"`{name}`", one.sees, f"It {one.about}", "<br>".join(map(needs, one.methods)))
        for name in ZOO["observer"]
        for one in [observer_named(name)]
    ]
    tables = ("\n".join(lines) for lines in ([row(*cells) for cells in rows], methods))
    return ZOO_PAGE.format(MADE, *tables)


def needs(method: Method) -> str:
    return f"**{method.name}**: {'; '.join(need.words for need in method.needs) or 'any source'}"


def api_page() -> str:
    lines = ["# API", MADE, API_OPENING]
    for layer in "models", "inference", "observers", "studies":
        package = import_module(f"idealobs.{layer}")
        lines += [f"## idealobs.{layer}", package.__doc__ or ""]
        lines += [f"::: {getattr(package, name).__module__}.{name}" for name in package.__all__]
    return "\n\n".join(lines) + "\n"


PAGES = {"zoo.md": zoo_page, "reference.md": partial(reference_page, MADE), "api.md": api_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (DOCS / page).write_text(write(), "utf-8")
