"""Study files: TOML, checked against the zoo's parameter classes."""

import json
import os
import tomllib
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import xarray as xr

from idealobs.models._core.parameters import unknown
from idealobs.models.task import Task
from idealobs.models.zoo import entries, entry_class
from idealobs.studies.builtin import FOLDER, find_study
from idealobs.studies.errors import place
from idealobs.studies.files.text import read_text
from idealobs.studies.files.varied import filled, find_varied
from idealobs.studies.search import Search
from idealobs.studies.study import SETTINGS, Study
from idealobs.studies.sweep import Sweep

READERS = {
    "mixture": "idealobs.studies.files.mixtures:read_mixture",
    "spectrum": "idealobs.studies.files.spectra:read_spectrum",
    "attenuation": "idealobs.studies.files.xray:read_attenuation",
    "response": "idealobs.studies.files.xray:read_response",
    "bowtie": "idealobs.studies.files.bowtie:read_bowtie",
    "ct_image": "idealobs.studies.files.dicom:read_ct_image",
    "ct_series": "idealobs.studies.files.dicom:read_ct_series",
    "ct_pairs": "idealobs.studies.files.dicom:read_ct_pairs",
    "volume": "idealobs.studies.files.images:read_volume",
    "samples": "idealobs.studies.files.samples:read_samples",
    "array": "idealobs.studies.files.arrays:read_array",
    "stack": "idealobs.studies.files.images:read_stack",
    "patients": "idealobs.studies.files.objects:read_patients",
    "projection": "idealobs.studies.files.objects:read_projection",
    "complex": "idealobs.studies.files.objects:read_complex",
    "sparse": "idealobs.studies.files.arrays:read_sparse",
    "code": "idealobs.studies.files.code:read_code",
}
TASK_TABLES = {
    "object": "object",
    "signal": "signal",
    "h0": "object",
    "h1": "object",
    "estimate": "estimate",
}
PLAIN_TABLES = ("dose", "training")
SIZES = {"cases", "auc_se"}  # either of these, as a setting, replaces both of the file's
BUILT_IN = "builtin:"


class StudyFile:
    """A study file, with any numbers that it sweeps or optimises.

    The files that it names are read once, and its population is fitted once, however many of its
    points are built.

    Parameters
    ----------
    source
        A TOML file, or the name of a built-in study.
    **settings
        Keys such as `cases` or `seed`, which replace the file's own.
    """

    def __init__(self, source: Path | str, **settings: Any) -> None:
        self.source, path = source, find_study(source)
        with place(source):
            given = {key: value for key, value in settings.items() if value is not None}
            replaced = SIZES if given.keys() & SIZES else set()
            self._values = {k: v for k, v in _parse(path).items() if k not in replaced} | given
            self.varied, self._places = find_varied(self._values)
        readers = {kind: cache(partial(_read, kind, path.parent)) for kind in READERS}
        self._build = StudyBuilder(path.stem, readers)

    def study(self, **point: float) -> Study:
        """At a point; a number that is left out has its `start`."""
        with place(self.source):
            return self._at(**point)

    def job(self) -> Study | Sweep:
        """What `idealobs run` does: a sweep if any number is swept."""
        if not (axes := {name: number.grid for name, number in self.varied.items() if number.grid}):
            return self.study()
        with place(self.source):
            sweep = Sweep(self._at, axes)
            sweep.first  # noqa: B018 (a sweep with no possible point fails here)
        return sweep

    def search(self, worst_size: bool = False) -> Search:
        self.study()
        with place(self.source):
            ranges: Any = {k: (v.start, v.low, v.high) for k, v in self.varied.items()}
            search = Search(self._at, ranges, worst_size)
            search.system  # noqa: B018 (numbers outside one system fail here)
        return search

    def _at(self, **point: float) -> Study:
        point = {k: v.start for k, v in self.varied.items() if v.start is not None} | point
        if swept := [name for name in self.varied if name not in point]:
            raise ValueError(
                f"{swept[0]} is swept, but this needs one number, or {{ start, from, to }}"
            )
        return self._build(
            filled(self._values, {at: point[name] for at, name in self._places.items()})
        )


def read_study(source: Path | str) -> Study:
    """The study that a file states.

    Parameters
    ----------
    source
        A TOML file, or the name of a built-in study.
    """
    return StudyFile(source).study()


def stored_study(results: xr.DataTree) -> Study | None:
    """The study that results hold, or None if it needs code or data that they do not."""
    with suppress(ValueError):
        return StudyBuilder(results.attrs["name"])(json.loads(results.attrs["resolved_study"]))
    return None


