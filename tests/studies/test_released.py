"""What release 0.1.0 stored, in format version 1, still opens whole."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from idealobs.studies import read_mixture, read_results, read_study, summarise

RELEASED = Path(__file__).parents[1] / "released"
FOLDERS = sorted(path.parent.name for path in RELEASED.glob("*/results.nc"))


@pytest.mark.parametrize("name", FOLDERS)
def test_the_summary_is_the_stored_one(name):
    stored = (
        pd.read_csv(RELEASED / name / "summary.csv")
        .select_dtypes("number")
        .dropna(axis=1, how="all")
    )
    found = summarise(read_results(RELEASED / name))[stored.columns]
    pd.testing.assert_frame_equal(found, stored, check_dtype=False, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", FOLDERS)
def test_the_report_is_drawn_again(cli, name):
    shutil.copytree(RELEASED / name, name)
    assert cli("report", name).exit_code == 0
    assert "Not modelled" in Path(name, "report.html").read_text("utf-8")


def test_a_study_and_a_mixture_open():
    assert list(read_study(RELEASED / "search" / "best.toml").systems) == ["start", "best"]
    assert read_mixture(RELEASED / "mixture.json").variables == ("water", "iodine")
