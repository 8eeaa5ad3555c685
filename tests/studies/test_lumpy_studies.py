import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from idealobs.studies import read_results


def study(cli, name="lumpy", **edits):
    text = cli("new", name).stdout.replace("size = 64", "size = 24").replace("[32, 32]", "[12, 12]")
    text = text.replace("mean_lumps = 5", "mean_lumps = 1").replace("100000", "5000")
    for old, new in edits.values():
        assert old in text
        text = text.replace(old, new)
    Path("study.toml").write_text(text, "utf-8")
    return "study.toml"


@pytest.mark.parametrize("name", ["park", "wide_signal"])
def test_reference_images(cli, reference, name):
    stem = reference / "lumpy" / name
    found = pd.read_csv(io.StringIO(cli("score", f"{stem}.toml", f"{stem}.npy").stdout))
    expected = pd.read_csv(f"{stem}.expected.csv")
    error = abs(found["log_lr"] - expected["log_lr"])
    assert list(found.columns) == ["log_lr", "error"] and len(found) == len(expected)
    assert error.median() <= 0.05 and (error <= 0.3).mean() >= 0.98
    assert (error <= 2 * np.hypot(found["error"], expected["spread"] / 2)).mean() >= 0.88


def test_a_reference_study_runs_as_it_stands(cli, reference):
    assert cli("run", reference / "lumpy" / "park.toml", "--cases", 5, "--out", "a").exit_code == 0
    assert list(pd.read_csv("a/summary.csv")["observer"]) == ["ideal"]


def test_the_quick_study_and_its_report(cli):
    result = cli("run", study(cli), "--cases", 100, "--out", "a")
    summary = pd.read_csv("a/summary.csv").set_index("observer")
    assert list(summary.index) == ["ideal", "bke", "hotelling", "cho", "cio"]
    assert list(summary.index[summary["sees"] != "data"]) == ["bke"]
    assert "bke (known background)" in result.stdout
    report = Path("a/report.html").read_text("utf-8")
    for words in "Example images", "Channels", "Consistency checks", "trained on 5,000 backgrounds":
        assert words in report


@pytest.mark.slow
def test_the_papers_comparison_has_chains_as_readers(cli):
    cli(
        "run",
        study(cli, "park-clarkson", a=("readers = 5", "readers = 2")),
        "--cases",
        8,
        "--out",
        "a",
    )
    results = read_results("a").to_dataset().swap_dims(result="observer")
    differs = (results["log_lr"].diff("reader") != 0).any(("reader", "case")).to_series()
    assert set(differs.index[differs]) == {n for n in differs.index if "mcmc" in n} | {
        "ideal",
        "kupinski",
    }
    told = results["sees"].to_series() != "data"
    assert all(name == "bke" or name.endswith("known-background") for name in told.index[told])
    assert "nan" not in Path("a/report.html").read_text("utf-8").split()


def test_channels_from_a_file(cli):
    channels = np.random.default_rng(0).normal(size=(3, 24, 24))
    np.save("t.npy", channels)
    np.savetxt("t.csv", channels.reshape(3, -1), delimiter=";")
    np.save("y.npy", 20 * channels[0])  # noise alone
    outputs = []
    for kind in "npy", "csv":
        path = study(cli, a=('"svd"\ncount = 80', f'"matrix"\nfile = "t.{kind}"'))
        outputs.append(cli("score", path, "y.npy", "--observer", "cho").stdout)
    assert outputs[0] == outputs[1] and len(outputs[0].splitlines()) == 2


POISSON = ('{ model = "gaussian", sd = 20 }', '{ model = "poisson" }')


@pytest.mark.parametrize(
    ("edit", "images", "options", "message"),
    [
        (None, np.zeros((2, 24, 25)), [], "y.npy: expected images of 24 × 24 pixels"),
        (None, np.zeros((0, 24, 24)), [], "there are no cases"),
        (
            None,
            np.pad([[[np.nan]]], ((1, 0), (3, 20), (4, 19))),
            [],
            "at index [1, 3, 4]: nan is not",
        ),
        (POISSON, np.full((2, 24, 24), -1), [], "-1 is negative"),
        (POISSON, np.ones((2, 24, 24)), ["--observer", "cio-extended-mcmc"], "Gaussian noise"),
        (None, np.full((1, 24, 24), 3000), [], "cannot have produced row 1"),
        (None, np.ones((2, 24, 24)), ["--observer", "bke"], "needs the true background"),
        (None, np.ones((2, 4)), ["--intrinsic"], "cannot do this task"),
        (
            ("5000", "100"),
            np.ones((2, 24, 24)),
            [],
            "100 training images are too few for 36 channels",
        ),
        (
            ('"svd"', '"laguerre-gauss"'),
            np.ones((2, 24, 24)),
            ["--observer", "cho"],
            "linearly dependent",
        ),
        (("sd = 20", "sigma = 20"), np.ones((2, 24, 24)), [], "unknown key 'sigma'"),
    ],
)
def test_bad_input_gets_one_message(cli, edit, images, options, message):
    np.save("y.npy", images)
    result = cli("score", study(cli, **({"a": edit} if edit else {})), "y.npy", *options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr and len(result.stderr.splitlines()) == 1
