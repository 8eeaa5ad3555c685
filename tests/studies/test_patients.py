"""Populations from users' images and tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import xraydb

from idealobs.models import CtImage, CtPairs, Linear, MaterialMaps, Samples, Task
from idealobs.studies import (
    Sweep,
    read_ct_pairs,
    read_ct_series,
    read_results,
    read_study,
    run_into,
    run_study,
)

ROW, COLUMN = np.indices((60, 80)) - np.reshape([29.5, 39.5], (2, 1, 1))
WATER = 1.0 * (np.hypot(3 * ROW, 2 * COLUMN) < 70)  # a disk of radius 70 mm in 3 × 2 mm pixels
IODINE = 0.004 * (np.hypot(3 * ROW - 20, 2 * COLUMN) < 25)


def study_of(cli, population):
    text = cli("new", "dual-energy").stdout.replace(
        'model = "gaussian-mixture"\nfile', population + "\n#"
    )
    Path("study.toml").write_text(text, "utf-8")
    return "study.toml"


def test_a_folder_of_patients_runs_and_names_nobody(cli, ct_file):
    for patient, height in np.ndindex(4, 2):
        who = {"PatientID": f"SECRET{patient}", "ImagePositionPatient": [0, 0, height]}
        ct_file(f"SECRET/SECRET{patient}/{height}", size=0.7 + 0.1 * patient + 0.02 * height, **who)
    ct_file("SECRET/scout.dcm", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    ct_file("SECRET/coronal.dcm", ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    Path("SECRET/notes.txt").write_text("SECRET")
    assert [image.patient for image in read_ct_series("SECRET")] == [0, 0, 1, 1, 2, 2, 3, 3]

    study = study_of(cli, 'model = "ct-series"\nfolder = "SECRET"\nrays = 4000\nrefits = 2')
    result = cli("run", study, "--cases", 200, "--out", "a")
    assert "Over 2 refits" in result.stderr and "SECRET" not in result.output
    assert not any(b"SECRET" in path.read_bytes() for path in Path("a").iterdir())
    for text in " ".join(result.stderr.split()), Path("a/report.html").read_text("utf-8"):
        assert "Used 8 of 11 file(s)" in text
    assert "held-out patients" in Path("a/report.html").read_text("utf-8")
    refits = read_results("a")["refits"]["auc"]
    assert refits.shape == (3, 4) and (refits.std("refit") > 0).all()


def test_one_patients_slices_are_held_out_in_order(ct_file, tmp_path):
    for name, height in zip("abcd", [5, -10, 0, 2], strict=True):
        ct_file(f"one/{name}.dcm", bone=700 + 10 * height, ImagePositionPatient=[0, 0, height])
    assert [image.hu.max() for image in read_ct_series(tmp_path / "one")] == [600, 700, 720, 750]


def test_two_energies_give_back_the_materials():
    def image(kev):
        ratio = xraydb.mu_elam("I", 1000 * kev) / xraydb.material_mu("water", 1000 * kev)
        return [CtImage(hu=1000 * (WATER + ratio * IODINE - 1), pixel_mm=(3, 2))]

    pairs = CtPairs(low=image(50), high=image(90), energies_kev=(50, 90), rays=2000)
    maps = MaterialMaps(maps={"water": WATER, "iodine": IODINE}, pixel_mm=(3, 2), rays=2000)
    np.testing.assert_allclose(pairs.samples, maps.samples, atol=1e-6)
    assert maps.samples.max(0) == pytest.approx([140, 0.2], rel=0.05)


def test_pairs_are_matched_by_position_and_must_be_registered(ct_file, tmp_path):
    for height in 0, 1:
        ct_file(f"low/{height}", bone=900 + 100 * height, ImagePositionPatient=[0, 0, height])
        ct_file(f"high/{1 - height}", bone=600 + 100 * height, ImagePositionPatient=[0, 0, height])
    low, high = read_ct_pairs(tmp_path / "low", tmp_path / "high")
    assert [a.hu.max() - b.hu.max() for a, b in zip(low, high, strict=True)] == [300, 300]
    with pytest.raises(ValueError, match="swapped"):
        CtPairs(low=high, high=low, energies_kev=(60, 100))
    with pytest.raises(ValueError, match="not registered"):
        CtPairs(
            low=low, high=[i.changed(hu=np.roll(i.hu, 8, 0)) for i in high], energies_kev=(60, 100)
        )
    ct_file("high/0", ImagePositionPatient=[0, 0, 3])
    with pytest.raises(ValueError, match="no partner"):
        read_ct_pairs(tmp_path / "low", tmp_path / "high")


def test_maps_are_the_same_from_npy_and_from_nifti_in_any_orientation(cli):
    for name, values in ("water", WATER), ("iodine", 1000 * IODINE):
        np.save(name, volume := np.stack([values, 0.9 * values, 0 * values]))
        image = sitk.GetImageFromArray(volume)
        image.SetSpacing((2, 3, 5))
        sitk.WriteImage(sitk.DICOMOrient(image, "SRA"), f"{name}.nii.gz")

    def population(suffix, more):
        files = f'maps = {{ water = "water.{suffix}", iodine = "iodine.{suffix}" }}'
        return read_study(
            study_of(cli, f'model = "material-maps"\n{files}\nrays = 3000\n{more}')
        ).task.h0

    units = 'units = { iodine = "mg/ml" }'
    arrays = population("npy", f"{units}\npixel_mm = [3, 2]")
    np.testing.assert_allclose(population("nii.gz", units).samples, arrays.samples)
    assert len(arrays.owners) == 2
    with pytest.raises(ValueError, match="too much to be g/ml"):
        population("nii.gz", "")
    with pytest.raises(ValueError, match="pixel_mm is needed"):
        population("npy", units)


def test_components_are_chosen_on_held_out_patients():
    """Each patient is a tight cluster from one of two groups; by rows, the clusters would win."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(40, 2)) + [12, 0] * (np.arange(40) // 20)[:, None]
    values = np.repeat(centres, 40, 0) + rng.normal(0, 0.03, (1600, 2))
    rows = Samples(variables=["a", "b"], values=values)
    patients = rows.changed(patients=np.repeat(np.arange(40), 40))
    assert len(patients.mixture.weights) == 2 and len(rows.mixture.weights) > 10


