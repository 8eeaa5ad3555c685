import csv
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from idealobs.observers import consistency_checks, one_shot


def naive_one_shot(wins):
    """`wins` is (reader, present case, absent case)."""
    distinct = [list(permutations(range(size), 2)) for size in wins.shape]
    products = [
        wins[r, i, j] * wins[s, k, m]
        for r, s in distinct[0]
        for i, k in distinct[1]
        for j, m in distinct[2]
    ]
    return wins.mean(), wins.mean() ** 2 - np.mean(products)


@given(
    st.integers(0, 2**31),
    st.integers(2, 3),
    st.integers(2, 5),
    st.integers(2, 5),
    st.integers(-1, 1),
)
@settings(derandomize=True, deadline=None, database=None, max_examples=60)
def test_one_shot_matches_its_definition(seed, readers, absent, present, digits):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat([0, 1], [absent, present]))
    a, b = (rng.normal(size=(2, readers, len(truth))) + truth).round(digits)
    wins_a, wins_b = (
        (np.sign(r[:, truth == 1, None] - r[:, None, truth == 0]) + 1) / 2 for r in (a, b)
    )
    assert one_shot(a, truth) == pytest.approx(naive_one_shot(wins_a), abs=1e-12)
    assert one_shot(a, truth, minus=b) == pytest.approx(naive_one_shot(wins_a - wins_b), abs=1e-12)


def test_one_shot_matches_imrmc(samples):
    text = (samples / "ratings" / "input.imrmc").read_text()
    rows = {
        tuple(row[:3]): float(row[3]) for row in csv.reader(text.split("BEGIN DATA:")[1].split())
    }
    cases = [case for reader, case, _ in rows if reader == "truth"]
    truth = [rows["truth", case, "truth"] for case in cases]
    a, b = (
        [[rows[f"reader{r}", case, test] for case in cases] for r in range(1, 6)]
        for test in ("testA", "testB")
    )
    assert one_shot(a, truth) == pytest.approx((0.704375, 0.0063139302), abs=1e-9)
    assert one_shot(b, truth) == pytest.approx((0.7585, 0.0023720528), abs=1e-9)
    assert one_shot(a, truth, minus=b) == pytest.approx((-0.054125, 0.0049895091), abs=1e-9)


def test_the_checks_on_a_gaussian_log_lr_match_their_closed_forms():
    d, truth = 0.8, np.repeat([0, 1], 400_000)
    log_lr = np.random.default_rng(0).normal(d**2 * (truth - 0.5), d)
    checks = consistency_checks(log_lr, truth)
    beta = checks["beta"].values
    np.testing.assert_allclose(checks["m0"], np.exp(beta * (beta - 1) * d**2 / 2), atol=0.005)
    assert checks["g0"] == pytest.approx(d**2 / 2, abs=0.01)
    assert checks["moment_gap"][-1] == pytest.approx(1, abs=0.03)
    assert checks["auc_lower"] == pytest.approx(1 - np.exp(-(d**2) / 4) / 2, abs=0.002)
    assert checks["auc_upper"] == pytest.approx(1 - np.exp(-(d**2) / 4 - d / 2**0.5) / 2, abs=0.002)
    assert checks["auc_lower"] < ndtr(d / 2**0.5) < checks["auc_upper"]
    assert consistency_checks(2 * log_lr, truth)["m0"][-1] > 1.5
