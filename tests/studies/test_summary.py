import numpy as np
import pytest
import xarray as xr

from idealobs.observers import compare, one_shot, roc
from idealobs.studies import differences, summarise
from idealobs.studies.report.tables import cautions, short_table
from idealobs.studies.verdict import verdict


def results_of(separations, error=0.0):
    truth, rng = np.repeat([0, 1], 2000), np.random.default_rng(0)
    log_lr = np.array([rng.normal(d**2 * (truth - 0.5), d) for d in separations.values()])
    rows = len(separations)
    data = {
        "log_lr": (("result", "reader", "case"), log_lr[:, None]),
        "error": (("result", "reader", "case"), np.broadcast_to(error, log_lr.shape)[:, None]),
        "truth": ("case", truth),
        "sees": ("result", ["data"] * rows),
        "method": ("result", ["closed form"] * rows),
        "tolerance": ("result", [0.01] * rows),
    }
    coords = {"system": ("result", list(separations)), "observer": ("result", ["ideal"] * rows)}
    return xr.DataTree(xr.Dataset(data, coords))


@pytest.mark.parametrize(
    ("separations", "words"),
    [
        ({"a": 0.5, "b": 1.5, "c": 1}, ["b is best", "every difference is significant"]),
        ({"a": 0.5, "b": 1.5, "c": 0.5}, ["b is best", "not every difference"]),
        ({"a": 1, "b": 1, "c": 0.3}, ["No system is clearly best", "is not significant"]),
        ({"a": 1}, ["a is the only system"]),
        ({"a": 30, "b": 30}, ["a and b tie"]),
    ],
)
def test_the_verdict_follows_the_paired_tests(separations, words):
    results = results_of(separations)
    sentence = verdict(summarise(results), differences(results))
    assert all(phrase in sentence for phrase in words), sentence


def test_holms_correction():
    pairs = differences(results_of({"a": 1, "b": 1.05, "c": 1.1})).sort_values("p")
    p = pairs["p"].to_numpy()
    expected = [3 * p[0], max(3 * p[0], 2 * p[1]), max(3 * p[0], 2 * p[1], p[2])]
    np.testing.assert_allclose(pairs["p_holm"], np.minimum(expected, 1))


def test_cases_over_tolerance_are_counted_with_their_largest_effect():
    error = np.where(np.arange(4000) < 100, np.inf, 0.001)
    row = summarise(results_of({"a": 1}, error)).iloc[0]
    assert row["over_tolerance"] == 100
    assert row["auc_shift_bound"] == pytest.approx(100 / 2000 * row["auc"], rel=0.1)


def test_a_perfect_auc_has_an_interval_and_a_caution():
    summary = summarise(results_of({"a": 30}))
    assert (summary["auc_low"].item(), summary["auc_high"].item()) == pytest.approx(
        (0.025 ** (1 / 2000), 1)
    )
    assert "do not overlap" in cautions(summary)[0]


def test_a_negative_one_shot_variance_still_leaves_an_interval():
    data = results_of({"a": 1}).to_dataset().isel(reader=[0, 0], case=[0, 1, -2, -1])
    data["log_lr"][:] = [[[0, 2, 1, 3], [2, 0, 3, 1]]]
    assert one_shot(data["log_lr"].values[0], data["truth"]).variance < 0
    summary = summarise(xr.DataTree(data))
    assert 0 < summary["auc_low"].item() < 0.6 < 0.9 < summary["auc_high"].item() < 1
    assert "nan" not in short_table(summary).to_string().casefold()


def test_twenty_readers_of_a_hundred_systems_are_all_paired():
    truth = np.repeat([0, 1], 100)
    log_lr = np.random.default_rng(0).normal(size=(100, 20, 200)) + truth
    data = results_of(dict.fromkeys(map(str, range(100)), 1)).to_dataset()
    data = data.drop_vars(["log_lr", "error", "truth"]).assign(
        log_lr=(("result", "reader", "case"), log_lr), truth=("case", truth)
    )
    pairs = differences(xr.DataTree(data.assign(error=0 * data["log_lr"])))
    assert len(pairs) == 4950
    assert 0.01 < (pairs["p"] < 0.05).mean() < 0.08
    assert ((pairs["low"] > 0) == (pairs["p"] < 0.05)).all()


def test_with_one_reader_the_paired_test_is_delongs():
    results = results_of({"a": 1.1, "b": 1})
    first, second = (roc(row[0], results["truth"]) for row in results["log_lr"].values)
    row = differences(results).iloc[0]
    assert list(row[["difference", "se", "z", "p"]]) == pytest.approx(compare(first, second))
