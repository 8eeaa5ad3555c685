"""Which images of a folder are CT slices of a whole patient, and why the others are not."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom.uid import UID

from idealobs.models.patients.rays import spread_over
from idealobs.models.patients.segmentation import is_cut_off
from idealobs.studies.errors import place
from idealobs.studies.files.dicom_file import (
    Frame,
    has_pixels,
    is_colour,
    is_dicom,
    parsing,
    read_dicom,
    stack_shape,
)

MAX_FILES = 200_000
MAX_FRAMES = 50_000
MAX_SIDE = 4096
AXIAL = 0.85  # the least cosine between a slice's normal and the body's axis
PROBES = 3  # the slices by which a series is judged
SAME_SCAN_S = 5  # contrast phases lie further apart
PROJECTION = re.compile(
    r"(?<![a-z])(mips?|(min|max)[ _-]?ip|vrt|(min|max)imum|projection image|\w+_render)(?![a-z])",
    re.I,
)
SMALL_FIELD = "a small field that cuts off the patient"


@dataclass(frozen=True)
class Scan:
    """What the slices of one reconstruction share."""

    patient: str
    study: str
    series: str
    field_mm: float
    derived: bool
    captured: bool


class Found(NamedTuple):
    """A slice. `at` is its (z, y, x) in mm if it is `placed`, and otherwise its numbering."""

    path: Path
    frame: int
    at: tuple[float, ...]
    placed: bool
    thickness_mm: float
    acquisition: str
    time_s: float | None


def unusable(frame: Frame) -> str:
    """Why this is not an axial slice of CT numbers, if it is not. No reason quotes the header."""
    kinds = _kinds(frame)
    if not has_pixels(frame.data):
        return "DICOM without an image"
    if frame.get("Modality") != "CT":
        return "of another modality, which must be CT"
    if "LOCALIZER" in kinds:
        return "a localizer"
    if is_colour(frame.data):
        return "a colour image"
    said = [kinds, frame.get("VolumeBasedCalculationTechnique")]
    if "ORIGINAL" not in kinds:
        said += [frame.get("SeriesDescription"), frame.get("DerivationDescription")]
    if PROJECTION.search(" ".join(map(str, said))):
        return "a MIP, MinIP or rendering"
    if (frame.get("RescaleType") or "HU").upper() not in ("HU", "US"):
        return "a map in units other than HU"
    if len(axes := frame.get("ImageOrientationPatient") or ()) == 6 and (
        abs(np.cross(axes[:3], axes[3:])[2]) < AXIAL
    ):
        return "a coronal or sagittal image"
    needed = ("PixelSpacing", "RescaleSlope", "RescaleIntercept")
    return next((f"an image with no {k}" for k in needed if frame.get(k) is None), "")


def _kinds(frame: Frame) -> str:
    return str(frame.get("FrameType") or frame.get("ImageType")).upper()


def ct_numbers(frame: Frame) -> np.ndarray:
    if max(stack_shape(frame.data)[1:]) > MAX_SIDE:
        raise ValueError(f"the limit is {MAX_SIDE} pixels a side")
    return frame.values()


class Folder:
    """The usable slices in a folder and those below it, or in one file, by reconstruction.
    `reasons` says why each other file was passed over."""

    def __init__(self, folder: Path) -> None:
        with place(folder):
            folder.stat()
            paths = list(islice(folder.rglob("*"), MAX_FILES + 1)) if folder.is_dir() else [folder]
            if len(paths) > MAX_FILES:
                raise ValueError(f"the limit is {MAX_FILES:,} files")
        self.files = sorted(filter(Path.is_file, paths))
        self.reasons: dict[Path, str] = {}
        self.scans: dict[Scan, list[Found]] = defaultdict(list)
        self._noise: dict[Scan, float] = {}
        for number, path in enumerate(self.files):
            with place(path):
                self._add(path, number)
        for scan in list(self.scans):
            self._judge(scan)
        if not all(scan.captured for scan in self.scans):
            for scan in [scan for scan in self.scans if scan.captured]:
                self.pass_over(self.scans.pop(scan), "a secondary capture")
        if not self.scans:
            found = listed(Counter(self.reasons.values())) or "no file"
            raise ValueError(
                f"{folder}: there is no axial CT slice of a whole patient; found {found}"
            )
        self._named = len({scan.patient for scan in self.scans}) > 1

    def owner(self, scan: Scan) -> str:
        """Anonymised files may share one ID, or have none; a study is then one patient."""
        return scan.patient if self._named else scan.study

    def pass_over(self, slices: list[Found], reason: str) -> None:
        self.reasons.update(dict.fromkeys((found.path for found in slices), reason))

    def drop_repeats(self) -> None:
        """Of one scan's reconstructions, an original goes before a derived one, then the widest,
        then the least noisy. The others keep only the slices that lie beyond it."""
        kept: dict[tuple[str, str], list[list[Found]]] = defaultdict(list)
        for scan in sorted(self.scans, key=lambda s: (s.derived, -s.field_mm, self._noise[s])):
            slices = self.scans.pop(scan)
            for better in kept[scan.patient, scan.study]:
                if slices and (scan.derived or _same_acquisition(slices, better)):
                    beyond = _beyond(slices, better)
                    self.pass_over([*{*slices} - {*beyond}], "another reconstruction of a slice")
                    slices = beyond
            if slices:
                self.scans[scan] = slices
                kept[scan.patient, scan.study].append(slices)

    def _add(self, path: Path, number: int) -> None:
        if not is_dicom(path):
            self.reasons[path] = "not DICOM"
            return
        data = read_dicom(path)
        if (frames := stack_shape(data)[0]) > MAX_FRAMES:
            raise ValueError(f"the limit is {MAX_FRAMES:,} frames")
        for frame in (Frame(data, index) for index in range(frames)):
            with parsing():
                if reason := unusable(frame):
                    self.reasons[path] = reason
                else:
                    self.scans[_scan(frame)].append(_found(frame, path, number))

    def _judge(self, scan: Scan) -> None:
        """Puts its slices in order, without copies, and looks at a few."""
        self.pass_over(self.scans[scan], "a second image of a series at one position")
        slices = sorted({s.at: s for s in self.scans[scan]}.values(), key=lambda s: s.at)
        probes = []
        for index in spread_over(len(slices), PROBES):
            with place(path := slices[index].path):
                probes.append(ct_numbers(Frame(read_dicom(path), slices[index].frame)))
        if np.mean([is_cut_off(hu) for hu in probes]) > 0.5:
            self.pass_over(self.scans.pop(scan), SMALL_FIELD)
            return
        steps = np.concatenate([abs(np.diff(hu))[abs(hu[:, 1:]) < 200] for hu in probes])
        self._noise[scan] = float(np.median(steps)) if len(steps) else np.inf
        self.scans[scan] = slices


def listed(reasons: Counter[str]) -> str:
    return "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common())


def _scan(frame: Frame) -> Scan:
    get = frame.get
    row_mm, column_mm = map(float, get("PixelSpacing"))
    return Scan(
        patient=f"{get('PatientID') or ''} {get('PatientName') or ''}",
        study=str(get("StudyInstanceUID")),
        series=str(get("SeriesInstanceUID")),
        field_mm=round(min(get("Rows") * row_mm, get("Columns") * column_mm), -1),
        derived="DERIVED" in _kinds(frame),
        captured="Secondary Capture" in UID(get("SOPClassUID") or "").name,
    )


def _found(frame: Frame, path: Path, number: int) -> Found:
    get = frame.get
    position = get("ImagePositionPatient")
    at = list(position)[::-1] if position else [get("InstanceNumber") or number, frame.index]
    dated = str(get("FrameAcquisitionDateTime") or get("AcquisitionDateTime") or "")[8:]
    clock = re.match(r"(\d\d):?(\d\d):?(\d\d)", dated or str(get("AcquisitionTime")))
    return Found(
        path,
        frame.index,
        at=tuple(round(float(value), 1) for value in at),
        placed=bool(position),
        thickness_mm=float(get("SliceThickness") or 0),
        acquisition=str(get("AcquisitionNumber") or ""),
        time_s=3600 * int(clock[1]) + 60 * int(clock[2]) + int(clock[3]) if clock else None,
    )


def _same_acquisition(one: list[Found], other: list[Found]) -> bool:
    """Unless their times or, without times, their numbers tell them apart."""
    a, b = ([s.time_s for s in slices if s.time_s] for slices in (one, other))
    if a and b:
        return max(min(a), min(b)) - min(max(a), max(b)) <= SAME_SCAN_S
    first, second = ({s.acquisition for s in slices} - {""} for slices in (one, other))
    return not (first and second and first.isdisjoint(second))


def _beyond(slices: list[Found], others: list[Found]) -> list[Found]:
    """Those outside the stretch of the body that the others, which are in order, cover."""
    if not all(s.placed for s in others):
        return slices
    margin = others[0].thickness_mm / 2
    low, high = others[0].at[0] - margin, others[-1].at[0] + margin
    return [s for s in slices if not (s.placed and low <= s.at[0] <= high)]
