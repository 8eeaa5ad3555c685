import json

import cloudpickle
import nibabel
import numpy as np
import pymc as pm
import pytest
import xraydb

from idealobs.models import (
    CtImage,
    CtSeries,
    CtVolume,
    Cylinder,
    Disk,
    GivenSlices,
    Lesion,
    MultivariateNormal,
    Task,
    Torso,
)
from idealobs.models._core.random_streams import drawer
from idealobs.models.patients.decomposition import relative_to_water
from idealobs.models.patients.slices import slice_sites
from idealobs.models.xray.attenuation import linear_attenuation, mass_attenuation
from idealobs.studies.files.dicom import read_ct_series
from idealobs.studies.files.images import read_volume

Y, X = 2 * (np.indices((120, 140)) - [[[59.5]], [[69.5]]])
ORGAN = np.hypot(X + 40, Y - 10) < 35
HU = np.where(np.hypot(X / 120, Y / 90) < 1, np.where(ORGAN, 60, -100), -1000)
STATED = {"sd_mg_ml": {"water": 10}, "scale_mm": 5}
WATER = Cylinder(diameter_mm=[200, 120], grid_mm=2)


def sites_of(patients, **lesion):
    lesion = {"diameter_mm": 10, "adds_mg_ml": {"iodine": 1}} | lesion
    return slice_sites(Task.detection(patients, Lesion(**lesion)))


def series(*patients):
    images = [CtImage(hu=HU, pixel_mm=(2, 2), patient=k) for k in patients]
    return CtSeries(images=images, texture=STATED, grid_mm=2, rays=2000, mixture_components=2)


def test_a_cylinders_size_is_its_water_equivalent_diameter():
    assert sites_of(WATER).slices[0].water_equivalent_mm == pytest.approx(np.sqrt(200 * 120))
    one = sites_of(Cylinder(material="pmma", density_g_ml=1.19, diameter_mm=160)).slices[0]
    relative = xraydb.material_mu("C5H8O2", 7e4, 1.19) / xraydb.material_mu("water", 7e4)
    assert one.water_equivalent_mm == pytest.approx(160 * relative**0.5, rel=1e-4)


def test_an_images_water_equivalent_diameter_is_that_of_its_ct_numbers():
    expected = 2 * np.sqrt((1 + HU / 1000).sum() * 4 / np.pi)
    assert sites_of(series(0)).slices[0].water_equivalent_mm == pytest.approx(expected, rel=3e-3)


def test_the_classes_differ_by_the_lesion_at_the_drawn_site():
    lesion = Lesion(diameter_mm=9, at_mm=[[-50, 21], [30, 0]], adds_mg_ml={"Gd": 2, "Water": -5})
    task = Task.detection(WATER, lesion)
    assert task.variables == ("water", "Gd") and task.signal is lesion
    with pm.Model(coords={"case": range(12)}) as model:
        x = task.h1.add("x", ("case",))
    x, site = drawer([x, model["x_site"]])(np.random.default_rng(0))
    change = x - task.h0.examples(1)
    assert set(site) == {0, 1}
    np.testing.assert_allclose(
        change.sum((1, 2)) * 4, [np.pi * 4.5**2 * np.r_[-0.005, 0.002]] * 12, rtol=1e-4
    )
    places = np.meshgrid(*slice_sites(task).slices[0].centres_mm)
    for image, number in zip(change[..., 1], site, strict=True):
        centre = [np.average(p, weights=image) for p in places]
        np.testing.assert_allclose(centre, lesion.at_mm[number], atol=0.05)


