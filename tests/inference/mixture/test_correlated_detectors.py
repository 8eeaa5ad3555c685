"""One ray through detectors whose measurements are correlated."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

from idealobs import models as m
from idealobs.observers import cramer_rao, ideal_observer, observe, roc

BACKGROUND = m.MultivariateNormal(
    variables=["water", "iodine"], mean=[150, 0.02], covariance=[[200, 0.05], [0.05, 9e-4]]
)
TASK = m.Task.detection(BACKGROUND, m.KnownSignal(amounts={"iodine": 0.06}))
LAYERS = [{"sensor_mm": {"ZnSe": 1}}, {"sensor_mm": {"GOS": 2}}]
PILED = {"dead_time_ns": 30, "pile_up": "paralysable"}


def ray(detector, *bins, photons=3e5):
    exposures = [
        m.Exposure(kvp=kvp, filters_mm={"Al": 6}, photons=photons, thresholds_kev=each)
        for kvp, each in zip((100, 80), bins, strict=False)
    ]
    return m.Spectral(exposures=exposures, detector=detector, view_ms=0.3)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("detector", "bins"),
    [
        slow(m.Semiconductor(), [[20, 50, 70], [20, 45]]),
        long(m.Semiconductor(dead_time_ns=30, pixels_a_ray=4), [[20, 50, 70]]),
        # The count peaks within the population, so two thicknesses give the same data.
        slow(m.PhotonCounting(**PILED), [None]),
        long(m.PhotonCounting(**PILED), [[20, 60]]),
        long(m.Scintillator(layers=LAYERS), [None]),
        long(m.Semiconductor(sensor="Si", **PILED), [[5, 30, 60]]),
    ],
)
def test_the_ideal_observer_is_a_sum_over_a_grid(detector, bins):
    system = ray(detector, *bins, photons=3e5 / len(bins))
    y = m.simulate(TASK, system, 3).y
    x = np.stack(np.meshgrid(np.linspace(80, 220, 561), np.linspace(-0.13, 0.23, 37)), -1)
    law = stats.multivariate_normal(BACKGROUND.mean, BACKGROUND.covariance)
    given = system.readout.log_p(y[:, None, None], system.sums(x))
    h0, h1 = (logsumexp(law.logpdf(x - [0, shift]) + given, (1, 2)) for shift in (0, 0.06))
    np.testing.assert_allclose(ideal_observer(TASK, system, y)["log_lr"], h1 - h0, atol=0.01)


def test_simulated_rays_have_the_readouts_moments_and_bound():
    point = BACKGROUND.changed(covariance=1e-14 * np.eye(2))
    task, system = m.Task.detection(point, TASK.signal), ray(m.Semiconductor(), [20, 50], [20, 45])
    y, sums = m.simulate(task, system, 20_000).y[:20_000], system.sums(point.mean)
    covariance = system.readout.covariance(sums)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (y - system.readout.mean(sums)).T)
    np.testing.assert_allclose(white @ white.T / len(y), np.eye(4), atol=0.03)
    assert covariance[0, 1] > 0.05 * covariance[1, 1] and covariance[0, 2] == 0

    changes = [system.sums(point.mean + step) - sums for step in 1e-6 * np.eye(2)]
    fisher = system.readout.information(sums, np.array(changes) / 1e-6)
    np.testing.assert_allclose(
        cramer_rao(task, system), np.linalg.inv(fisher).diagonal() ** 0.5, 1e-3
    )


def test_a_real_detector_shares_its_noise_with_a_perfect_one():
    point = m.Task.detection(BACKGROUND.changed(covariance=1e-14 * np.eye(2)), TASK.signal)
    real, perfect = (
        m.simulate(point, ray(one, [20, 50]), 500).y[:500]
        for one in (m.Semiconductor(), m.PhotonCounting())
    )
    assert np.diag(np.corrcoef(real.T, perfect.T), 2).min() > 0.9


@pytest.mark.slow
def test_hotelling_sees_the_correlation():
    task = m.Task.detection(
        BACKGROUND.changed(covariance=1e-8 * np.eye(2)), m.KnownSignal(amounts={"water": 0.8})
    )
    system = ray(m.Semiconductor(sensor="CZT", pitch_mm=0.1), [20, 35, 50])
    sums = system.sums(BACKGROUND.mean)
    change = system.sums(np.add(BACKGROUND.mean, [0.8, 0])) - sums
    expected = np.sqrt(system.readout.information(sums, change[None])[0, 0])
    cases = m.simulate(task, system, 10_000)
    rated = observe("hotelling", task, system, cases.y)["log_lr"].values
    assert np.diff(rated.reshape(2, -1).mean(1))[0] == pytest.approx(expected**2, rel=0.06)
    assert roc(rated, cases.truth).auc == pytest.approx(stats.norm.cdf(expected / 2**0.5), abs=0.01)


def test_too_few_shared_counts_are_refused_by_name():
    system = ray(m.Semiconductor(), [20, 50], photons=300)
    with pytest.raises(ValueError, match=r"under 10 counts, most often .*\[20, 50\) keV"):
        observe("ideal", TASK, system, m.simulate(TASK, system, 2).y)


def test_a_prior_on_the_dead_time_widens_the_counts():
    point = m.Task.detection(BACKGROUND.changed(covariance=1e-14 * np.eye(2)), TASK.signal)
    uncertain = ray(m.PhotonCounting(dead_time_ns=pm.Uniform.dist(20, 40)), [20, 60])
    totals = m.simulate(point, uncertain, 300).y[:300].sum(1)
    ends = (ray(m.PhotonCounting(dead_time_ns=ns), [20, 60]) for ns in (38, 22))
    expected = [one.readout.mean(one.sums(BACKGROUND.mean)).sum() for one in ends]
    np.testing.assert_allclose(np.quantile(totals, [0.1, 0.9]), expected, rtol=0.02)
    with pytest.raises(ValueError, match="cannot take a prior"):
        m.Scintillator(sensor_mm={"GOS": pm.Uniform.dist(1, 2)})
