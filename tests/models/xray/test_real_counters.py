"""Semiconductors, scintillators, pile-up and shared responses, as readouts."""

import detector_checks as checks
import numpy as np
import pulse_train
import pytensor.tensor as pt
import pytest
from detector_checks import CDTE_BINS, SILICON_BINS, behind, fisher

from idealobs import models as m
from idealobs.models._core.random_streams import NUMPY
from idealobs.models.xray.attenuation import mass_attenuation
from idealobs.models.xray.readout import FEW_COUNTS
from idealobs.studies.files.xray import read_response

MODES = "non-paralysable", "paralysable"
LAYERS = [{"sensor_mm": {"ZnSe": 1}}, {"sensor_mm": {"GOS": 2}, "filters_mm": {"Al": 0.5}}]
PAIR = "water", "iodine"


@pytest.fixture(scope="module")
def xcist(samples):
    response = read_response(samples / "detectors/PC_spectral_response_CZT0.25x0.25x1.6.mat")
    return m.PhotonCounting(response=response, sensor_mm={"CZT": 1.6})


@pytest.mark.parametrize(
    ("name", "load", "pile_up"),
    [
        ("perfect", 1, "non-paralysable"),
        ("perfect", 1, "paralysable"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("CdTe", 0, MODES[0]), ("CdTe", 1, MODES[0]), ("CdTe", 1, MODES[1])]
        ),
        pytest.param("Si", 0, MODES[0], marks=pytest.mark.slow),
        *(
            pytest.param(name, load, mode, marks=pytest.mark.long)
            for name in ("CZT", "Si")
            for load in (0.3, 1)
            for mode in MODES
        ),
    ],
)
def test_moments_are_those_of_a_pulse_train(name, load, pile_up):
    of_means, of_covariances = checks.train_gaps(name, load, pile_up, views=12_000)
    assert of_means < 0.02 and of_covariances < 0.05


@pytest.mark.parametrize("load", [0.01, 1, 4])
def test_one_bin_has_the_textbook_dead_time_laws(load):
    line = m.Spectrum(energy_kev=[60], photons=[1])
    n, kept = 4 * load * 1e6, np.exp(-load)
    laws = (n / (1 + load), n / (1 + load) ** 3), (n * kept, n * kept * (1 - 2 * load * kept))
    for mode, expected in zip(MODES, laws, strict=True):
        detector = m.PhotonCounting(dead_time_ns=10, pixels_a_ray=4, pile_up=mode)
        readout = detector.readout(line, None, view_ms=10)
        sums = readout.weights @ [n]
        np.testing.assert_allclose([*readout.mean(sums), *readout.variance(sums)], expected, 1e-5)


def test_a_line_piles_up_at_its_multiples_with_poisson_chances():
    line, load = m.Spectrum(energy_kev=[30], photons=[1]), 0.7
    readout = m.PhotonCounting(dead_time_ns=10).readout(line, np.array([15.0, 45, 75, 105]), 1)
    mean = readout.mean(readout.weights @ [load * 1e5])
    chances = np.exp(-load) * load ** np.arange(3) / [1, 1, 2]
    np.testing.assert_allclose(mean / mean.sum(), [*chances, 1 - chances.sum()], atol=1e-5)


@pytest.mark.parametrize("pile_up", MODES)
@pytest.mark.parametrize(("sensor", "bins"), [("CdTe", CDTE_BINS), ("Si", SILICON_BINS[:5])])
def test_slopes_are_the_means_and_the_graph_is_the_arrays(sensor, bins, pile_up):
    detector, beam = (
        m.Semiconductor(sensor=sensor, dead_time_ns=40, pile_up=pile_up),
        behind(100, 80),
    )
    readout = detector.readout(beam, np.array(bins, float) * 0.8 + 1, 0.3)
    rng = np.random.default_rng(0)
    photons = beam.scaled_to(1).photons * np.array([[10], [1e4], [6e4]])
    changes = photons[:, None] * rng.normal(size=(2, len(beam.photons))) @ readout.weights.T
    sums = photons @ readout.weights.T
    up, down = (readout.mean(sums[:, None] + step * changes) for step in (1e-4, -1e-4))
    slopes = readout.slope(sums, changes[..., : readout.for_mean])
    np.testing.assert_allclose(slopes, (up - down) / 2e-4, 1e-4, 1e-3)
    in_graph = readout.covariance(x := pt.matrix()).eval({x: sums}, mode=NUMPY)
    np.testing.assert_allclose(in_graph, readout.covariance(sums), 1e-6, 1e-6)


