import numpy as np
import pandas as pd
import pytest

from idealobs.studies import (
    read_attenuation,
    read_ct_image,
    read_mixture,
    read_spectrum,
    write_mixture,
)
from idealobs.studies.files.arrays import read_array
from idealobs.studies.files.samples import read_samples
from idealobs.studies.files.table import read_table

CLEAN = "energy_kev,photons\n20.5,1200\n21.5,0.25\n22.5,3e2\n"
SAVED_AS = {
    "clean": CLEAN,
    "no header": CLEAN.split("\n", 1)[1],
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs under a title with a year": "In 2026\n" + CLEAN.split("\n", 1)[1].replace(",", "\t"),
    "tabs and spaces mixed": CLEAN.replace(",", "\t", 3).replace(",", " "),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",", "    ").replace("\n", " \n  "),
    "comma and space": CLEAN.replace(",", ", "),
    "comma and tab": CLEAN.replace(",", ",\t"),
    "comma between spaces": CLEAN.replace(",", " , "),
    "a named, empty column": CLEAN.replace("\n", ",\n").replace("photons,", "photons,notes"),
    "notes from R": CLEAN.replace("\n", ",NA\n").replace("photons,NA", "photons,notes")[:-3] + "ok",
    "numpy": "# " + CLEAN.replace(",", " "),
    "title": "Tube 2, measured in 2026\n\n" + CLEAN,
    "title with numbers": "Tube,2\n" + CLEAN,
    "units row": CLEAN.replace("photons\n", "photons\nkeV,counts\n"),
    "empty rows and columns": ",,,\n" + "".join(f",{row},\n,,,\n" for row in CLEAN.split()),
    "quotes and spaces": CLEAN.replace("20.5,1200", '"20.5" , "1200"'),
    "a column of notes": CLEAN.replace("\n", ",checked\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "swapped and descending": "PHOTONS,Energy (keV)\n300,22.5\n0.25,21.5\n1200,20.5\n",
}


