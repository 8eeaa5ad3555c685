import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from idealobs.studies import chunks, read_results, read_study, run_study
from idealobs.studies.report import page

CT_OBJECT = 'model = "ct-slice"\nfile = "{}"\nrays = 4000\nmixture_components = 4\n#'


def snapshot(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def edited(cli, name, old, new):
    text = cli("new", name).stdout
    assert old in text
    Path("study.toml").write_text(text.replace(old, new), "utf-8")
    return "study.toml"


def test_dual_energy_outputs_and_the_reports_exact_study(cli):
    result = cli("run", "dual-energy", "--cases", 3000, "--out", "a")
    assert "80+140Sn is best" in result.stdout
    assert sorted(snapshot("a")) == ["report.html", "results.nc", "summary.csv"]
    summary = pd.read_csv("a/summary.csv", keep_default_na=False)
    assert list(summary.columns[:4]) == ["system", "observer", "auc", "auc_se"]
    assert list(summary["system"]) == ["", "80+120", "80+140", "80+140Sn"]
    with xr.open_dataset("a/results.nc") as stored:
        assert stored.sel(system="80+140")["log_lr"].size == stored["truth"].size == 6000
        assert stored.attrs["format_version"] == 1

    report = Path("a/report.html").read_text("utf-8")
    assert re.search(r"<body>\s*<h1>80\+140Sn is best", report)
    assert "one ray" in report and "equal counts" in report and "not equal dose" in report
    assert not re.search(r"""(src|href)=["'](?!data:)""", report)
    resolved = html.unescape(re.search(r'<pre id="resolved">(.*?)</pre>', report, re.S)[1])
    Path("again.toml").write_text(resolved, "utf-8")
    cli("run", "again.toml", "--out", "b")
    np.testing.assert_allclose(read_results("b")["log_lr"], read_results("a")["log_lr"], atol=1e-7)


def test_a_folder_is_reused_refused_or_overwritten(cli):
    first = cli("run", "toy", "--cases", 100, "--out", "a")
    before = snapshot("a")
    again = cli("run", "toy", "--cases", 100, "--out", "a")
    assert again.stdout == first.stdout and "already there" in again.stderr
    for other in ["--cases", 101], ["--cases", 100, "--seed", 1]:
        refused = cli("run", "toy", *other, "--out", "a")
        assert refused.exit_code == 1 and "--overwrite" in refused.stderr
    assert snapshot("a") == before

    Path("a/report.html").unlink()
    cli("run", "toy", "--cases", 100, "--out", "a")
    assert snapshot("a") == before
    assert cli("run", "toy", "--cases", 101, "--out", "a", "--overwrite").exit_code == 0
    assert read_results("a")["truth"].size == 202


def test_default_folders_never_collide_and_a_seed_repeats(cli):
    for seed in 0, 1:
        cli("run", "toy", "--cases", 50, "--seed", seed)
    cli("run", "toy", "--cases", 50, "--seed", 1, "--out", "again")
    summaries = {snapshot(folder)["summary.csv"] for folder in Path("results").iterdir()}
    assert len(summaries) == 2 and snapshot("again")["summary.csv"] in summaries


@pytest.mark.parametrize("name", ["summary.csv", "results.nc"])
def test_someone_elses_file_is_not_replaced(cli, name):
    Path(name).write_text("mine")
    assert "--overwrite" in cli("run", "toy", "--cases", 50, "--out", ".").stderr
    assert snapshot(".") == {name: b"mine"}


def test_a_failed_run_leaves_earlier_results_untouched(cli, monkeypatch):
    cli("run", "toy", "--cases", 50, "--out", "a")
    before = snapshot("a")

    def fail(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(page, "render_report", fail)
    result = cli("run", "toy", "--cases", 60, "--out", "a", "--overwrite")
    assert result.exit_code == 1 and "No space left" in result.stderr
    assert snapshot("a") == before


def test_names_stay_text(cli):
    names = {"30 deg": "<b>x</b>", "60 deg": "=1+1", "90 deg": "_a/b [/red] $x^$"}
    text = cli("new", "toy").stdout
    for old, new in names.items():
        text = text.replace(old, new)
    Path("study.toml").write_text(text)
    result = cli("run", "study.toml", "--cases", 50, "--out", "a")
    assert "[/red]" in result.stdout
    assert "<b>" not in Path("a/report.html").read_text("utf-8")
    assert "'=1+1" in list(pd.read_csv("a/summary.csv")["system"])
    assert list(read_results("a")["system"].values[1:]) == list(names.values())


def test_two_populations_and_no_signal(cli):
    populations = "".join(
        f'[h{k}]\nmodel = "normal"\nvariables = ["x"]\nmean = [{k}]\ncovariance = [[1]]\n'
        for k in (0, 1)
    )
    Path("study.toml").write_text(
        populations + '[systems.a]\nmodel = "linear"\nmatrix = [[1]]\nnoise_sd = 1'
    )
    cli("run", "study.toml", "--out", "a")
    summary = pd.read_csv("a/summary.csv")
    assert (abs(summary["auc"] - [0.76025, 0.69146]) < 3 * summary["auc_se"]).all()


def test_a_ct_slice_runs_and_its_saved_fit_gives_the_same_numbers(cli, ct_file):
    ct_file().rename("SECRET.dcm")
    study = edited(
        cli, "dual-energy", 'model = "gaussian-mixture"\nfile', CT_OBJECT.format("SECRET.dcm")
    )
    assert cli("run", study, "--cases", 200, "--out", "a").exit_code == 0
    assert not any(b"SECRET" in content for content in snapshot("a").values())
    assert cli("fit", study, "--out", "fit.json").exit_code == 0
    assert "exists" in cli("fit", study, "--out", "fit.json").stderr
    cli(
        "run",
        edited(cli, "dual-energy", "builtin:torso.json", "fit.json"),
        "--cases",
        200,
        "--out",
        "b",
    )
    assert snapshot("a")["summary.csv"] == snapshot("b")["summary.csv"]


def test_the_real_slice_ranks_the_protocols(cli, samples):
    slice_object = f'model = "ct-slice"\nfile = "{samples.as_posix()}/ct/abdomen.dcm"\n#'
    cli(
        "run",
        edited(cli, "dual-energy", 'model = "gaussian-mixture"\nfile', slice_object),
        "--out",
        "a",
    )
    summary = pd.read_csv("a/summary.csv", keep_default_na=False).sort_values("auc")
    assert list(summary["system"]) == ["80+120", "80+140", "80+140Sn", ""]
    assert summary["over_tolerance"].sum() == 0


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("toy", "seed", "sead", "study.toml: unknown key 'sead'; did you mean 'seed'?"),
        ("toy", "cases = 10000", "cases = 1e15", "cases: must be less than or equal to 20000000"),
        ("toy", "cases = 10000", "cases = -5", "cases: must be greater than or equal to 2"),
        ("toy", "cases = 10000", "cases = ", "line 7"),
        ("toy", "0.25]]", "-0.25]]", "[object]: the covariance is not positive definite"),
        ("toy", "mean = 0.66", "mean = nan", "[signal]: mean: must be a finite number"),
        ("toy", 'variable = "x2"', 'variable = "x3"', "[signal]: 'x3' is not among"),
        ("toy", '"linear"', '"liner"', "did you mean 'linear'?"),
        ("toy", '"ideal"]', '"idea"]', "did you mean 'ideal'?"),
        ("toy", "noise_sd = 0.3", "", "noise_sd: this key is required"),
        ("toy", "angle_deg = 30", "matrix = [[1, 2, 3]]", "the detector weighs 3 variables"),
        ("toy", "[signal]", "[h1]", "[h1]"),
        (
            "dual-energy",
            "kvp = 120",
            "kpv = 120",
            "exposures[2]: unknown key 'kpv'; did you mean 'kvp'",
        ),
        ("dual-energy", "builtin:torso.json", "gone.json", "[object]: gone.json: No such file"),
        ("dual-energy", "kvp = 120", 'spectrum = "gone.csv"', "gone.csv: No such file"),
        ("dual-energy", '\nfile = "b', '\nfiel = "b', "did you mean 'file'"),
    ],
)
def test_a_bad_study_gets_one_message_and_writes_nothing(cli, name, old, new, message):
    result = cli("run", edited(cli, name, old, new), "--out", "a")
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not Path("a").exists()


def test_an_unknown_study_lists_the_built_in_ones(cli):
    for command in "run", "new":
        assert "dual-energy" in cli(command, "nothing").stderr


def test_rays_drawn_ahead_in_larger_chunks_are_the_same_cases(monkeypatch):
    study = read_study("dual-energy").changed(cases=4096)
    whole = run_study(study)["log_lr"]
    monkeypatch.setattr(chunks, "FEWEST_LARGE_CHUNKS", 2)
    monkeypatch.setattr(chunks, "LARGE_CHUNK_CASES", 1024)
    assert len(chunks.Work(study, tuple(study.pairs)).spans) == 8
    np.testing.assert_array_equal(run_study(study)["log_lr"], whole)
