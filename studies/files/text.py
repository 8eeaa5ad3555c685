"""Text files, as editors and spreadsheets encode them."""

from pathlib import Path

import chardet

MEGABYTE = 1_000_000
# A table has too few letters to tell code pages apart: with more on offer, cm²/g is often misread.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def check_size(path: Path, limit_mb: int) -> None:
    if (size := path.stat().st_size) > limit_mb * MEGABYTE:
        raise ValueError(f"the file has {size / MEGABYTE:,.0f} MB; the limit is {limit_mb} MB")


def read_text(path: Path, limit_mb: int = 20) -> str:
    check_size(path, limit_mb)
    data = path.read_bytes()
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)
    if found["encoding"] is None:
        raise ValueError(
            "this is not a text file; arrays and images must be .npy, and workbooks .xlsx"
        )
    return data.decode(found["encoding"], errors="backslashreplace")
