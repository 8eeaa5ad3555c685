"""A disk cache for X-ray physics, whose libraries take over a second just to load.

It is on when `IDEALOBS_CACHE` names a folder, which the command line sees to.
"""

import os
from importlib.metadata import version
from pathlib import Path

from joblib import Memory


def _folder() -> Path | None:
    root = os.environ.get("IDEALOBS_CACHE")
    versions = "-".join(f"{name}{version(name)}" for name in ("spekpy", "xraydb"))
    return Path(root, versions) if root else None


on_disk = Memory(_folder(), verbose=0).cache