def assert_is_the_clean_spectrum(path):
    spectrum = read_spectrum(path)
    assert list(spectrum.energy_kev) == [20.5, 21.5, 22.5]
    assert list(spectrum.photons) == [1200, 0.25, 300]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_however_it_was_saved(tmp_path, form, encoding):
    (tmp_path / "s.csv").write_text(SAVED_AS[form], encoding, newline="\r\n")
    assert_is_the_clean_spectrum(tmp_path / "s.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["µ", "cm²/g", "Größe", "45°", "80–140 kVp"])
def test_one_special_letter_survives(tmp_path, name, encoding):
    rows = "".join(f"{k},0.{k}5\n" for k in range(30))
    (tmp_path / "t.csv").write_text(f"a,{name}\n{rows}", encoding)
    assert read_table(tmp_path / "t.csv").names == ["a", name]


@pytest.mark.parametrize("rows", [3, 24, 50_000])
def test_one_typeset_minus_at_the_end(tmp_path, rows):
    (tmp_path / "t.csv").write_text("a,b\n" + "1,0.25\n" * rows + "2,−0.21\n", "utf-8")
    assert read_table(tmp_path / "t.csv").numbers([1])[-1] == -0.21


@pytest.mark.parametrize(("title", "encoding"), [("管球、測定値", "cp932"), ("Спектр", "cp1251")])
def test_numbers_in_another_code_page(tmp_path, title, encoding):
    (tmp_path / "s.csv").write_text(f"{title}\n{CLEAN}", encoding)
    assert_is_the_clean_spectrum(tmp_path / "s.csv")


def test_a_workbook(tmp_path):
    frame = pd.DataFrame({"keV": [20.5, 21.5, 22.5], "N": [1200, 0.25, 300]})
    frame.to_excel(tmp_path / "s.xlsx", index=False, startrow=2, startcol=1)
    assert_is_the_clean_spectrum(tmp_path / "s.xlsx")


def test_a_workbook_row_of_errors_is_not_an_empty_row(tmp_path):
    pd.DataFrame({"a": [1, "#DIV/0!", 3], "b": [1, "#N/A", 3]}).to_excel(
        tmp_path / "t.xlsx", index=False
    )
    with pytest.raises(ValueError, match="line 3, column 1: '#DIV/0!'"):
        read_table(tmp_path / "t.xlsx").numbers([0, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1.000;20\n5;30.500\n", "line 2, column 1: '1.000' has a mark"),
        ('a,b\n"1,000",20\n5,30\n', "line 2, column 1: '1,000' has a mark"),
        ("a;b\n1,5;2.5\n", "has a mark"),
        ("a;b\n15,0;1.499,38\n20,0;2.100,29\n", "has a mark"),
        ("a\tb\n15,0\t1 499,38\n20,0\t2 100,29\n", "line 2, column 2"),
        ("a,b\noops,1\n2,3\n4,5\n", "line 2, column 1: 'oops'"),
        ("a,b\nNA,NA\n2,3\n4,5\n", "line 2, column 1: 'NA'"),
        ("a,b\n1,2\n#DIV/0!,3\n4,5\n", "line 3, column 1: '#DIV/0!'"),
        ("a,b\n1,2\n3,4\nTotal,6\n", "line 4 looks like a summary"),
        ("a,b\n1,2\n3\n6,7\n", "line 3, column 2: an empty cell"),
    ],
)
def test_a_doubtful_table_is_never_read_silently(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / "t.csv").numbers([0, 1])


@pytest.mark.parametrize("separator", [", ", " , ", ",\t", ",", "; ", " | ", "\t"])
@pytest.mark.parametrize("label", ["7", "Anna", "reader 1", "scan 1 of 2 done"])
def test_blanks_beside_a_separator_or_in_a_label_separate_nothing(tmp_path, separator, label):
    rows = [["who", "rating"], *([label, str(k)] for k in range(4))]
    (tmp_path / "t.csv").write_text("\n".join(map(separator.join, rows)))
    table = read_table(tmp_path / "t.csv")
    assert [table.names, *table.cells.to_numpy().tolist()] == rows


def test_missing_cells_are_nan_only_on_request(tmp_path):
    cells = ["", "1,5", "NA", "nan", "NULL", "#N/A", "2"]
    (tmp_path / "t.csv").write_text("who;score\n" + "".join(f"Anna;{c}\n" for c in cells))
    table = read_table(tmp_path / "t.csv")
    found = table.numbers(table.columns(["score"]), missing=True)[:, 0]
    np.testing.assert_array_equal(found, [np.nan, 1.5, *[np.nan] * 4, 2])
    with pytest.raises(ValueError, match="line 2, column 2: an empty cell"):
        table.numbers([1])
    with pytest.raises(ValueError, match="line 2, column 1: 'Anna'"):
        table.numbers([0, 1], missing=True)


def test_attenuation_columns_are_found_by_name(tmp_path):
    (tmp_path / "a.csv").write_text("Iodine;Energy;WATER\n1/mm;keV;1/mm\n2;10;0,5\n1;20;0,25\n")
    table = read_attenuation(tmp_path / "a.csv")
    np.testing.assert_allclose(table.at("water", np.array([10.0, 20.0])), [0.5, 0.25])
    (tmp_path / "a.csv").write_text("10,0.5\n20,0.25\n")
    with pytest.raises(ValueError, match="a header must"):
        read_attenuation(tmp_path / "a.csv")


@pytest.mark.parametrize("header", ["keV,water (cm²/g)", "E,water\nkeV,cm^2/g", "keV,water [1/cm]"])
def test_attenuation_in_centimetres_is_converted(tmp_path, header):
    (tmp_path / "a.csv").write_text(f"{header}\n10,5\n20,0.8\n", "utf-8")
    assert list(read_attenuation(tmp_path / "a.csv").materials["water"]) == [0.5, 0.08]


@pytest.mark.parametrize("index", [True, False])
def test_pandas_numbering_is_not_data(tmp_path, index):
    values = np.random.default_rng(0).normal(size=(12, 2))
    pd.DataFrame(values).to_csv(tmp_path / "t.csv", index=index)
    np.testing.assert_array_equal(read_array(tmp_path / "t.csv"), values)
    pd.DataFrame(values, columns=[80, 140]).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match="could be a header"):
        read_array(tmp_path / "t.csv")


def test_a_patient_is_one_however_spelled(tmp_path):
    names = ["Zoé A", "ZOE\u0301  A.", "Zoé B"]
    (tmp_path / "t.csv").write_text("who,x\n" + "".join(f"{n},1\n" for n in names), "utf-8")
    patients = read_samples(tmp_path / "t.csv", ("x",), "who")["patients"]
    assert list(patients) == ["Zoé A", "Zoé A", "Zoé B"]


def test_a_saved_mixture_is_read_back_exactly(tmp_path, dual_energy):
    mixture = dual_energy.task.h0.changed(nonnegative=[])
    write_mixture(mixture, tmp_path / "m.json")
    assert read_mixture(tmp_path / "m.json") == mixture


def test_dicom_values_are_rescaled(ct_file):
    image = read_ct_image(ct_file())
    assert (image.hu.min(), image.hu.max(), image.pixel_mm) == (-1000, 700, (3, 2.5))


@pytest.mark.parametrize(
    ("tags", "message"),
    [({"Modality": "MR"}, "must be CT"), ({"PixelSpacing": None}, "no PixelSpacing")],
)
def test_unusable_dicom_is_refused(ct_file, tags, message):
    with pytest.raises(ValueError, match=message):
        read_ct_image(ct_file(**tags))


def test_damaged_dicom_is_refused(ct_file):
    path = ct_file()
    whole = path.read_bytes()
    for length in 0, 100, 200, 420, len(whole) // 2:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"slice\.dcm"):
            read_ct_image(path)


def test_the_real_slice(samples):
    image = read_ct_image(samples / "ct" / "abdomen.dcm")
    assert (image.hu.min(), image.hu.max()) == (-1024, 1186)
    assert not image.body[-105:].any()  # the couch
    assert image.body[-365:-130, 256].all()
