"""A user's observer, and any observer's settings, in the library, in study files and on stacks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from idealobs import models as m
from idealobs.models import zoo
from idealobs.observers import Cho, GaborChannels, Observer, Stacks, SvdChannels, observe, roc
from idealobs.observers.needs import MODEL
from idealobs.studies import read_results, read_study, run_study
from idealobs.studies.files.study_file import stored_study
from idealobs.studies.fingerprints import unreadable_parts

STUDY = """
cases = 20
observers = ["cho", "gabor"]
object = { model = "lumpy", size = 12, mean_lumps = 2, lump_width = 3, lump_magnitude = 1 }
signal = { model = "gaussian", width = 2, magnitude = 0.3, center = [6, 6] }
systems.a = { model = "gaussian-blur", width = 1, magnitude = 40, noise = { model = "poisson" } }
channels = { model = "svd", count = 5 }

[observer.gabor]
model = "cho"
channels = { model = "gabor", frequencies_per_pixel = [0.2], orientations = 2 }
"""


class Pixel(Observer):
    """Reads the pixel that differs most in its <b>examples</b>."""

    examples: int = 100

    def fit(self, source):
        absent, present = source.examples(self.examples)
        best = (present.mean(0) - absent.mean(0)).argmax()
        return lambda cases: cases.data.reshape(len(cases.data), -1)[:, best]


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setitem(zoo.ZOO["observer"], "pixel", f"{__name__}:Pixel")
    zoo.entries.cache_clear()
    yield
    zoo.entries.cache_clear()


@pytest.fixture
def study(cli):
    Path("s.toml").write_text(STUDY)
    return read_study("s.toml")


def test_each_observer_has_its_own_settings_and_they_are_stored(study):
    results, system = run_study(study), study.systems["a"]
    y = m.simulate(study.task, system, 20).y
    gabor = GaborChannels(frequencies_per_pixel=[0.2], orientations=2)
    for row, channels in enumerate([SvdChannels(count=5), gabor]):
        expected = observe("cho", study.task, system, y, channels=channels)["log_lr"]
        np.testing.assert_allclose(results["log_lr"][row, 0], expected)
    assert stored_study(results).chosen == study.chosen
    assert study.changed(observer={"gabor": Cho()}).fingerprint != study.fingerprint


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('model = "cho"', 'model = "npw"', "unknown key 'channels'"),
        ('model = "cho"', "", "unknown observer model 'gabor'"),
        ('["cho", "gabor"]', '["cho"]', "is not used"),
        ("[observer.gabor]", "[observer.ideal]", "another observer's name"),
        ("[observer.gabor]", "[observer]", r"in a table \[observer.cho\]"),
        ('["cho", "gabor"]', '["gabor", "hoteling"]', "did you mean 'hotelling'"),
    ],
)
def test_a_wrong_table_is_refused(cli, old, new, message):
    Path("s.toml").write_text(STUDY.replace(old, new))
    with pytest.raises(ValueError, match=message):
        read_study("s.toml")


def test_a_users_observer_is_reported_without_its_code(cli, registered, monkeypatch):
    Path("s.toml").write_text(STUDY.replace('"gabor"]', '"gabor", "pixel"]'))
    assert unreadable_parts(read_study("s.toml"))  # so its saved chunks are never trusted
    assert cli("run", "s.toml", "--out", "a").exit_code == 0
    assert "“pixel” reads the pixel" in json.loads(read_results("a").attrs["observer_notes"])[2]
    monkeypatch.delitem(zoo.ZOO["observer"], "pixel")
    zoo.entries.cache_clear()
    assert cli("report", "a").exit_code == 0
    assert "in its &lt;b&gt;examples" in Path("a/report.html").read_text("utf-8")


def test_a_users_observer_rates_stacks(cli, registered):
    absent, present = np.random.default_rng(0).normal(size=(2, 200, 6, 6))
    present[:, 2, 3] += 1.5
    expected = roc(np.r_[absent[100:, 2, 3], present[100:, 2, 3]], np.repeat([0, 1], 100)).auc
    stacks = Stacks.split(absent, present)
    assert stacks.test(Pixel(examples=50)).roc.auc == expected
    np.save("a.npy", absent)
    np.save("p.npy", present)
    assert cli("images", "a.npy", "p.npy", "--observer", "pixel", "--out", "o").exit_code == 0
    assert pd.read_csv("o/summary.csv")["auc"].item() == pytest.approx(expected)
    needy = type("Needy", (Pixel,), {"needs": (MODEL,), "__module__": __name__})()
    for observer, message in (needy, "a model to simulate"), ("ideal", "These can: hotelling"):
        with pytest.raises(ValueError, match=message):
            stacks.test(observer)
    with pytest.raises(ValueError, match="true background"):
        stacks.test("bke")


@pytest.mark.parametrize(("ratings", "message"), [([1.0], "each of 2"), ([0, np.nan], "case 1")])
def test_bad_ratings_are_an_error(toy, ratings, message):
    class Bad(Observer):
        def fit(self, source):
            return lambda cases: ratings

    system = next(iter(toy.systems.values()))
    with pytest.raises(ValueError, match=message):
        observe(Bad(), toy.task, system, m.simulate(toy.task, system, 1).y)


def test_complex_data_with_a_prior_are_run_and_scored(cli):
    system = (
        'systems.a = { model = "pipeline", stages = [{ model = "fourier" }], noise = { model = '
        '"gaussian", sd = { prior = "LogNormal", mu = 0, sigma = 0.1 } } }'
    )
    lines = [system if line.startswith("systems") else line for line in STUDY.splitlines()[:6]]
    text = "\n".join(lines).replace(', "gabor"', "") + "\nobserver.cho.training_cases = 300"
    Path("s.toml").write_text(text)
    assert cli("run", "s.toml", "--out", "a").exit_code == 0
    assert "from training cases" in Path("a/report.html").read_text("utf-8")
    study = read_study("s.toml")
    np.save("y.npy", y := m.simulate(study.task, study.systems["a"], 20).y[0])
    assert np.iscomplexobj(y)
    printed = cli("score", "s.toml", "y.npy", "--observer", "cho").stdout.split()[1].split(",")[0]
    assert float(printed) == pytest.approx(read_results("a")["log_lr"].values[0, 0, 0])
