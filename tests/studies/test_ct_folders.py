"""Which files of a CT folder are used, and what is said of the others."""

import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest

from idealobs.models.patients.segmentation import is_cut_off
from idealobs.studies import read_ct_image, read_ct_pairs, read_ct_series, read_stack

FILES = Path(__file__).parents[1] / "faults" / "files"
PLAIN = FILES.parent / "populations" / "plain.dcm"
DERIVED = ["DERIVED", "SECONDARY", "AXIAL"]


@pytest.fixture
def series(ct_file):
    """Writes a series, which its `bone` tells from the others."""

    def write(bone, heights=(0, 5), folder="ct", **tags):
        for z in heights:
            tags |= {"SeriesInstanceUID": f"1.{bone}", "ImagePositionPatient": [0, 0, z]}
            path = ct_file(f"{folder}/{bone}-{z}", bone=bone, **tags)
        return path

    return write


def bones(images):
    return [image.hu.max() for image in images]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("with_mip", "Passed over 1: a MIP"),
        ("with_small_field", "Passed over 1: a small field"),
        ("no_preamble", "Used 1 of 1 file(s), for 1 slice(s) of 1 patient(s). Passed over none."),
    ],
)
def test_one_slice_and_an_account(name, said):
    (image,) = read_ct_series(FILES / name)
    np.testing.assert_array_equal(image.hu, read_ct_image(PLAIN).hu)
    assert said in image.files


def test_an_enhanced_file_is_a_patient():
    images = read_ct_series(FILES / "with_enhanced")
    assert [(i.patient, i.hu.min(), i.pixel_mm) for i in images] == [
        (patient, -1000, (4, 4)) for patient in (0, 1, 1, 1)
    ]
    assert "Used 2 of 2 file(s), for 4 slice(s) of 2 patient(s)" in images[0].files
    assert read_stack(FILES / "with_enhanced" / "b.dcm").min() == -1000
    with pytest.raises(ValueError, match="3 slices"):
        read_ct_image(FILES / "with_enhanced" / "b.dcm")


def test_each_frame_has_its_own_rescaling_and_place(tmp_path):
    data = pydicom.dcmread(FILES / "with_enhanced" / "b.dcm")
    for k, group in enumerate(data.PerFrameFunctionalGroupsSequence):
        group.PlanePositionSequence[0].ImagePositionPatient = [0, 0, -5 * k]
        group.PixelValueTransformationSequence = [line := pydicom.Dataset()]
        line.RescaleSlope, line.RescaleIntercept = 1, -1024 - k
    data.save_as(path := tmp_path / "b.dcm")
    assert list(read_stack(path).min((1, 2))) == [-1000, -1001, -1002]
    assert [image.hu.min() for image in read_ct_series(path)] == [-1002, -1001, -1000]


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"ImageType": [*DERIVED, "MIN IP"]}, "a MIP"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]}, "a MIP"),
        ({"ImageType": DERIVED, "SeriesDescription": "SECRET_MinIP 10mm"}, "a MIP"),
        ({"VolumeBasedCalculationTechnique": "MAX_IP"}, "a MIP"),
        ({"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage}, "a secondary capture"),
        ({"ImageType": DERIVED, "AcquisitionTime": "130000"}, "another reconstruction"),
        ({"PixelSpacing": [2, 2], "AcquisitionTime": "120002"}, "another reconstruction"),
        ({"size": 1.5}, "a small field"),
        ({"Modality": "SECRET"}, "of another modality"),
        ({"RescaleType": "SECRET"}, "a map in units other than HU"),
    ],
)
def test_what_is_passed_over(series, tmp_path, tags, reason):
    series(700, AcquisitionTime="120000", SeriesDescription="thin, for MIP", ImageType=["ORIGINAL"])
    series(600, (1, 2, 4), **tags)
    images = read_ct_series(tmp_path / "ct")
    assert bones(images) == [700, 700] and "SECRET" not in images[0].files
    assert "Used 2 of 5" in images[0].files and f"Passed over 3: {reason}" in images[0].files


@pytest.mark.parametrize(
    ("heights", "tags", "expected"),
    [
        ((0, 5), {"AcquisitionTime": "120040"}, [700, 600, 700, 600]),  # another contrast phase
        ((0, 5), {"AcquisitionNumber": 2}, [700, 600, 700, 600]),
        ((5, 10), {"ImageType": DERIVED}, [700, 700, 600]),
        ((0, 5), {"ImageType": DERIVED, "PatientID": "other"}, [700, 700, 600, 600]),
    ],
)
def test_what_is_no_repeat_is_kept(series, tmp_path, heights, tags, expected):
    series(700, AcquisitionTime="120000", AcquisitionNumber=1)
    series(600, heights, **{"PixelSpacing": [2, 2]} | tags)
    assert bones(read_ct_series(tmp_path / "ct")) == expected


def test_of_two_kernels_the_less_noisy_is_used(series, tmp_path):
    series(700, [0])
    data = pydicom.dcmread(path := series(600, [0]))
    noise = np.random.default_rng(0).integers(0, 20, (100, 120), dtype=np.uint16)
    data.PixelData = (data.pixel_array + noise).tobytes()
    data.save_as(path)
    assert bones(read_ct_series(tmp_path / "ct")) == [700]


def test_copies_and_the_limit_are_counted(series, tmp_path, monkeypatch):
    monkeypatch.setattr("idealobs.studies.files.dicom.MAX_SLICES", 2)
    shutil.copy(series(700, range(5)), tmp_path / "ct" / "copy")
    files = read_ct_series(tmp_path / "ct")[0].files
    assert "Used 2 of 6" in files and "choice of 2 slices (3)" in files and "position (1)" in files


def test_pairs_have_an_account_and_may_be_derived(series, tmp_path):
    series(900, folder="low", ImageType=DERIVED)
    series(800, folder="low", ImageType=[*DERIVED, "MIP"])
    series(600, folder="high", ImageType=DERIVED)
    low, high = read_ct_pairs(tmp_path / "low", tmp_path / "high")
    assert bones(low + high) == [900, 900, 600, 600] and "Used 4 of 6" in high[0].files


@pytest.mark.parametrize(
    "name", ["../populations/plain.dcm", "jpeg_lossless.dcm", "no_preamble/IM1"]
)
def test_a_cut_file_stops_its_folder(tmp_path, name):
    shutil.copy(PLAIN, tmp_path / "IM0")
    whole = (FILES / name).read_bytes()
    for length in 0, *range(8, 900, 37), len(whole) // 2, len(whole) - 10:
        (tmp_path / "IM1").write_bytes(whole[:length])
        for read in read_ct_series, read_stack:
            with pytest.raises(ValueError, match="IM1: the file is incomplete"):
                read(tmp_path)


def test_a_real_slice_is_cut_off_only_in_a_small_field(samples):
    for image in read_ct_series(samples / "ct" / "series"):
        side = round(200 / image.pixel_mm[0]) // 2
        middle = image.hu[256 - side : 256 + side, 256 - side : 256 + side]
        circle = np.hypot(*np.indices(middle.shape) - side + 0.5) < side
        assert not is_cut_off(image.hu)
        assert is_cut_off(middle) and is_cut_off(np.where(circle, middle, -1024))
