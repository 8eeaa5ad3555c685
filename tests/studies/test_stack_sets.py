"""One study file for stacks at several doses and reconstructions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

from idealobs.observers import Region, Stacks
from idealobs.studies import Condition, compare_stacks, inserts_of, read_stack

ROW, COLUMN = np.indices((70, 70))
INSERTS = 1.0 * (np.hypot(ROW - 25, COLUMN - 26) < 2.1) - 0.5 * (
    np.hypot(ROW - 42, COLUMN - 40) < 3
)
PHANTOM = 100.0 * (np.hypot(ROW - 35, COLUMN - 35) < 24)
STUDY = """observers = ["npw"]
[stacks]
absent = "{reconstruction}/{dose}mGy/absent.npy"
present = "{reconstruction}/{dose}mGy/present.npy"
mask = "mask.npy"
region_px = 8
"""


def save_stacks(count):
    rng = np.random.default_rng(0)
    for dose in 0.5, 2:
        raw = PHANTOM + rng.normal(0, 3 / np.sqrt(dose), (2, count, 70, 70))
        raw[1] += INSERTS
        for name, stacks in {"plain": raw, "noisier": raw + rng.normal(0, 3, raw.shape)}.items():
            (folder := Path(name, f"{dose}mGy")).mkdir(parents=True)
            for label, stack in zip(("absent", "present"), stacks, strict=True):
                np.save(folder / f"{label}.npy", stack.astype("f4"))
    np.save("mask.npy", PHANTOM + INSERTS)


def test_inserts_are_found_in_a_phantom_that_is_mostly_air_and_in_labels():
    expected = {"(25, 26): +1": Region(25, 26, 16), "(42, 40): -0.5": Region(42, 40, 17)}
    assert inserts_of(PHANTOM + INSERTS) == expected
    assert [*inserts_of(INSERTS != 0, 9).values()] == [Region(25, 26, 9), Region(42, 40, 9)]
    with pytest.raises(ValueError, match="and shows 0"):
        inserts_of(np.random.default_rng(0).random((9, 9)))


@pytest.mark.slow
def test_a_run_gives_the_aucs_that_white_noise_implies(cli):
    save_stacks(600)
    Path("set.toml").write_text(STUDY)
    result = cli("run", "set.toml", "--out", "out")
    assert "plain beats noisier at dose 2" in result.stdout
    summary, differences = (pd.read_csv(f"out/{name}.csv") for name in ("summary", "differences"))
    assert len(summary) == 12 and len(differences) == 12
    for row in summary[summary["insert"] != "(mean)"].itertuples():
        square = np.s_[21:29, 22:30] if "+" in row.insert else np.s_[38:46, 36:44]
        absent, present = (
            np.load(f"{row.reconstruction}/{row.dose:g}mGy/{label}.npy")[:300, *square]
            for label in ("absent", "present")
        )
        template = (present - absent).mean(0)
        variance = 9 / row.dose + 9 * (row.reconstruction == "noisier")
        snr = np.vdot(template, INSERTS[square]) / np.linalg.norm(template) / np.sqrt(variance)
        assert row.auc == pytest.approx(ndtr(snr / np.sqrt(2)), abs=3.5 * row.auc_se)
    assert Path("out/report.html").read_text("utf-8").count("<img") == 1
    assert "--overwrite" in cli("run", "set.toml", "--out", "out").stderr


def test_differences_are_the_paired_tests_of_the_stacks():
    rng = np.random.default_rng(1)
    raw = rng.normal(size=(2, 120, 6, 6)) + np.array([0, 0.2])[:, None, None, None]
    pairs = {Condition("a", 1): raw, Condition("b", 1): raw + rng.normal(0, 0.3, raw.shape)}
    found = compare_stacks(pairs, {"all": None}, ["npw"])
    first, second = (Stacks.split(*pair).test("npw") for pair in pairs.values())
    (row,) = found.differences.itertuples()
    assert (row.difference, row.se) == pytest.approx(
        (first.minus(second).value, first.minus(second).se)
    )
    assert row.se < found.summary["auc_se"].min() / 2


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("present.npy", "gone.npy", "no file or folder fits"),
        ("{reconstruction}/{dose}mGy/present", "plain/{dose}mGy/present", "no stack of the other"),
        ("{dose}", "{does}", "did you mean 'dose'"),
        ("mask.npy", "plain/2mGy/absent.npy", "the mask must be one image"),
        ("observers", "cases", "unknown key beside [stacks] 'cases'"),
        ("npw", "cho", "noisier at dose 0.5: each class needs 7 images"),
    ],
)
def test_a_faulty_file_gets_a_message(cli, old, new, words):
    save_stacks(4)
    Path("set.toml").write_text(STUDY.replace(old, new))
    result = cli("run", "set.toml")
    assert result.exit_code == 1 and words in result.stderr


def test_the_inserts_of_the_lcd_phantom_are_found(samples):
    found = inserts_of(read_stack(samples / "ct/lcd/fbp/ground_truth.mhd")[0])
    assert [name.split()[-1] for name in found] == ["+14", "+7", "+5", "+3"]
    places = [(94, 160), (95, 95), (160, 95), (160, 160)]
    np.testing.assert_allclose([region[:2] for region in found.values()], places, atol=1)
