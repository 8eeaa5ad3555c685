import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from idealobs.studies import read_study
from idealobs.studies.cli import app

os.environ.setdefault("MPLBACKEND", "Agg")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def reference():
    return ROOT / "tests" / "reference"


@pytest.fixture(scope="session")
def samples():
    folder = ROOT.parent / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the folder of real sample files is absent")
    return folder


@pytest.fixture(scope="session")
def toy():
    return read_study("toy")


@pytest.fixture(scope="session")
def dual_energy():
    return read_study("dual-energy")


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder. Any exception but a clean exit fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # a command sets its cache folders there
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
