"""The AUC from the ratios themselves, against a naive sum and binormal closed forms."""

import numpy as np
import pytest
from scipy.special import expit, ndtr

from idealobs.observers import compare, expected_auc, ratio_roc, roc
from idealobs.studies.areas import Area, Comparison


def binormal(rng, d, absent, present=None):
    truth = np.repeat([0, 1], [absent, present or absent])
    return d * rng.normal(d * truth) - d**2 / 2, truth


def test_it_is_the_weighted_sum_over_pairs_with_ties_and_utilities():
    rng = np.random.default_rng(0)
    log_lr, truth = binormal(rng, 1, 30, 50)
    log_lr, utility = log_lr.round(), rng.choice([0.5, 1], 80)
    joint, p = log_lr + np.log(utility), expit(log_lr + np.log(50 / 30))
    pairs = np.outer(p, 1 - p) * (1 - np.eye(80))
    won = (1 + np.sign(joint[:, None] - joint)) / 2
    curve = ratio_roc(log_lr, truth, joint)
    assert curve.auc == pytest.approx((pairs * won * utility[:, None]).sum() / pairs.sum())
    assert np.trapezoid(*curve.curve()[["tpf", "fpf"]].to_dataarray()) == pytest.approx(
        curve.auc, abs=0.01
    )
    assert expected_auc(np.zeros(10)) == 0.5 and expected_auc([-np.inf, np.inf] * 2) == 1


@pytest.mark.parametrize(
    ("d", "absent", "present"), [(0.05, 200, 200), (1, 300, 100), (3, 600, 600)]
)
def test_intervals_cover_and_equal_systems_are_not_told_apart(d, absent, present):
    rng, right, rows = np.random.default_rng(1), ndtr(d / 2**0.5), []
    for _ in range(1000):
        (log_lr, truth), (other, _) = (binormal(rng, d, absent, present) for _ in range(2))
        curve, counted = ratio_roc(log_lr, truth), roc(log_lr, truth)
        low, high = curve.interval()
        rejected = compare(curve, ratio_roc(other, truth)).p < 0.05
        rows.append(
            [low < right < high, rejected, bool(curve.objection(counted)), curve.se / counted.se]
        )
    covered, rejected, objections, ratio = np.mean(rows, 0)
    assert 0.93 < covered < 0.97 and rejected < 0.07 and objections < 0.01 and ratio < 0.7


def test_the_curve_is_the_binormal_one():
    points = ratio_roc(*binormal(np.random.default_rng(0), 1.5, 20_000)).curve(50)
    np.testing.assert_allclose(
        np.interp(ndtr([-2, -1, 0]), points["fpf"], points["tpf"]),
        ndtr([-0.5, 0.5, 1.5]),
        atol=0.005,
    )


def area(log_lr, error=0.0, exact=True):
    return Area(log_lr[None], np.full((1, len(log_lr)), error), exact)


@pytest.mark.parametrize("wrong", [lambda r: r / 2, lambda r: 2 * r, lambda r: r + 0.3])
def test_ratios_that_are_not_true_are_counted(wrong):
    log_lr, truth = binormal(np.random.default_rng(0), 0.6, 3000)
    assert area(log_lr).basis == "ratios"
    found = area(wrong(log_lr))
    assert found.basis == "counted: the ratios are not calibrated"
    assert found.reported.value == roc(log_lr, truth).auc


def test_numerical_errors_do_not_pass_for_information():
    rng = np.random.default_rng(0)
    log_lr, _ = binormal(rng, 0.02, 3000)
    noisy = area(log_lr + rng.normal(0, 0.015, 6000), 0.015).reported
    assert noisy.value - ndtr(0.02 / 2**0.5) > 10 * area(log_lr).reported.se
    assert abs(noisy.value - ndtr(0.02 / 2**0.5)) < 2 * noisy.se


def test_an_inexact_observer_is_counted_and_so_is_its_comparison_with_an_exact_one():
    rng = np.random.default_rng(0)
    log_lr, truth = binormal(rng, 1, 2000)
    rough = log_lr + rng.normal(0, 0.3, 4000)
    areas = {0: area(log_lr), 1: area(rough, exact=False)}
    expected = compare(roc(log_lr, truth), roc(rough, truth))
    found = Comparison(areas).difference(0, 1)
    assert areas[1].basis == "counted"
    assert (found.value, found.se) == pytest.approx(expected[:2])
