"""Images from DICOM files. Only the pixels and their size are kept."""

from collections import defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
import pydicom
from pydicom.errors import InvalidDicomError
from pydicom.misc import is_dicom
from pydicom.pixels import apply_modality_lut

from idealobs.models.ct import CtImage
from idealobs.models.rays import MAX_SLICES, spread_over
from idealobs.studies.errors import place
from idealobs.studies.files.text import check_size

LIMIT_MB = 2000
MAX_SIDE = 4096
MAX_FILES = 200_000
AXIAL = 0.85  # the least cosine between a slice's normal and the body's axis

type Place = tuple[str, str, tuple[float, ...]]  # a slice's patient, series and (z, y, x)


def read_header(path: Path, pixels: bool = False) -> pydicom.Dataset:
    check_size(path, LIMIT_MB)
    try:
        return pydicom.dcmread(path, stop_before_pixels=not pixels)
    except (InvalidDicomError, EOFError) as error:
        raise ValueError("this is not a DICOM file") from error


def pixel_values(data: pydicom.Dataset) -> np.ndarray:
    """In the modality's units, with any padding as air."""
    if data.get("PixelData") is None:
        raise ValueError("the file has no PixelData, or is cut short")
    if data.get("SamplesPerPixel", 1) > 1:
        raise ValueError("the image must be greyscale")
    try:
        stored = data.pixel_array
    except (RuntimeError, NotImplementedError, AttributeError) as error:
        raise ValueError(f"the pixels cannot be decoded ({error})") from error
    values = apply_modality_lut(stored, data).astype(float)
    if data.get("Modality") == "CT" and (padding := data.get("PixelPaddingValue")) is not None:
        values[stored == padding] = -1000
    return values


def _unusable(data: pydicom.Dataset) -> str:
    """Why this is not an axial slice of CT numbers, if it is not."""
    if data.get("Modality") != "CT":
        return f"the modality is {data.get('Modality')}, and must be CT"
    if "LOCALIZER" in (data.get("ImageType") or ()):
        return "this is a localizer, not a slice"
    if int(data.get("NumberOfFrames") or 1) > 1 or data.get("SamplesPerPixel", 1) > 1:
        return "the file must hold one greyscale slice"
    if (unit := data.get("RescaleType") or "HU").upper() not in ("HU", "US"):
        return f"its values are in {unit}, not HU"
    if len(axes := data.get("ImageOrientationPatient") or ()) == 6 and (
        abs(np.cross(axes[:3], axes[3:])[2]) < AXIAL
    ):
        return "this is a coronal or sagittal image, not an axial slice"
    missing = [
        k for k in ("PixelSpacing", "RescaleSlope", "RescaleIntercept") if data.get(k) is None
    ]
    return f"the file has no {missing[0]}, or is cut short" if missing else ""


def read_ct_image(path: Path | str, patient: int = 0) -> CtImage:
    with place(path):
        if Path(path).is_dir():
            raise ValueError('this is a folder; for that, use model = "ct-series"')
        data = read_header(Path(path), pixels=True)
        if reason := _unusable(data):
            raise ValueError(reason)
        if max(data.get("Rows", 0), data.get("Columns", 0)) > MAX_SIDE:
            raise ValueError(f"the limit is {MAX_SIDE} pixels a side")
        return CtImage(hu=pixel_values(data), pixel_mm=tuple(data.PixelSpacing), patient=patient)


def read_ct_series(folder: Path | str) -> tuple[CtImage, ...]:
    """The axial CT slices in a folder and those below it. Anything else there is passed over."""
    found = _find_slices(Path(folder))
    chosen = _spread(list(found))
    files = _account(len(chosen), folder)
    return tuple(read_ct_image(found[at], patient).changed(files=files) for patient, at in chosen)


def read_ct_pairs(low: Path | str, high: Path | str) -> list[tuple[CtImage, ...]]:
    """The slices of two files or folders, matched by patient and position."""
    sides = []
    for folder in low, high:
        found = _find_slices(Path(folder))
        sides.append({(patient, "", at): path for (patient, _, at), path in found.items()})
        if len(sides[-1]) < len(found):
            raise ValueError(f"{folder}: a patient has two series here; keep only the one to use")
    if odd := sides[0].keys() ^ sides[1].keys():
        raise ValueError(
            f"{len(odd)} slice(s) have no partner of the same patient at the same position, such "
            f"as {(sides[0] | sides[1])[min(odd)]}; the images must be registered"
        )
    chosen = _spread(list(sides[0]))
    files = _account(2 * len(chosen), low, high)
    return [
        tuple(read_ct_image(side[at], patient).changed(files=files) for patient, at in chosen)
        for side in sides
    ]


def _account(used: int, *folders: Path | str) -> str:
    total = sum(sum(p.is_file() for p in (Path(f), *Path(f).rglob("*"))) for f in folders)
    return f"Used {used:,} of {total:,} file(s), and passed over {total - used:,}."


def _find_slices(folder: Path) -> dict[Place, Path]:
    with place(folder):
        folder.stat()
        paths = sorted(islice(folder.rglob("*"), MAX_FILES + 1)) if folder.is_dir() else [folder]
        if len(paths) > MAX_FILES:
            raise ValueError(f"the limit is {MAX_FILES:,} files")
    found, reason = {}, "there is no DICOM file"
    for number, path in enumerate(paths):
        with place(path):
            if not (path.is_file() and is_dicom(path)):
                continue
            data = read_header(path)
            if why := _unusable(data):
                reason = f"in the last DICOM file, {why}"
                continue
            # Anonymised files may share one ID, or have none; a study is then one patient.
            patient = f"{data.get('PatientID') or ''} {data.get('PatientName') or ''}"
            at = data.get("ImagePositionPatient") or [data.get("InstanceNumber") or number]
            key = str(data.get("SeriesInstanceUID")), tuple(round(float(v), 1) for v in at)[::-1]
            found[patient, str(data.get("StudyInstanceUID")), *key] = path
    if not found:
        raise ValueError(f"{folder}: there is no axial CT slice; {reason}")
    named = len({key[0] for key in found}) > 1
    return {(who if named else study, s, at): path for (who, study, s, at), path in found.items()}


def _spread(places: list[Place]) -> list[tuple[int, Place]]:
    """Up to the limit of slices, shared evenly between the patients, who are now only numbers."""
    by_patient = defaultdict(list)
    for at in sorted(places, key=lambda at: (at[0], at[2], at[1])):
        by_patient[at[0]].append(at)
    patients = list(by_patient.values())
    each = max(1, MAX_SLICES // len(patients))
    return [
        (int(number), patients[number][index])
        for number in spread_over(len(patients), MAX_SLICES)
        for index in spread_over(len(patients[number]), each)
    ]