def test_a_table_gives_only_its_named_columns(cli):
    x = np.random.default_rng(0).normal([200, 0.05], [30, 0.02], (120, 2))
    table = pd.DataFrame(
        {"Name": [f"SECRET {k % 9}" for k in range(120)], "IODINE": x[:, 1], "Water": x[:, 0]}
    )
    table.to_csv("rays.csv", sep=";", decimal=",", encoding="utf-16")
    keys = 'file = "rays.csv"\nvariables = ["water", "iodine"]\npatient = "name"\nrefits = 0'
    study = study_of(cli, f'model = "samples"\n{keys}')
    np.testing.assert_allclose(read_study(study).task.h0.mixture.means, [x.mean(0)])
    cli("run", study, "--cases", 50, "--out", "a")
    assert not any(b"SECRET" in path.read_bytes() for path in Path("a").iterdir())


def test_a_sweep_refits_its_highest_points(toy, tmp_path):
    values = np.random.default_rng(0).normal(0, [1, 0.5], (60, 2))
    fitted = Samples(variables=toy.task.variables, values=values, mixture_components=1, refits=2)
    task = Task.detection(fitted, toy.task.signal)

    def build(angle):
        return toy.changed(task=task, systems={"a": Linear(angle_deg=angle, noise_sd=0.3)})

    sweep = Sweep(build, {"angle": [5, 30, 60, 90, 175, 120]})
    refits = run_into(sweep, tmp_path).findings.group("refits")
    assert sorted(refits["at"].values) == [f"angle = {angle}" for angle in (120, 30, 60, 90)]
    alone = run_study(build(30))["refits"]["auc"].values[:, -1]
    np.testing.assert_array_equal(refits["auc"].values[:, refits["at"] == "angle = 30"].T, [alone])
    assert "among the 4 highest" in (tmp_path / "report.html").read_text("utf-8")
