import cloudpickle
import numpy as np
import pytest
from scans import ALUMINIUM, reduced, sites_and_scan, small_task
from threadpoolctl import threadpool_limits

from idealobs.models import Exposure, Reconstruction
from idealobs.models.reconstruction.decomposition import Decomposition
from idealobs.models.scan.sinograms import lesion_thickness, sinogram
from idealobs.observers.linear.hotelling import Cho, Npwe
from idealobs.observers.scan.detectability import ideal_detectability
from idealobs.observers.scan.on_images import EXACT, QUICK

TEXTURE = {"sd_mg_ml": {"water": 20, "iodine": 0.3}, "correlation": 0.3, "scale_mm": 6}
TWO = [Exposure(kvp=kvp, filters_mm=ALUMINIUM, photons=2e4) for kvp in (80, 140)]
BINS = [Exposure(kvp=120, filters_mm=ALUMINIUM, photons=3e4, thresholds_kev=[20, 50, 70])]
IODINE = Reconstruction(image="iodine")
FEW = {"model": "laguerre-gauss", "count": 3, "width": 8}

SET_UPS = {
    "conventional": (Npwe(), {}, {}),
    "smooth kernel": (Cho(reconstruction={"cutoff_per_mm": 0.15}), {}, {"at_mm": [-20, 9]}),
    "iodine": (Cho(reconstruction=IODINE), {"exposures": BINS, "modulation": 0.5}, {}),
    "switching": (
        Npwe(reconstruction={"image": 55}),
        {"exposures": TWO, "acquisition": "kv-switching", "focal_spot_mm": 2},
        {"at_mm": [30, 0]},
    ),
    "at the skin": (Cho(channels={"model": "gabor", "orientations": 2}), {}, {"at_mm": [44, 0]}),
    "small and central": (Cho(channels=FEW), {}, {"diameter_mm": 2, "at_mm": [0, 0]}),
    "gadolinium": (Cho(channels=FEW), {"exposures": TWO}, {"adds_mg_ml": {"Gd": 0.5}}),
}


def set_up(name):
    observer, scanner, lesion = SET_UPS[name]
    task = small_task(lesion, diameter_mm=[100, 76], texture=TEXTURE, grid_mm=2)
    return observer, *sites_and_scan(task, reduced(**scanner))


@pytest.mark.parametrize("name", SET_UPS)
def test_the_quick_route_is_within_its_error_and_neither_beats_the_ideal_observer(name):
    observer, sites, scan = set_up(name)
    quick, exact = (observer.at_sites(scan, sites, tolerance, 0) for tolerance in (np.inf, 0))
    assert quick.method + exact.method == (QUICK, EXACT)
    assert abs(quick.d - exact.d) < quick.error
    assert 0 < exact.d < ideal_detectability(scan, sites).d


def test_the_templates_see_the_predicted_signal_in_a_noise_free_reconstruction():
    observer, (site,), scan = set_up("gadolinium")
    reader = observer.reader(scan)
    templates = reader.templates(site)
    absent, present = (
        reader.reconstruction.of_sinogram(scan, scan.mean(x), templates.patch.about(site.at_mm))
        for x in (scan.thickness, scan.thickness + lesion_thickness(scan, site, 1))
    )
    shift = np.tensordot(templates.images, present - absent, 2)
    np.testing.assert_allclose(shift, reader.exact(site).shift, atol=0.005 * abs(shift).max())


def test_in_white_noise_the_cho_keeps_nearly_all_of_the_ideal_detectability():
    """At the centre of a round phantom, every ray through the lesion is equally noisy."""
    sites, scan = sites_and_scan(small_task({"at_mm": [3, 2]}, diameter_mm=100), reduced())
    kept = Cho().at_sites(scan, sites, 0.02, 0).d / ideal_detectability(scan, sites).d
    assert 0.96 < kept < 1


def test_an_observer_can_be_sent_after_use_and_refuses_channels_that_need_training():
    observer, sites, scan = set_up("conventional")
    d = observer.at_sites(scan, sites, np.inf, 0).d
    assert cloudpickle.loads(cloudpickle.dumps(observer)).at_sites(scan, sites, np.inf, 0).d == d
    with pytest.raises(ValueError, match="takes laguerre-gauss, dog, gabor or matrix"):
        Cho(channels={"model": "pls"}).at_sites(scan, sites, np.inf, 0)


@pytest.mark.parametrize(
    ("name", "scans"),
    [
        pytest.param("iodine", 300, marks=pytest.mark.slow),
        *(
            pytest.param(name, 1500, marks=pytest.mark.long)
            for name in ("conventional", "iodine", "switching", "at the skin")
        ),
    ],
)
def test_simulated_and_reconstructed_scans_give_the_predicted_detectability(name, scans):
    """The two classes share their texture and noise, so the error is that of the spread alone."""
    observer, (site,), scan = set_up(name)
    reader, decomposition = observer.reader(scan), Decomposition.of(scan)
    templates, predicted = reader.templates(site), reader.exact(site)
    template = np.tensordot(predicted.combination, templates.images, 1)[..., None]
    rays = templates.patch.fbp.adjoint(template, *templates.patch.about(site.at_mm))
    weights = rays * reader.reconstruction.weights(decomposition)

    def rating(truth, seed):
        y = sinogram(scan, site, truth, np.random.default_rng(seed))
        return np.vdot(weights, decomposition.thickness(y))

    with threadpool_limits(1):
        absent = np.array([rating(0, seed) for seed in range(scans)])
        present = np.array([rating(1, seed) for seed in range(scans // 10)])
    d = (present - absent[: len(present)]).mean() / absent.std(ddof=1)
    print(f"{name}: predicted {predicted.d:.3f}, simulated {d:.3f} ± {d / np.sqrt(2 * scans):.3f}")
    assert d == pytest.approx(predicted.d, rel=3 / np.sqrt(2 * scans))
