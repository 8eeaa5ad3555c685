"""NIfTI-1 and NIfTI-2 files."""

from math import prod
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.openers import ImageOpener

from idealobs.studies.files.damage import COLOUR, reading
from idealobs.studies.files.pixels import Placed, check_pixels

MM_IN = {"meter": 1e3, "micron": 1e-3}


def read_nifti(path: Path) -> Placed:
    with reading("NIfTI", "nibabel.global"):
        image: Any = nibabel.load(path)
        mm = MM_IN.get(image.header.get_xyzt_units()[0], 1)
    check_pixels(prod(image.shape))
    if (stored := image.get_data_dtype()).names:
        raise ValueError(COLOUR)
    with reading("NIfTI", "nibabel.global"), ImageOpener(str(path)) as file:
        proxy = type(image).from_stream(file.fobj).dataobj
        values = proxy.get_unscaled()
        file.read(1)  # gzip checks its sum only at the end
    if (proxy.slope, proxy.inter) != (1, 0):
        values = values.astype(np.result_type(stored, np.float32))
        values *= proxy.slope
        values += proxy.inter
    if prod(values.shape[3:]) == 1:
        values = values.reshape(values.shape[:3])
    affine = image.affine
    if not (image.header["sform_code"] or image.header["qform_code"]):  # as stored, as ITK has it
        affine = np.diag([*(image.header["pixdim"][1:4] * [-1, -1, 1]), 1])
    return Placed(values.T, affine * np.c_[[mm, mm, mm, 1]])
