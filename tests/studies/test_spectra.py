import re
from pathlib import Path

import numpy as np
import pytest
import xraydb

from idealobs.studies import read_response, read_spectrum
from idealobs.studies.files.spectra import understand_spectrum

SAMPLES = {
    "xcist_kVp80_tar7_bin1.dat": 48.57,
    "xcist_kVp140_tar7_bin1.dat": 64.91,
    "tungsten_tar7.0_120_filt.dat": 59.45,
    "W28kVp_Rh50um_Be1mm.spc": 19.25,
    "spekpy_100kvp.spk": 50.34,
}
LAYOUTS = {
    "xcist": "\n3\n20,1\n30,2\n50,1\n7",
    "xcist, from a spreadsheet": "3;\n20;1\n30;2\n50;1\n",
    "mc-gpu": "# Energy [eV]  photons/keV\n15e3 1\n25e3 2\n35e3 1\n65e3 -1\n",
    "spekpy": "# spekpy version: 2\n20;0.1;0\n30;0.13333333333;0.1\n50;0.05;0\n",
    "per keV": "Energy (keV),Photons/keV\n20,0.1\n30,0.13333333333\n50,0.05\n",
    "per keV, in brackets": "E[keV],N[keV cm^2 mAs]^-1\n20,0.1\n30,0.13333333333\n50,0.05\n",
    "energy fluence": "Energy,Energy fluence (keV/cm2)\n20,20\n30,60\n50,50\n",
    "per MeV": "E (MeV),N (1/MeV)\n0.02,100\n0.03,133.33333333\n0.05,50\n",
    "names with spaces": "Energy (MeV) Photons per keV\n0.02 0.1\n0.03 0.13333333333\n0.05 0.05\n",
    "a unit after a slash": "Energy/keV Photons\n20 1\n30 2\n50 1\n",
    "swapped, with a slash": "Photons,Energy/keV\n1,20\n2,30\n1,50\n",
    "energy fluence first": "Energy fluence,Energy\n20,20\n60,30\n50,50\n",
    "energy fluence from 0": "Energy,Energy fluence\n0,0\n20,20\n30,60\n50,50\n",
    "pandas's row numbers": ",keV,N\n0,20,1\n1,30,2\n2,50,1\n",
    "two columns of edges": "from,to,N\n15,25,1\n25,35,2\n35,65,1\n",
    "outline": "E,N/keV\n65,.033333333333\n35,.033333333333\n35,.2\n25,.2\n25,.1\n15,.1\n",
    "eV": "Energy (eV),N\n20000,1\n30000,2\n50000,1\n",
    "MeV, in a row of units": "E,N\nMeV,1\n".replace(",1", ",counts") + "0.02,1\n0.03,2\n0.05,1\n",
}


@pytest.mark.parametrize("name", SAMPLES)
def test_real_files_have_their_stated_mean_energy(cli, samples, name):
    result = cli("spectrum", samples / "spectra" / name, "--plot", "s.png")
    assert f"mean energy of {SAMPLES[name]} keV" in result.stdout


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_on_an_uneven_grid(tmp_path, layout):
    (tmp_path / "s.txt").write_text(LAYOUTS[layout], "utf-16", newline="\r\n")
    spectrum = read_spectrum(tmp_path / "s.txt")
    np.testing.assert_allclose([spectrum.energy_kev, spectrum.photons], [[20, 30, 50], [1, 2, 1]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.dat", "4\n20,1\n30,2\n50,1\n", "announces 4 rows"),
        ("s.spc", "15e3 1\n25e3 2\n35e3 1\n", "ends with a negative value"),
        ("s.spc", "15e3 1\n25e3 -2\n35e3 1\n", "but more follows"),
        ("s.spk", "# spekpy\n# Tube Voltage: 100\n20;1;0\n21;1;0\n", "stops short of its 100 kVp"),
        ("s.csv", "0,1\n10,2\n", "energies must be in keV"),
        ("s.csv", "10,1\n20,1\n20,2\n40,2\n", "differ in width"),
        ("s.csv", "20,1,5\n30,2,6\n", "expected 2 columns"),
    ],
)
def test_a_doubtful_spectrum_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read_spectrum(tmp_path / name)


