"""Collimators against textbook figures and traced rays, and cameras against their physics."""

import numpy as np
import pytest

from idealobs.models import ParallelHoles, Pinhole, PlanarCamera, Space, Spect
from idealobs.models.gamma import projection
from idealobs.models.systems.structures import Blur, Imaging

LEAD_PER_MM = 2.7  # at 140 keV
HOLES = ParallelHoles(hole_mm=1.5, length_mm=25, septa_mm=0.2)
PINHOLE = Pinhole(hole_mm=4, focal_length_mm=200, opening_deg=80)
SIDE, PHOTONS = 41, 4 * 10 * 100 * 0.8


def point_image(camera, row, column):
    point = np.zeros((1, SIDE, SIDE))
    point[0, row, column] = 1
    return camera.on(Space.pixels((SIDE, SIDE))).structure(Imaging).forward(point)[0]


def centre_and_variance(profile):
    places = np.arange(len(profile)) - (len(profile) - 1) / 2
    centre = np.average(places, weights=profile)
    return centre, np.average((places - centre) ** 2, weights=profile)


@pytest.mark.parametrize(("holes", "k"), [("hexagonal", 0.26), ("square", 0.28), ("round", 0.24)])
def test_parallel_holes_follow_angers_formulas(holes, k):
    length, collimator = 25 - 2 / LEAD_PER_MM, HOLES.changed(holes=holes)
    assert collimator.fwhm_mm(100) == pytest.approx(1.5 * (length + 100) / length, rel=1e-3)
    root = np.sqrt(collimator.sensitivity(100)) / (1.5 / length * 1.5 / 1.7)
    assert root == pytest.approx(k, abs=0.003)


def test_a_pinhole_follows_its_formulas():
    slope = np.tan(np.radians(40))
    fwhm = (4 + np.log(2) / LEAD_PER_MM * slope) * (200 + 100) / 200
    assert PINHOLE.fwhm_mm(100) == pytest.approx(fwhm, rel=1e-3)
    expected = 4 * (4 + 2 / LEAD_PER_MM * slope) * np.cos(np.radians(30)) ** 3 / (16 * 100**2)
    assert PINHOLE.sensitivity(100, 100 / np.sqrt(3)) == pytest.approx(expected, rel=2e-3)
    assert PINHOLE.sensitivity(100, 101 * slope) == 0


def test_square_holes_match_rays_that_are_traced_through_them():
    """At 20 keV the metal is opaque. The source moves over a cell, which averages the pattern."""
    collimator, rng = HOLES.changed(holes="square", energy_kev=20), np.random.default_rng(0)
    widest = 1.5 / 25
    source, slope = rng.uniform(0, 1.7, (2, 10**6)), rng.uniform(-widest, widest, (2, 10**6))
    front, back = source + 100 * slope, source + 125 * slope
    passed = ((front // 1.7 == back // 1.7) & (front % 1.7 < 1.5) & (back % 1.7 < 1.5)).all(0)
    traced = passed.mean() * (2 * widest) ** 2 / (4 * np.pi)
    assert collimator.sensitivity(100) == pytest.approx(traced, rel=0.01)
    # The profile is a triangle, whose FWHM is √6 times its SD.
    assert collimator.fwhm_mm(100) == pytest.approx(6**0.5 * 125 * slope[0, passed].std(), rel=0.01)


@pytest.mark.parametrize("collimator", [HOLES, PINHOLE])
def test_a_planar_image_has_the_collimators_counts_and_width(collimator):
    keys = {"pixel_mm": 2, "seconds": 100, "distance_mm": 120, "depth_mm": 50}
    camera = PlanarCamera(collimator=collimator, **keys)
    image, slant = point_image(camera, 20, 30), 1 if collimator.parallel else np.hypot(1, 20 / 120)
    counts = PHOTONS * collimator.sensitivity(120, 20) * np.exp(-0.0154 * 50 * slant)
    assert image.sum() == pytest.approx(counts, rel=1e-5)
    fwhm = np.hypot(collimator.fwhm_mm(120), 3.5 * (1 if collimator.parallel else 120 / 200))
    variance = (fwhm / 2.35482 / 2) ** 2 + 1 / 12
    assert centre_and_variance(image.sum(0)) == pytest.approx((10, variance), rel=1e-3)
    assert bool(camera.on(Space.blobs((8, 8))).structure(Blur)) == collimator.parallel


@pytest.mark.parametrize("collimator", [HOLES, PINHOLE])
def test_each_spect_view_has_the_blur_and_attenuation_of_its_depth(collimator):
    camera = Spect(collimator=collimator, pixel_mm=2, seconds=400, views=4, radius_mm=100)
    # The point is 20 mm right of the centre and 10 mm above it, in a disk of radius 41 mm.
    for view, (toward, aside) in zip(
        point_image(camera, 15, 30), [(20, 10), (10, -20), (-20, -10), (-10, 20)], strict=True
    ):
        depth, zoom = 100 - toward, 1 if collimator.parallel else 100 / (100 - toward)
        heading = np.array([depth, 0 if collimator.parallel else -aside])
        along = heading @ [toward, aside] / np.linalg.norm(heading)
        path = np.sqrt(41**2 - 500 + along**2) - along
        counts = PHOTONS * collimator.sensitivity(depth, aside) * np.exp(-0.0154 * path)
        assert view.sum() == pytest.approx(counts, rel=0.025)  # the outline is made of pixels
        variance = zoom**2 * ((collimator.blur_sd_mm(depth, 3.5) / 2) ** 2 + 1 / 12) + 1 / 12
        assert centre_and_variance(view) == pytest.approx((zoom * aside / 2, variance), rel=1e-3)


def test_the_sparse_matrix_is_the_dense_one(monkeypatch):
    camera = Spect(collimator=PINHOLE, pixel_mm=2, seconds=1, views=5, radius_mm=45)
    dense = point_image(camera, 3, 25)
    projection._remembered.cache_clear()
    monkeypatch.setattr(projection, "DENSE_ENTRIES", 0)
    np.testing.assert_allclose(point_image(camera, 3, 25), dense)


def test_impossible_cameras_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="mm long to stop photons"):
        ParallelHoles(hole_mm=1, length_mm=10, septa_mm=1, energy_kev=364)
    camera = Spect(collimator=HOLES, pixel_mm=2, seconds=1, views=3, radius_mm=50)
    for keys, words in [({"radius_mm": 40}, "at least 41"), ({"body": np.eye(3)}, "densities")]:
        with pytest.raises(ValueError, match=words):
            point_image(camera.changed(**keys), 0, 0)
    monkeypatch.setattr(projection, "MAX_ENTRIES", 1000)
    with pytest.raises(ValueError, match="fewer views"):
        point_image(camera, 0, 0)
    leaky = camera.changed(collimator=HOLES.changed(energy_kev=364))
    assert "cross the septa" in leaky.omits[-1] and "septa" not in camera.omits[-1]
