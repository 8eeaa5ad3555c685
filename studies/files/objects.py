"""The files behind a user's own objects, signals and coils."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from idealobs.models.objects.slicing import MAX_VALUES
from idealobs.studies.errors import place
from idealobs.studies.files.arrays import LOADED_LIMIT_MB, is_npy, read_array
from idealobs.studies.files.images import META, NIFTI, TIFF, _ends, _natural, read_stack
from idealobs.studies.files.text import check_size

HDF5, TABLES = (".h5", ".hdf5"), (".csv", ".tsv", ".txt", ".xlsx")


def read_patients(path: Path | str) -> list[np.ndarray]:
    """A stack (image, row, column) for each patient.

    A file is one stack. In a folder, each volume and each inner folder is a patient, DICOM files
    go by their patient's ID, and other single images together make one stack.

    Parameters
    ----------
    path
        The file or the folder.
    """
    if not (path := Path(path)).is_dir():
        return [read_stack(path)]
    from idealobs.studies.files.dicom_file import is_dicom

    found: dict[Any, list[tuple[Any, np.ndarray]]] = defaultdict(list)
    values = 0
    for file in sorted(path.rglob("*"), key=lambda f: [_natural(Path(p)) for p in f.parts]):
        parts = file.relative_to(path).parts
        if not file.is_file() or file.name == "DICOMDIR" or any(p[0] == "." for p in parts):
            continue
        if named := _ends(file, (".npy", *TIFF, *META, *NIFTI)):
            patient, height = "", ()
        elif (_ends(file, (".dcm",)) or is_dicom(file)) and (header := _dicom_place(file)):
            patient, height = header
        else:
            continue
        stack = read_stack(file)
        if not (named and is_npy(file) and len(stack) > 1):
            stack, values = np.array(stack), values + stack.size
        if values > 2 * MAX_VALUES:
            raise ValueError(
                f"{path}: the folder has over {2 * MAX_VALUES:,} pixels; save each patient as an "
                ".npy file, which is read from the disk as it is needed"
            )
        alone = parts[0] if len(parts) > 1 or len(stack) > 1 else None
        found[("ID", patient) if patient else alone].append((height, stack))
    if not found:
        raise ValueError(f"{path}: the folder has no .npy, TIFF, MetaImage, NIfTI or DICOM file")
    with place(path):
        return [stack for files in found.values() for stack in _joined(files, len(found) == 1)]


def _dicom_place(file: Path) -> tuple[str, tuple[Any, ...]] | None:
    """Its patient, and what puts that patient's images in order. None if it has no image."""
    from idealobs.studies.files.dicom_file import has_pixels, parsing, read_dicom

    with place(file):
        if not has_pixels(data := read_dicom(file)):
            return None
        with parsing():
            corner = [float(mm) for mm in data.get("ImagePositionPatient") or ()]
            order = str(data.get("SeriesInstanceUID", "")), *corner[::-1]
            return str(data.get("PatientID") or ""), order


def _joined(files: list[tuple[Any, np.ndarray]], alone: bool) -> list[np.ndarray]:
    stacks = [stack for _, stack in sorted(files, key=lambda file: file[0])]
    if len(sizes := {stack.shape[1:] for stack in stacks}) == 1:
        return stacks if len(stacks) == 1 else [np.concatenate(stacks)]
    if alone and not any(order for order, _ in files):  # single images, each of its own size
        return stacks
    raise ValueError(f"one patient's images differ in size: {sorted(sizes)[:2]}")


def read_projection(path: Path | str) -> np.ndarray:
    """An image from a table, an image file or HDF5. A volume's slices are added up."""
    if _ends(path := Path(path), TABLES):
        return read_array(path)
    if is_npy(path) or _ends(path, HDF5):
        values = read_array(path) if is_npy(path) else _only_image(path)
        return values.sum(0, dtype=float) if values.ndim == 3 else values
    return read_stack(path).sum(0, dtype=float)


def _only_image(path: Path) -> np.ndarray:
    import h5py

    with place(path):
        check_size(path, LOADED_LIMIT_MB)
        with h5py.File(path, "r") as file:
            items: list[Any] = []
            file.visititems(lambda _, item: items.append(item))
            images = [item for item in items if getattr(item, "ndim", 0) in (2, 3)]
            if len(images) != 1 or images[0].dtype.kind not in "biuf":
                raise ValueError(f"it must hold one array of 2 or 3 axes, and has {len(images)}")
            if images[0].size > LOADED_LIMIT_MB * 1e6:
                raise ValueError(f"its array has over {LOADED_LIMIT_MB} million values")
            return images[0][()]


def read_complex(path: Path | str) -> np.ndarray:
    """An `.npy` file of complex numbers, real ones or booleans, or a table of real ones."""
    if not is_npy(path := Path(path)):
        return read_array(path)
    with place(path):
        check_size(path, LOADED_LIMIT_MB)
        try:
            array = np.lib.format.open_memmap(path, "r")
        except (ValueError, SyntaxError) as error:
            raise ValueError(f"this is not a whole NumPy array of numbers ({error})") from error
        if array.dtype.kind not in "biufc":
            raise ValueError(f"the file must hold an array of numbers, not {array.dtype}")
        return np.array(array)
