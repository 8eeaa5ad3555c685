import numpy as np
import pytest

from idealobs.models.scan.fan import Fan

FANS = [
    Fan(36, 60, 2.0, 300, 550),
    Fan(25, 61, 2.0, 200, 400, focal_spot_mm=3, aperture=0.6, start=0.2),
]


def traced(fan, at_mm, diameter_mm, points=24):
    """Chords of many thin rays between points of the focal spot and of each detector element."""
    even = (np.arange(points) + 0.5) / points - 0.5
    beta = fan.view_angles[:, None, None, None]
    gamma = fan.fan_angles[:, None, None] + fan.aperture * fan.pitch * even[:, None]
    centre = fan.source_mm * np.array([np.cos(beta), np.sin(beta)])
    source = centre + fan.focal_spot_mm * even * np.array([-np.sin(beta), np.cos(beta)])
    along = (
        centre - fan.detector_mm * np.array([np.cos(beta + gamma), np.sin(beta + gamma)]) - source
    )
    to_disk = np.reshape(at_mm, (2, 1, 1, 1, 1)) - source
    offset = (along[0] * to_disk[1] - along[1] * to_disk[0]) / np.hypot(*along)
    return 2 * np.sqrt(np.maximum(diameter_mm**2 / 4 - offset**2, 0)).mean((2, 3))


@pytest.mark.parametrize("fan", FANS)
def test_chords_and_projections_are_those_of_thin_rays(fan):
    at, diameter = (17.0, -9.0), 30
    expected = traced(fan, at, diameter)
    assert abs(fan.chords(at, diameter) - expected).max() < 0.01 * diameter
    x, y = ((np.arange(n) - (n - 1) / 2) * 0.25 for n in (320, 240))
    disk = np.hypot(x - at[0], y[:, None] - at[1]) < diameter / 2
    projected = fan.project(disk[..., None].astype(float), 0.25)[..., 0]
    assert abs(projected - expected).max() < 0.02 * diameter
    gamma, _ = fan.seen_from(*at, fan.view_angles)
    assert expected @ fan.fan_angles / expected.sum(1) == pytest.approx(gamma, abs=fan.pitch / 10)


@pytest.mark.parametrize(("fan", "images"), list(zip(FANS, (3, 19), strict=True)))
def test_backprojection_is_the_adjoint(fan, images):
    rng = np.random.default_rng(0)
    maps = rng.normal(size=(30, 44, images))
    sinogram = rng.normal(size=(fan.views, fan.channels, images))
    forward = (fan.project(maps, 1.5) * sinogram).sum((0, 1))
    assert (fan.backproject(sinogram, (30, 44), 1.5) * maps).sum((0, 1)) == pytest.approx(forward)
