import numpy as np
import pytest
from scans import ALUMINIUM, reduced, sites_and_scan, small_task
from scipy.special import ndtr, xlogy

from idealobs.inference.scan.fourier import locally_fourier
from idealobs.models import Bowtie, Exposure, Lesion, Task, Torso, simulate
from idealobs.observers import calibration_slope, observe, roc
from idealobs.observers.scan.detectability import ideal_detectability

TEXTURE = {"sd_mg_ml": {"water": 40, "iodine": 0.3}, "scale_mm": 5}
BINS = [Exposure(kvp=100, filters_mm=ALUMINIUM, photons=2e4, thresholds_kev=[20, 55])]
PAIR = [Exposure(kvp=kvp, filters_mm=ALUMINIUM, photons=3e4) for kvp in (80, 120)]
REAL = {
    "acquisition": "kv-switching",
    "detector": {"model": "energy-integrating", "electronic_noise_kev": 200},
    "bowtie": Bowtie(edge_mm=10, body_mm=80),
    "modulation": 0.5,
    "scatter_to_primary": 10,
    "focal_spot_mm": 1,
}
STONES = {
    "adds_mg_ml": None,
    "replaces_with": "hydroxyapatite",
    "versus": {"replaces_with": "uric acid"},
}
CASES = {
    "bins": ({"adds_mg_ml": {"iodine": 0.42}}, {"exposures": BINS}),
    "switching": ({"adds_mg_ml": {"iodine": 0.5}}, {"exposures": PAIR, **REAL}),
    "starved stone": (STONES, {"exposures": [BINS[0].giving(photons=0.3)]}),
}


def set_up(name):
    lesion, settings = CASES[name]
    task = small_task(lesion, diameter_mm=[72, 56], texture=TEXTURE)
    return task, reduced(views=48, channels=40, **settings)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if name == "bins" else pytest.mark.long)
        for name in CASES
    ],
)
def test_2000_sinograms_have_the_predicted_auc_and_are_calibrated(name):
    task, scanner = set_up(name)
    cases, (sites, scan) = simulate(task, scanner, 1000), sites_and_scan(task, scanner)
    for observer, seen in ("ideal", scan), ("bke", scan.with_texture(0)):
        log_lr = observe(observer, task, scanner, cases.y, cases.background)["log_lr"].values
        predicted = ndtr(ideal_detectability(seen, sites).d[0] / np.sqrt(2))
        curve, calibration = roc(log_lr, cases.truth), calibration_slope(log_lr, cases.truth)
        print(name, observer, predicted, curve.auc, curve.se, calibration)
        assert 0.6 < predicted < 0.995
        assert abs(curve.auc - predicted) < 3 * curve.se
        assert abs(calibration.slope - 1) < 3 * calibration.slope_se
        assert abs(np.mean(1 / (1 + np.exp(-log_lr))) - 0.5) < 0.025


def test_a_stone_gets_the_exact_poisson_ratio_and_the_d_of_its_ratings():
    task = small_task(STONES | {"diameter_mm": 14}, diameter_mm=60)
    scanner = reduced(views=200, channels=64, channel_mm=1, exposures=[BINS[0].giving(photons=30)])
    cases, ((site,), scan) = simulate(task, scanner, 2), sites_and_scan(task, scanner)
    chords = scan.fan.chords(site.at_mm, 14)[..., None]
    first, second = (scan.mean(scan.thickness + chords * change) for change in site.change)
    exact = (xlogy(cases.y, second / first) - second + first).sum((1, 2, 3))
    for observer in "bke", "ideal":
        rated = observe(observer, task, scanner, cases.y, cases.background)
        assert rated["log_lr"].values == pytest.approx(exact, rel=1e-5)
    weights = np.log(second / first)
    d = (weights * (second - first)).sum() / np.sqrt((weights**2 * (first + second) / 2).sum())
    assert ideal_detectability(scan, [site]).d[0] == pytest.approx(d, rel=1e-4)
    (linear,), (error,), _ = locally_fourier(scan, [site])
    assert 0.005 * d < linear - d < error


def test_a_sinogram_is_rated_as_its_own_patients_over_that_patients_places():
    lesion = Lesion(diameter_mm=20, places=2, adds_mg_ml={"iodine": 30})
    task = Task.detection(Torso(patients=3, grid_mm=6), lesion)
    scanner = reduced(views=24, channels=60, channel_mm=8)
    cases = simulate(task, scanner, 6)
    assert len(np.unique(cases.signal // 2)) == 3
    log_lr = observe("bke", task, scanner, cases.y, cases.background)["log_lr"].values
    assert list(log_lr > 0) == list(cases.truth == 1)
