"""A study file whose table [stacks] names sets of images, in place of a task and systems."""

import glob
import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from idealobs.models._core.parameters import Entry, unknown
from idealobs.observers.catalogue import observer_named
from idealobs.observers.linear.stacks import Region
from idealobs.studies.errors import place
from idealobs.studies.files.analysis import check_folder, write_analysis
from idealobs.studies.files.images import read_stack
from idealobs.studies.files.study_file import READERS, StudyBuilder, _parse, _read
from idealobs.studies.stack_sets import Condition, StackComparison, compare_stacks, inserts_of

KEYS = ("stacks", "observers", "observer", "channels")
FIELDS = {"reconstruction": r"[^/]+", "dose": r"\d+(?:\.\d+)?"}
MAX_PAIRS = 400
WHOLE, ONLY = "whole image", "images"


class StackPair(Entry):
    """The two stacks of one reconstruction at one dose.

    Parameters
    ----------
    absent
        The file or folder of images without the signal.
    present
        The file or folder of images with the signal.
    reconstruction
        The name of their reconstruction.
    dose
        Their dose, in any unit that all the stacks share.
    """

    absent: str
    present: str
    reconstruction: str = ONLY
    dose: FiniteFloat = 1


class StacksTable(Entry):
    """Stacks of finished images to compare, in place of a task and systems.

    Parameters
    ----------
    absent
        The pattern of the paths to stacks without the signal, relative to the study file. In it,
        `{reconstruction}` stands for a name, and `{dose}` for a number in any unit.
    present
        The pattern of the paths to stacks with the signal.
    pairs
        Stacks that are named one by one, instead of the patterns or as well.
    mask
        A file with labels, or a noise-free image. Each island in a uniform surround is an insert.
    inserts
        In place of `mask`, each insert's [row, column, size] in pixels, by name. With neither, the
        whole image is used.
    region_px
        The side of the square about each insert of a mask, in pixels. The default is three
        diameters, and at least 16.
    training_share
        The share of each stack that trains the observers. The default is a half, or
        cross-validation if there are fewer than 100 images in a class.
    """

    absent: str | None = None
    present: str | None = None
    pairs: tuple[StackPair, ...] = ()
    mask: str | None = None
    inserts: dict[str, tuple[int, int, int]] | None = None
    region_px: Annotated[int, Field(ge=2)] | None = None
    training_share: float | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.absent is None) != (self.present is None) or not (self.absent or self.pairs):
            raise ValueError("give absent and present, or a list of pairs")
        if (self.mask and self.inserts) or (self.region_px and not self.mask):
            raise ValueError("give either mask, with any region_px, or inserts")
        return self


def _matches(pattern: str, folder: Path) -> dict[Condition, Path]:
    """The paths that fit a pattern with {reconstruction} and {dose} in it."""
    pieces = re.split(r"\{(\w*)\}", Path(pattern).as_posix())
    expression, wild, seen = re.escape(pieces[0]), glob.escape(pieces[0]), set()
    for field, text in zip(pieces[1::2], pieces[2::2], strict=True):
        if field not in FIELDS:
            raise unknown("name in braces", field, FIELDS)
        expression += f"(?P={field})" if field in seen else f"(?P<{field}>{FIELDS[field]})"
        expression, wild = expression + re.escape(text), f"{wild}*{glob.escape(text)}"
        seen.add(field)
    found: dict[Condition, Path] = {}
    for path in sorted(glob.glob(wild, root_dir=folder)):  # noqa: PTH207 (it may be absolute)
        if match := re.fullmatch(expression, Path(path).as_posix()):
            named = match.groupdict()
            key = Condition(named.get("reconstruction", ONLY), float(named.get("dose", 1)))
            if found.setdefault(key, folder / path) != folder / path:
                raise ValueError(f"{found[key]} and {folder / path} stand for the same stack")
    if not found:
        raise ValueError(f"no file or folder fits {pattern}")
    return found


def _pairs(table: StacksTable, folder: Path) -> dict[Condition, tuple[Path, Path]]:
    found = {}
    if table.absent and table.present:
        absent, present = (_matches(one, folder) for one in (table.absent, table.present))
        for key in sorted(absent.keys() ^ present.keys()):
            raise ValueError(f"{(absent | present)[key]} has no stack of the other class")
        found = {key: (absent[key], present[key]) for key in sorted(absent)}
    for one in table.pairs:
        if (key := Condition(one.reconstruction, one.dose)) in found:
            raise ValueError(f"{one.reconstruction} at dose {one.dose:g} is given twice")
        found[key] = folder / one.absent, folder / one.present
    if len(found) > MAX_PAIRS:
        raise ValueError(f"{len(found)} pairs of stacks are over the limit of {MAX_PAIRS}")
    return found


def _images(paths: tuple[Path, Path], shape: tuple[int, ...] | None) -> tuple[Any, Any]:
    absent, present = map(read_stack, paths)
    if shape and absent.shape[1:] != shape:
        raise ValueError(f"the images are {absent.shape[1:]}, but the mask is {shape}")
    return absent, present


def _observers(values: dict[str, Any], name: str, folder: Path) -> dict[str, Any]:
    build = StudyBuilder(name, {kind: partial(_read, kind, folder) for kind in READERS})
    own, names = build._observers(values.get("observer", {})), values.get("observers", ["cho"])
    if not (isinstance(names, list) and all(isinstance(one, str) for one in names)):
        raise ValueError('observers must be a list of names, like ["cho"]')
    for unused in own.keys() - set(names):
        raise ValueError(f"[observer.{unused}] is not used; add {unused!r} to the list `observers`")
    stated = values.get("channels")
    channels = stated and build._entry("channels", "channels", stated)
    return {k: (own.get(k) or observer_named(k)).sharing(channels=channels) for k in names}


class StackOutcome(NamedTuple):
    folder: Path
    comparison: StackComparison


def run_stacks(
    source: Path | str, folder: Path | str | None = None, overwrite: bool = False
) -> StackOutcome:
    """Compare the stacks that a study file names, and write `summary.csv`, `differences.csv` and
    `report.html`.

    Parameters
    ----------
    source
        The TOML file.
    folder
        Where to write. The default is named for the file, under `results`.
    overwrite
        Whether to replace what the folder already holds.
    """
    from idealobs.studies.report.stack_sets import comparison_page

    path = Path(source)
    check_folder(folder := Path(folder or Path("results") / path.stem), overwrite, [path])
    with place(source):
        for key in (values := _parse(path)).keys() - set(KEYS):
            raise unknown("key beside [stacks]", key, KEYS)
        observers = _observers(values, path.stem, path.parent)
        with place("[stacks]"):
            table, shape = StacksTable.model_validate(values.get("stacks")), None
            pairs = _pairs(table, path.parent)
            inserts: Any = {k: Region(*v) for k, v in (table.inserts or {}).items()}
            if table.mask:
                mask = read_stack(path.parent / table.mask)
                if np.ptp(mask, 0).any():
                    raise ValueError("the mask must be one image")
                inserts, shape = inserts_of(mask[0], table.region_px), mask.shape[1:]
        stacks = {key: partial(_images, paths, shape) for key, paths in pairs.items()}
        found = compare_stacks(stacks, inserts or {WHOLE: None}, observers, table.training_share)
    tables = {"summary.csv": found.summary, "differences.csv": found.differences}
    write_analysis(folder, tables, comparison_page(found), overwrite)
    return StackOutcome(folder, found)