def _parse(path: Path) -> dict[str, Any]:
    if path.suffix.casefold() == ".dcm":
        raise ValueError(
            'this is an image; name it in a study\'s [object], with model = "ct-slice"'
        )
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        hint = (
            'write a name like [systems."80+140"] in quotes, a number with a decimal point, and a '
            "path with / rather than \\"
        )
        raise ValueError(f"this is not valid TOML: {error}; {hint}") from error


def _read(kind: str, folder: Path, *names: str, **options: Any) -> Any:
    reader = resolve_name(READERS[kind])
    if kind == "code":
        return reader(*names, folder)
    paths = (
        FOLDER / name.removeprefix(BUILT_IN)
        if name.startswith(BUILT_IN)
        else folder / os.path.expanduser(name)  # noqa: PTH111 (`Path`'s raises at "~name.csv")
        for name in names
    )
    return reader(*paths, **options)


class StudyBuilder:
    """Parsed study file → `Study`. Without `readers` it can name no other file, and no code."""

    def __init__(self, name: str, readers: Mapping[str, Callable[..., Any]] | None = None) -> None:
        self.name, self.readers = name, readers
        self._made: dict[str, Any] = {}

    def __call__(self, values: Mapping[str, Any]) -> Study:
        known = [*SETTINGS, *TASK_TABLES, *PLAIN_TABLES, "systems", "channels", "observer"]
        if "stacks" in values:
            raise ValueError("a study of [stacks] has no model; give it to `run`, or to run_stacks")
        for key in values:
            if key not in known:
                raise unknown("key", key, known)
        stated = {key: values[key] for key in TASK_TABLES if key in values}
        task = self._once(stated, lambda: self._task(stated))
        if not isinstance(tables := values.get("systems", {}), dict):
            raise ValueError("each system must be a table [systems.NAME]")
        systems = {k: self._entry("system", f'systems."{k}"', table) for k, table in tables.items()}
        settings = {key: values[key] for key in (*SETTINGS, *PLAIN_TABLES) if key in values}
        if "channels" in values:
            settings["channels"] = self._entry("channels", "channels", values["channels"])
        if "observer" in values:
            settings["observer"] = self._observers(values["observer"])
        study = Study(task=task, systems=systems, name=self.name, **settings)
        for name in study.observer.keys() - set(study.observers):
            raise ValueError(f"[observer.{name}] is not used; add {name!r} to the list `observers`")
        return study

    def _observers(self, tables: Any) -> dict[str, Any]:
        """A table's name is its model, unless it states another."""
        if not (isinstance(tables, dict) and all(isinstance(t, dict) for t in tables.values())):
            raise ValueError(
                'list the observers as observers = ["cho"], and give one its settings in a table '
                "[observer.cho]"
            )
        return {
            name: self._entry("observer", f"observer.{name}", {"model": name} | table)
            for name, table in tables.items()
        }

    def _task(self, tables: Mapping[str, Any]) -> Task:
        parts = {key: self._entry(TASK_TABLES[key], key, table) for key, table in tables.items()}
        goal = parts.pop("estimate", None)
        if parts.keys() == {"h0", "h1"}:
            with place("[estimate]") if goal else nullcontext():
                return Task(parts["h0"], parts["h1"], goal)
        if parts.keys() != {"object", "signal"}:
            raise ValueError(
                "a study needs the tables [object] and [signal], or else [h0] and [h1]"
            )
        with place("[signal]"):
            task = Task.detection(parts["object"], parts["signal"])
        with place("[estimate]"):
            return replace(task, goal=goal)

    def _entry(self, kind: str, where: str, table: Any) -> Any:
        with place(f"[{where}]"):
            if not isinstance(table, dict) or "model" not in table:
                raise ValueError(f"this must be a table with a model: {', '.join(entries(kind))}")
            if misplaced := table.keys() & set(SETTINGS) - {"seed"}:
                raise ValueError(f"{misplaced.pop()} must come before the first table of the file")
            if kind == "system" and "processing" in table and "system" not in table:
                raw = {key: value for key, value in table.items() if key != "processing"}
                table = {"model": "processed", "system": raw, "processing": table["processing"]}
            parameters = {key: value for key, value in table.items() if key != "model"}
            validate = entry_class(kind, table["model"]).model_validate
            return self._once([kind, table], lambda: validate(parameters, context=self.readers))

    def _once(self, stated: object, make: Callable[[], Any]) -> Any:
        if (key := repr(stated)) not in self._made:
            self._made[key] = make()
        return self._made[key]
