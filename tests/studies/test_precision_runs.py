"""Runs that stop at a standard error, and what a report leads with."""

from pathlib import Path

import interval_rates
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import ndtr

from idealobs.models import KnownSignal, Linear, MultivariateNormal, Task
from idealobs.studies import (
    Runner,
    Study,
    Sweep,
    matching_dose,
    read_results,
    run_into,
    run_study,
    summarise,
)
from idealobs.studies.chunks import Rater

TASK = Task.detection(
    MultivariateNormal(variables=["a", "b"], mean=[0, 0], covariance=np.eye(2)),
    KnownSignal(amounts={"a": 1}),
)


def study(noise_sd=1.0, **settings):
    system = Linear(angle_deg=0, noise_sd=noise_sd)
    return Study(task=TASK, systems={"s": system}, observers=["ideal"], **settings)


def test_a_run_stops_where_it_has_the_precision_and_equals_one_of_that_size():
    results = run_study(study(auc_se=0.001))
    cases, (row,) = results.sizes["case"] // 2, summarise(results).itertuples()
    assert 0.0008 < row.auc_se <= 0.001 and row.auc_basis == "ratios"
    assert row.auc == pytest.approx(ndtr(0.5), abs=3 * row.auc_se)
    np.testing.assert_array_equal(results["log_lr"], run_study(study(cases=cases))["log_lr"])


def test_an_interrupted_run_carries_on_to_the_same_end(tmp_path, monkeypatch):
    wanted, rated, rate = study(auc_se=0.0003), [], Rater.__call__
    monkeypatch.setattr(
        Rater, "__call__", lambda self, span: rated.append(span) or rate(self, span)
    )
    whole = run_study(wanted)
    unbroken = rated.copy()
    assert len(set(unbroken)) == len(unbroken) > 6
    rated.clear()

    def stop(done):
        if len(rated) == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_into(wanted, tmp_path, client=Runner(progress=stop))
    run_into(wanted, tmp_path)
    assert rated == unbroken
    np.testing.assert_array_equal(read_results(tmp_path)["log_lr"], whole["log_lr"])
    assert run_into(wanted, tmp_path).reused


def test_a_sweep_has_the_precision_at_every_point():
    summary = summarise(Sweep(lambda sd: study(sd, auc_se=0.002), {"sd": [0.3, 3.0]}).run())
    assert 0.0015 < summary["auc_se"].max() <= 0.002
    assert (
        abs(summary["auc"] - ndtr(1 / np.hypot(1, summary["sd"]) / 2**0.5)) < 3 * summary["auc_se"]
    ).all()


def test_a_run_that_meets_its_limit_first_says_so(cli):
    result = cli("run", "toy", "--auc-se", 0.0001, "--cases", 600, "--out", "o")
    assert "stopped at 600 cases in each class, the most that it may use" in result.stderr
    assert "600 cases in each class ·" in Path("o/report.html").read_text("utf-8")


def test_a_report_leads_with_the_intervals_and_the_dose_that_matches_the_best(cli, dual_energy):
    assert cli("run", "dual-energy", "--cases", 2000, "--out", "o").exit_code == 0
    page, summary = Path("o/report.html").read_text("utf-8"), pd.read_csv("o/summary.csv")
    order = ['alt="Results"', "that matches 80+140Sn", "AUC ± SE", "Not modelled", "Holm-corrected"]
    assert [page.index(words) for words in order] == sorted(page.index(words) for words in order)
    assert (summary["auc_basis"] == "ratios").all()
    assert (summary["auc_se"] < summary["auc_counted_se"] / 2).all()
    shown = read_results("o")["match"].to_dataset().sel(matched="80+120")
    full = matching_dose(dual_energy.changed(cases=4000, seed=1), "80+120", "80+140Sn")
    reach = np.hypot(np.log(shown["high"] / shown["factor"]), np.log(full.high / full.factor))
    assert abs(np.log(shown["factor"] / full.factor)) < 1.5 * reach < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["spectral", "tomography"])
def test_intervals_cover_and_equal_systems_are_not_told_apart(name):
    table = interval_rates.repeated_studies(*getattr(interval_rates, name)(), 600)
    auc, counted = interval_rates.long_run_auc(table), table["auc_counted"]
    covered, rejected, from_ratios = interval_rates.rates(table, auc)
    assert abs(auc - counted.mean()) < 3 * counted.sem()
    assert 0.93 <= covered <= 0.97 and rejected <= 0.07 and from_ratios > 0.98


def test_results_without_the_exact_flag_keep_their_counted_auc(toy):
    results = run_study(toy.changed(cases=300)).to_dataset().drop_vars("exact")
    summary = summarise(xr.DataTree(results))
    assert (summary["auc"] == summary["auc_counted"]).all()
