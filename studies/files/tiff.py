"""TIFF stacks."""

import logging
import re
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile

from idealobs.studies.files.damage import COLOUR, INCOMPLETE, reading
from idealobs.studies.files.pixels import as_stack, check_pixels

# tifffile logs these, and goes on with fewer pages or with zeros.
LOSS = re.compile(r"invalid (\w+ )?offset|corrupt|zeroed|failed to read|missing data", re.I)


def read_tiff(path: Path) -> np.ndarray:
    with reading("TIFF", "tifffile") as log, TiffFile(path) as tiff:
        pixels = sum(series.size for series in tiff.series)
        colour = any(_is_colour(tiff, series) for series in tiff.series)
        cut = any(_is_cut(page) for series in tiff.series for page in series if page)
    _check_whole(log, cut or not pixels)
    check_pixels(pixels)
    if colour:
        raise ValueError(
            f"{COLOUR}; if they are three or four grey ones, save them as photometric='minisblack'"
        )
    with reading("TIFF", "tifffile") as log, TiffFile(path) as tiff:
        parts, stated = [series.asarray() for series in tiff.series], tiff.imagej_metadata or {}
    _check_whole(log, False)
    stack = np.concatenate(list(map(as_stack, parts))) if len(parts) > 1 else as_stack(parts[0])
    # ImageJ stores signed and CT images unsigned, with a straight line back to their values.
    if stated.get("cf") == 0 and {"c0", "c1"} <= stated.keys():
        return stated["c0"] + stated["c1"] * stack.astype(np.float32)
    return stack


def _check_whole(log: list[logging.LogRecord], cut: bool) -> None:
    if cut or any(LOSS.search(record.getMessage()) for record in log):
        raise ValueError(f"{INCOMPLETE}: some of its pages are missing or cut short")


def _is_cut(page: Any) -> bool:
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    return max(ends) > page.parent.filehandle.size


def _is_colour(tiff: TiffFile, series: Any) -> bool:
    """ImageJ's palette only says how to show the values; three channels are colour."""
    if "S" in series.axes:
        return True
    if tiff.is_imagej:
        composite = (tiff.imagej_metadata or {}).get("mode") == "composite"
        return composite and series.sizes.get("C") == 3
    page = series.keyframe
    return page.photometric == PHOTOMETRIC.PALETTE and bool(np.ptp(page.colormap, axis=0).any())
