"""A separate package adds parts of every kind, through entry points alone."""

import io
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from idealobs.models import Exposure, Spectral, simulate, zoo
from idealobs.observers import ideal_observer
from idealobs.studies import check_contract

EXAMPLE = Path(__file__).parents[1] / "examples" / "plugin"
RELEASED = Path(__file__).parent / "released" / "plugin"
STUDY = """
cases = 100
h0 = { model = "gamma", alpha = 3, rate = 1 }
h1 = { model = "gamma", alpha = 5, rate = 1 }
systems.a = { model = "well-counter", seconds = 2 }
"""


@pytest.fixture
def installed(request, tmp_path, monkeypatch):
    """What an installer leaves: the module on the path, and the package's metadata."""
    plugin = getattr(request, "param", EXAMPLE)
    groups = tomllib.loads((plugin / "pyproject.toml").read_text())["project"]["entry-points"]
    (info := tmp_path / "counting-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: counting\nVersion: 1.0\n")
    lines = (
        f"[{group}]\n{name} = {path}\n" for group in groups for name, path in groups[group].items()
    )
    (info / "entry_points.txt").write_text("".join(lines))
    for folder in plugin, tmp_path:
        monkeypatch.syspath_prepend(folder)
    zoo.entries.cache_clear()
    yield
    sys.modules.pop("counting", None)
    zoo.entries.cache_clear()


@pytest.mark.parametrize("installed", [RELEASED], indirect=True)
def test_the_releases_plugin_runs_and_gives_the_negative_binomials_ratio(installed, cli):
    Path("s.toml").write_text(STUDY)
    Path("y.csv").write_text("0\n4\n20\n")
    found = pd.read_csv(io.StringIO(cli("score", "s.toml", "y.csv").stdout))["log_lr"]
    h0, h1 = (stats.nbinom.logpmf([0, 4, 20], alpha, 1 / 3) for alpha in (3, 5))
    np.testing.assert_allclose(found, h1 - h0, atol=0.05)
    assert "intrinsic" in cli("run", "s.toml", "--out", "a").stdout
    assert cli("report", "a").exit_code == 0
    assert "models are left out" not in Path("a/report.html").read_text("utf-8")


def test_a_stage_and_an_observer_from_outside(installed, cli):
    stages = '[{ model = "saturation", most = 9 }]'
    system = f'"pipeline", stages = {stages}, noise = {{ model = "poisson" }}'
    study = STUDY.replace('"well-counter", seconds = 2', system).replace("100", "4000")
    Path("s.toml").write_text(f'observers = ["total"]{study}observer.total.training_cases = 99')
    assert cli("run", "s.toml", "--out", "a").exit_code == cli("report", "a").exit_code == 0
    assert "models are left out" not in Path("a/report.html").read_text("utf-8")

    x, counts = np.linspace(0, 60, 6001)[:, None], np.arange(60)
    chances = stats.poisson.pmf(counts, x / (1 + x / 9))
    h0, h1 = (0.01 * (stats.gamma.pdf(x, alpha) * chances).sum(0) for alpha in (3, 5))
    found = pd.read_csv("a/summary.csv").iloc[0]
    assert found["auc"] == pytest.approx(h1 @ (h0.cumsum() - h0 / 2), abs=4 * found["auc_se"])


def test_a_detector_from_outside_gets_the_fast_method(installed, dual_energy):
    tubes = [Exposure(kvp=kvp, filters_mm={"Al": 2.5}, photons=2e6) for kvp in (80, 140)]
    half = Spectral(exposures=tubes, detector={"model": "flat-counter", "efficiency": 0.5})
    dim = Spectral(exposures=[tube.changed(photons=1e6) for tube in tubes])
    y = simulate(dual_energy.task, half, 5).y
    found, right = (ideal_observer(dual_energy.task, system, y) for system in (half, dim))
    assert found.attrs["method"] == "per-component Laplace"
    np.testing.assert_allclose(found["log_lr"], right["log_lr"], atol=1e-6)


@pytest.mark.slow
def test_the_examples_parts_meet_the_contract(installed):
    from counting import FlatCounter, GammaUptake, Saturation, Total

    for part in (
        GammaUptake(alpha=3, rate=1),
        Saturation(most=9),
        FlatCounter(efficiency=0.5),
        Total(),
    ):
        check_contract(part)