def test_a_stone_replaces_the_tissue_in_both_classes():
    found = sites_of(
        series(0),
        at_mm=[-40, 10],
        adds_mg_ml=None,
        replaces_with="calcium oxalate",
        versus={"replaces_with": {"formula": "C5H4N4O3", "density_g_ml": 1.5}},
    )
    assert found.materials == ("water", "iodine", "calcium oxalate", "C5H4N4O3")
    one, (site,) = found.slices[0], found.sites
    tissue = one.maps[site.coverage(one.body.shape, 2) == 1].mean(0)
    np.testing.assert_allclose(tissue + site.change, [[0, 0, 0, 1.5], [0, 0, 2.2, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "formula"),
    [("hydroxyapatite", "Ca5P3O13H"), ("Uric Acid", "C5H4N4O3"), ("CaCO3", "CaCO3")],
)
def test_compounds_attenuate_as_xraydb_says(name, formula):
    kev = np.array([40.0, 70, 120])
    expected = xraydb.material_mu(formula, 1000 * kev, 1) / 10
    np.testing.assert_allclose(mass_attenuation(name, kev), expected, rtol=1e-6)


def test_named_tissues_have_their_usual_ct_numbers():
    water = linear_attenuation("water", kev := np.array([70.0]))
    for name in "blood", "liver", "kidney", "muscle", "brain":
        assert 30 < 1000 * (linear_attenuation(name, kev) / water - 1) < 65
    with pytest.raises(ValueError, match="does not say how dense"):
        linear_attenuation("CaCO3", kev)


def test_drawn_lesions_lie_wholly_in_the_tissue_and_patients_count_equally():
    found = sites_of(series(0, 0, 0, 1), places=30, diameter_mm=16)
    centres = np.array([site.at_mm for site in found.sites])
    distance = np.hypot(*(centres - [-40, 10]).T)
    assert len(centres) == 60 and 22 < distance.max() <= 35 - 8 + 1
    assert {site.slice for site in found.sites} == {0, 1, 2, 3}
    patients = [found.slices[site.slice].patient for site in found.sites]
    np.testing.assert_allclose(np.bincount(patients, [s.weight for s in found.sites]), 0.5)


def test_a_smaller_lesion_keeps_the_places_that_a_larger_one_also_fits():
    small, large = ({s.at_mm for s in sites_of(WATER, diameter_mm=d).sites} for d in (4, 12))
    fitting = {(x, y) for x, y in small if np.hypot(x / 88, y / 48) < 1}
    assert fitting and fitting <= large
    assert small != {site.at_mm for site in sites_of(WATER, diameter_mm=4, seed=1).sites}


def test_a_torsos_liver_holds_its_lesions():
    found = sites_of(Torso(patients=3, organ="liver", grid_mm=2), places=5)
    for site in found.sites:
        one = found.slices[site.slice]
        hu = 1000 * (one.maps @ relative_to_water(found.materials) - 1)
        assert site.at_mm[0] < 5 and 0 < hu[site.coverage(hu.shape, 2) > 0.5].mean() < 110
    assert len(found.sites) == 15 and found.slices[0].texture.covariance.any()


def test_a_wide_patient_is_moved_into_the_field():
    y, x = 4 * (np.indices((140, 140)) - 69.5)
    wedge = (np.hypot(x, y) < 230) & (y > 1.5 * abs(x) - 230)
    image = CtImage(hu=np.where(wedge, 40, -1000), pixel_mm=(4, 4))
    assert np.hypot(x[wedge], y[wedge] - y[wedge].mean()).max() > 243
    assert sites_of(CtSeries(images=[image], texture=STATED)).slices[0].radius_mm < 241


def test_one_table_gives_rays_or_slices_and_slices_need_no_mixture():
    patients = series(0)
    task = Task.detection(patients, Lesion(diameter_mm=8, adds_mg_ml={"iodine": 1}))
    task.resolved.h1.examples(1)
    assert task.refit_count == 0 and not {"grouped", "mixture"} & vars(patients).keys()
    disk = Disk(material="iodine", diameter_mm=8, concentration_mg_ml=1)
    assert Task.detection(patients, disk).h1.space.shape == (2,) == patients.samples.shape[1:]


def test_the_resolved_task_is_the_same_after_storing_and_holds_no_image():
    task = Task.detection(series(0, 1), Lesion(diameter_mm=8, replaces_with="blood"))
    assert task.background.model_dump(mode="json")["model"] == "ct-series"
    resolved = task.resolved
    assert resolved.resolved is resolved and b"CtImage" not in cloudpickle.dumps(resolved)
    stored = json.loads(resolved.background.model_dump_json())
    assert stored.pop("model") == "slices"
    for again in (
        Task.detection(GivenSlices(**stored), task.signal),
        cloudpickle.loads(cloudpickle.dumps(resolved)),
    ):
        np.testing.assert_array_equal(again.h1.examples(2), task.h1.examples(2))
    stored["slices"][0]["maps"] = stored["slices"][0]["maps"][:-40]
    with pytest.raises(ValueError, match="written out whole"):
        GivenSlices(**stored)


@pytest.fixture
def labelled(tmp_path):
    """Stored from right to left and from back to front, as many NIfTI files are."""
    labels = np.stack([0 * ORGAN, 5 * ORGAN, 7 * ORGAN])
    for name, volume in ("ct", np.stack([HU] * 3)), ("labels", labels):
        stored = volume[:, ::-1, ::-1].T.astype(np.int16)
        nibabel.save(nibabel.Nifti1Image(stored, np.diag([2, 2, 5, 1])), tmp_path / f"{name}.nii")
    ct, mask = ([read_volume(tmp_path / f"{name}.nii", 9)] for name in ("ct", "labels"))
    return {"file": ct, "mask": mask, "texture": STATED}


def test_lesions_lie_in_the_labelled_organ_of_a_volume(labelled):
    found = sites_of(CtVolume(**labelled, labels=5))
    assert len(found.slices) == 1
    assert all(np.hypot(x + 40, y - 10) < 31 for x, y in (site.at_mm for site in found.sites))
    with pytest.raises(ValueError, match="label 6 is absent from the mask, which has 5, 7"):
        sites_of(CtVolume(**labelled, labels=[5, 6]))


@pytest.mark.parametrize(
    ("patients", "lesion", "message"),
    [
        (WATER, {"at_mm": [0, 90]}, r"at \[0, 90\] lies outside the body of patient 1"),
        (WATER, {"at_mm": [98, 0]}, "lies partly outside the body"),
        (WATER, {"at_mm": [80, 50]}, "outside the body"),
        (WATER, {"diameter_mm": 130}, "no slice has room for a lesion of 130 mm in the cylinder"),
        (WATER, {"at_mm": [0, 0], "places": 3}, "either at_mm or places"),
        (WATER, {"adds_mg_ml": None}, "needs adds_mg_ml or replaces_with"),
        (WATER, {"adds_mg_ml": {"iodin": 1}}, "not a known material"),
        (WATER, {"replaces_with": {"formula": "CaCO3"}}, "needs its density_g_ml"),
        (WATER, {"replaces_with": {"formula": "CO", "density_g_ml": 1}}, "is read as Co"),
        (MultivariateNormal(variables=["water"], mean=[1], covariance=[[1]]), {}, "whole slice"),
        (Torso(patients=1001), {}, "limit for a scan is 1,000 patients"),
        (Torso(patients=1, grid_mm=0.1), {}, "the limits are 4 and 1,024"),
    ],
)
def test_a_lesion_that_cannot_be_gets_a_clear_message(patients, lesion, message):
    with pytest.raises(ValueError, match=message):
        sites_of(patients, **lesion)


@pytest.mark.slow
def test_real_patients_have_plausible_sizes_and_textures(samples):
    found = sites_of(CtSeries(images=read_ct_series(samples / "ct/series")))
    relative = relative_to_water(found.materials)
    for one in found.slices:
        assert 250 < one.water_equivalent_mm < 420 and one.radius_mm < 243
        assert 2 < 1000 * np.sqrt(relative @ one.texture.covariance @ relative) < 30


def test_the_maps_keep_an_images_edges_but_little_of_its_noise():
    noise = np.random.default_rng(0).normal(0, 12, HU.shape)
    patients = CtSeries(images=[CtImage(hu=HU + noise, pixel_mm=(2, 2))], texture=STATED, grid_mm=2)
    one = sites_of(patients).slices[0]
    x, y = one.centres_mm
    radius = np.hypot(x + 40, y[:, None] - 10)
    hu = 1000 * (one.maps @ relative_to_water(("water", "iodine")) - 1)
    assert hu[radius < 32].std() < 4
    assert hu[(radius > 30) & (radius < 33)].mean() == pytest.approx(60, abs=4)


def test_a_site_that_does_not_exist_has_no_density():
    task = Task.detection(WATER, Lesion(diameter_mm=8, places=2, adds_mg_ml={"water": 5}))
    with pm.Model() as model:
        pm.Normal("y", task.h1.add("x").sum(), 1e3, observed=4700)
    log_p = model.compile_logp(mode="FAST_COMPILE")
    assert np.isfinite(log_p({"x_site": 1})) and log_p({"x_site": 2}) == -np.inf
