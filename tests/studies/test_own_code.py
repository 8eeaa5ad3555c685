"""Studies that name Python code."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from idealobs.models import Amount, BlackBoxSystem
from idealobs.studies import read_results

MODULE = """
import pymc as pm

def patients(spread):
    return pm.LogNormal("x", 0, spread, shape=2)

def detector(x, gain):
    return pm.Poisson("y", gain * x)
"""
STUDY = """
cases = 40
[object]
model = "pymc"
function = "mine:patients"
parameters = { spread = 0.5 }
[signal]
model = "known"
amounts = { x1 = 0.5 }
[systems.counter]
model = "pymc"
function = "mine:detector"
parameters = { gain = { start = 2.0, from = 1.0, to = 20.0 } }
"""


@pytest.mark.slow
def test_code_beside_the_study_is_run_optimised_and_fingerprinted(cli):
    Path("work").mkdir()
    Path("work/mine.py").write_text(MODULE)
    Path("work/study.toml").write_text(STUDY)
    cli("optimize", "work/study.toml", "--out", "a")
    assert read_results("a")["search"]["best"].item() > 15
    cli("run", "a/best.toml", "--out", "b")
    pd.testing.assert_frame_equal(pd.read_csv("a/summary.csv"), pd.read_csv("b/summary.csv"))
    assert "already there" in cli("run", "a/best.toml", "--out", "b").stderr

    Path("work/mine.py").write_text(MODULE.replace("gain * x", "gain * x + 1"))
    assert "different study" in cli("run", "a/best.toml", "--out", "b").stderr
    Path("work/mine.py").write_text(MODULE.replace("import pymc", "import pymd"))
    assert "ModuleNotFoundError at line 2 of mine.py" in cli("run", "work/study.toml").stderr


def test_a_functions_hidden_state_changes_the_fingerprint(toy):
    def study(margin, scale, weights):
        goal = Amount(
            variable="x2", function=lambda estimate, truth: abs(estimate - truth) < margin
        )
        system = BlackBoxSystem(
            log_density=lambda y, x, unused: stats.norm.logpdf(y, x, scale).sum(1),
            sampler=lambda rng, x, unused: rng.normal(x),
            parameters={"unused": np.array(weights)},
        )
        return toy.changed(task=replace(toy.task, goal=goal), systems={"a": system})

    settings = [(0.1, 1, [1]), (0.1, 1, [1]), (0.2, 1, [1]), (0.1, 2, [1]), (0.1, 1, [2])]
    assert len({study(*values).fingerprint for values in settings}) == 4


def test_a_point_with_no_spread_is_left_out_of_a_sweep(cli):
    Path("mine.py").write_text(MODULE)
    study = STUDY.replace("spread = 0.5", "spread = { values = [0.0, 0.5] }")
    Path("study.toml").write_text(study)
    assert "'x' has no spread" in cli("run", "study.toml", "--out", "a").stderr
    assert set(pd.read_csv("a/summary.csv")["spread"]) == {0.5}