def best_dqe(detector, rng):
    """Over every possible change of the spectrum, in a random setting. A perfect one has 1."""
    beam = behind(rng.uniform(0, 400), rng.choice([60, 100, 120]), I=rng.choice([0, 0.2]))
    if rng.random() < 0.3:
        beam = beam.changed(photons=beam.photons * (rng.random(len(beam.photons)) < 0.1) + 1e-9)
    bins = None
    if not isinstance(detector, m.EnergyIntegrating):
        lowest = 5 if getattr(detector, "sensor", "") == "Si" else 12
        bins = np.unique(np.r_[rng.uniform(lowest, 25), rng.uniform(25, 110, rng.integers(12))])
        pixels = rng.choice([1, 16])
        dead = {"dead_time_ns": rng.choice([0, 1, 30]), "pile_up": rng.choice(MODES).item()}
        detector = detector.changed(pixels_a_ray=pixels, **dead)
    readout, photons = detector.readout(beam, bins, 0.3), beam.scaled_to(10 ** rng.uniform(1, 5.3))
    sums, changes = readout.weights @ photons.photons, (readout.weights * photons.photons**0.5).T
    assert np.linalg.eigvalsh(readout.covariance(sums))[0] > -1e-9
    return np.linalg.eigvalsh(readout.information(sums, changes))[-1]


@pytest.mark.parametrize(
    "detector",
    [
        m.PhotonCounting(),
        m.PhotonCounting(resolution_fwhm_kev=6),
        m.Semiconductor(),
        m.Semiconductor(sensor="Si"),
        pytest.param(m.Semiconductor(pitch_mm=0.05, charge_cloud_um=20), marks=pytest.mark.slow),
        m.Scintillator(layers=LAYERS),
    ],
)
def test_no_detector_beats_the_perfect_one(detector):
    found = [best_dqe(detector, np.random.default_rng(seed)) for seed in range(30)]
    assert 0.5 < max(found) < 1 + 1e-4


def test_xcists_does_not_either_though_its_means_alone_would(xcist):
    assert max(best_dqe(xcist, np.random.default_rng(seed)) for seed in range(30)) < 1 + 1e-4
    line = m.Spectrum(energy_kev=[59.5], photons=[1], bin_kev=1)
    mean, square = xcist.changed(sensor_mm=None).readout(line, np.array([20.0])).weights[:, 0]
    assert mean == pytest.approx(1.194, abs=5e-4) and mean**2 / square < 1


def test_czt_has_xcists_counts_and_information(xcist):
    """Its cloud and noise are fitted to that table's rows from 60 to 80 keV."""
    czt, beam, bins = m.Semiconductor(sensor="CZT"), behind(200), np.array(CDTE_BINS, float)
    ours, theirs = (one.readout(beam, bins).recorded @ beam.photons for one in (czt, xcist))
    np.testing.assert_allclose(ours, theirs, rtol=0.05)
    ours, theirs = (np.linalg.inv(fisher(one, beam, bins, PAIR)) for one in (czt, xcist))
    np.testing.assert_allclose(ours, theirs, rtol=0.1)


@pytest.mark.parametrize(("covariance", "within"), [(True, 0.01), (False, 0.05)])
def test_a_response_gives_the_information_of_the_sensor_that_made_it(covariance, within):
    table = checks.as_table(m.Semiconductor(), covariance)
    true, found = (
        fisher(one, behind(200), CDTE_BINS, PAIR)
        for one in (m.Semiconductor(electronic_noise_kev=0), table)
    )
    np.testing.assert_allclose(found, true, rtol=within)
    np.testing.assert_allclose(np.linalg.inv(found), np.linalg.inv(true), rtol=within)


def test_an_impossible_covariance_is_refused():
    kev, chance = [20, 40, 60], np.array([[1, 0, 0], [0.4, 0.8, 0], [0.3, 0.3, 0.7]])
    table = m.Response(incident_kev=kev, recorded_kev=kev, chance=chance)
    both = table._pairs + chance[..., None] * np.eye(3)
    right = both - chance[..., None] * chance[:, None]
    np.testing.assert_allclose(table.changed(covariance=right)._pairs, table._pairs, atol=1e-12)
    wrong = {"Poisson number": both, "shape": right[:2], "no whole counts": 0.1 * right}
    for message, covariance in (wrong | {"symmetric": np.triu(right)}).items():
        with pytest.raises(ValueError, match=message):
            table.changed(covariance=covariance)


