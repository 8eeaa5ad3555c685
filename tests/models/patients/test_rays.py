"""The patient without the couch, and the rays through the places where a lesion can be."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage, stats
from spekpy.DataTables import MuData

from idealobs.models import CtImage, CtSeries, CtSlice, FanBeam, MaterialMaps, Torso
from idealobs.models.patients.segmentation import body_mask
from idealobs.models.xray.attenuation import mass_attenuation
from idealobs.studies import read_ct_series, read_study, run_study, summarise

FAULTS = Path(__file__).parents[2] / "faults" / "populations"
PIXEL_MM = (2.0, 2.5)
Y, X = ((np.indices((220, 220)).T - 109.5) * PIXEL_MM).T


def ellipse(y, x, half_depth, half_width):
    return np.hypot((Y - y) / half_depth, (X - x) / half_width) < 1


TRUNK, CORE = ellipse(0, 0, 100, 150), ellipse(0, 0, 75, 125)
PATIENTS = {
    "trunk": TRUNK,
    "arms": TRUNK | ellipse(10, -185, 36, 36) | ellipse(20, 200, 18, 22),
    "legs": ellipse(30, -75, 70, 70) | ellipse(30, 80, 70, 65),
}
FAT_AND_CORE = np.where(CORE, 45, np.where(TRUNK, -100, -1000))


@pytest.mark.parametrize(
    ("tissue", "name"),
    [("lung", "Lung Tissue"), ("fat", "Adipose Tissue"), ("bone", "Bone, Cortical")],
)
def test_tissues_attenuate_as_spekpys_icru_ones(tissue, name):
    kev = np.array([20.0, 30, 40, 60, 100])
    cm2_g, _ = MuData("nist_mu.dat").get_mu_over_rho_composition(f"{name} (ICRU)", kev)
    np.testing.assert_allclose(10 * mass_attenuation(tissue, kev), cm2_g, rtol=0.005)


def test_soft_tissue_attenuates_as_nists_composition():
    fractions = {1: 102, 6: 143, 7: 34, 8: 708, 11: 2, 15: 3, 16: 3, 17: 2, 19: 3}
    kev, data = np.array([20.0, 30, 40, 60, 100]), MuData("nist_mu.dat")
    cm2_g = sum(share / 1000 * data.get_mu_over_rho(z, kev) for z, share in fractions.items())
    np.testing.assert_allclose(10 * mass_attenuation("soft tissue", kev), cm2_g, rtol=0.005)


@pytest.mark.parametrize("seed", range(24))
def test_a_solid_couch_is_left_out_and_limbs_are_kept(seed):
    rng, patient = np.random.default_rng(seed), list(PATIENTS.values())[seed % 3]
    across = X - rng.uniform(-20, 20)
    sag = across**2 / (2 * rng.choice([1e6, 900, 600]))
    upper, lower = Y + sag * rng.integers(2), Y + sag
    top = upper[patient].max() + rng.choice([-3, 0, 0, 20])
    thickness = rng.uniform(12, 40) + (lower - upper)[abs(across) < 220].max()
    couch = (abs(across) < 220) & (upper > top) & (lower < top + thickness)
    hu = np.where(couch, rng.uniform(-100, 400), np.where(patient, 45, -1000))
    hu = ndimage.gaussian_filter(hu, 0.5) + rng.normal(0, 20, hu.shape)
    turns = seed % 4
    body = np.rot90(body_mask(np.rot90(hu, turns), PIXEL_MM[:: (-1) ** turns]), -turns)
    assert body[couch].mean() < 0.02 and body[patient & ~couch].mean() > 0.995


@pytest.mark.parametrize(
    "patient",
    [*PATIENTS.values(), ellipse(0, 0, 40, 120), (abs(Y) < 45) & (abs(X) < 150)],
    ids=[*PATIENTS, "flat", "block"],
)
def test_without_a_couch_nothing_is_lost(patient):
    assert body_mask(np.where(patient, 45, -1000), PIXEL_MM)[patient].all()


def test_a_chest_wall_that_is_cut_open_is_no_couch():
    wall = (abs(X) < 130) & (abs(Y - 80) < 16)
    hu = np.where(wall, np.where(Y > 80, -100, 45), -1000)
    hu[ellipse(10, 0, 60, 50)] = 45
    assert body_mask(hu, PIXEL_MM)[wall].mean() > 0.99


def test_real_patients_keep_their_outline_on_a_solid_couch(samples):
    for image in read_ct_series(samples / "ct" / "series")[::4]:
        rows = np.arange(len(image.hu))[:, None] - np.flatnonzero(image.body.any(1))[-1]
        couch = np.broadcast_to((rows > -3) & (rows < 30), image.hu.shape)
        hu = np.where(couch, 100, np.where(image.body, image.hu, -1000))
        body = body_mask(hu, image.pixel_mm)
        assert body[couch].mean() < 0.01 and body[image.body & ~couch].mean() > 0.995


@pytest.mark.parametrize("through", ["soft tissue", "anything"])
def test_a_detached_couch_changes_no_ray(through):
    couch, plain = (
        read_study(FAULTS / f"{name}.toml").task.h0.changed(rays_through=through, rays=3000).samples
        for name in ("couch", "plain")
    )
    np.testing.assert_array_equal(couch, plain)


@pytest.mark.slow
def test_all_rays_over_a_couch_give_the_patients_auc(tmp_path):
    text = (FAULTS / "couch.toml").read_text("utf-8")
    keys = f'"{(FAULTS / "couch.dcm").as_posix()}"\nrays_through = "anything"'
    (tmp_path / "all.toml").write_text(text.replace('"couch.dcm"', keys), "utf-8")
    summary = summarise(run_study(read_study(tmp_path / "all.toml")))
    assert summary["auc"].item() == pytest.approx(0.69, abs=0.018)  # three standard errors


def test_rays_are_weighted_by_their_chord_in_the_lesions_places():
    """Against the whole fan, with each ray weighted by its length in the places."""
    places, water = ellipse(20, -60, 40, 50), TRUNK * (1 + 0.5 * ellipse(-30, 40, 30, 30))
    ours = MaterialMaps(maps={"water": water}, mask=places, pixel_mm=PIXEL_MM, rays=20_000).samples
    fan = FanBeam(views=120).project(np.stack([water, places], -1), PIXEL_MM).reshape(-1, 2)
    weighted = np.random.default_rng(0).choice(fan[:, 0], 20_000, p=fan[:, 1] / fan[:, 1].sum())
    assert stats.ks_2samp(ours[:, 0], weighted).statistic < 0.02
    assert stats.ks_2samp(ours[:, 0], fan[fan[:, 1] > 0, 0]).statistic > 0.03


def test_by_default_no_ray_crosses_only_fat_and_the_cut_decides_nothing():
    noisy = FAT_AND_CORE + np.random.default_rng(0).normal(0, 40, X.shape)
    skin = TRUNK & ~ndimage.binary_erosion(TRUNK)
    image = CtImage(hu=np.where(skin, 45, noisy), pixel_mm=PIXEL_MM)
    usual = CtSlice(image=image, rays=5000)
    np.testing.assert_array_equal(usual.samples, usual.changed(min_water_mm=90).samples)
    assert (usual.changed(rays_through="Anything").samples[:, 0] < 90).mean() > 0.05
    assert (usual.changed(rays_through="fat").samples[:, 0] < 90).any()
    assert Torso().rays_through == ("anything",)


def test_patients_count_equally_and_slices_by_their_places():
    def image(radius, patient):
        hu = np.where(ellipse(0, 0, radius, radius), 45, np.where(TRUNK, -100, -1000))
        return CtImage(hu=hu, pixel_mm=PIXEL_MM, patient=patient)

    three = CtSeries(images=[image(30, 0), image(60, 0), image(30, 1), image(90, 2)], rays=3000)
    np.testing.assert_allclose(np.bincount(three.grouped.groups), 1000, atol=1)
    one = CtSeries(images=[image(30, 0), image(1, 0), image(60, 0)], rays=3000)
    assert np.unique_counts(one.grouped.groups).counts == pytest.approx([600, 2400], rel=0.05)


def test_a_study_file_picks_labels_from_a_volume(tmp_path):
    labels = np.zeros((1, 128, 128), np.uint8)
    labels[0, 60:68, 60:68], labels[0, 60:68, 30:34] = 5, 2
    volume = sitk.GetImageFromArray(labels)
    volume.SetSpacing((4, 4, 5))
    sitk.WriteImage(sitk.DICOMOrient(volume, "RAS"), tmp_path / "organs.nii.gz")
    text = (FAULTS / "plain.toml").read_text("utf-8")
    keys = f'"{(FAULTS / "plain.dcm").as_posix()}"\nrays = 1000\nmask = "organs.nii.gz"\nlabels = 2'
    (tmp_path / "mask.toml").write_text(text.replace('"plain.dcm"', keys), "utf-8")
    study = read_study(tmp_path / "mask.toml")
    direct = CtSlice(image=study.task.h0.image, mask=labels[0] == 2, rays=1000)
    np.testing.assert_array_equal(study.task.h0.samples, direct.samples)
    assert "organs" not in str(study.statement())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rays_through": "liver"}, "soft tissue"),
        ({"rays_through": ["fat", "anything"]}, "cannot be listed"),
        ({"rays_through": "lung"}, "no slice has room for a lesion in lung"),
        ({"labels": 5}, "give the mask too"),
        ({"mask": CORE, "rays_through": "fat"}, "not both"),
        ({"mask": CORE[1:]}, "but the images"),
        ({"mask": [CORE, CORE]}, "each of 1 patients"),
        ({"mask": np.roll(CORE, 40, 0)}, "not registered"),
        ({"mask": 1 * CORE + TRUNK}, "several values"),
        ({"mask": CORE, "labels": 7}, "label 7 is absent from the mask"),
    ],
)
def test_places_that_cannot_be_used_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        CtSlice(image=CtImage(hu=FAT_AND_CORE, pixel_mm=PIXEL_MM), **keys).resolved()
