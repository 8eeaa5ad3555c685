import numpy as np
import pandas as pd
import pytest

from idealobs.studies import chunks, differences, run_study, summarise
from idealobs.studies.builtin import FOLDER, samples


def test_the_protocols_rank_as_in_the_paper_and_are_calibrated(dual_energy):
    results = run_study(dual_energy)
    summary = summarise(results).sort_values("auc", ascending=False)
    assert list(summary["system"]) == ["", "80+140Sn", "80+140", "80+120"]
    assert differences(results)["p_holm"].max() < 0.001
    assert summary["calibration_slope_se"].max() < 0.05
    assert (abs(summary["calibration_slope"] - 1) < 3 * summary["calibration_slope_se"]).all()
    assert summary["over_tolerance"].sum() == 0


@pytest.mark.parametrize("name", ["80+120", "80+140Sn"])
def test_the_auc_rises_with_dose_to_the_intrinsic_one(dual_energy, name):
    system = dual_energy.systems[name]
    systems = {
        f"{dose:g}": system.changed(exposures=[e.changed(photons=dose) for e in system.exposures])
        for dose in (2e4, 2e5, 2e6, 2e12)
    }
    intrinsic, *auc = summarise(run_study(dual_energy.changed(systems=systems, cases=4000)))["auc"]
    assert (np.diff(auc) > 0).all()
    assert auc[-1] == pytest.approx(intrinsic, abs=2e-4)


def test_the_toy_has_the_papers_intrinsic_auc_and_best_angle(toy):
    summary = summarise(run_study(toy)).set_index("system")
    assert abs(summary["auc"][""] - 0.813) < 3 * summary["auc_se"][""]
    assert summary["auc"].drop("").idxmax() == "90 deg"


@pytest.mark.parametrize("name", ["toy", "dual_energy"])
def test_chunks_change_nothing(request, name, monkeypatch):
    observers = ["intrinsic", "ideal", "intrinsic-sampled", "algorithm-1"]
    study = request.getfixturevalue(name).changed(cases=150, observers=observers)
    study = study.changed(systems=dict(list(study.systems.items())[:1]))
    whole = run_study(study)
    monkeypatch.setattr(chunks, "CHUNK_CASES", 100)
    np.testing.assert_allclose(run_study(study)["log_lr"], whole["log_lr"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", samples.LESIONS_MG_ML)
def test_the_built_in_tables_are_what_their_script_makes(name):
    shipped = pd.read_csv(FOLDER / f"{name}.csv")
    np.testing.assert_allclose(samples.table(name), shipped, rtol=1e-3, atol=2e-5)
