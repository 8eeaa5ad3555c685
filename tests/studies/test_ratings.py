"""`idealobs roc`."""

import subprocess
import sys
from itertools import permutations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from idealobs.observers import one_shot
from idealobs.studies import read_ratings

CLEAN = "case,truth,a,b\n1,0,1,0.5\n2,0,2,0.25\n3,0,2,3\n4,1,2,0.1\n5,1,3,0.2\n6,1,5,4\n"


def test_the_published_figures(cli, samples):
    plain = cli("roc", samples / "ratings" / "aSAH.csv", "--positive", "poor", "--plot", "a.svg")
    for figure in [
        "0.823679",
        "0.0014699147",
        "0.731369",
        "0.0026686825",
        "0.611958",
        "0.0031908105",
        "2.208984",
        "0.027176",
    ]:
        assert figure in plain.stdout
    readers = cli("roc", samples / "ratings" / "input.imrmc")
    for figure in [
        "0.704375",
        "0.0063139302",
        "0.758500",
        "0.0023720528",
        "-0.054125",
        "0.0049895091",
    ]:
        assert figure in readers.stdout
    assert Path("a.svg").stat().st_size


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("b\n", "b\n-,-,HU,HU\n"),
        CLEAN.replace("\n", "\n#", 6),
        CLEAN.replace("\n", "\nP", 6).replace("P1", "#1").replace("P4", "# a remark\n#4"),
        CLEAN.replace("case", "MRN"),
        "Study 7\n\n" + CLEAN.upper().replace(",", " ; ").replace(".", ","),
        CLEAN.replace(",0,", ",No,")
        .replace(",1,2", ",YES,2")
        .replace(",1,3", ",yes,3")
        .replace("6,1", "6,Yes")
        .replace("No,1", "no,1"),
        CLEAN.replace("a,b", "80,120"),
        CLEAN.replace("case", "").replace("6,1,5", "6,1.0,inf"),
    ],
)
def test_ties_count_a_half_and_nothing_is_flipped(tmp_path, text):
    (tmp_path / "r.csv").write_text(text, "utf-8-sig", newline="\r\n")
    aucs = read_ratings(tmp_path / "r.csv").aucs()
    np.testing.assert_allclose(aucs["auc"], [8 / 9, 3 / 9])
    assert (aucs["low"] >= 0).all() and (aucs["high"] <= 1).all()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("truth,a\n1,1\n1,2\n2,3\n2,4\n", [], "has the values 1, 2"),
        ("truth,a\nGood,1\nGood,2\nPoor,3\nPoor,4\n", ["--positive", "bad"], "values Good, Poor"),
        ("truth,a\n0,1\n0,2\n1,3\n2,4\n", ["--positive", "1"], "and has: 0, 1, 2"),
        ("ill,test,a\n0,0,1\n0,1,2\n1,1,3\n1,1,4\n", [], "with --truth: ill, test"),
        (CLEAN.replace("\n2,", "\n#2,"), [], "line 3 starts with #"),
        (CLEAN.replace("\n", "\nP", 6).replace("P1", "#P1"), [], "line 2 starts with #"),
        ("reader,case,truth,recon,score\nA,1,0,x,1\nA,2,1,x,2\nA,1,0,y,3\n", [], "named modality"),
        (CLEAN.replace("0.25", "high"), [], "line 3, column 4: 'high'"),
        (CLEAN.replace("3,0,", "3,,"), [], "line 4, column 2: the cell is empty"),
        (CLEAN.replace("a,b", "a,A"), [], "more than once"),
        (
            "BEGIN DATA:\ntruth,a,truth,0\ntruth,b,truth,1\nr,a,m,1\nr,c,m,2\n",
            [],
            "line 5 rates a case",
        ),
        ("BEGIN DATA:\n-1,a,0,0\n-1,b,0,1\nr,a,m,1\nR,a,m,2\n", [], "line 5 repeats"),
    ],
)
def test_an_ambiguous_file_names_the_cause(cli, text, options, message):
    Path("r.csv").write_text(text)
    result = cli("roc", "r.csv", *options)
    assert (result.exit_code, result.stdout) == (1, "") and message in result.stderr


def test_a_reader_study_as_a_table_or_an_imrmc_file(cli):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(product("AB", [1, 2], range(6)), columns=["modality", "reader", "case"])
    rows = rows.assign(truth=rows["case"] // 3, score=rng.normal(size=len(rows)).round(2))
    rows.to_excel("long.xlsx")
    truth = "".join(f"-1,{case},0,{case // 3}\n" for case in range(6))
    data = rows[["reader", "case", "modality", "score"]].to_csv(header=False, index=False)
    Path("r.imrmc").write_text(f"N0:,3\nNR: 2\n\nBEGIN DATA:\n{truth}{data}")
    first, second = cli("roc", "long.xlsx"), cli("roc", "r.imrmc", "--plot", "r.png")
    assert first.stdout == second.stdout and "(mean)" in first.stdout
    assert "variance estimate is negative" in first.stderr and "nan" not in first.stdout


def test_the_one_shot_variance_of_a_partial_design_matches_all_quadruples():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1], [6, 5])
    ratings = (rng.normal(size=(2, 3, 11)) + truth).round()
    ratings[rng.random(ratings.shape) < 0.2] = np.nan
    ratings[1, 0] = np.nan
    wins = (np.sign(ratings[..., None, 6:] - ratings[..., :6, None]) + 1) / 2
    weights = np.isfinite(wins) / np.isfinite(wins).sum((1, 2, 3), keepdims=True)
    weighted = np.nan_to_num(wins) * weights

    def unshared(values, a, b):
        others = 1 - np.eye(6), 1 - np.eye(5)
        return sum(
            np.einsum("ij,kl,ik,jl", values[a, r], values[b, s], *others)
            for r, s in permutations(range(3), 2)
        )

    value = weighted[0].sum() - weighted[1].sum()
    m8 = sum(
        (-1) ** (a + b) * unshared(weighted, a, b) / unshared(weights, a, b)
        for a, b in np.ndindex(2, 2)
    )
    assert one_shot(ratings[0], truth, minus=ratings[1]) == pytest.approx((value, value**2 - m8))


def test_a_million_cases_without_pymc(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=1_000_000)
    score = rng.normal(truth).round(1)
    pd.DataFrame({"truth": truth, "score": score}).to_csv(tmp_path / "r.csv", index=False)
    check = (
        "import sys; from idealobs.studies.cli import app\n"
        "app(sys.argv[1:], standalone_mode=False)\n"
        "assert not {'pymc', 'jax'} & set(sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", check, "roc", tmp_path / "r.csv", "--out", tmp_path / "o"], text=True
    )
    assert f"{roc_auc_score(truth, score):.6f}" in printed
