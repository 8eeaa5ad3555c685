"""A study compares observers before and after processing, on the same cases."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from idealobs import models as m
from idealobs.observers import Hotelling, Observer
from idealobs.studies import Study, processing_differences, read_results, read_study, run_study
from idealobs.studies.report.processing import processing_lines

STUDY = """cases = 1500
observers = ["ideal", "hotelling"]
object = { model = "power-law", size = 8, mean = 5, sd = 0.3 }
signal = { model = "disk-2d", radius = 1.2, magnitude = 1, center = [4, 4] }
observer.hotelling = { training_cases = 4000 }
[systems.flipped]
model = "pipeline"
noise = { model = "gaussian", sd = 1 }
processing = { model = "function", function = "steps.py:flip" }
[systems.coarse]
model = "pipeline"
noise = { model = "gaussian", sd = 1 }
processing = [{ model = "smooth", width = 2 }, { model = "round", step = 2 }]
"""


def test_each_raw_system_joins_once_and_keeps_the_observers_that_need_a_likelihood(cli):
    Path("study.toml").write_text(STUDY)
    Path("steps.py").write_text("def flip(y):\n    return y[::-1]\n")
    study = read_study("study.toml")
    assert list(study.systems) == ["flipped, unprocessed", "flipped", "coarse"]
    assert [system for system, name in study.pairs if name == "ideal"] == ["flipped, unprocessed"]
    with pytest.raises(ValueError, match="'ideal' cannot do this task"):
        study.changed(observers=["ideal"]).check()


@pytest.mark.slow
def test_the_report_shows_what_each_step_costs(cli):
    Path("study.toml").write_text(STUDY)
    Path("steps.py").write_text("def flip(y):\n    return y[::-1]\n")
    assert "cannot show whether information" in cli("run", "study.toml", "--out", "out").stdout
    flipped, coarse = processing_differences(read_results("out")).itertuples()
    assert abs(flipped.difference) < 0.01 and coarse.high < -0.05
    assert flipped.se < pd.read_csv("out/summary.csv")["auc_counted_se"].min() / 2
    assert "Before and after processing" in Path("out/report.html").read_text("utf-8")


def test_a_failing_function_stops_the_run_with_its_line(cli):
    Path("study.toml").write_text(STUDY)
    Path("steps.py").write_text("def flip(y):\n    return y[9]\n")
    result = cli("run", "study.toml")
    assert result.exit_code == 1 and "raised IndexError at line 2 of steps.py" in result.stderr


class Undoing(Observer):
    """Takes the logarithm, and is then the ideal observer of a step of 1 in Laplace noise."""

    def fit(self, source):
        return lambda cases: np.log(abs(cases.data[:, :2, :2]) + 1e-9).clip(0, 1).sum((1, 2))


def test_what_is_lost_is_told_from_what_is_out_of_linear_reach():
    raw = m.Pipeline(noise=m.LaplaceNoise(sd=1.5))
    steps = {"kept": np.exp, "lost": lambda y: np.exp(np.minimum(y, 0.1))}
    study = Study(
        task=m.Task.detection(m.Flat(size=3), m.ArraySignal(values=np.ones((2, 2)))),
        systems={
            name: m.ProcessedSystem(system=raw, processing=m.PythonStep(function=f, takes="stack"))
            for name, f in steps.items()
        },
        observers=["ideal", Undoing(), Hotelling(training_cases=2000)],
        cases=2000,
    )
    kept, lost = processing_lines(run_study(study))
    assert "no loss of information shows" in kept and "out of hotelling's reach" in kept
    assert "(ideal before and Undoing after) falls by" in lost
