"""A disk cache for X-ray physics, whose libraries take over a second just to load.

It is on when `IDEALOBS_CACHE` names a folder, which the command line sees to.
"""

import hashlib
import os
import pickle
from collections.abc import Callable
from functools import cache, wraps
from importlib.metadata import version
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from idealobs.models._core.sealed import SealedFiles


@cache
def physics_edition() -> str:
    """Of the libraries' tables, and of the materials that the user has added to xraydb's."""
    own = user_config_path("xraydb") / "materials.dat"
    added = own.read_bytes() if os.access(own, os.R_OK) else b""
    return f"{version('spekpy')} {version('xraydb')} {hashlib.sha256(added).hexdigest()}"


def on_disk[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function of numbers, strings and bytes."""
    if not (root := os.environ.get("IDEALOBS_CACHE")):
        return function
    source = hashlib.sha256(Path(function.__code__.co_filename).read_bytes()).hexdigest()
    edition = f"{physics_edition()} {version('numpy')} {source}"
    files = SealedFiles(Path(root, "physics"), f"{function.__name__}.", edition)

    @wraps(function)
    def cached(*arguments: Any) -> Any:
        if saved := files.get(key := repr(arguments)):
            return pickle.loads(saved)
        files.put(key, pickle.dumps(value := function(*arguments)))
        return value

    return cached  # type: ignore[return-value]