def test_a_scintillators_moments_are_those_of_separate_transport():
    beam, rng = behind(200), np.random.default_rng(0)
    energy = rng.choice(beam.energy_kev, 150_000, p=beam.scaled_to(1).photons)
    design = pulse_train.Design((("Gd", 2), ("O", 2), ("S", 1)), 7.44, 1.0, 1, 0, 0)
    photon, _, _, z, kev = pulse_train.deposits(design, energy, rng).T
    left = np.array(
        [np.bincount(photon.astype(int), kev * w, len(energy)) for w in (z < 0.2, z >= 0.2)]
    )
    layers = [{"sensor_mm": {"GOS": mm}} for mm in (0.2, 0.8)]
    readout = m.Scintillator(layers=layers, optical_swank=0.9).readout(beam, None)
    sums = readout.weights @ beam.scaled_to(len(energy)).photons
    np.testing.assert_allclose(readout.mean(sums), left.sum(1), rtol=0.01)
    expected = left @ left.T / [[0.9, 1], [1, 0.9]]
    np.testing.assert_allclose(readout.covariance(sums), expected, rtol=0.03)
    y = readout.draw(np.tile(sums, (50_000, 1)), rng)
    np.testing.assert_allclose(np.cov(y.T), expected, atol=0.02 * expected[0, 0])


def test_swank_noise_costs_a_scintillator_information():
    plain = m.EnergyIntegrating(sensor_mm={"GOS": 1.4})
    detectors = plain, plain.changed(optical_swank=0.9), m.Scintillator(sensor_mm={"GOS": 1.4})
    whole, optical, escaping = (fisher(d, behind(200), None, ["water"])[0, 0] for d in detectors)
    assert optical / whole == pytest.approx(0.9) and 0.85 < escaping / whole < 0.98


@pytest.mark.slow
def test_the_published_trends_have_their_directions():
    in_iodine, in_monoenergetic = checks.small_pixels()
    assert in_iodine > in_monoenergetic > 1
    detecting, measuring = checks.cdte_over_silicon()
    assert (detecting > 1).all() and (measuring < 1).all()
    three, four = checks.further_windows()
    assert three > four - three > 0


def test_counts_weighted_by_the_attenuations_are_sufficient_for_a_perfect_detector():
    beam = behind(200)
    beam = beam.changed(photons=beam.photons * (beam.energy_kev > 20))
    edges = beam.energy_kev[beam.photons > 0] - 0.5
    weights = np.array([mass_attenuation(name, edges + 0.5) for name in PAIR])
    two_sums = fisher(m.PhotonCounting(), beam, edges, PAIR, weights)
    np.testing.assert_allclose(two_sums, checks.perfect_fisher(beam, PAIR))


@pytest.mark.parametrize(("counts", "within"), [(FEW_COUNTS, 0.05), (50, 0.015)])
def test_the_law_gives_the_log_ratio_of_exact_double_counting(counts, within):
    assert checks.law_error(counts) < within


@pytest.mark.parametrize(
    ("detector", "keys", "message"),
    [
        ({"sensor": "GaAs", "pitch_mm": 1}, {}, "give thickness_mm, charge_cloud_um, electronic"),
        ({"sensor": "unobtainium"}, {}, "unknown material"),
        ({"foil_um": 20}, {}, "edge-on"),
        ({"pitch_mm": 0.02}, {}, "half the pitch"),
        ({"electronic_noise_kev": 8}, {}, "start at 24 keV"),
        ({"dead_time_ns": 30}, {}, "needs the system's view_ms"),
        ({"dead_time_ns": 30}, {"view_ms": 0.001}, "under 100 times"),
        ({}, {"exposures": [{"kvp": 80}]}, "needs thresholds_kev"),
        ({}, {"exposures": [{"kvp": 250, "thresholds_kev": [20]}]}, "up to 200 keV"),
        ({"model": "scintillator"}, {}, "needs sensor_mm"),
        ({"model": "scintillator", "sensor_mm": {"GOS": 0}}, {}, "some thickness"),
        ({"model": "scintillator", "sensor_mm": {"GOS": 1}}, {}, "no thresholds_kev"),
    ],
)
def test_a_wrong_setting_is_named(detector, keys, message):
    system = {"exposures": [{"kvp": 80, "thresholds_kev": [20, 50]}], **keys}
    with pytest.raises(ValueError, match=message):
        m.Spectral(detector={"model": "semiconductor", **detector}, **system)
