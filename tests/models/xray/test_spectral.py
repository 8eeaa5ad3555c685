import jax
import numpy as np
import pytest
import xraydb
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from spekpy import Spek

from idealobs.inference._jax.compile import log_likelihood
from idealobs.models import Attenuation, Disk, Exposure, Spectral, Spectrum, Task, Torso
from idealobs.models.measuring import Measurer
from idealobs.models.systems.poisson import poisson_quantile
from idealobs.models.systems.structures import GraphForm
from idealobs.models.xray.attenuation import linear_attenuation, mass_attenuation


def test_likelihood_matches_a_naive_loop_on_unshared_grids():
    lines = [{40.0: 1, 60.0: 3}, {50.0: 2, 60.0: 1, 90.0: 1}]
    spectra = [Spectrum(energy_kev=list(line), photons=list(line.values())) for line in lines]
    system = Spectral(exposures=[Exposure(spectrum=s, photons=1000) for s in spectra])
    expected = 0
    for line, count in zip(lines, [0, 140], strict=True):
        mean = 0
        for kev, share in line.items():
            water, iodine = xraydb.material_mu("water", 1000 * kev), xraydb.mu_elam("I", 1000 * kev)
            mean += 1000 * share / 4 * np.exp(-(9.0 * water + 0.02 * iodine))
        expected += stats.poisson.logpmf(count, mean)
    found = log_likelihood(system)(np.array([90.0, 0.2]), np.array([0.0, 140.0]))
    assert found == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("kvp", "tin_mm"), [(80, 0), (140, 0.4)])
def test_filtering_agrees_with_spekpy(kvp, tin_mm):
    exposure = Exposure(kvp=kvp, filters_mm={"Al": 2.5, "tin": tin_mm}, photons=2e6)
    (beam,) = Spectral(exposures=[exposure]).beams
    theirs = Spek(kvp=kvp, th=7).filter("Al", 2.5).filter("Sn", tin_mm).get_emean()
    assert beam.mean_energy_kev == pytest.approx(theirs, abs=0.15)
    assert beam.photons.sum() == pytest.approx(2e6)


def test_thresholds_make_half_open_bins():
    spectrum = Spectrum(energy_kev=[20, 25, 49, 50, 100], photons=[1, 2, 3, 4, 10])
    system = Spectral(exposures=[Exposure(spectrum=spectrum, photons=20, thresholds_kev=[25, 50])])
    np.testing.assert_allclose(system.spectra.sum(1), [5, 14])


def test_attenuation_matches_nist_tables():
    at_60_kev = np.array([60.0])  # Hubbell and Seltzer's values, in cm²/g
    for name, cm2_g in {"Water": 0.2059, "iodine": 7.579, "bone": 0.3148, "fat": 0.1974}.items():
        assert 10 * mass_attenuation(name, at_60_kev) == pytest.approx(cm2_g, rel=0.01)
    assert linear_attenuation("al", at_60_kev) == pytest.approx(0.02778 * 2.699, rel=0.01)


def test_attenuation_table_interpolates_a_power_law_and_never_extrapolates():
    table = Attenuation(energy_kev=[10, 100], materials={"Water": [1, 1e-3]})
    assert table.at("water", np.array([20.0])) == pytest.approx(1 / 8)
    with pytest.raises(ValueError, match="only from 10 to 100"):
        table.at("water", np.array([20.0, 120.0]))


@given(st.floats(-3, 8), st.integers(0, 2**31))
@settings(derandomize=True, deadline=None, max_examples=40, database=None)
def test_poisson_quantile_is_scipys(log10_mean, seed):
    z, mean = np.random.default_rng(seed).normal(0, 1.3, 300), np.full(300, 10**log10_mean)
    np.testing.assert_array_equal(
        poisson_quantile(mean, z), stats.poisson.ppf(stats.norm.cdf(z), mean)
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "either kvp or spectrum"),
        ({"kvp": 80, "filters_mm": {"unobtainium": 1}}, "unknown material"),
        ({"kvp": 80, "filters_mm": {"Pb": 1e4}}, "no photons through"),
        ({"kvp": 80, "thresholds_kev": [20, 90]}, r"no photons fall in the bin \[90"),
        ({"kvp": 80, "thresholds_kev": [50, 20]}, "must rise"),
        ({"spectrum": "80.csv"}, "use read_spectrum"),
        ({"spectrum": {"energy_kev": [2e4, 3e4], "photons": [1, 1]}}, "must be in keV"),
    ],
)
def test_bad_exposures_are_named(values, message):
    with pytest.raises(ValueError, match=message):
        Spectral(exposures=[Exposure(photons=1e6, **values)])


@pytest.mark.parametrize(
    "detector",
    [
        {"model": "photon-counting"},
        {"model": "photon-counting", "sensor_mm": {"CdTe": 1.6}, "dead_time_ns": 20},
        {"model": "energy-integrating", "sensor_mm": {"GOS": 1.4}, "electronic_noise_kev": 300},
    ],
)
def test_systems_of_one_form_share_a_graph_and_keep_their_own_numbers(detector):
    class Alone(Spectral):
        """A user's class shares nothing."""

    task = Task.detection(Torso(), Disk(material="iodine", diameter_mm=20, concentration_mg_ml=1))
    x = np.array([[150.0, 0.01], [220.0, 0.03]])
    for kvp, scatter in (90, 0), (130, 1e-3):
        tubes = [Exposure(kvp=k, filters_mm={"Al": 3}, photons=1e4 * kvp) for k in (80, kvp)]
        stated = {"exposures": tubes, "detector": detector, "scatter_to_air": scatter, "view_ms": 9}
        ours, alone = (task.bind(kind(**stated)) for kind in (Spectral, Alone))
        assert ours.structure(GraphForm) and not alone.structure(GraphForm)
        found, expected = (Measurer(task, system).parameters(x) for system in (ours, alone))
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_array_equal(a, b)
        with jax.enable_x64(True):
            y = expected[0][1].round()
            assert log_likelihood(ours)(x[0], y) == log_likelihood(alone)(x[0], y)
