"""Whatever a file holds, the table and spectrum readers give a result or a one-line error."""

import io
import warnings
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idealobs.studies import read_attenuation, read_response
from idealobs.studies.files.arrays import read_array
from idealobs.studies.files.samples import read_samples
from idealobs.studies.files.spectra import understand_spectrum
from idealobs.studies.files.table import read_table
from idealobs.studies.report.spectrum import spectrum_text

SEEDS = [
    "keV,photons per keV\n20,1.5\n30,2.5\n40,1.5\n",
    "3\n20,1\n30,2\n50,1\n7\n",
    "# Energy [eV] N/(mm^2*keV)\n15e3 1\n25e3 2\n35e3 -1\n",
    "# spekpy\n# Tube Voltage: 30\n20;1;0\n25;2;1\n30;1;0\n",
    "1 5\n2 5\n2 7\n3 7\n",
    "low,high,N\n10,20,1\n20,30,2\n",
    ",20,40\n40,0.25,0.5\n60,0.1,0.2\n",
    "Energy;a;b\nMeV;cm2/g;1/mm\n0,01;2;3\n0,02;1;2\n",
]
PIECES = [
    *',;\t| \n\r"#.-−e01\0²٣',
    *["nan", "inf", "NA", "1e308", "-1", "5e-324", "1e99999999999", "9" * 30, "1,234", "Total"],
    *["energy fluence", "MeV", "/keV", "spekpy", "a", "b", "#7", "\n0,0\n", ", "],
]
READERS = [
    lambda path: spectrum_text(understand_spectrum(path).spectrum),
    read_attenuation,
    read_response,
    read_array,
    lambda path: read_samples(path, ("a",), "b"),
]


def read_every_way(path, data):
    path.write_bytes(data)
    for read in READERS:
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                read(path)
        except ValueError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
            assert len(str(error)) < 1000


@st.composite
def edited(draw):
    text = draw(st.sampled_from(SEEDS))
    edit = st.tuples(st.integers(0, 70), st.integers(0, 8), st.sampled_from(["", *PIECES]))
    for at, removed, piece in draw(st.lists(edit, max_size=5)):
        text = text[:at] + piece + text[at + removed :]
    return text.encode()


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(edited() | st.lists(st.sampled_from(PIECES)).map("".join).map(str.encode) | st.binary())
def test_any_text(tmp_path_factory, data):
    read_every_way(tmp_path_factory.getbasetemp() / "fuzz.csv", data)


def test_a_workbook_with_any_part_cut(tmp_path):
    pd.DataFrame({"a": [20, 30], "b": [1, 2]}).to_excel(whole := io.BytesIO(), index=False)
    parts = {name: ZipFile(whole).read(name) for name in ZipFile(whole).namelist()}
    for cut in parts:
        with ZipFile(damaged := io.BytesIO(), "w") as book:
            for name, data in parts.items():
                book.writestr(name, data[:-60] if name == cut else data)
        read_every_way(tmp_path / "t.xlsx", damaged.getvalue())


@pytest.mark.parametrize("piece", ["(kev", "1", "1 ", "/cm", "Tube Voltage:", "\t1 000"])
def test_a_long_header_or_cell_costs_no_backtracking(tmp_path, piece):
    """A pattern that is quadratic or worse in these would not return."""
    long = piece * (100_000 // len(piece))
    for text in f'keV,"N {long}x"\n20,1\n30,2\n', f'a,b\n20,1\n30,"{long}x"\n':
        read_every_way(tmp_path / "t.csv", text.encode())


def test_ragged_rows_are_not_padded_into_a_huge_table(tmp_path):
    rows = ["1," * 20_000] * 3 + ["1," * k for k in range(1, 200)] * 2
    (tmp_path / "t.csv").write_text("\n".join(rows))
    with pytest.raises(ValueError, match="no table"):
        read_table(tmp_path / "t.csv")


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 1000),
    st.sampled_from([",", ", ", ";", "; ", "\t", " ", " | "]),
    st.sampled_from(["%r", "%.6e", "%.5f"]),
    st.sampled_from(["", "A title, of mine\n", "# a comment\n\n"]),
    st.booleans(),
)
def test_what_was_written_is_read_back(tmp_path_factory, seed, separator, form, title, header):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=rng.integers(2, 6, 2)) * 10.0 ** rng.integers(-2, 6)
    rows = [[form % value for value in row] for row in values.tolist()]
    names = [list("abcde"[: values.shape[1]])] * header
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text(title + "\n".join(map(separator.join, names + rows)))
    np.testing.assert_array_equal(read_array(path), np.array(rows, float))
