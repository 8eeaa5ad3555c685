"""Studies of a user's own objects: their files, and intervals that count patients."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from scipy.special import ndtr

from idealobs.studies import StudyFile, read_patients, read_study
from idealobs.studies.areas import Area

RNG = np.random.default_rng(0)
STUDY = """cases = 400
observers = ["hotelling", "bke"]
object = { model = "images", file = "patients" }
signal = { model = "array", file = "lesion.npy", center = [4, 4], magnitude = 0.2 }
systems.plain = { model = "pipeline", noise = { model = "laplace", sd = 1 } }
observer.hotelling = { training_cases = 400 }
"""


@pytest.mark.parametrize("patients", [6, 30])
def test_the_interval_covers_the_auc_of_the_whole_population(patients):
    """The signal's contrast differs between patients, which no number of cases averages away."""
    true, covered, naive = ndtr(1 / np.sqrt(2 + 2 * 0.3**2 + 0.6**2)), 0, 0
    for _ in range(200):
        level, contrast = RNG.normal([[0], [1]], [[0.3], [0.6]], (2, patients))
        group = RNG.integers(patients, size=2000)
        ratings = level[group] + np.repeat([0, 1], 1000) * contrast[group] + RNG.normal(size=2000)
        values = {"log_lr": ratings, "error": 0 * ratings, "group": group}
        data = xr.Dataset({k: (("result", "reader", "case"), [[v]]) for k, v in values.items()})
        ours, plain = (Area.of(own, 0).columns("auc") for own in (data, data.drop_vars("group")))
        covered += ours["auc_low"] < true < ours["auc_high"]
        naive += plain["auc_low"] < true < plain["auc_high"]
    assert covered >= 182 and naive < 150


def test_a_folders_volumes_and_inner_folders_are_patients(tmp_path):
    (tmp_path / "a2").mkdir()
    (tmp_path / "notes.txt").write_text("not an image")
    np.save(tmp_path / "a10.npy", volume := RNG.random((3, 8, 9)))
    for k, image in enumerate(slices := RNG.random((11, 8, 9)).astype("f4")):
        tifffile.imwrite(tmp_path / "a2" / f"{k}.tif", image)
    for ours, expected in zip(read_patients(tmp_path), (slices, volume), strict=True):
        np.testing.assert_array_equal(ours, expected)
    np.testing.assert_array_equal(read_patients(tmp_path / "a2"), [slices])


def test_dicom_files_go_by_their_patient(samples):
    assert [stack.shape for stack in read_patients(samples / "ct/series")] == [(8, 512, 512)] * 2


def test_a_run_counts_patients_and_keeps_no_image(cli, tmp_path):
    (tmp_path / "patients").mkdir()
    for k in range(8):
        np.save(tmp_path / "patients" / f"{k}.npy", RNG.normal(0, 0.1 + k % 4, (5, 8, 8)))
    np.save(tmp_path / "lesion.npy", np.ones((2, 3, 3)))
    (tmp_path / "own.toml").write_text(STUDY)
    assert read_study("own.toml").task.signal.values.tolist() == [[2] * 3] * 3
    assert cli("run", "own.toml", "--out", "out").exit_code == 0
    hotelling = pd.read_csv("out/summary.csv").iloc[0]
    with xr.open_dataset("out/results.nc") as results:
        assert set(results["group"].values.ravel()) == {1, 3, 5, 7}
        assert "40 images, sha256:" in results.attrs["resolved_study"]
    # Student's t for four patients reaches over three standard errors.
    assert hotelling["auc_high"] - hotelling["auc_low"] > 5.5 * hotelling["auc_se"]
    assert "4 independent patients" in (tmp_path / "out/report.html").read_text("utf-8")
    assert cli("report", "out").exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("noise", ['"gaussian", sd = 2', '"poisson"'])
def test_hearts_that_are_used_as_they_are_rank_the_collimators(noise, tmp_path):
    folder = Path(__file__).parents[1] / "faults" / "populations"
    shutil.copy(folder / "hearts.npy", tmp_path)
    text = (folder / "hearts.toml").read_text().replace("learned-fields", "images")
    (path := tmp_path / "hearts.toml").write_text(text.replace('"gaussian", sd = 2', noise))
    assert StudyFile(path).study(width=1).observers == ("learned",)
    keys = {"observers": ["hotelling"], "observer": {"hotelling": {"training_cases": 600}}}
    (auc,) = StudyFile(path, **keys).job().run()["auc"].values
    assert auc[0] < auc[1] < min(auc[2:])
    if "gaussian" in noise:
        np.testing.assert_allclose(auc, [0.8, 0.99, 1, 1], atol=0.02)
