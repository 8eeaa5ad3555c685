"""The study-file reference: every table's keys, from the fields and docstrings of the code."""

import inspect
import json
import re
from collections.abc import Collection, Iterator
from typing import Annotated, Any, Literal, NamedTuple, TypeAliasType, get_args, get_origin

import numpy as np
from pydantic.fields import FieldInfo

from idealobs.models import Dose, may_vary
from idealobs.models._core.parameters import Entry
from idealobs.models.zoo import ZOO, entry_class, registered
from idealobs.observers.learned.training import Training
from idealobs.studies.files.stack_sets import StacksTable
from idealobs.studies.files.varied import Varied
from idealobs.studies.study import SETTINGS, Study

PARAMETERS = "Parameters\n----------\n"
WORDS = {float: "number", int: "whole number", str: "text", np.ndarray: "array", Any: "anything"}
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
TABLES = {
    "object": ("Objects", "An object model goes in `[object]`, or in `[h0]` and `[h1]`."),
    "signal": ("Signals", "A signal goes in `[signal]`. It is added to the object under H1."),
    "system": ("Systems", "Each system has a table `[systems.NAME]`, with a name of your choice."),
    "stage": ("Stages", "Stages go in the list `stages` of a [pipeline](composing.md)."),
    "noise": ("Noise laws", "A noise law is the value of a system's key `noise`."),
    "detector": ("Detectors", "A [detector](detectors.md) is the value of the key `detector`."),
    "collimator": ("Collimators", "A [gamma camera](collimator.md) has the key `collimator`."),
    "processing": ("Processing", "Any system may have the key [`processing`](denoiser.md)."),
    "estimate": ("Estimates", "`[estimate]` asks for [a place or an amount](harder-tasks.md)."),
    "observer": ("Observers", "An [observer's settings](observers.md) go in `[observer.NAME]`."),
    "channels": ("Channels", "Channels go in `[channels]`, or in an observer's key `channels`."),
}
OWN_TABLES = {
    "Keys above the first table": Study,
    "`[dose]`": Dose,
    "`[training]`": Training,
    "`[stacks]`": StacksTable,
    "A swept or optimised number": Varied,
}
OPENING = """# Study-file reference

{}

This page lists every key that a [study file](study-files.md) may have, with its meaning and unit.
Most tables have a key `model`, whose value is one of the headings below and decides the other keys.
The classes of the [library](library.md) take the same keys as arguments.

A key with an empty default may be left out. "Or a prior" means that the number may be
[uncertain](priors.md). The "object's units" are those of its pixel values, which you choose,
unless a system says what it expects. The "data's units" are those of a system's measurements.

## The study itself
"""


class Key(NamedTuple):
    name: str
    meaning: str
    value: str
    default: str


def row(*cells: object) -> str:
    return f"| {' | '.join(str(cell).replace('|', '&#124;') for cell in cells)} |"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:g}"


