import numpy as np
import pytest
import xraylib
from scipy import integrate, stats

from idealobs.models.xray.attenuation import linear_attenuation
from idealobs.models.xray.transport import Body, transport

PHOTONS = 100_000


def pencil(body, energy_kev, at=(0, 0, 0), along=(0, 0, 1)):
    paths = np.random.default_rng(0).exponential(size=PHOTONS)
    starts, directions = (np.tile(np.array(v, float), (PHOTONS, 1)) for v in (at, along))
    hits = transport(body, energy_kev, starts, directions, paths)
    return hits, np.r_[True, np.diff(hits.photon) > 0]


def test_first_collisions_follow_beer_and_lambert_through_layers_and_foils():
    hits, first = pencil(Body(("ZnSe", "Al", "GOS"), (0.5, 2, 0.3)), 70)
    mu = [linear_attenuation(name, np.array([70.0]))[0] for name in ("ZnSe", "Al", "GOS")]
    expected = -np.diff(np.exp(-np.cumsum([0, *np.multiply(mu, (0.5, 2, 0.3))])))
    np.testing.assert_allclose(np.bincount(hits.layer[first]) / PHOTONS, expected, atol=0.005)

    wafers = Body(("Si",), (60,), foil_mm=0.02, period_mm=0.5)
    hits, first = pencil(wafers, 60, at=(0, -0.25, 30), along=(0, -0.8, 0.6))
    silicon, tungsten = (linear_attenuation(name, np.array([60.0]))[0] for name in ("Si", "W"))
    share = 0.02 * tungsten / (0.02 * tungsten + 0.48 * silicon)
    assert hits.layer[first].mean() == pytest.approx(share, abs=0.005)
    assert ((hits.place_mm[:, 1] % 0.5 < 0.02) == hits.layer).all()


@pytest.mark.parametrize("name", ["water", "CdTe"])
def test_a_body_without_end_absorbs_all_the_energy(name):
    hits, _ = pencil(Body((name,), (1e5,)), 90, at=(0, 0, 5e4))
    np.testing.assert_allclose(np.bincount(hits.photon, hits.left_kev), 90)


def test_scattering_angles_follow_xraylibs_differential_cross_sections():
    hits, first = pencil(Body(("Si",), (1e5,)), 60, at=(0, 0, 5e4))
    scattered = np.flatnonzero(first & (hits.left_kev < 30))
    flight = hits.place_mm[scattered + 1] - hits.place_mm[scattered]
    angles = np.arccos(flight[:, 2] / np.linalg.norm(flight, axis=1))
    grid, coherent = np.linspace(1e-3, np.pi, 2000), hits.left_kev[scattered] == 0
    for law, which in (xraylib.DCS_Rayl, coherent), (xraylib.DCS_Compt, ~coherent):
        density = [law(14, 60, angle) * np.sin(angle) for angle in grid]
        below = integrate.cumulative_trapezoid(density, grid, initial=0)
        assert stats.kstest(np.interp(angles[which], grid, below / below[-1]), "uniform")[0] < 0.02
    kept = 1 / (1 + 60 / 511 * (1 - np.cos(angles[~coherent])))
    np.testing.assert_allclose(hits.before_kev[scattered + 1][~coherent], 60 * kept, 1e-5)
    assert stats.kstest(np.arctan2(*flight.T[:2]), "uniform", (-np.pi, 2 * np.pi))[1] > 1e-3


def test_k_escape_from_a_thick_sensor_is_axels_closed_form():
    hits, _ = pencil(Body(("Ge",), (5,)), 15)
    emitted = xraylib.FluorYield(32, xraylib.K_SHELL) * (1 - 1 / xraylib.JumpFactor(32, 0))
    expected = 0
    for line in xraylib.KA_LINE, xraylib.KB_LINE:
        ratio = xraylib.CS_Total(32, xraylib.LineEnergy(32, line)) / xraylib.CS_Total(32, 15)
        expected += emitted * xraylib.RadRate(32, line) * (1 - ratio * np.log1p(1 / ratio)) / 2
    absorbed = np.bincount(hits.photon, hits.left_kev)
    assert ((absorbed > 3) & (absorbed < 6)).mean() == pytest.approx(expected, rel=0.04)
