"""What tells two studies apart, and whether it also shows that two are the same."""

import hashlib
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from idealobs.models._core.parts import Memo, described, own_parts
from idealobs.models.custom.traces import trace
from idealobs.models.simulation import Simulator
from idealobs.models.xray._cache import physics_edition

if TYPE_CHECKING:
    from idealobs.studies.study import Study

SOURCES = (
    "models/**/*.py",
    "inference/**/*.py",
    "observers/**/*.py",
    "studies/*.py",
    "studies/scan/*.py",
)
LIBRARIES = "numpy", "scipy", "pymc", "pytensor", "jax", "numba", "scikit-learn", "optax"


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@cache
def package_version() -> str:
    """With a checksum of the source, so that an edited model is a different one."""
    files = sorted(file for pattern in SOURCES for file in Path(__file__).parents[1].glob(pattern))
    return f"{version('idealobs')}+{digest([file.read_text('utf-8') for file in files])[:12]}"


@cache
def software_versions() -> list[str]:
    return [package_version(), physics_edition(), *map(version, LIBRARIES)]


def _settings(study: "Study") -> dict[str, Any]:
    return {key: getattr(study, key) for key in type(study).model_fields if key != "name"}


def _own(study: "Study") -> list[tuple[str, Any]]:
    """Each part once, with the systems as they are set up."""
    bound = study.model_copy(update={"systems": study.imaging, "observer": study.chosen})
    return list({id(part): (path, part) for path, part in own_parts(bound)}.values())


def unreadable_parts(study: "Study") -> list[str]:
    """The places of code whose sameness cannot be shown. Saved work is reused only without any."""
    return [path or "the study" for path, part in _own(study) if trace(part) is None]


def code_marks(value: Any) -> list[str]:
    """For each part of the user's own: its graph's checksum, or failing that its source's."""
    return [trace(part) or getattr(part, "code_digest", "") for _, part in own_parts(value)]


def fingerprint(study: Any, memo: Memo | None = None) -> str:
    own = [part for _, part in _own(study)]
    marks: list[Any] = list(map(trace, own))
    if not all(marks):
        marks += [getattr(part, "code_digest", "") for part in own] + _glimpse(study)
    stated = described(_settings(study), memo)
    return digest(software_versions(), stated, study.task.signal is None, marks)


def _glimpse(study: "Study") -> list[str]:
    """A few cases and utilities. They give most changed studies a new name, and prove nothing."""
    task, seen = study.task, []
    simulator = Simulator(task, list(study.imaging.values()), 0, "fingerprint")
    for x, *_, y in (simulator.draw(truth, 0, min(64, simulator.block)) for truth in (0, 1)):
        seen += [x, *y]
    if goal := task.goal:
        values = goal.parameter(task.signal_support(), task.signal_variables)[:256]
        seen += [goal.utility(values, values[np.full(len(values), k)]) for k in (0, -1)]
    return [described(np.asarray(array, np.float32)) for array in seen]
