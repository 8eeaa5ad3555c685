import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve

from idealobs.observers import calibration_slope, compare, roc


def naive_variance(wins):
    return sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))


@given(st.integers(0, 2**31), st.integers(2, 30), st.integers(2, 30), st.integers(0, 2))
@settings(derandomize=True, deadline=None, database=None)
def test_auc_variance_and_paired_test_match_all_pairs(seed, absent, present, digits):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat([0, 1], [absent, present]))
    ratings = (rng.normal(size=(2, len(truth))) + truth).round(digits)
    wins = [(np.sign(r[truth == 1, None] - r[truth == 0]) + 1) / 2 for r in ratings]
    first, second = (roc(r, truth) for r in ratings)
    assert first.auc == pytest.approx(roc_auc_score(truth, ratings[0]))
    assert first.se**2 == pytest.approx(naive_variance(wins[0]))
    assert compare(first, second).se ** 2 == pytest.approx(naive_variance(wins[0] - wins[1]))
    fpf, tpf, _ = roc_curve(truth, ratings[0], drop_intermediate=False)
    np.testing.assert_allclose(first.curve().to_dataarray(), [fpf, tpf], atol=1e-12)
    low, high = first.interval()
    assert 0 <= low < high <= 1 or first.se == 0
    assert low - 1e-12 <= first.auc <= high + 1e-12


def test_published_delong_values(samples):
    table = pd.read_csv(samples / "ratings" / "aSAH.csv")
    wfns, s100b = (roc(table[name], table["outcome"] == "Poor") for name in ("wfns", "s100b"))
    assert (wfns.auc, wfns.se**2) == pytest.approx((0.8236788618, 0.0014699147), abs=1e-9)
    assert compare(wfns, s100b)[2:] == pytest.approx((2.20898359, 0.02717578), abs=1e-7)


def test_binormal_detectability_and_interval_coverage():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1], 100)
    curves = [roc(rng.normal(size=200) + truth, truth) for _ in range(1000)]
    assert np.mean([curve.detectability for curve in curves]) == pytest.approx(1, abs=0.02)
    covered = [low < 0.76025 < high for low, high in (curve.interval() for curve in curves)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


def test_infinite_ratings_rank_and_nan_is_refused():
    assert roc([-np.inf, np.inf, 1, np.inf], [0, 0, 1, 1]).auc == 0.625
    with pytest.raises(ValueError, match="case 1 is NaN"):
        roc([0, np.nan, 1, 2], [0, 0, 1, 1])
    with pytest.raises(ValueError, match="at least two"):
        roc([0, 1, 2], [0, 1, 1])


def test_calibration_matches_scikit_learn_and_detects_overconfidence():
    truth = np.repeat([0, 1], [6000, 2000])
    log_lr = np.random.default_rng(0).normal(truth - 0.5, 1)
    fit = calibration_slope(log_lr, truth)
    theirs = LogisticRegression(alpha=0, tol=1e-10).fit(log_lr[:, None], truth)
    assert fit.slope == pytest.approx(theirs.coef_.item(), rel=1e-5)
    assert abs(fit.slope - 1) < 3 * fit.slope_se
    assert abs(fit.intercept) < 3 * fit.intercept_se
    assert calibration_slope(2 * log_lr, truth).slope == pytest.approx(fit.slope / 2)
    assert np.isnan(calibration_slope(truth, truth).slope)
