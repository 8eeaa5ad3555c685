"""The report's AUC against the patient's thickness."""

import numpy as np
import pytest
from scipy import stats

from idealobs.models import GaussianMixture, Task, simulate
from idealobs.models.signals.base import KnownSignal
from idealobs.observers import intrinsic_observer
from idealobs.studies import Sweep, read_results, run_study
from idealobs.studies.files.study_file import stored_study
from idealobs.studies.report.thickness_figure import auc_by_thickness


@pytest.fixture(scope="module")
def two_sizes(dual_energy):
    """The signal is 3 SDs of iodine in thin patients, and 0.03 SDs in thick ones."""
    population = GaussianMixture(
        variables=["water", "iodine"],
        weights=[0.2, 0.8],
        means=[[70, 0], [280, 5]],
        covariances=[np.diag([4, 1e-4]), np.diag([4, 1.0])],
    )
    task = Task.detection(population, KnownSignal(amounts={"iodine": 0.03}))
    return dual_energy.changed(task=task, observers=["intrinsic"], cases=3000)


def test_each_band_has_its_own_patients_auc_and_share(two_sizes):
    table = auc_by_thickness(two_sizes, run_study(two_sizes)).isel(result=0).dropna("band")
    expected = stats.norm.cdf(np.array([3, 0.03]) / 2**0.5)
    assert (abs(table["auc"] - expected) < 0.75 * (table["high"] - table["low"])).all()
    np.testing.assert_allclose(table["share"], [0.2, 0.8], atol=0.02)
    assert (table["start"] < [70, 280]).all() and (table["stop"] > [70, 280]).all()


def test_the_signal_moves_no_case_to_another_band(two_sizes):
    task = Task.detection(two_sizes.task.h0, KnownSignal(amounts={"water": 100}))
    table = auc_by_thickness(study := two_sizes.changed(task=task), run_study(study))
    assert not table["share"][(table["start"] >= 100) & (table["stop"] <= 250)].any()
    assert table["share"][table["stop"] <= 100].sum() == pytest.approx(0.2, abs=0.02)


def test_a_sweep_shows_its_first_point_that_ran(two_sizes):
    def build(number):
        if number < 0:
            raise ValueError("not this one")
        return two_sizes.changed(seed=int(number))

    sweep = Sweep(build, {"number": [-1, 4, 5]})
    swept, alone = (auc_by_thickness(build(4), r) for r in (sweep.run(), run_study(build(4))))
    np.testing.assert_array_equal(swept["auc"], alone["auc"])


def test_a_released_runs_objects_are_drawn_again_from_its_seed(reference):
    results = read_results(reference.parent / "released" / "dual-energy")
    study = stored_study(results)
    x = simulate(study.task, study.systems["80+120"], study.cases, study.seed).x
    stored = results["log_lr"].values[results["observer"].values == "intrinsic"].ravel()
    np.testing.assert_allclose(intrinsic_observer(study.task, x)["log_lr"], stored, atol=1e-6)
    auc = auc_by_thickness(study, results)["auc"].dropna("band")
    assert (auc[:, 0] > auc[:, -1] + 0.1).all()
