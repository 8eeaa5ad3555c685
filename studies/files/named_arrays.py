"""The arrays of numbers in a MATLAB or `.npz` file, by name."""

import zlib
from collections.abc import Iterable
from math import prod
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile, ZipFile

import numpy as np

from idealobs.studies.files.arrays import LOADED_LIMIT_MB
from idealobs.studies.files.text import check_size

MAX_VALUES = 50_000_000  # in all, once unpacked
NUMERIC = ("double", "single", "sparse", "int", "uint")  # how MATLAB's class names begin


class _TooLarge(Exception):
    pass


def has_named_arrays(path: Path) -> bool:
    return path.suffix.casefold() in (".mat", ".npz")


def read_named_arrays(path: Path) -> dict[str, np.ndarray]:
    from scipy.io.matlab import MatReadError

    check_size(path, LOADED_LIMIT_MB)
    npz = path.suffix.casefold() == ".npz"
    damaged = BadZipFile, EOFError, LookupError, MatReadError, OSError, TokenError, zlib.error
    try:
        arrays = _from_npz(path) if npz else _from_matlab(path)
    except _TooLarge:
        raise ValueError(f"the file holds over {MAX_VALUES:,} numbers, the limit") from None
    except (*damaged, TypeError, ValueError) as error:
        kind = "NumPy .npz file of numbers" if npz else "binary MATLAB file"
        raise ValueError(f"this is not a whole {kind}") from error
    return {name: array for name, array in arrays.items() if array.dtype.kind in "iuf"}


def _check(sizes: Iterable[int]) -> None:
    if sum(sizes) > MAX_VALUES:
        raise _TooLarge


def _from_npz(path: Path) -> dict[str, np.ndarray]:
    with ZipFile(path) as archive:
        _check(member.file_size // 8 for member in archive.infolist())
    with np.load(path) as arrays:
        return {name: np.asarray(arrays[name]) for name in arrays}


def _from_matlab(path: Path) -> dict[str, np.ndarray]:
    import h5py
    from scipy import io, sparse

    if h5py.is_hdf5(path):  # version 7.3, whose axes are stored in reverse
        with h5py.File(path) as file:
            own = (name for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink))
            sets = {name: file[name] for name in own if isinstance(file[name], h5py.Dataset)}
            sets = {name: s for name, s in sets.items() if not (s.external or s.is_virtual)}
            _check(one.size or 0 for one in sets.values())
            return {name: np.asarray(one[()]).T for name, one in sets.items()}
    shapes = {name: shape for name, shape, kind in io.whosmat(path) if kind.startswith(NUMERIC)}
    _check(map(prod, shapes.values()))
    arrays = io.loadmat(path, variable_names=[*shapes], spmatrix=False)
    return {k: arrays[k].toarray() if sparse.issparse(arrays[k]) else arrays[k] for k in shapes}
