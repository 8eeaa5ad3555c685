"""A run trains a learned observer once, keeps it, and reports it as a lower bound."""

from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from idealobs.models import simulate
from idealobs.observers import Learned, observe
from idealobs.studies import Runner, read_results, read_study, run_into
from idealobs.studies.verdict import _bracket

STUDY = """
cases = 100
observers = ["learned"]
observer.learned.effort = 0.01
object = { model = "flat", size = 8 }
signal = { model = "gaussian", width = 1, magnitude = 1, center = [4, 4] }
systems."a/b" = { model = "pipeline", noise = { model = "gaussian", sd = 1 } }
"""


def test_it_is_trained_once_and_scores_new_data(cli, monkeypatch):
    Path("s.toml").write_text(STUDY)
    study = read_study("s.toml")

    def stop(done):
        if done > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_into(study, "out", client=Runner(progress=stop))
    monkeypatch.setattr(Learned, "train", lambda *_: pytest.fail("it was trained again"))
    assert cli("run", "s.toml", "--out", "out").exit_code == 0
    assert "Learning curves" in Path("out/report.html").read_text("utf-8")

    results, cases = read_results("out"), simulate(study.task, study.systems["a/b"], 100)
    exact = observe("ideal", study.task, study.systems["a/b"], cases.y)["log_lr"]
    np.testing.assert_allclose(results["log_lr"].values.ravel(), exact, atol=0.5)
    np.save("y.npy", cases.y)
    scored = pd.read_csv(StringIO(cli("score", "s.toml", "y.npy", "--trained", "out").stdout))
    np.testing.assert_allclose(scored["log_lr"], results["log_lr"].values.ravel(), atol=1e-8)

    (file,) = Path("out/trained").iterdir()
    Path("other.toml").write_text(STUDY.replace("size = 8", "size = 9"))
    assert "of shape (8, 8)" in cli("score", "other.toml", "y.npy", "--trained", file).stderr
    file.write_bytes(file.read_bytes()[:-99])
    assert "damaged" in cli("score", "s.toml", "y.npy", "--trained", "out").stderr
    assert "no trained observers" in cli("score", "s.toml", "y.npy", "--trained", ".").stderr


def test_it_is_the_default_only_where_nothing_is_exact(tmp_path):
    lines = [line for line in STUDY.splitlines() if not line.startswith("observer")]
    (file := tmp_path / "s.toml").write_text(text := "\n".join(lines))
    assert read_study(file).observers == ("ideal",)
    file.write_text(text.replace('"flat"', '"clustered-lumpy"'))
    assert read_study(file).observers[0] == "learned"


@pytest.mark.parametrize(
    ("ceiling", "words"),
    [(0.95, "between 0.8000 ± 0.0100 (learned) and 0.9500"), (0.9999, "at least 0.8000")],
)
def test_a_ceiling_of_one_is_no_answer(ceiling, words):
    summary = pd.DataFrame(
        {"observer": ["learned", "bke"], "sees": ["data", ""], "auc": [0.8, ceiling]}
    ).assign(system="a", auc_se=0.01)
    summary.attrs["ceilings"] = ["bke"]
    said = _bracket(summary, pd.DataFrame())
    assert words in said
    assert ("bke" in said) == (ceiling < 0.999)
