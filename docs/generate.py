"""Writes the pages that are made from the code.

uv run python docs/generate.py
"""

import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np

from idealobs.models import Dose, Task, may_vary
from idealobs.models._core.parameters import Entry
from idealobs.models.zoo import ZOO, entry_class, registered
from idealobs.observers.base import DATA, Method
from idealobs.observers.catalogue import fitting_method, observer_named
from idealobs.observers.learned.training import Training

DOCS = Path(__file__).parent
PARAMETERS = "Parameters\n----------\n"
MADE = "<!-- Made by docs/generate.py. -->"
NOISES = {
    "gaussian": {"sd": 1},
    "poisson": {},
    "transmission": {"photons": 1e4},
}
ANY_NOISE = ("gaussian-blur", "projector")  # the others are tried with their example's noise
WORDS = {float: "number", int: "whole number", str: "text", np.ndarray: "array", Any: "anything"}
BOUNDS = {"gt": "> {:g}", "ge": "≥ {:g}", "lt": "< {:g}", "le": "≤ {:g}"}
TABLES = {
    "object": "Objects",
    "signal": "Signals",
    "system": "Systems",
    "stage": "Stages",
    "noise": "Noise laws",
    "detector": "Detectors",
    "collimator": "Collimators",
    "processing": "Processing",
    "estimate": "Estimates",
    "observer": "Observers",
    "channels": "Channels",
}


COMMON = ("intrinsic", "bke", "learned", "hotelling", "cho", "scanning-hotelling", "cio", "plug-in")
ZOO_PAGE = """# The zoo

{}

Each row was found by trying a small example of every model; systems have their noise in brackets. A
`random-spot` can be located, and any random signal's amount estimated. Other parameters can change
a row: the needs of each method, below, decide.

| objects | signal or task | systems | method of `ideal` | other observers of the data | ceilings |
|---|---|---|---|---|---|
{}

## Observers

An observer uses the first of its methods whose needs are met.

| name | sees | what it does | methods and their needs |
|---|---|---|---|
{}
"""


def row(*cells: object) -> str:
    return f"| {' | '.join(str(cell).replace('|', '&#124;') for cell in cells)} |"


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
        row(f"`{name}`", observer.sees, observer.about, "<br>".join(map(needs, observer.methods)))
        for name in ZOO["observer"]
        for observer in [observer_named(name)]
    ]
    tables = ("\n".join(lines) for lines in ([row(*cells) for cells in rows], methods))
    return ZOO_PAGE.format(MADE, *tables)


def needs(method: Method) -> str:
    return f"**{method.name}**: {'; '.join(need.words for need in method.needs) or 'any source'}"


def api_page() -> str:
    lines = ["# API", MADE, "The [library page](library.md) shows these in use."]
    for layer in "models", "inference", "observers", "studies":
        package = import_module(f"idealobs.{layer}")
        lines += [f"## idealobs.{layer}", package.__doc__ or ""]
        lines += [f"::: {getattr(package, name).__module__}.{name}" for name in package.__all__]
    return "\n\n".join(lines) + "\n"


def described(kind: Any, parts: dict[str, type[Entry]], metadata: Any = ()) -> str:
    """A type in words. The tables that it contains are added to `parts`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if marks := [mark for mark in metadata if isinstance(mark, registered)]:
        return (
            f"a table from [{(title := TABLES[marks[0].kind])}](#{title.lower().replace(' ', '-')})"
        )
    if any(mark is may_vary for mark in metadata):
        return f"{described(kind, parts, [m for m in metadata if m is not may_vary])}, or a prior"
    if origin is Annotated:
        inner = [m for extra in arguments[1:] for m in getattr(extra, "metadata", [extra])]
        return described(arguments[0], parts, [*metadata, *inner])
    if origin is Literal:
        return " or ".join(f'`"{value}"`' for value in arguments)
    if origin is dict:
        return f"table of {described(arguments[1], parts)}"
    if origin is tuple:
        items = described(arguments[0], parts)
        return f"list of {items}" if arguments[-1] is ... else f"pair of {items}"
    if arguments:
        return " or ".join(described(a, parts, metadata) for a in arguments if a is not type(None))
    if inspect.isclass(kind) and issubclass(kind, Entry):
        parts[kind.__name__] = kind
        return f"[{kind.__name__}](#{kind.__name__.lower()})"
    limits = [
        text.format(getattr(m, k)) for m in metadata for k, text in BOUNDS.items() if hasattr(m, k)
    ]
    word = WORDS.get(kind, {"Code": "`module:function`"}.get(kind.__name__, "file"))
    return " ".join([word, " and ".join(limits)]).strip()


def meanings(entry: type) -> dict[str, str]:
    """Each key's sentence, from the `Parameters` of its own docstring or of a base class's."""
    found = {}
    for kind in entry.__mro__[::-1]:
        text = inspect.cleandoc(vars(kind).get("__doc__") or "").partition(PARAMETERS)[2]
        for keys, words in re.findall(r"^(\w[\w, ]*).*\n((?:    .*\n?)+)", text, re.M):
            found |= dict.fromkeys(keys.replace(",", " ").split(), " ".join(words.split()))
    return found


def section(title: str, entry: type[Entry], parts: dict[str, type[Entry]]) -> str:
    about, meaning = inspect.cleandoc(entry.__doc__ or "").split(">>>")[0], meanings(entry)
    lines = [f"### {title}", "", about.split(PARAMETERS)[0].strip(), ""]
    lines += [row("key", "meaning", "value", "default"), row(*["---"] * 4)]
    for name, field in entry.model_fields.items():
        if field.exclude or name == "model":
            continue
        default = field.get_default(call_default_factory=True)
        shown = "" if default in (None, (), {}) else f"`{getattr(default, 'model', default)}`"
        shown = shown.replace(",)", ")").replace("(", "[").replace(")", "]").replace("'", '"')
        value = (
            "file"
            if field.alias in ("file", "folder")
            else described(field.annotation, parts, field.metadata)
        )
        key, words = field.alias or name, meaning.get(name) or meaning[field.alias or name]
        lines.append(row(f"`{key}`", words, value, "required" if field.is_required() else shown))
    lines += [row(f"`{key}`", meaning[key], "text", "") for key in entry.also_accepts]
    return "\n".join([*(lines if len(lines) > 6 else lines[:3]), ""])


def reference_page() -> str:
    parts: dict[str, type[Entry]] = {"Dose": Dose, "Training": Training}
    lines = [
        "# Study-file reference",
        "",
        MADE,
        "",
        "`model` picks one of these; [study files](study-files.md) has the layout, and "
        "[priors](priors.md) the way to write an uncertain number.",
        "",
    ]
    for kind, title in TABLES.items():
        lines += [
            f"## {title}",
            "",
            *(section(f"`{name}`", entry_class(kind, name), parts) for name in ZOO[kind]),
        ]
    lines, done = [*lines, "## Other tables", ""], set()
    while waiting := [name for name in parts if name not in done]:
        lines += [section(name, parts[name], parts) for name in waiting]
        done.update(waiting)
    return "\n".join(lines)


PAGES = {"zoo.md": zoo_page, "reference.md": reference_page, "api.md": api_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (DOCS / page).write_text(write(), "utf-8")
