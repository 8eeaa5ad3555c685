import numpy as np
import pytest

from idealobs.studies import read_response, read_spectrum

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
