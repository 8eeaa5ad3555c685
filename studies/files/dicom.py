"""CT slices from DICOM files. Only the pixels and their size are kept."""

from pathlib import Path

import pydicom
from pydicom.errors import InvalidDicomError
from pydicom.pixels import apply_modality_lut

from idealobs.models.ct_slice import CtImage
from idealobs.studies.errors import place
from idealobs.studies.files.text import check_size

LIMIT_MB = 100
MAX_SIDE = 4096


def read_ct_image(path: Path | str) -> CtImage:
    with place(path):
        check_size(Path(path), LIMIT_MB)
        try:
            data = pydicom.dcmread(path)
        except (InvalidDicomError, EOFError) as error:
            raise ValueError("this is not a DICOM file") from error
        if data.get("Modality") != "CT":
            raise ValueError(f"the modality is {data.get('Modality')}, and must be CT")
        if "LOCALIZER" in (data.get("ImageType") or ()):
            raise ValueError("this is a localizer, not a slice")
        if int(data.get("NumberOfFrames") or 1) > 1 or data.get("SamplesPerPixel", 1) > 1:
            raise ValueError("the file must hold one greyscale slice")
        for keyword in "PixelData", "PixelSpacing", "RescaleSlope", "RescaleIntercept":
            if data.get(keyword) is None:
                raise ValueError(f"the file has no {keyword}, or is cut short")
        if max(data.Rows, data.Columns) > MAX_SIDE:
            raise ValueError(f"the limit is {MAX_SIDE} pixels a side")
        try:
            stored = data.pixel_array
        except (RuntimeError, NotImplementedError, AttributeError) as error:
            raise ValueError(f"the pixels cannot be decoded ({error})") from error
        hu = apply_modality_lut(stored, data).astype(float)
        if (padding := data.get("PixelPaddingValue")) is not None:
            hu[stored == padding] = -1000
        return CtImage(hu=hu, pixel_mm=tuple(data.PixelSpacing))
