"""A separate package adds an object model and a system, through entry points alone."""

import io
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from idealobs.models import zoo

PLUGIN = Path(__file__).parents[1] / "examples" / "plugin"
STUDY = """
cases = 100
h0 = { model = "gamma", alpha = 3, rate = 1 }
h1 = { model = "gamma", alpha = 5, rate = 1 }
systems.a = { model = "well-counter", seconds = 2 }
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """What an installer leaves: the module on the path, and the package's metadata."""
    groups = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]["entry-points"]
    (info := tmp_path / "counting-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: counting\nVersion: 1.0\n")
    lines = (
        f"[{group}]\n{name} = {path}\n" for group in groups for name, path in groups[group].items()
    )
    (info / "entry_points.txt").write_text("".join(lines))
    for folder in PLUGIN, tmp_path:
        monkeypatch.syspath_prepend(folder)
    zoo.entries.cache_clear()
    yield
    zoo.entries.cache_clear()


def test_its_models_run_and_give_the_negative_binomials_ratio(installed, cli):
    Path("s.toml").write_text(STUDY)
    Path("y.csv").write_text("0\n4\n20\n")
    found = pd.read_csv(io.StringIO(cli("score", "s.toml", "y.csv").stdout))["log_lr"]
    h0, h1 = (stats.nbinom.logpmf([0, 4, 20], alpha, 1 / 3) for alpha in (3, 5))
    np.testing.assert_allclose(found, h1 - h0, atol=0.05)
    assert "intrinsic" in cli("run", "s.toml", "--out", "a").stdout
    assert cli("report", "a").exit_code == 0
    assert "models are left out" not in Path("a/report.html").read_text("utf-8")
