"""Folders for libraries that expect a home folder which they can write to."""

import os
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory


def writable(folder: Path) -> bool:
    """Whether the folder can be written to, or made."""
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)


@cache
def _temporary() -> TemporaryDirectory:
    return TemporaryDirectory(prefix="idealobs-", ignore_cleanup_errors=True)


def spare_folder(name: str) -> Path:
    """In `IDEALOBS_CACHE`, or else in a private folder that is removed when the process ends."""
    root = os.environ.get("IDEALOBS_CACHE")
    return Path(root if root and writable(Path(root)) else _temporary().name, name).absolute()


def add_pytensor_flag(flag: str) -> None:
    """For a PyTensor that is not imported yet, here or in a worker. The last of its flags wins."""
    os.environ["PYTENSOR_FLAGS"] = f"{os.environ.get('PYTENSOR_FLAGS', '')},{flag}".lstrip(",")


def house_pytensor() -> None:
    """PyTensor cannot be imported without a folder to compile in. One that the user set stands."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (`Path.home` raises if there is none)
    usual = home / ".pytensor"
    folders = [usual, *usual.glob("*/")] if writable(usual) else [usual]
    if "pytensor" in sys.modules or all(map(writable, folders)):
        return
    names = os.environ.get("PYTENSORRC", "~/.pytensorrc").split(os.pathsep)
    files = [Path(name.replace("~", str(home), name.startswith("~"))) for name in names if name]
    settings = b"".join(file.read_bytes() for file in files if os.access(file, os.R_OK))
    if b"base_compiledir" not in settings + os.environ.get("PYTENSOR_FLAGS", "").encode():
        add_pytensor_flag(f'base_compiledir="{spare_folder("pytensor").as_posix()}"')
