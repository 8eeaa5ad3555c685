"""Stacks and volumes of images: `.npy`, TIFF, MetaImage, NIfTI and DICOM."""

import re
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from idealobs.studies.errors import place
from idealobs.studies.files.arrays import is_npy, map_array

if TYPE_CHECKING:
    from idealobs.models.material_maps import Volume

MAX_PIXELS = 1_000_000_000  # in a stack that must be read whole
TIFF, ITK = (".tif", ".tiff"), (".mha", ".mhd", ".nii", ".nii.gz")


def read_stack(path: Path | str) -> np.ndarray:
    """(image, row, column), from one file, or from a folder's images in the order of their
    names."""
    path = Path(path)
    if not path.is_dir():
        return _read_file(path)
    from pydicom.misc import is_dicom

    files = [
        file
        for file in sorted(path.iterdir(), key=_natural)
        if file.is_file() and not file.name.startswith(".") and file.name != "DICOMDIR"
        if file.name.casefold().endswith((".npy", ".dcm", *TIFF, *ITK)) or is_dicom(file)
    ]
    if not files:
        raise ValueError(f"{path}: the folder has no .npy, TIFF, MetaImage, NIfTI or DICOM file")
    stacks, pixels = [], 0
    for file in files:
        stacks.append(_read_file(file))
        with place(file):
            _check_pixels(pixels := pixels + stacks[-1].size)
            if (size := stacks[-1].shape[1:]) != stacks[0].shape[1:]:
                raise ValueError(f"its images are {size}, but the first are {stacks[0].shape[1:]}")
    return np.concatenate(stacks)


def read_volume(path: Path | str, slices: int) -> "Volume":
    """At most so many axial slices of a volume, evenly spread."""
    from idealobs.models.material_maps import Volume
    from idealobs.models.rays import spread_over

    if not str(path).casefold().endswith(ITK):
        values, pixel_mm = read_stack(path), None
        grid = values.shape
    else:
        from SimpleITK import DICOMOrient, GetArrayFromImage

        with place(path):
            image = _itk_image(Path(path))
            image = DICOMOrient(image, "LPS") if image.GetDimension() == 3 else image
            values, pixel_mm = _as_stack(GetArrayFromImage(image)), image.GetSpacing()[1::-1]
            grid = tuple(np.round([*values.shape, *image.GetOrigin(), *image.GetSpacing()], 2))
    with place(path):
        chosen = values[spread_over(len(values), slices)]
        return Volume(values=chosen, pixel_mm=pixel_mm, grid=grid)


def _natural(path: Path) -> list[Any]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", path.name))]


def _check_pixels(count: int) -> None:
    if count > MAX_PIXELS:
        raise ValueError(
            f"the limit is {MAX_PIXELS:,} pixels; a larger stack must be one .npy file"
        )


def _read_file(path: Path) -> np.ndarray:
    with place(path):
        path.stat()
        if is_npy(path):
            stack = _as_stack(map_array(path))
            if stack.shape[0] == stack.shape[1] != stack.shape[2]:
                raise ValueError(
                    f"an array of shape {stack.shape} seems to have its images along the last "
                    "axis; save it as (image, row, column), with numpy.moveaxis(array, -1, 0)"
                )
            return stack
        if path.name.casefold().endswith(TIFF):
            return _tiff_pages(path)
        if path.name.casefold().endswith(ITK):
            from SimpleITK import GetArrayFromImage

            return _as_stack(GetArrayFromImage(_itk_image(path)))
        from idealobs.studies.files.dicom import pixel_values, read_header

        return _as_stack(pixel_values(read_header(path, pixels=True)))


def _as_stack(array: np.ndarray) -> np.ndarray:
    if array.ndim not in (2, 3) or array.dtype.kind not in "iuf":
        raise ValueError(f"expected greyscale images, found {array.dtype} of shape {array.shape}")
    return array if array.ndim == 3 else array[None]


def _tiff_pages(path: Path) -> np.ndarray:
    from tifffile import TiffFile

    with TiffFile(path) as tiff:
        _check_pixels(sum(series.size for series in tiff.series))
        if not tiff.series or any(series.axes.endswith("S") for series in tiff.series):
            raise ValueError("the file must hold greyscale images")
        stack = np.concatenate([_as_stack(series.asarray()) for series in tiff.series])
        # ImageJ stores signed and CT images unsigned, with a straight line back to their values.
        stated = tiff.imagej_metadata or {}
        return (
            stated["c0"] + stated["c1"] * stack.astype(np.float32)
            if stated.get("cf") == 0
            else stack
        )


def _itk_image(path: Path) -> Any:
    from SimpleITK import ImageFileReader

    path.stat()
    reader = ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO("NiftiImageIO" if ".nii" in path.name.casefold() else "MetaImageIO")
    try:
        reader.ReadImageInformation()
        _check_pixels(prod(reader.GetSize()))
        if reader.GetNumberOfComponents() > 1:
            raise ValueError("the file must hold greyscale images")
        return reader.Execute()
    except RuntimeError as error:
        raise ValueError(
            "the image cannot be read: it is damaged, or its data is missing"
        ) from error
