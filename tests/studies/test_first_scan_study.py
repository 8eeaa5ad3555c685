"""A newcomer's first study of a folder of their own CT scans."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from idealobs.models import CtSeries
from idealobs.studies import read_ct_series, read_study, run_study
from idealobs.studies.report import scan_figures
from idealobs.studies.scan.findings import ScanFindings

STUDY = """
observers = ["ideal"]
signal = { model = "lesion", diameter_mm = 10, places = 1, adds_mg_ml = { iodine = 0.5 } }
object = { model = "ct-series", folder = "~/scans", grid_mm = 4, slices_a_patient = 1 }
tolerance = 0.5
[systems.one]
model = "ct-scan"
views = 180
channels = 100
channel_mm = 3
exposures = [{ kvp = 120, filters_mm = { Al = 6 }, photons = 1e5 }]
"""


@pytest.mark.parametrize("name", ["liver-lesion", "dual-energy", "spectrum-design"])
def test_new_changes_only_the_patients(name, cli):
    (folder := Path("Zoë's {CT} scans")).mkdir()
    own, usual = (
        tomllib.loads(cli("new", name, *more).stdout) for more in (["--dicom", folder], [])
    )
    assert own == usual | {"object": {"model": "ct-series", "folder": folder.resolve().as_posix()}}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["new", "lumpy", "--dicom", "scans"], "such as liver-lesion"),
        (["new", "liver-lesion", "--dicom", "scams"], "scams: No such file"),
        (["run", "scans"], 'idealobs new liver-lesion --dicom "scans"'),
    ],
)
def test_a_wrong_start_is_put_right(words, message, cli):
    Path("scans").mkdir()
    result = cli(*words)
    assert result.exit_code == 1 and message in result.stderr and not result.stdout


def test_masks_in_the_order_of_the_folders_are_told_the_right_order(ct_file, tmp_path):
    masks = {}
    for folder, patient, size in ("first", "Z", 1.1), ("second", "A", 0.5):
        ct_file(f"scans/{folder}/1.dcm", size, PatientID=patient)
        masks[patient] = np.hypot(*(np.indices((100, 120)) - 55)) < 30 * size
    images = read_ct_series(tmp_path / "scans")
    assert len(list(CtSeries(images=images, mask=[masks["A"], masks["Z"]]).marked_slices())) == 2
    with pytest.raises(ValueError, match="alphabetical by ID"):
        list(CtSeries(images=images, mask=[masks["Z"], masks["A"]]).marked_slices())


@pytest.mark.slow
def test_two_patients_are_shown_one_by_one_with_what_was_used(ct_file, tmp_path, monkeypatch):
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path))
    for patient, size in ("a", 0.6), ("b", 1.1):
        for z in 0, 5:
            place = {"PatientID": patient, "ImagePositionPatient": [0, 0, z]}
            ct_file(f"scans/{patient}{z}.dcm", size, **place)
    (path := tmp_path / "own.toml").write_text(STUDY)
    findings = ScanFindings(results := run_study(read_study(path)))
    said = " ".join(findings.cautions)
    assert "takes 2 of the slices" in said and "2 random place(s) in soft tissue" in said
    assert "add patients" in said
    monkeypatch.setattr(scan_figures, "picture", lambda _, figure, caption: figure)
    drawn = {
        line.get_marker(): line for line in scan_figures.leading_picture(findings).axes[0].lines
    }
    np.testing.assert_allclose(drawn["|"].get_xdata(), results["detectability"][0], rtol=1e-6)
    assert len(drawn[">"].get_xdata()) == 1
