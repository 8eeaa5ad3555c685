"""CT slices from DICOM files. Only the pixels and their size are kept."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from idealobs.models.patients.ct import CtImage
from idealobs.models.patients.rays import MAX_SLICES, spread_over
from idealobs.models.patients.segmentation import is_cut_off
from idealobs.studies.errors import place
from idealobs.studies.files.ct_slices import (
    SMALL_FIELD,
    Folder,
    Found,
    ct_numbers,
    listed,
    unusable,
)
from idealobs.studies.files.dicom_file import Frame, parsing, read_dicom, stack_shape

type Place = tuple[str, tuple[float, ...], int]  # a slice's patient, (z, y, x) and series


def read_ct_image(path: Path | str, patient: int = 0) -> CtImage:
    """One axial CT slice, in HU.

    Parameters
    ----------
    path
        A DICOM file.
    patient
        A number that the slices of one patient share.
    """
    with place(path):
        if Path(path).is_dir():
            raise ValueError('this is a folder; for that, use model = "ct-series"')
        frame = Frame(read_dicom(Path(path)))
        with parsing():
            reason = unusable(frame)
        if reason:
            raise ValueError(f"this is not an axial CT slice, but {reason}")
        if (frames := stack_shape(frame.data)[0]) > 1:
            raise ValueError(f'the file holds {frames} slices; for that, use model = "ct-series"')
        if (image := _image(frame, patient)) is None:
            raise ValueError(f"this is {SMALL_FIELD}, so rays through it would be too short")
        return image


def read_ct_series(folder: Path | str) -> tuple[CtImage, ...]:
    """The axial CT slices in a folder and those below it. Anything else there is passed over, and
    each image's `files` says how much, and why.

    Parameters
    ----------
    folder
        Where the DICOM files are.
    """
    found = Folder(Path(folder))
    found.drop_repeats()
    places = {
        (found.owner(scan), one.at, series): one
        for series, (scan, slices) in enumerate(found.scans.items())
        for one in slices
    }
    return _read([found], [places])[0]


def read_ct_pairs(low: Path | str, high: Path | str) -> list[tuple[CtImage, ...]]:
    """The slices of two files or folders, matched by patient and position.

    Parameters
    ----------
    low, high
        The DICOM file or folder of each energy.
    """
    folders, sides = [], []
    for folder in low, high:
        folders.append(found := Folder(Path(folder)))
        scans = found.scans.items()
        sides.append({(found.owner(s), one.at, 0): one for s, slices in scans for one in slices})
        if len(sides[-1]) < sum(map(len, found.scans.values())):
            raise ValueError(f"{folder}: a patient has two series here; keep only the one to use")
    if odd := sides[0].keys() ^ sides[1].keys():
        raise ValueError(
            f"{len(odd)} slice(s) have no partner of the same patient at the same position, such "
            f"as {(sides[0] | sides[1])[min(odd)].path}; the images must be registered"
        )
    return _read(folders, sides)


def _image(frame: Frame, patient: int) -> CtImage | None:
    """None if the field cuts off the patient."""
    if is_cut_off(hu := ct_numbers(frame)):
        return None
    with parsing():
        pixel_mm = tuple(frame.get("PixelSpacing"))
        # Rows run to the back and columns to the left, as in a volume, so that a mask lines up.
        axes = list(frame.get("ImageOrientationPatient") or [])
        if len(axes) == 6:
            if abs(axes[1]) > abs(axes[0]):
                hu, pixel_mm, axes = hu.T, pixel_mm[::-1], [*axes[3:], *axes[:3]]
            hu = hu[:: -1 if axes[4] < 0 else 1, :: -1 if axes[0] < 0 else 1]
    return CtImage(hu=hu, pixel_mm=pixel_mm, patient=patient)


def _read(
    folders: Sequence[Folder], sides: Sequence[dict[Place, Found]]
) -> list[tuple[CtImage, ...]]:
    """The same places from each folder, with the account of all their files."""
    opened = lru_cache(len(sides))(read_dicom)  # an enhanced file holds many slices
    rows: list[list[CtImage]] = []
    used: set[Path] = set()
    for folder, side in zip(folders, sides, strict=True):
        folder.pass_over(list(side.values()), f"left out by an even choice of {MAX_SLICES} slices")
    for patient, at in _spread(list(sides[0])):
        row = []
        for side in sides:
            with place(side[at].path):
                row.append(_image(Frame(opened(side[at].path), side[at].frame), patient))
        if len(images := [image for image in row if image]) == len(sides):
            rows.append(images)
            used.update(side[at].path for side in sides)
        else:
            for folder, side in zip(folders, sides, strict=True):
                folder.pass_over([side[at]], SMALL_FIELD)
    if not rows:
        raise ValueError(f"every slice has {SMALL_FIELD}")
    others = Counter(f.reasons[path] for f in folders for path in f.files if path not in used)
    files = (
        f"Used {len(used):,} of {len(used) + others.total():,} file(s), for {len(rows)} slice(s) "
        f"of {len({row[0].patient for row in rows})} patient(s). "
        + (f"Passed over {others.total():,}: {listed(others)}." if others else "Passed over none.")
    )
    return [
        tuple(image.model_copy(update={"files": files}) for image in side)
        for side in zip(*rows, strict=True)
    ]


def _spread(places: list[Place]) -> list[tuple[int, Place]]:
    """Up to the limit of slices, shared evenly between the patients, who are now only numbers."""
    by_patient = defaultdict(list)
    for at in sorted(places):
        by_patient[at[0]].append(at)
    patients = list(by_patient.values())
    each = max(1, MAX_SLICES // len(patients))
    return [
        (int(number), patients[number][index])
        for number in spread_over(len(patients), MAX_SLICES)
        for index in spread_over(len(patients[number]), each)
    ]
