"""Study files: TOML, checked against the zoo's parameter classes."""

import tomllib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from idealobs.models.entry import unknown
from idealobs.models.task import Task
from idealobs.models.zoo import ZOO, entry_class
from idealobs.studies.builtin import FOLDER, find_study
from idealobs.studies.errors import place
from idealobs.studies.files.text import read_text
from idealobs.studies.study import SETTINGS, Study

READERS = {
    "mixture": "idealobs.studies.files.mixtures:read_mixture",
    "spectrum": "idealobs.studies.files.xray:read_spectrum",
    "attenuation": "idealobs.studies.files.xray:read_attenuation",
    "ct_image": "idealobs.studies.files.dicom:read_ct_image",
    "array": "idealobs.studies.files.arrays:read_array",
}
TASK_TABLES = {"object": "object", "signal": "signal", "h0": "object", "h1": "object"}
BUILT_IN = "builtin:"


def read_study(source: Path | str) -> Study:
    """A study file, or the name of a built-in study."""
    path = find_study(source)
    with place(source):
        readers = {kind: partial(_read, kind, path.parent) for kind in READERS}
        return build_study(_parse(path), path.stem, readers)


def _parse(path: Path) -> dict[str, Any]:
    if path.suffix.casefold() == ".dcm":
        raise ValueError(
            'this is an image; name it in a study\'s [object], with model = "ct-slice"'
        )
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        hint = 'write a name like [systems."80+140"] in quotes, and a path with / rather than \\'
        raise ValueError(f"this is not valid TOML: {error}; {hint}") from error


def _read(kind: str, folder: Path, name: str) -> Any:
    path = FOLDER / name.removeprefix(BUILT_IN) if name.startswith(BUILT_IN) else folder / name
    return resolve_name(READERS[kind])(path)


def build_study(
    values: Mapping[str, Any], name: str, readers: Mapping[str, Callable[[str], Any]] | None = None
) -> Study:
    """From a parsed study file. Without `readers` it can name no other file."""

    def entry(kind: str, where: str, table: Any) -> Any:
        with place(f"[{where}]"):
            if not isinstance(table, dict) or "model" not in table:
                raise ValueError(f"this must be a table with a model: {', '.join(ZOO[kind])}")
            if misplaced := table.keys() & set(SETTINGS) - {"seed"}:
                raise ValueError(f"{misplaced.pop()} must come before the first table of the file")
            parameters = {key: value for key, value in table.items() if key != "model"}
            return entry_class(kind, table["model"]).model_validate(parameters, context=readers)

    for key in values:
        if key not in (known := [*SETTINGS, *TASK_TABLES, "systems", "channels", "training"]):
            raise unknown("key", key, known)
    parts = {
        key: entry(kind, key, values[key]) for key, kind in TASK_TABLES.items() if key in values
    }
    if parts.keys() == {"object", "signal"}:
        with place("[signal]"):
            task = Task.detection(parts["object"], parts["signal"])
    elif parts.keys() == {"h0", "h1"}:
        task = Task(parts["h0"], parts["h1"])
    else:
        raise ValueError("a study needs the tables [object] and [signal], or else [h0] and [h1]")
    if not isinstance(tables := values.get("systems", {}), dict):
        raise ValueError("each system must be a table [systems.NAME]")
    systems = {key: entry("system", f'systems."{key}"', table) for key, table in tables.items()}
    settings = {key: values[key] for key in (*SETTINGS, "training") if key in values}
    if "channels" in values:
        settings["channels"] = entry("channels", "channels", values["channels"])
    return Study(task=task, systems=systems, name=name, **settings)
