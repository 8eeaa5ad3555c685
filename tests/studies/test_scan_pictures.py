import base64
import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scans import ALUMINIUM, reduced, sites_and_scan, small_task

from idealobs.models import Exposure, Reconstruction
from idealobs.models.patients.grids import centres
from idealobs.models.scan.sinograms import sinogram
from idealobs.studies import read_results, read_study
from idealobs.studies.files.study_file import stored_study
from idealobs.studies.fingerprints import unreadable_parts
from idealobs.studies.report.scan_pictures import scan_pictures, simulated_images

TWO = [Exposure(kvp=kvp, filters_mm=ALUMINIUM, photons=2e4) for kvp in (80, 140)]
TASK = small_task({"adds_mg_ml": {"iodine": 2}}, diameter_mm=100, grid_mm=2)


def test_a_picture_from_fewer_views_has_the_noise_of_the_whole_scan():
    scanner = reduced(exposures=TWO, views=1152, acquisition="kv-switching")
    (site,), scan = sites_and_scan(TASK, scanner)
    at = centres(30, 2), centres(30, 2)
    whole = Reconstruction().of_sinogram(
        scan, sinogram(scan, site, 1, np.random.default_rng(0)), at
    )
    shown = simulated_images(scan, site, 0, at)["70 keV"]
    away = np.hypot(at[0] - 10, at[1][:, None] + 6) > 8
    assert shown[away].std() == pytest.approx(whole[away].std(), rel=0.12)
    assert shown[~away].mean() == pytest.approx(whole[~away].mean(), abs=1.5)


@pytest.mark.parametrize("names", [["one $"], ["one", "two"]])
def test_the_pictures_are_drawn_for_any_mix_of_scanners(names):
    scanners = dict(zip(names, [reduced(), reduced(exposures=TWO)], strict=False))
    imaging = {name: TASK.bind(scanner) for name, scanner in scanners.items()}
    anatomy, images = scan_pictures(SimpleNamespace(task=TASK, imaging=imaging, seed=0))
    assert "diameter of 100 mm" in anatomy.caption and "+52.0 HU" in anatomy.caption
    height = Image.open(io.BytesIO(base64.b64decode(images.png_base64))).height
    assert height == 390 * len(names)  # a row of iodine images, if there is any


def test_a_picture_from_wider_channels_has_the_noise_of_the_whole_scan():
    """The iodine image's kernel ends at 0.3 cycles in the 0.4 mm that two channels span."""
    (site,), scan = sites_and_scan(TASK, reduced(exposures=TWO, channels=540, channel_mm=0.2))
    at = centres(40, 1.5) - 5, centres(40, 1.5)
    y = sinogram(scan, site, 1, np.random.default_rng(0))
    whole = Reconstruction(image="iodine", cutoff_per_mm=0.75).of_sinogram(scan, y, at)
    assert simulated_images(scan, site, 0, at)["iodine"].std() == pytest.approx(
        whole.std(), rel=0.12
    )


STUDY = """
observers = ["ideal", "cho"]
observer.cho.reconstruction = { image = 60 }
signal = { model = "lesion", diameter_mm = 10, places = 1, adds_mg_ml = { iodine = 1 } }
object = { model = "ct-series", folder = "SECRET", grid_mm = 4 }
[systems.one]
model = "ct-scan"
views = 180
channels = 100
channel_mm = 3
exposures = [{ kvp = 120, filters_mm = { Al = 6 }, photons = 1e5 }]
"""


@pytest.mark.slow
def test_a_scans_outputs_name_no_patient_and_hold_a_study_that_runs(ct_file, tmp_path, cli):
    ct_file("SECRET/SECRET.dcm")
    (tmp_path / "scan.toml").write_text(STUDY)
    result = cli("run", tmp_path / "scan.toml", "--out", out := tmp_path / "out")
    assert result.exit_code == 0 and "SECRET" not in result.output
    assert not any(b"SECRET" in file.read_bytes() for file in out.rglob("*") if file.is_file())
    stated, stored = read_study(tmp_path / "scan.toml"), stored_study(read_results(out))
    assert not unreadable_parts(stated)
    np.testing.assert_array_equal(stored.task.h1.examples(1), stated.task.h1.examples(1))
