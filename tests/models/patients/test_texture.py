"""The fit is tried on images whose texture and noise are made here, in other ways than its own."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import fft, ndimage

from idealobs.models import CtImage, CtPairs, CtSeries, Cylinder, MaterialMaps, Texture
from idealobs.models._core.random_streams import NUMPY
from idealobs.models.patients.decomposition import BASIS, relative_to_water
from idealobs.models.xray.attenuation import mass_attenuation

SIDE, PIXEL_MM = 300, 0.9
Y, X = (np.indices((SIDE, SIDE)) - (SIDE - 1) / 2) * PIXEL_MM
BODY = np.hypot(X / 125, Y / 105) < 1


def field(rng, scale_mm):
    """Of unit variance, from its covariance, with an image's slight blur."""
    lags = fft.fftfreq(SIDE) * SIDE * PIXEL_MM
    power = fft.fft2(np.exp(-np.hypot(lags, lags[:, None]) / scale_mm)).real.clip(0)
    drawn = fft.ifft2(np.sqrt(power) * fft.fft2(rng.normal(size=power.shape))).real
    return ndimage.gaussian_filter(drawn, 0.55)


def noise(rng, cutoff_per_mm):
    """Of unit variance: a ramp under a Hann window, stronger along one axis."""
    f = fft.fftfreq(SIDE, PIXEL_MM) + 1j * fft.fftfreq(SIDE, PIXEL_MM)[:, None]
    window = np.cos(np.pi / 2 * (abs(f) / cutoff_per_mm).clip(0, 1)) ** 2
    gain = np.sqrt(abs(f) * (1 + 0.6 * np.cos(2 * np.angle(f)))) * window
    drawn = fft.ifft2(gain * fft.fft2(rng.normal(size=f.shape))).real
    return drawn / drawn.std()


def image(hu, patient=0):
    return CtImage(hu=np.where(BODY, hu, -1000), pixel_mm=(PIXEL_MM,) * 2, patient=patient)


def fitted(population):
    return population.whole_slices().slices[0].texture


def sd_hu(texture):
    return 1000 * np.sqrt(relative_to_water(BASIS) @ texture.covariance @ relative_to_water(BASIS))


@pytest.mark.parametrize(
    ("sd", "scale_mm", "noise_hu", "cutoff"),
    [(10, 5, 0, 0.5), (10, 5, 25, 0.5), (15, 2.5, 20, 0.9), (8, 8, 15, 0.4)],
)
def test_the_fit_finds_the_texture_under_the_noise(sd, scale_mm, noise_hu, cutoff):
    rng = np.random.default_rng(0)
    hu = 60 + sd * field(rng, scale_mm) + noise_hu * noise(rng, cutoff)
    texture = fitted(CtSeries(images=[image(hu)]))
    assert sd_hu(texture) == pytest.approx(sd, rel=0.15)
    assert texture.scale_mm == pytest.approx(scale_mm, rel=0.35)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sd", "scale_mm", "noise_hu", "cutoff"),
    [(10, 5, 25, 0.5), (15, 2.5, 20, 0.9), (10, 15, 15, 0.6), (4, 5, 20, 0.5), (0, 5, 10, 0.3)],
)
def test_the_fit_on_average(sd, scale_mm, noise_hu, cutoff):
    found = []
    for rng in map(np.random.default_rng, range(8)):
        hu = 60 + sd * field(rng, scale_mm) + noise_hu * noise(rng, cutoff)
        texture = fitted(CtSeries(images=[image(hu)]))
        found.append([sd_hu(texture), texture.scale_mm])
    print((sd, scale_mm, noise_hu), np.mean(found, 0).round(1), np.std(found, 0, ddof=1).round(1))
    assert np.mean(found, 0)[0] == pytest.approx(sd, rel=0.12, abs=1)


def test_noise_and_the_edges_of_organs_are_not_texture():
    organs = 40 + 80 * (np.hypot(X - 30, Y) < 45) + 50 * (np.hypot(X + 70, Y - 20) < 25)
    hu = ndimage.gaussian_filter(1.0 * organs, 1) + 20 * noise(np.random.default_rng(1), 0.5)
    assert sd_hu(fitted(CtSeries(images=[image(hu)]))) < 2