def described(kind: Any, parts: dict[str, type[Entry]], metadata: Any = ()) -> str:
    """A type in words. The tables that it contains are added to `parts`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if marks := [mark for mark in metadata if isinstance(mark, registered)]:
        title = TABLES[marks[0].kind][0]
        return f"table from [{title}](#{title.lower().replace(' ', '-')})"
    if any(mark is may_vary for mark in metadata):
        return f"{described(kind, parts, [m for m in metadata if m is not may_vary])}, or a prior"
    if origin is Annotated:
        inner = [m for extra in arguments[1:] for m in getattr(extra, "metadata", [extra])]
        return described(arguments[0], parts, [*metadata, *inner])
    if isinstance(kind, TypeAliasType):
        return described(kind.__value__, parts, metadata)
    if origin is Literal:
        return " or ".join(map(as_toml, arguments))
    if origin in (dict, tuple):
        items = described(arguments[origin is dict], parts)
        whole = "table" if origin is dict else "list" if arguments[-1] is ... else "pair"
        whole = f"list of {len(arguments)}" if whole == "pair" and len(arguments) > 2 else whole
        return f"{whole} (each: {items})"
    if arguments:
        return " or ".join(described(a, parts, metadata) for a in arguments if a is not type(None))
    if inspect.isclass(kind) and issubclass(kind, Entry):
        parts[kind.__name__] = kind
        return f"[{kind.__name__}](#{kind.__name__.lower()})"
    limits = [
        f"{sign} {number(getattr(mark, bound))}"
        for mark in metadata
        for bound, sign in BOUNDS.items()
        if hasattr(mark, bound)
    ]
    word = WORDS.get(kind, {"Code": "`module:function`"}.get(kind.__name__, "file"))
    return " ".join([word, " and ".join(limits)]).strip()


def as_toml(value: Any) -> str:
    return f"`{json.dumps(getattr(value, 'model', value))}`"


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory_takes_validated_data:  # its meaning says what it depends on
        return ""
    default = field.get_default(call_default_factory=True)
    nameless = isinstance(default, Entry) and not hasattr(default, "model")
    return "" if nameless or default in (None, (), {}) else as_toml(default)


def meanings(entry: type) -> dict[str, str]:
    """Each key's sentence, from the `Parameters` of its own docstring or of a base class's."""
    found = {}
    for kind in entry.__mro__[::-1]:
        text = inspect.cleandoc(vars(kind).get("__doc__") or "").partition(PARAMETERS)[2]
        for keys, words in re.findall(r"^(\w[\w, ]*).*\n((?:    .*\n?)+)", text, re.M):
            found |= dict.fromkeys(keys.replace(",", " ").split(), " ".join(words.split()))
    return found


def keys_of(entry: type[Entry], parts: dict[str, type[Entry]]) -> Iterator[Key]:
    """Those that must be given come first."""
    meaning = meanings(entry)
    listed: Collection[str] = SETTINGS if entry is Study else entry.model_fields
    for name in sorted(listed, key=lambda name: not entry.model_fields[name].is_required()):
        if (field := entry.model_fields[name]).exclude or name == "model":
            continue
        key = field.alias or name
        is_file = key in ("file", "folder")
        value = key if is_file else described(field.annotation, parts, field.metadata)
        yield Key(key, meaning.get(name) or meaning[key], value, default_of(field))
    yield from (Key(key, meaning[key], "text", "") for key in entry.also_accepts)


def sections() -> Iterator[tuple[str, type[Entry] | None, list[Key]]]:
    """Each heading in order, with its class and that class's keys if it has one."""
    parts: dict[str, type[Entry]] = {}

    def section(title: str, entry: type[Entry]) -> tuple[str, type[Entry], list[Key]]:
        return f"### {title}", entry, list(keys_of(entry, parts))

    yield from (section(title, entry) for title, entry in OWN_TABLES.items())
    for kind, (title, about) in TABLES.items():
        yield f"## {title}\n\n{about}", None, []
        yield from (section(f"`{name}`", entry_class(kind, name)) for name in ZOO[kind])
    yield "## Inner tables\n\nThese are the values of keys above. They have no `model`.", None, []
    done: set[str] = set()
    while waiting := [name for name in parts if name not in done]:
        yield from (section(name, parts[name]) for name in waiting)
        done.update(waiting)


def reference_page(notice: str) -> str:
    blocks = [OPENING.format(notice).strip()]
    for heading, entry, keys in sections():
        about = inspect.cleandoc(entry.__doc__ or "") if entry else ""
        rows = [row(f"`{key.name}`", *key[1:]) for key in keys]
        table = [row("key", "meaning", "value", "default"), row(*["---"] * 4), *rows] * bool(rows)
        blocks += [heading, about.split(">>>")[0].split(PARAMETERS)[0].strip(), "\n".join(table)]
    return "\n\n".join(filter(None, blocks)) + "\n"
