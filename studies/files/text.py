"""Text files in any encoding."""

from pathlib import Path

from charset_normalizer import from_bytes

MEGABYTE = 1_000_000


def check_size(path: Path, limit_mb: int) -> None:
    if (size := path.stat().st_size) > limit_mb * MEGABYTE:
        raise ValueError(f"the file has {size / MEGABYTE:,.0f} MB; the limit is {limit_mb} MB")


def read_text(path: Path, limit_mb: int = 20) -> str:
    check_size(path, limit_mb)
    match = from_bytes(path.read_bytes()).best()
    if match is None:
        raise ValueError(
            "this is not a text file; arrays and images must be .npy, and workbooks .xlsx"
        )
    return str(match)
