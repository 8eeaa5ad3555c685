"""`idealobs roc` on reader studies, on rows that are not independent, and on files with gaps."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from simulated_ratings import roe_metz

from idealobs.observers import ReaderStudy
from idealobs.studies import read_ratings
from idealobs.studies.report.rating_tables import means

READERS = ["Anna", "Benedikt", "Chidi"]


def long_table(cases=8):
    ratings, truth = roe_metz(np.random.default_rng(0), 3, cases=cases)
    index = pd.MultiIndex.from_product(
        [["film", "digital"], READERS, range(1, 2 * cases + 1)],
        names=["modality", "reader", "case"],
    )
    return pd.DataFrame({"truth": np.tile(truth, 6), "score": ratings.ravel()}, index).reset_index()


@pytest.fixture
def read(tmp_path):
    def saved(table, **options):
        table.to_csv(tmp_path / "r.csv", index=False)
        return read_ratings(tmp_path / "r.csv", **options)

    return saved


@pytest.mark.parametrize(
    ("name", "options", "aucs", "missing"),
    [
        ("pooled.csv", {"reader": "doctor", "modality": "3"}, [0.901042, 0.979167], 0),
        ("dropout.csv", {}, [0.8325, 0.836667], 19),
        ("na.csv", {}, [0.916667, 0.75], 2),
        ("spaces.imrmc", {}, [8 / 9], 0),
        ("imrmc_write_csv.csv", {}, [0.901042, 0.979167], 0),
        ("comma_space_readers.csv", {}, [0.8125, 0.5], 0),
        ("comma_space_int.csv", {}, [0.833333], 0),
    ],
)
def test_files_as_they_are_saved(reference, name, options, aucs, missing):
    found = means(read_ratings(reference / "ratings" / name, **options).aucs())
    assert list(found["auc"]) == pytest.approx(aucs, abs=1e-6)
    assert found["missing"].sum() == missing


@pytest.mark.parametrize(("name", "se"), [("clustered.csv", 0.2), ("repeated_patients.csv", 0.07)])
def test_repeated_patients_are_clusters(reference, name, se):
    path = reference / "ratings" / name
    assert read_ratings(path).aucs()["se"].item() == pytest.approx(se, abs=0.005)
    assert read_ratings(path, cluster="none").aucs()["se"].item() < se / 2


@pytest.mark.parametrize("method", ["jackknife", "delong", "one-shot"])
def test_a_missing_reader_leaves_a_possible_error(reference, method):
    ratings = read_ratings(reference / "ratings" / "reader_missing.csv")
    assert 0.05 < means(ratings.differences(method=method))["se"].item() <= 0.107


def test_the_command_counts_what_is_missing_and_asks_what_is_unclear(cli, reference):
    notes = cli("roc", reference / "ratings" / "dropout.csv").stderr
    assert "19 of 160 ratings are missing" in notes and "r4 in B (1 rated)" in notes
    result = cli("roc", reference / "ratings" / "pooled.csv")
    assert result.exit_code == 1 and "doctor, method; say which column is which" in result.stderr


def test_the_published_reader_studies(cli, samples):
    for name, options, figures in [
        ("VanDyke", [], ["0.020749", "15.259675", "0.051666", "12.813411", "0.055647"]),
        ("VanDyke", ["--method", "delong"], ["0.020683", "15.066108", "0.051233"]),
        ("VanDyke", ["--fixed", "readers"], ["0.019280"]),
        ("VanDyke", ["--power", "6,251", "--power", "10,163"], ["0.892282", "0.893333"]),
        ("Franken", [], ["0.847750", "0.836895", "0.005010", "0.118838"]),
    ]:
        printed = cli("roc", samples / "ratings" / f"{name}.csv", *options).stdout
        assert all(figure in printed for figure in figures), printed


def test_other_layouts_give_the_same_analysis(read):
    table = long_table()
    wide = table.pivot_table("score", ["reader", "case", "truth"], "modality").reset_index()
    coded = table.assign(reader=table["reader"].factorize()[0]).set_axis(list("mrcty"), axis=1)
    expected = means(read(table).differences())["p"].item()
    for ratings in [
        read(table.assign(spare="", other="NA")),
        read(table.sample(frac=1, random_state=0)),
        read(table.assign(patient=table["case"] + 100)),
        read(table.rename(columns={"case": "Patient ID"})),
        read(table.assign(reader=table["reader"].mask(table.index == 3, " an NA"))),
        read(wide, score=["film", "digital"]),
        read(coded, truth="t", reader="r", modality="m", case="c"),
    ]:
        assert means(ratings.differences())["p"].item() == pytest.approx(expected)


def test_an_imrmc_frame_may_have_its_columns_in_any_order(read, reference):
    table = pd.read_csv(reference / "ratings" / "imrmc_write_csv.csv")
    found = means(read(table.iloc[:, ::-1].assign(note="x")).aucs())
    assert list(found["auc"]) == pytest.approx([0.901042, 0.979167])


@pytest.mark.parametrize("spare", ["", "NA"])
def test_a_spare_column_is_not_a_score(read, spare):
    table = long_table()[:16].drop(columns=["modality", "reader"])
    pd.testing.assert_frame_equal(read(table.assign(spare=spare)).aucs(), read(table).aucs())


def test_a_patients_lesions_are_a_cluster_however_they_are_numbered(read):
    table = long_table()
    patient, lesion = (table["case"] - 1) % 6, (table["case"] - 1) // 6
    scores, truth = table["score"].to_numpy().reshape(2, 3, 16), table["truth"][:16]
    expected = ReaderStudy.of(scores, truth, np.arange(16) % 6).difference().p
    unnumbered = table.drop(columns="case").assign(patient=patient)
    for ratings in [
        read(table.assign(patient=patient)),
        read(table.assign(site=patient), cluster="site"),
        read(unnumbered.assign(lesion=lesion)),
        read(unnumbered.assign(case=lesion)),
        read(unnumbered.sample(frac=1, random_state=0)),
    ]:
        assert means(ratings.differences())["p"].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("names", "numbers", "message"),
    [
        ({"reader": "who", "modality": "how"}, True, "differ in how, who"),
        ({"reader": "who", "modality": "how", "score": "y"}, True, "differ in how, who"),
        ({"reader": "who"}, False, "differ in who"),
        ({"modality": "how", "case": "patient"}, True, "differ in how"),
        ({"reader": "Arzt", "modality": "Art", "case": "Fall"}, False, "'Fall' recurs"),
        ({"case": "Fall"}, False, "with --case"),
    ],
)
def test_readers_and_modalities_under_other_names_are_never_pooled(read, names, numbers, message):
    table = long_table()
    if numbers:
        table = table.assign(**{k: table[k].factorize()[0] + 1 for k in ("reader", "modality")})
    with pytest.raises(ValueError, match=message):
        read(table.rename(columns=names))


def test_ordinal_ratings_of_repeated_patients_are_not_taken_for_readers(read):
    rng, patient = np.random.default_rng(0), np.arange(120) // 6
    a, b = rng.integers(1, 5, (2, 120)) + patient % 2
    table = pd.DataFrame({"patient": patient, "slice": np.arange(120) % 6, "truth": patient % 2})
    ratings = read(table.assign(a=a, b=b))
    assert ratings.modalities == ["a", "b"] and ratings.clusters.max() == 19


@pytest.mark.parametrize(
    ("column", "slip", "rows"),
    [("reader", "Benedict", [20]), ("reader", "B", [20, 21]), ("modality", "flim", [20])],
)
def test_a_mistyped_name_is_reported_with_its_line(read, column, slip, rows):
    table = long_table()
    table.loc[rows, column] = slip
    with pytest.raises(ValueError, match=f"line 22: the {column} '{slip}'"):
        read(table)


def test_readers_with_cases_of_their_own_are_no_slip(read):
    table = long_table(20).query("reader == 'Anna' and modality == 'film'")
    ratings = read(table.assign(reader=np.where(table["case"] % 5, "Reader A", "Reader B")))
    assert ratings.readers == ["Reader A", "Reader B"] and not ratings.remarks


def test_a_name_that_may_be_another_readers_is_remarked_on(read):
    table = long_table()
    table.loc[64:79, "reader"] = "Benedict"
    assert "'Benedict', from line 66, is taken to differ" in read(table).remarks[0]
    stopped = pd.concat([long_table(), long_table()[:1].assign(reader="Dana")])
    assert read(stopped).remarks == ["The reader 'Dana', from line 98, has 1 row(s)."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "one-shot", "--fixed", "cases"], "needs random readers"),
        (["--power", "6"], "two whole numbers"),
        (["--power", "1,100"], "2 or more readers"),
        (["--power", "5,100", "--effect", "nan"], "an effect below 1"),
        (["--reader", "case", "--case", "case"], "two roles"),
        (["--reader", "who"], "'who' is not among"),
    ],
)
def test_options_that_do_not_fit_are_refused(cli, options, message):
    long_table().to_csv("r.csv")
    result = cli("roc", "r.csv", *options)
    assert (result.exit_code, result.stdout) == (1, "") and message in result.stderr


def test_results_are_kept_as_text_and_never_overwritten(cli):
    table = long_table().replace({"film": "=1+1", "digital": "<script>$x_$", "Anna": "@李"})
    table.assign(case="SECRET" + table["case"].astype(str)).to_csv("SECRET.csv", index=False)
    assert cli("roc", "SECRET.csv", "--out", "o", "--power", "5,100").exit_code == 0
    summary, pairs = pd.read_csv("o/summary.csv"), pd.read_csv("o/differences.csv")
    ratings = read_ratings("SECRET.csv")
    np.testing.assert_allclose(summary[["auc", "auc_se"]], ratings.aucs()[["auc", "se"]])
    np.testing.assert_allclose(pairs["p"], ratings.differences()["p"])
    assert list(pairs["reader"]) == ["'@李", "Benedikt", "Chidi", "(mean)"]
    assert summary["modality"][0] == pairs["first"][0] == pd.read_csv("o/power.csv")["first"][0]
    assert summary["modality"][0] == "'=1+1"
    kept = {path.name: path.read_text("utf-8") for path in Path("o").iterdir()}
    assert "<script" not in kept["report.html"] and "&lt;script&gt;$x_$" in kept["report.html"]
    assert "SECRET" not in "".join(kept.values())

    Path("plain.csv").write_text("truth,a\n0,1\n0,3\n1,2\n1,4\n")
    Path("study").mkdir()
    Path("study/results.nc").touch()
    for words, message in [
        (["plain.csv", "--out", "o"], "--overwrite"),
        (["o/summary.csv", "--out", "o", "--overwrite"], "is an input"),
        (["missing.csv", "--out", "o", "--overwrite"], "missing.csv"),
        (["plain.csv", "--out", "plain.csv"], "not a folder"),
        (["plain.csv", "--out", "study", "--overwrite"], "results of a study"),
    ]:
        assert message in cli("roc", *words).stderr
    assert kept == {path.name: path.read_text("utf-8") for path in Path("o").iterdir()}
    assert cli("roc", "plain.csv", "--out", "o", "--overwrite").exit_code == 0
    assert pd.read_csv("o/summary.csv")["auc"].item() == 0.75
    assert "p" in pd.read_csv("o/differences.csv") and not Path("o/power.csv").exists()
