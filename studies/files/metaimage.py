"""MetaImage files. ITK's reader leaves missing data as zeros, so the length is checked here."""

import re
import zlib
from math import prod
from pathlib import Path

import numpy as np

from idealobs.studies.files.damage import COLOUR, INCOMPLETE
from idealobs.studies.files.pixels import Placed, check_pixels

LAST_KEY = "elementdatafile"
MAX_HEADER_LINES = 10_000
TYPES = {
    **{"CHAR": "i1", "SHORT": "i2", "INT": "i4", "LONG": "i4", "LONG_LONG": "i8"},
    **{"UCHAR": "u1", "USHORT": "u2", "UINT": "u4", "ULONG": "u4", "ULONG_LONG": "u8"},
    **{"FLOAT": "f4", "DOUBLE": "f8"},
}
NUMBERED = re.compile(r"([^%]*%0?\d?d[^%]*?)((?: +\d+){0,3})")  # a pattern; first, last, step


class _Header(dict[str, str]):
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            for _ in range(MAX_HEADER_LINES):
                key, *value = re.split("[=:]", _text(file.readline(100_000)), maxsplit=1)
                self[key.strip().casefold()] = "".join(value).strip()
                if LAST_KEY in self:
                    break
            self.end = file.tell()
        if not all(map(self.get, ("dimsize", "elementtype", LAST_KEY))):
            raise ValueError(f"{INCOMPLETE}, or is not a MetaImage")

    def numbers(self, *keys: str) -> list[float]:
        """Under the first of several names for one thing."""
        found = list(map(float, next(filter(None, map(self.get, keys)), "").split()))
        if not np.isfinite(found).all():
            raise ValueError(f"the header's {keys[0]} is not finite")
        return found

    def flag(self, *keys: str, default: str = "False") -> bool:
        return next(filter(None, map(self.get, keys)), default)[0] in "Tt1"


def read_metaimage(path: Path) -> Placed:
    header = _Header(path)
    shape = [int(size) for size in header.numbers("dimsize")[::-1]]
    if min(shape) < 1:
        raise ValueError("the header's DimSize must be positive")
    check_pixels(prod(shape))
    if header.numbers("elementnumberofchannels") not in ([], [1]):
        raise ValueError(COLOUR)
    if (kind := header["elementtype"].removeprefix("MET_").removesuffix("_ARRAY")) not in TYPES:
        raise ValueError(f"the element type {header['elementtype']!r} is not known")
    order = ">" if header.flag("binarydatabyteordermsb", "elementbyteordermsb") else "<"
    files, values = _data_files(path, header, shape), np.empty(shape, TYPES[kind])
    for file, part in zip(files, values.reshape(len(files), -1), strict=True):
        start = header.end if file == path else 0
        part[:] = _data(file, start, header, np.dtype(order + TYPES[kind]), len(part))
    return Placed(values, _affine(header, len(shape)))


def _data_files(path: Path, header: _Header, shape: list[int]) -> list[Path]:
    """They hold equal parts of the image, in order."""
    stated, wanted = header[LAST_KEY], shape[0]
    if stated.casefold() == "local":
        return [path]
    if listing := re.fullmatch(r"LIST(?: +(\d)D?)?", stated, re.I):
        if 0 < (each := int(listing[1] or 0)) <= len(shape):
            wanted = prod(shape[:-each])
        lines = _text(path.read_bytes()[header.end :]).splitlines()
        names = list(filter(None, map(str.strip, lines)))[:wanted]
    elif numbered := NUMBERED.fullmatch(stated):
        given = list(map(int, numbered[2].split()))
        first = given[0] if given else 1
        last = given[1] if len(given) > 1 else first + wanted - 1
        step = given[2] if len(given) > 2 else (last - first) // wanted
        names = [numbered[1] % k for k in range(first, last + 1, max(step, 1))[:wanted]]
    else:
        names, wanted = [stated], 1
    if len(names) < wanted:
        raise ValueError(f"{INCOMPLETE}: it names {len(names)} of its {wanted} data files")
    return [path.parent / name for name in names]


def _data(file: Path, start: int, header: _Header, dtype: np.dtype, count: int) -> np.ndarray:
    size, packed = count * dtype.itemsize, header.flag("compresseddata")
    if not file.is_file():  # ITK also looks for it gzipped
        if not (zipped := Path(f"{file}.gz")).is_file():
            raise ValueError(f"{INCOMPLETE}: its data file {file.name} is missing")
        file, packed = zipped, True
    skip = int(next(iter(header.numbers("headersize")), 0))
    if skip == -1 and not packed:  # the data is the end of the file
        skip = file.stat().st_size - size
    with file.open("rb") as stream:
        stream.seek(skip if skip > 0 else start)
        if packed:
            values = _inflated(stream.read(), size)
        elif header.flag("binarydata", default="True"):
            values = np.fromfile(stream, np.uint8, size)
        else:
            values = np.array(stream.read().split()[:count], float).astype(dtype).view(np.uint8)
    if len(values) < size:
        raise ValueError(f"{INCOMPLETE}: {file.name} has {len(values):,} of {size:,} bytes of data")
    return values[:size].view(dtype)


def _inflated(packed: bytes, size: int) -> np.ndarray:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # under a zlib or a gzip header
    try:
        data = inflater.decompress(packed, size + 1)
    except zlib.error as error:
        raise ValueError(f"the compressed data is damaged ({error})") from error
    if len(data) == size and not inflater.eof:
        raise ValueError(f"{INCOMPLETE}: the compressed data has no end")
    return np.frombuffer(data, np.uint8)


def _affine(header: _Header, axes: int) -> np.ndarray:
    """MetaImage's own axes run to the patient's left, back and head."""
    spacing = header.numbers("elementspacing", "elementsize")[:axes] or [1] * axes
    origin = header.numbers("origin", "offset", "position")[:axes] or [0] * axes
    directions = header.numbers("transformmatrix", "rotation", "orientation") or np.eye(axes)
    affine, n = np.eye(4), min(axes, 3)
    affine[:n, :n] = (np.reshape(directions, (axes, axes)).T * spacing)[:n, :n]
    affine[:n, 3] = origin[:n]
    return np.diag([-1, -1, 1, 1]) @ affine


def _text(line: bytes) -> str:
    return line.decode("utf-8-sig", "surrogateescape")
