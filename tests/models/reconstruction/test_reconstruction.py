import numpy as np
import pytest
import xraydb
from scans import ALUMINIUM, reduced, sites_and_scan, small_task

from idealobs.models import Exposure, Reconstruction
from idealobs.models.patients.grids import centres
from idealobs.models.reconstruction.decomposition import Decomposition
from idealobs.models.reconstruction.fbp import Fbp
from idealobs.models.scan.fan import Fan
from idealobs.models.scan.sinograms import lesion_thickness

FAN = Fan(120, 90, 1.5, 150, 300)  # wide, so that the fan's weights matter
AXIS = centres(60, 2)


def exposure(kvp, photons=2e4, **more):
    return Exposure(kvp=kvp, filters_mm=ALUMINIUM, photons=photons, **more)


SCANNERS = {
    "two voltages": {"exposures": [exposure(80), exposure(140)]},
    "switching": {"exposures": [exposure(80), exposure(140)], "acquisition": "kv-switching"},
    "bins": {"exposures": [exposure(120, thresholds_kev=[20, 50, 70])], "scatter_to_primary": 0.3},
}


def test_back_projection_recovers_disks_from_their_exact_chords():
    lines = FAN.chords((0, 0), 110) + 0.5 * FAN.chords((30, -20), 20)
    image = Fbp(FAN, 1 / 3).image(lines[..., None], AXIS, AXIS)[..., 0]
    body, insert = np.hypot(AXIS, AXIS[:, None]), np.hypot(AXIS - 30, AXIS[:, None] + 20)
    np.testing.assert_allclose(image[insert < 6], 1.5, atol=0.005)
    np.testing.assert_allclose(image[(body < 50) & (insert > 14)], 1, atol=0.02)
    assert image[(body < 50) & (insert > 14)].mean() == pytest.approx(1, abs=1e-3)


def test_back_projection_has_its_adjoint():
    rng, fbp = np.random.default_rng(0), Fbp(FAN, 0.25)
    sinogram, images = rng.normal(size=(120, 90, 2)), rng.normal(size=(40, 60, 2))
    forward, back = fbp.image(sinogram, AXIS, AXIS[:40]), fbp.adjoint(images, AXIS, AXIS[:40])
    assert np.vdot(forward, images) == pytest.approx(np.vdot(sinogram, back), rel=1e-9)


@pytest.mark.parametrize("name", SCANNERS)
def test_noise_free_images_have_the_true_values(name):
    lesion = {"diameter_mm": 24, "adds_mg_ml": {"iodine": 10}}
    (site,), scan = sites_and_scan(small_task(lesion, diameter_mm=100), reduced(**SCANNERS[name]))
    y = scan.mean(scan.thickness + lesion_thickness(scan, site, 1))
    at = np.array([10.0, -25]), np.array([-6.0])
    np.testing.assert_allclose(
        Reconstruction(image="iodine").of_sinogram(scan, y, at), [[10, 0]], atol=0.1
    )
    for kev in 50, 70:
        hu = 10 * xraydb.mu_elam("I", 1000 * kev) / xraydb.material_mu("water", 1000 * kev)
        np.testing.assert_allclose(
            Reconstruction(image=kev).of_sinogram(scan, y, at), [[hu, 0]], atol=5
        )


@pytest.mark.parametrize("exposures", [[exposure(80)], [exposure(120), exposure(120, 5e3)]])
def test_one_spectrum_gives_flat_water_and_no_iodine_image(exposures):
    task = small_task({"adds_mg_ml": {"water": 1}}, diameter_mm=100)
    _, scan = sites_and_scan(task, reduced(exposures=exposures))
    y, at = scan.mean(scan.thickness), (np.array([0.0, 20, 38]), np.zeros(1))
    np.testing.assert_allclose(Reconstruction().of_sinogram(scan, y, at), 0, atol=4)
    with pytest.raises(ValueError, match="an iodine image needs two spectra"):
        Reconstruction(image="iodine").of_sinogram(scan, y)


@pytest.mark.parametrize("photons", [2e5, 1000])
def test_a_rays_estimates_reach_the_cramer_rao_bound(photons):
    """At the lower dose, about 100 photons arrive, and some of the lowest bins have under five."""
    bins = exposure(120, photons, thresholds_kev=[20, 40, 55, 75])
    _, scan = sites_and_scan(small_task(diameter_mm=100), reduced(exposures=[bins], views=720))
    y = scan.draw(scan.thickness, np.random.default_rng(0))
    errors = (Decomposition.of(scan).thickness(y) - scan.thickness)[:, 26:34].reshape(-1, 2)
    bound = np.linalg.inv(scan.information(scan.thickness[0, 26:34], 0, 0)).mean(0)
    np.testing.assert_allclose(np.cov(errors.T), bound, rtol=0.08)
    assert (abs(errors.mean(0)) < 0.06 * errors.std(0)).all()


def test_rays_without_a_photon_leave_the_image_finite():
    dark = [exposure(80, 3), exposure(140, 3)]
    _, scan = sites_and_scan(small_task(diameter_mm=100), reduced(exposures=dark))
    y = scan.draw(scan.thickness, np.random.default_rng(0))
    assert not y.any(-1).all() and np.isfinite(Reconstruction().of_sinogram(scan, y)).all()
