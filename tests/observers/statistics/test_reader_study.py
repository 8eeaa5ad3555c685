"""Obuchowski-Rockette, the one-shot t test and power, against published figures and naive loops."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from simulated_ratings import cluster_coverage, rejections, roe_metz
from sklearn.metrics import roc_auc_score

from idealobs.observers import ReaderStudy, one_shot, one_shot_test, roc
from idealobs.observers.statistics import mrmc


def published(samples, name):
    table = pd.read_csv(samples / "ratings" / name).set_index(["treatment", "reader", "case"])
    cube = table.to_xarray()
    return cube["rating"].values, cube["truth"].values[0, 0]


def simulated(seed, readers=4, cases=24):
    rng, truth = np.random.default_rng(seed), np.arange(cases) % 2
    ratings = rng.normal(size=(2, readers, cases)) + rng.normal(size=(2, 1, cases)) + 1.5 * truth
    return ratings.round(1), truth


def test_van_dykes_and_frankens_studies(samples):
    ratings, truth = published(samples, "VanDyke.csv")
    study = ReaderStudy.of(ratings, truth)
    assert [study.mean(k).value for k in (0, 1)] == pytest.approx([0.8970370370, 0.9408373591])
    for test, expected in [
        (study.difference(), (0.02074861838, 15.25967459, 0.05166568582)),
        (
            ReaderStudy.of(ratings, truth, covariance="delong").difference(),
            (0.02068250479, 15.06610794, 0.05123303082),
        ),
        (one_shot_test(ratings[0], truth, ratings[1]), (0.02067153881, 12.813411, 0.0556466643)),
    ]:
        assert (test.se, test.df, test.p) == pytest.approx(expected, rel=1e-7)
    assert study.difference(fixed="readers").p == pytest.approx(0.01927984307, rel=1e-7)
    assert [study.power(6, 251), study.power(10, 163)] == pytest.approx([0.892282, 0.893333])
    for covariance in "jackknife", "delong":
        test = ReaderStudy.of(*published(samples, "Franken.csv"), None, covariance).difference()
        assert (test.se, test.df, test.p) == pytest.approx((0.005010121824, 3, 0.1188378575))


@pytest.mark.parametrize("seed", range(4))
def test_the_analysis_of_variance_with_a_naive_jackknife(seed):
    ratings, truth = simulated(seed)
    wins = (np.sign(ratings[..., truth == 1, None] - ratings[..., None, truth == 0]) + 1) / 2
    aucs = wins.mean((2, 3))
    left_out = [np.delete(wins, k, axis).mean((2, 3)).ravel() for axis in (2, 3) for k in range(12)]
    cov = (23 * np.cov(np.transpose(left_out), ddof=0)).reshape(2, 4, 2, 4)
    modality, reader = np.eye(2, dtype=bool)[:, None, :, None], np.eye(4, dtype=bool)[:, None]
    error, cov1, cov2, cov3 = (
        cov[(modality == m) & (reader == r)].mean() for r in (1, 0) for m in (1, 0)
    )
    ms_t = 4 * aucs.mean(1).var(ddof=1)
    ms_tr = np.square(aucs - aucs.mean(0) - aucs.mean(1)[:, None] + aucs.mean()).sum() / 3
    denominator = ms_tr + 4 * max(cov2 - cov3, 0)
    study = ReaderStudy.of(ratings, truth)
    p = stats.f.sf(ms_t / denominator, 1, 3 * (denominator / ms_tr) ** 2)
    assert study.difference().p == pytest.approx(p)
    p = stats.chi2.sf(ms_t / (error - cov1 + 3 * max(cov2 - cov3, 0)), 1)
    assert study.difference(fixed="readers").p == pytest.approx(p)
    paired, test = stats.ttest_rel(*aucs), study.difference(fixed="cases")
    assert (test.p, *test.interval()) == pytest.approx(
        (paired.pvalue, *paired.confidence_interval())
    )


def test_different_readers_of_fixed_cases_get_welchs_test():
    ratings, truth = simulated(0, readers=7)
    ratings[0, :3] = ratings[1, 3:] = np.nan
    aucs = [
        [roc_auc_score(truth, row) for row in rows] for rows in (ratings[0, 3:], ratings[1, :3])
    ]
    test = ReaderStudy.of(ratings, truth).difference(fixed="cases")
    assert test.p == pytest.approx(stats.ttest_ind(*aucs, equal_var=False).pvalue)


@pytest.mark.parametrize("covariance", ["jackknife", "delong"])
def test_copies_of_a_case_in_one_cluster_add_nothing(covariance):
    ratings, truth = simulated(1)
    once = ReaderStudy.of(ratings, truth, None, covariance)
    thrice = ReaderStudy.of(
        np.tile(ratings, 3), np.tile(truth, 3), np.tile(np.arange(24), 3), covariance
    )
    assert thrice.difference().variance == pytest.approx(once.difference().variance)


def test_clusters_of_both_classes_get_obuchowskis_variance():
    ratings, truth = simulated(2, readers=1)
    absent, present = roc(ratings[0, 0], truth).placements
    sums = sum((v - v.mean()).reshape(6, 2).sum(1) / 12 for v in (absent, present))
    study = ReaderStudy.of(ratings, truth, np.arange(24) // 4, "delong")
    assert (study.mean().variance, study.mean().df) == pytest.approx((6 / 5 * sums @ sums, 5))


def test_a_sample_of_the_pairs_gives_the_one_shot_variance_of_them_all(monkeypatch):
    ratings, truth = simulated(3, readers=3, cases=3600)
    ratings[0, 0, :900] = np.nan
    sampled = one_shot(ratings[0], truth, ratings[1])
    monkeypatch.setattr(mrmc, "MAX_PAIRS", 1800**2)
    assert sampled == pytest.approx(one_shot(ratings[0], truth, ratings[1]), rel=1e-5)


def test_tiny_studies_with_gaps_always_have_an_interval():
    negative = 0
    for seed in range(100):
        ratings, truth = simulated(seed, readers=3, cases=8)
        ratings[0, 0] = ratings[1, 1, :2] = np.nan
        negative += one_shot(ratings[0], truth, ratings[1]).variance < 0
        for test in (
            one_shot_test(ratings[0], truth, ratings[1]),
            ReaderStudy.of(ratings, truth).difference(),
        ):
            low, high = test.interval()
            assert low < test.value < high and 0 < test.p <= 1
    assert negative


def test_the_f_test_of_three_modalities_is_the_two_way_analysis_of_variance():
    ratings, truth = simulated(0)
    study = ReaderStudy.of(np.concatenate([ratings, simulated(1)[0][:1]]), truth)
    aucs = study.aucs
    ms_tr = np.square(aucs - aucs.mean(0) - aucs.mean(1)[:, None] + aucs.mean()).sum() / 6
    f = 4 * aucs.mean(1).var(ddof=1) / ms_tr
    assert study.all_equal("cases") == pytest.approx((f, 6, stats.f.sf(f, 2, 6)))
    for fixed in None, "readers":
        two = ReaderStudy.of(ratings, truth)
        assert two.all_equal(fixed)[2] == pytest.approx(two.difference(fixed=fixed).p)


@pytest.mark.slow
@pytest.mark.parametrize(("readers", "gaps"), [(3, "none"), (5, "both")])
def test_a_roe_metz_null_is_seldom_rejected(readers, gaps):
    assert 0.025 < rejections(2000, readers, gaps=gaps) <= 0.065


@pytest.mark.slow
def test_power_from_a_large_pilot_is_the_rate_of_rejection():
    pilot = ReaderStudy.of(*roe_metz(np.random.default_rng(0), 200, "HL", 2000, shift=0.5))
    power = pilot.power(5, 100, pilot.difference().value)
    assert power == pytest.approx(rejections(1000, 5, "HL", shift=0.5), abs=0.08)


@pytest.mark.parametrize("mixed", [False, True])
def test_intervals_cover_for_uneven_clusters(mixed):
    assert cluster_coverage(300, 30, 0.94, uneven=True, mixed=mixed) >= 0.9