def test_one_energy_divides_the_variance_as_it_is_told():
    images = [image(60 + 10 * field(np.random.default_rng(2), 5))]
    usual, told = (
        fitted(CtSeries(images=images, texture=t)) for t in (None, {"iodine_share": 0.2})
    )
    for texture, share in (usual, 0.5), (told, 0.2):
        parts = np.diag(texture.covariance) * relative_to_water(BASIS) ** 2
        assert parts[1] / parts.sum() == pytest.approx(share)
    assert sd_hu(usual) == pytest.approx(sd_hu(told))


def test_two_energies_measure_the_iodine_in_the_texture():
    rng = np.random.default_rng(3)
    shared = field(rng, 5)
    water, iodine = 1.03 + 0.012 * shared, 1e-3 + 4e-4 * (0.6 * shared + 0.8 * field(rng, 5))
    mu = np.array([mass_attenuation(name, np.array([50.0, 100])) for name in BASIS])
    low, high = (
        [image(1000 * (water + iodine * mu[1, k] / mu[0, k] - 1) + 10 * noise(rng, 0.5))]
        for k in (0, 1)
    )
    covariance = fitted(CtPairs(low=low, high=high, energies_kev=(50, 100))).covariance
    sd = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(sd, [0.012, 4e-4], rtol=0.2)
    assert covariance[0, 1] / sd.prod() == pytest.approx(0.6, abs=0.2)


def test_uniform_maps_have_no_texture():
    maps = MaterialMaps(maps={"water": 1.03 * BODY, "iodine": 1e-3 * BODY}, pixel_mm=PIXEL_MM)
    assert not fitted(maps).covariance.any()


def test_a_patient_with_little_tissue_borrows_the_others_texture():
    rich = 60 + 10 * field(np.random.default_rng(4), 5)
    poor = np.where(np.hypot(X, Y) < 12, 50, -100)
    first, second = CtSeries(images=[image(rich), image(poor, 1)]).whole_slices().slices
    np.testing.assert_allclose(second.texture.covariance, first.texture.covariance)
    with pytest.raises(ValueError, match="too little of soft tissue to fit a texture"):
        CtSeries(images=[image(poor)]).whole_slices()


def test_the_graph_draws_the_stated_covariance_inside_the_body_only():
    texture = {"sd_mg_ml": {"water": 40, "iodine": 0.3}, "correlation": -0.5, "scale_mm": 8}
    phantom = Cylinder(diameter_mm=[96, 64], texture=texture, grid_mm=1)
    one = phantom.whole_slices().slices[0]
    g = phantom.examples(150) - one.maps
    assert not g[:, ~one.body].any()
    g = g[:, 16:48, 12:84] / [0.04, 3e-4]
    for lag in 2, 8, 16, 70:
        found = np.einsum("nrck,nrcl->kl", g[:, :, lag:], g[:, :, :-lag]) / g[:, :, lag:, 0].size
        np.testing.assert_allclose(found, np.exp(-lag / 8) * (1.5 * np.eye(2) - 0.5), atol=0.07)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"sd_mg_ml": {"water": 5}}, "needs scale_mm"),
        ({"correlation": 0.5}, "give sd_mg_ml too"),
        ({"sd_mg_ml": dict.fromkeys("abc", 1), "scale_mm": 1, "correlation": -0.9}, "impossible"),
        ({"sd_mg_ml": {"water": 5}, "scale_mm": 1, "correlation": np.eye(2)}, "matrix of 1 × 1"),
        ({"sd_mg_ml": {"water": 5}, "scale_mm": 1, "iodine_share": 0}, "divides a fitted"),
    ],
)
def test_an_impossible_texture_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        Texture(**values)


def test_the_graph_has_the_gradient_of_its_texture():
    texture = {"sd_mg_ml": {"water": 40, "iodine": 3}, "correlation": 0.5, "scale_mm": 3}
    with pm.Model() as model:
        x = Cylinder(diameter_mm=20, texture=texture, grid_mm=2).add()
    rng, white = np.random.default_rng(0), model["x_white"]
    total = (x * rng.normal(size=(10, 10, 2))).sum()
    both = pytensor.function([white], [total, pytensor.grad(total, white)], mode=NUMPY)
    step = rng.normal(size=white.shape.eval(mode=NUMPY))
    (before, slope), (after, _) = both(0 * step), both(step)
    assert model.free_RVs == [white] and after - before == pytest.approx(np.vdot(slope, step))
