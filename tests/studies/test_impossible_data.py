"""`score` stops at data that the system cannot have produced, and at no other."""

from pathlib import Path

import numpy as np
import pytest

from idealobs.models import GaussianBlur, GaussianNoise, GaussianSignal, PowerLaw, Task, simulate
from idealobs.observers.fit_checks.plausibility import Plausibility
from idealobs.studies import read_study

FAULTS = Path(__file__).parents[1] / "faults" / "engines"


@pytest.mark.parametrize("observer", ["ideal", "plug-in"])
def test_swapped_and_scaled_rows_are_named(cli, observer):
    data = FAULTS / "impossible_counts.csv"
    result = cli("score", "dual-energy", data, "--system", "80+140", "--observer", observer)
    assert (result.exit_code, result.stdout) == (1, "") and "row 1" not in result.stderr
    assert "row 2 (line 3), where measurements 1 and 2 seem to be swapped" in result.stderr
    assert "row 3 (line 4), where the values seem about 10 times too high" in result.stderr


def test_one_bad_case_late_in_an_array_is_found(cli, dual_energy):
    y = simulate(dual_energy.task, dual_energy.systems["80+140"], 500).y
    y[700] = y[700, ::-1]
    np.save("y.npy", y)
    message = cli("score", "dual-energy", "y.npy", "--system", "80+140").stderr
    assert "row 701, where measurements 1 and 2" in message and "more" not in message


def test_images_on_another_scale_are_refused(cli):
    study = read_study("lumpy")
    y = simulate(study.task, study.systems["collimator"], 5).y
    np.save("y.npy", y)
    np.save("scaled.npy", 10 * y)
    assert cli("score", "lumpy", "y.npy", "--observer", "npw").exit_code == 0
    assert "10 times too high" in cli("score", "lumpy", "scaled.npy", "--observer", "npw").stderr


def test_a_rare_texture_passes():
    tissue = PowerLaw(size=8, mean=[0, 50], sd=[1, 20], weights=[1, 1e-4])
    task = Task.detection(tissue, GaussianSignal(width=1, magnitude=1, center=[4, 4]))
    camera = GaussianBlur(width=1, magnitude=1, noise=GaussianNoise(sd=0.1))
    y = simulate(task, camera, 20_000).y
    assert y.mean((1, 2)).max() > 15
    assert Plausibility(task, task.bind(camera), None).check(y) is None


@pytest.mark.slow
@pytest.mark.parametrize(("name", "system"), [("dual-energy", "80+120"), ("toy", "30 deg")])
def test_a_million_valid_cases_pass(cli, name, system):
    study = read_study(name)
    np.save("y.npy", simulate(study.task, study.systems[system], 500_000, seed=3).y)
    result = cli("score", name, "y.npy", "--system", system)
    assert result.exit_code == 0 and result.stdout.count("\n") == 1_000_001
