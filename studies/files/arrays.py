"""Arrays from `.npy` files or tables."""

import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np

from idealobs.studies.errors import place
from idealobs.studies.files.table import read_table
from idealobs.studies.files.text import check_size

MAPPED_LIMIT_MB = 50_000
LOADED_LIMIT_MB = 200


def is_npy(path: Path) -> bool:
    return path.suffix.casefold() == ".npy"


def map_array(path: Path, may_be_complex: bool = False) -> np.ndarray:
    """An `.npy` file, left on the disk."""
    check_size(path, MAPPED_LIMIT_MB)
    try:
        array = np.lib.format.open_memmap(path, "r")
    except (ValueError, TokenError, SyntaxError) as error:
        raise ValueError(f"this is not a whole NumPy array of numbers ({error})") from error
    if array.dtype.kind not in "iuf" + "c" * may_be_complex or array.ndim == 0:
        raise ValueError(f"the file must hold an array of real numbers, not {array.dtype}")
    return array


def read_array(path: Path) -> np.ndarray:
    with place(path):
        check_size(path, LOADED_LIMIT_MB)
        if is_npy(path):
            return np.array(map_array(path))
        table = read_table(path)
        return table.numbers(table.measured)


def read_sparse(path: Path) -> Any:
    """A matrix from `scipy.sparse.save_npz`."""
    from scipy.sparse import load_npz

    with place(path):
        check_size(path, 10 * LOADED_LIMIT_MB)
        try:
            matrix = load_npz(path).tocsr()
        except (BadZipFile, EOFError, KeyError, TypeError, ValueError, zlib.error) as error:
            raise ValueError("this is not a matrix saved by scipy.sparse.save_npz") from error
        matrix.check_format(full_check=True)
        matrix.file = path
        return matrix
