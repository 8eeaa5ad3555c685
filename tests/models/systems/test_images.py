import numpy as np
import pytest
from scipy import stats

from idealobs.inference.mixture.density import component_log_density
from idealobs.models import CtImage, CtSlice, FanBeam, Torso
from idealobs.models._core.random_streams import stream
from idealobs.models.patients.decomposition import material_maps
from idealobs.models.patients.torso import torso_slice
from idealobs.models.xray.attenuation import linear_attenuation, mass_attenuation

PIXEL_MM = (0.8, 1.0)
Y, X = ((np.indices((450, 400)).T - [224.5, 199.5]) * PIXEL_MM).T


def test_projection_of_an_off_centre_gaussian_matches_its_closed_form():
    scanner, sd = FanBeam(views=12), 15
    image = np.exp(-((Y - 40) ** 2 + (X + 70) ** 2) / (2 * sd**2))
    gantry = np.linspace(0, 2 * np.pi, 12, endpoint=False)[:, None]
    fan = (np.arange(736) - 367.5) * scanner.pitch_mm / 1085.6
    source = 595 * np.exp(1j * gantry)
    distance = ((-70 + 40j - source) * np.exp(-1j * (gantry + fan))).imag
    expected = np.sqrt(2 * np.pi) * sd * np.exp(-(distance**2) / (2 * sd**2))
    np.testing.assert_allclose(
        scanner.project(image[..., None], PIXEL_MM)[..., 0], expected, atol=0.03
    )


@pytest.mark.parametrize("tissue", ["lung", "fat", "soft tissue", "bone"])
def test_maps_reproduce_a_tissues_attenuation(tissue):
    at_70, kev = np.array([70.0]), np.array([60.0, 80.0, 100.0])
    hu = 1000 * (linear_attenuation(tissue, at_70) / linear_attenuation("water", at_70) - 1)
    basis = np.array([mass_attenuation(name, kev) for name in ("water", "iodine")])
    ratio = material_maps(hu)[0] @ basis / linear_attenuation(tissue, kev)
    np.testing.assert_allclose(ratio[[0, 2]], 1)
    assert ratio[1] == pytest.approx(1, abs=0.01)  # two materials span tissue only approximately


def test_air_is_empty_and_fat_has_negative_iodine():
    air, fat = material_maps(np.array([-3024, -100]))
    np.testing.assert_allclose(air, 0, atol=1e-12)
    assert fat[1] < 0


def test_a_couch_that_touches_the_patient_is_removed_and_lungs_are_kept():
    body, lung = np.hypot(Y, X) < 100, np.hypot(Y, X - 40) < 45
    alone = np.where(body, np.where(lung, -800, 40), -1000)
    couch = (abs(Y - 101.5) < 2) | (abs(Y - 140) < 2)
    image = CtImage(hu=np.where(couch, 300, alone), pixel_mm=PIXEL_MM)
    assert image.body[body].all()
    assert not image.body[np.hypot(Y, X) > 107].any()
    water = CtSlice(image=image, rays=5000).samples[:, 0]
    assert water.min() >= 10
    assert water.max() == pytest.approx(200 * 1.05, abs=8)


@pytest.mark.parametrize(
    ("hu", "message"),
    [(np.zeros((50, 50)), "not CT numbers"), (np.full((50, 50), -1000), "no body")],
)
def test_images_without_a_patient_are_refused(hu, message):
    with pytest.raises(ValueError, match=message):
        CtSlice(image=CtImage(hu=hu, pixel_mm=(1, 1))).resolved()


def test_torsos_vary_in_size_and_composition():
    slices = [torso_slice(stream(0, "torso", patient)) for patient in range(30)]
    area = [(hu > -950).sum() for hu in slices]
    fat = [((hu > -150) & (hu < -40)).sum() / (hu > -950).sum() for hu in slices]
    assert stats.variation(area) > 0.1
    assert stats.variation(fat) > 0.1


def test_the_shipped_fit_is_as_good_as_a_fresh_one_on_other_patients(dual_energy):
    held_out = Torso(patients=30, rays=6000, seed=1).samples
    shipped, fresh = (
        component_log_density(population.components(), held_out)[0].mean()
        for population in (dual_energy.task.h0, Torso())
    )
    assert shipped == pytest.approx(fresh, abs=0.01)
