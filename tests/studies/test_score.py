import io

import numpy as np
import pandas as pd
import pytest


def table(result):
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout))


def assert_accurate_and_honest(found, expected):
    error = abs(found["log_lr"] - expected["log_lr"])
    assert len(found) == len(expected)
    assert error.median() <= 0.003
    assert error.max() <= 0.03
    assert (error <= 2 * found["error"] + 0.002).mean() >= 0.99


@pytest.mark.parametrize("name", ["smooth", "needle", "low_dose", "high_dose", "thin"])
def test_reference_counts(cli, reference, name):
    stem = reference / "spectral" / name
    found = table(cli("score", f"{stem}.toml", f"{stem}.counts.csv"))
    assert_accurate_and_honest(found, pd.read_csv(f"{stem}.expected.csv"))


@pytest.mark.parametrize("name", ["smooth", "needle"])
def test_reference_objects(cli, reference, name):
    stem = reference / "spectral" / name
    objects = pd.read_csv(f"{stem}.intrinsic.csv")
    shuffled = objects[["log_lr", "iodine", "water"]].rename(columns=str.upper)
    shuffled.assign(note="ray 7").to_csv("objects.csv")
    found = table(cli("score", f"{stem}.toml", "objects.csv", "--intrinsic"))
    assert_accurate_and_honest(found, objects)


def test_algorithm_1_is_available_by_name_and_is_rougher(cli, reference):
    stem = reference / "spectral" / "smooth"
    found = table(cli("score", f"{stem}.toml", f"{stem}.counts.csv", "--observer", "algorithm-1"))
    error = abs(found["log_lr"] - pd.read_csv(f"{stem}.expected.csv")["log_lr"])
    assert 0.01 < error.median() < 0.2
    assert found["pareto_k"].notna().all()


def test_an_array_scores_like_a_table(cli, tmp_path):
    np.save("y.npy", [[192066, 275031], [14000, 30000]])
    (tmp_path / "y.csv").write_text("192066,275031\n14000,30000\n")
    results = [
        cli("score", "dual-energy", f"y.{kind}", "--system", "80+140") for kind in ("npy", "csv")
    ]
    pd.testing.assert_frame_equal(*map(table, results))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("5,6\n7,-1", [], "y.csv: line 3, column 2: -1 is negative"),
        ("5.5,6\n7,8", [], "y.csv: line 2, column 1: 5.5 is not a whole number"),
        ("NaN,6\n7,8", [], "y.csv: line 2, column 1: 'NaN' is not a finite number"),
        ("5,6\n7,", [], "y.csv: line 3, column 2: an empty cell"),
        ("5,6,1\n7,8,1", [], "y.csv: expected 2 column(s)"),
        ("5,6\n7,8,1\n5,6", [], "y.csv: line 2, column 3: an empty cell"),
        ("5,1e30", [], "above the limit"),
        ("", [], "y.csv: there are no rows of numbers"),
        ("5,6", ["--system", "80+14Sn"], "did you mean '80+140Sn'"),
        ("5,6", ["--observer", "idael"], "did you mean 'ideal'"),
        ("5,6", ["--intrinsic"], "'water' is not among the named columns (a, b)"),
    ],
)
def test_bad_data_get_one_message(cli, reference, tmp_path, rows, options, message):
    (tmp_path / "y.csv").write_text(f"a,b\n{rows}\n")
    result = cli("score", reference / "spectral" / "smooth.toml", "y.csv", *options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_measurements_numbered_out_of_order_are_refused(cli, tmp_path):
    (tmp_path / "y.csv").write_text("y1,y0\n30000,9000\n")
    assert "in the order" in cli("score", "dual-energy", "y.csv", "--system", "80+140").stderr


def test_several_systems_need_a_choice_and_a_missing_file_is_named(cli):
    assert "choose a system with --system" in cli("score", "toy", "y.csv").stderr
    assert "y.csv: No such file" in cli("score", "toy", "y.csv", "--system", "60 deg").stderr
