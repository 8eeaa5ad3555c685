"""Stacks and volumes of images: `.npy`, TIFF, MetaImage, NIfTI and DICOM."""

import re
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from idealobs.studies.errors import place
from idealobs.studies.files.arrays import is_npy, map_array
from idealobs.studies.files.metaimage import read_metaimage
from idealobs.studies.files.pixels import Placed, as_stack, check_pixels

if TYPE_CHECKING:
    from idealobs.models.patients.material_maps import Volume

TIFF, META, NIFTI = (".tif", ".tiff"), (".mha", ".mhd"), (".nii", ".nii.gz")
NARROWEST_PICTURE = 16  # an array at least this large, with 3 or 4 columns, is one colour picture


def read_stack(path: Path | str) -> np.ndarray:
    """A stack of images, as (image, row, column).

    Parameters
    ----------
    path
        An .npy, TIFF, MetaImage, NIfTI or DICOM file, or a folder, whose images are taken in the
        order of their names.
    """
    path = Path(path)
    if not path.is_dir():
        return _read_file(path)
    from idealobs.studies.files.dicom_file import is_dicom

    files = [
        file
        for file in sorted(path.iterdir(), key=_natural)
        if file.is_file() and not file.name.startswith(".") and file.name != "DICOMDIR"
        if _ends(file, (".npy", ".dcm", *TIFF, *META, *NIFTI)) or is_dicom(file)
    ]
    if not files:
        raise ValueError(f"{path}: the folder has no .npy, TIFF, MetaImage, NIfTI or DICOM file")
    stacks, pixels = [], 0
    for file in files:
        stack = _read_file(file)
        with place(file):
            check_pixels(pixels := pixels + stack.size)
            stacks.append(np.array(stack))  # a mapped file would stay open
            if (size := stacks[-1].shape[1:]) != stacks[0].shape[1:]:
                raise ValueError(f"its images are {size}, but the first are {stacks[0].shape[1:]}")
    return np.concatenate(stacks)


def read_volume(path: Path | str, slices: int) -> "Volume":
    """At most so many axial slices of a volume, evenly spread."""
    from idealobs.models.patients.material_maps import Volume
    from idealobs.models.patients.rays import spread_over

    if not _ends(Path(path), META + NIFTI):
        values, pixel_mm = read_stack(path), None
        grid = values.shape
    else:
        with place(path):
            values, affine = _axial(_read_placed(Path(path)))
        # The header's single precision must not tell two maps' pixels apart.
        column_mm, row_mm = (float(f"{mm:.6g}") for mm in np.linalg.norm(affine[:3, :2], axis=0))
        pixel_mm = row_mm, column_mm
        grid = tuple(np.round([*values.shape, *affine[:3].ravel()], 2))
    with place(path):
        chosen = values[spread_over(len(values), slices)]
        return Volume(values=chosen, pixel_mm=pixel_mm, grid=grid)


def _axial(image: Placed) -> Placed:
    """With columns, rows and slices running as nearly as they can to the left, back and head."""
    from nibabel import orientations

    stack = as_stack(image.values)
    if image.values.ndim == 2:
        return Placed(stack, image.affine)
    if np.isnan(found := orientations.io_orientation(image.affine)).any():
        raise ValueError("the header does not give the volume three directions")
    turn = orientations.ornt_transform(found, orientations.axcodes2ornt("LPS"))
    return Placed(
        orientations.apply_orientation(stack.T, turn).T,
        image.affine @ orientations.inv_ornt_aff(turn, stack.T.shape),
    )


def _natural(path: Path) -> list[Any]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", path.name))]


def _ends(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.casefold().endswith(suffixes)


def _read_file(path: Path) -> np.ndarray:
    with place(path):
        path.stat()
        if is_npy(path):
            return _npy_stack(path)
        if _ends(path, TIFF):
            from idealobs.studies.files.tiff import read_tiff

            return read_tiff(path)
        return as_stack(_read_placed(path).values) if _ends(path, META + NIFTI) else _frames(path)


def _read_placed(path: Path) -> Placed:
    path.stat()
    if _ends(path, META):
        return read_metaimage(path)
    from idealobs.studies.files.nifti import read_nifti

    return read_nifti(path)


def _npy_stack(path: Path) -> np.ndarray:
    count, rows, columns = (stack := as_stack(map_array(path))).shape
    if columns in (3, 4) and min(count, rows) >= NARROWEST_PICTURE:
        raise ValueError(
            f"an array of shape {stack.shape} seems to be a colour image, or to have its images "
            "along the last axis; save greyscale images as (image, row, column)"
        )
    if count == rows != columns:
        raise ValueError(
            f"an array of shape {stack.shape} seems to have its images along the last "
            "axis; save it as (image, row, column), with numpy.moveaxis(array, -1, 0)"
        )
    return stack


def _frames(path: Path) -> np.ndarray:
    """In single precision for as long as that is exact, as it is for CT numbers."""
    from idealobs.studies.files.dicom_file import Frame, read_dicom, stack_shape

    check_pixels(prod(shape := stack_shape(data := read_dicom(path))))
    stack: np.ndarray = np.zeros(shape, np.float32)
    for index in range(len(stack)):
        values = Frame(data, index).values()
        if (values.astype(stack.dtype) != values).any():
            stack = stack.astype(float, copy=False)
        stack[index] = values
    return as_stack(stack)