@pytest.mark.parametrize("corner", ["", "keV", "0"])
def test_a_response_has_its_energies_along_its_edges(tmp_path, corner):
    text = f"My detector\n{corner};20;40;60\n40;0,25;0,5;0\n60;0,1;0,2;0,7\n80;0;0,5;0,5\n"
    (tmp_path / "r.csv").write_text(text)
    response = read_response(tmp_path / "r.csv")
    assert (list(response.incident_kev), list(response.recorded_kev)) == (
        [40, 60, 80],
        [20, 40, 60],
    )
    assert list(response.chance[0]) == [0.25, 0.5, 0]


@pytest.mark.parametrize(
    ("name", "mean"),
    [
        ("comma_space_spectrum.csv", "30.00"),
        ("zero_kev.csv", "30.00"),
        ("spekpy_edges.txt", "42.90"),
    ],
)
def test_forms_that_people_save(cli, name, mean):
    assert (
        f"mean energy of {mean} keV"
        in cli("spectrum", Path(__file__).parents[1] / "faults" / "files" / name).stdout
    )


@pytest.mark.parametrize(
    ("heading", "fluence", "unit"),
    [
        ("N", 4, ""),
        ("photons/mm²", 4, "photons per mm²"),
        ("photons/(cm^2 mAs keV)", 40, "photons per cm² per mAs"),
        ("photons keV^-1 sr^-1", 40, "photons per sr"),
        ("energy fluence (J/m2)", 1 / 20 + 2 / 30 + 1 / 40, ""),
    ],
)
def test_the_fluence_and_its_unit(tmp_path, heading, fluence, unit):
    (tmp_path / "s.csv").write_text(f"keV,{heading}\n20,1\n30,2\n40,1\n", "utf-8")
    assert understand_spectrum(tmp_path / "s.csv")[2:] == (pytest.approx(fluence), unit)


def test_real_files_have_the_fluence_in_their_headers(samples):
    spekpy = understand_spectrum(samples / "spectra" / "spekpy_100kvp.spk")
    assert spekpy[2:] == (pytest.approx(226657217.311), "photons per cm²")
    mc_gpu = understand_spectrum(samples / "spectra" / "W28kVp_Rh50um_Be1mm.spc")
    assert mc_gpu[2:] == (pytest.approx(4.586e6, rel=1e-3), "photons per mm²")


def printed_rows(text):
    rows = re.findall(r"^ +(?:all|\[.*keV) +(.*)", text, re.M)
    return np.array([row.split() for row in rows], float)


def test_what_is_recorded_behind_a_patient(cli):
    Path("s.csv").write_text("40,1000\n60,3000\n80,2000\n")
    kev, sent = np.array([40.0, 60, 80]), np.array([1000, 3000, 2000])
    passing = np.exp(
        -20 * xraydb.material_mu("water", 1e3 * kev)
        - 0.1 * xraydb.material_mu("Al", 1e3 * kev, 2.7)
    )
    caught = sent * (1 - np.exp(-0.1 * xraydb.material_mu("CdTe", 1e3 * kev, 5.85)))
    options = ["s.csv", "--behind", "water=200", "--behind", "Al=1", "--sensor", "CdTe=1"]
    text = cli("spectrum", *options, "--thresholds-kev", "20,50", "--plot", "s.svg").stdout
    bins, left = np.array([[1, 0, 0], [0, 1, 1]]), caught * passing
    expected = [bins @ caught, bins @ left, bins @ (left * kev) / (bins @ left)]
    np.testing.assert_allclose(printed_rows(text).T, expected, rtol=1e-3)
    signal = printed_rows(cli("spectrum", *options, "--integrating").stdout)[0, -1]
    assert signal == pytest.approx(left @ kev, rel=1e-3) and "The fluence is 6000" in text
    for words, message in [
        (["--behind", "water"], "like water=200"),
        (["--behind", "water=-1"], "like water=200"),
        (["--behind", "wasser=1"], "unknown material"),
        (["--behind", "lead=1e6"], "no photons pass"),
        (["--thresholds-kev", "50,20"], "must rise"),
        (["--thresholds-kev", "low"], "takes numbers"),
        (["--thresholds-kev", "20", "--integrating"], "has no thresholds"),
    ]:
        assert message in cli("spectrum", "s.csv", *words).stderr


def test_a_threshold_divides_a_bin_of_an_even_table(cli):
    Path("s.csv").write_text("".join(f"{kev},10\n" for kev in range(40, 61)))
    rows = printed_rows(cli("spectrum", "s.csv", "--thresholds-kev", "20,50").stdout)
    assert list(rows[:, 0]) == [105, 105]
