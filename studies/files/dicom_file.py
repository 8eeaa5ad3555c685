"""One DICOM file: whether it is whole, its frames' headers, and their pixels."""

import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import apply_modality_lut, pixel_array

from idealobs.studies.files.damage import COLOUR, INCOMPLETE, reading
from idealobs.studies.files.dicom_jpeg import plugin_for
from idealobs.studies.files.text import check_size

LIMIT_MB = 2000
PREAMBLE = 132  # bytes, with the letters DICM
UNDEFINED_LENGTH = 0xFFFFFFFF
PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# Without a preamble, a file opens with one of the first tags of group 2 or 8.
FIRST_TAG = re.compile(rb"\x02\0[\0-\2]\0[A-Z]{2}|\x08\0[\0-\x18]\0([A-Z]{2}|[^\0]\0\0\0)")
SLICE_NAME = re.compile(r"[^.].*\.(dcm|ima)|[a-z_-]*\d[\d._-]*", re.I)
SYNTAXES = {  # by whether the encoding is implicit, and little-endian
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
MACROS = (  # where an enhanced file keeps what a plain one has in its header
    "PixelValueTransformationSequence",
    "PixelMeasuresSequence",
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "CTImageFrameTypeSequence",
    "FrameContentSequence",
)


def parsing() -> AbstractContextManager[Any]:
    """pydicom parses a value when it is first asked for, so that too belongs in here."""
    return reading("DICOM", "pydicom")


def is_dicom(path: Path) -> bool:
    """With a preamble or without, or cut off within it."""
    with path.open("rb") as file:
        start = file.read(PREAMBLE)
    if len(start) < PREAMBLE and b"DICM".startswith(start.lstrip(b"\0")):
        return bool(SLICE_NAME.fullmatch(path.name))
    return start[128:] == b"DICM" or (path.suffix != ".raw" and bool(FIRST_TAG.match(start)))


def read_dicom(path: Path) -> pydicom.Dataset:
    """A whole file. Its pixels stay on the disk until they are needed."""
    check_size(path, LIMIT_MB)
    if not is_dicom(path):
        raise ValueError("this is not a DICOM file")
    with parsing():
        data = pydicom.dcmread(path, defer_size=1024, force=True)
        whole = len(data) > 0 and _is_whole(data, path.stat().st_size)
        if whole and "TransferSyntaxUID" not in data.file_meta:
            data.file_meta.TransferSyntaxUID = SYNTAXES[data.original_encoding]  # type: ignore[index]
    if not whole:
        raise ValueError(f"{INCOMPLETE}: it is cut short")
    return data


def _is_whole(data: pydicom.Dataset, size: int) -> bool:
    """pydicom stops quietly wherever a file ends."""
    last: Any = data.get_item(max(data.keys()), keep_deferred=True)
    if (
        last.is_raw
        and last.length != UNDEFINED_LENGTH
        and last.value_tell + last.length > size
        and data.file_meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian
    ):
        return False
    kind = data.file_meta.get("MediaStorageSOPClassUID") or data.get("SOPClassUID")
    return has_pixels(data) or (bool(kind) and "Image Storage" not in uid.UID(kind).name)


def has_pixels(data: pydicom.Dataset) -> bool:
    return any(keyword in data for keyword in PIXELS)


def is_colour(data: pydicom.Dataset) -> bool:
    palette = data.get("PhotometricInterpretation") == "PALETTE COLOR"
    return palette or (data.get("SamplesPerPixel") or 1) > 1


def stack_shape(data: pydicom.Dataset) -> tuple[int, int, int]:
    with parsing():
        frames, rows, columns = (
            int(data.get(k) or 1) for k in ("NumberOfFrames", "Rows", "Columns")
        )
    return frames, rows, columns


class Frame:
    """One image of a file. `get` looks in its own functional groups, then in the shared ones, and
    then in the file's header."""

    def __init__(self, data: pydicom.Dataset, index: int = 0) -> None:
        self.data, self.index = data, index
        with parsing():
            own = data.get("PerFrameFunctionalGroupsSequence")
            groups = [
                *([own[index]] if own else ()),
                *data.get("SharedFunctionalGroupsSequence", ()),
            ]
            self._headers = [item for g in groups for m in MACROS for item in g.get(m) or ()]
        self._headers.append(data)

    def get(self, keyword: str) -> Any:
        return self._holder(keyword).get(keyword)

    def _holder(self, keyword: str) -> pydicom.Dataset:
        return next((header for header in self._headers if keyword in header), self.data)

    def values(self) -> np.ndarray:
        """In the modality's units, with any padding of a CT image as air."""
        data = self.data
        if not has_pixels(data):
            raise ValueError("the file holds no image")
        if is_colour(data):
            raise ValueError(COLOUR)
        with parsing():
            plugin = plugin_for(data.file_meta.TransferSyntaxUID)
            stored = pixel_array(data, index=self.index, decoding_plugin=plugin)
            values = apply_modality_lut(stored, self._holder("RescaleSlope")).astype(float)
            if (
                data.get("Modality") == "CT"
                and (padding := data.get("PixelPaddingValue")) is not None
            ):
                ends = [padding, data.get("PixelPaddingRangeLimit", padding)]
                low, high = np.sort(np.array(ends).astype(stored.dtype))  # 63536 may mean −2000
                values[(low <= stored) & (stored <= high)] = -1000
        return values
