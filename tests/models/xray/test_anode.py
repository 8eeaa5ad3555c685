import numpy as np
import pytest
from spekpy import Spek
from spekpy.DataTables import MuEnAirData

from idealobs.models.xray.attenuation import NANOJOULES_PER_KEV, air_kerma_ugy_mm2
from idealobs.models.xray.tube import tube_spectrum


@pytest.mark.parametrize(
    ("kvp", "angle_deg"), [(10, 7), (30, 1), (71, 12), (125, 60), (140, 7), (237, 0.1), (500, 7)]
)
def test_every_bin_is_spekpys(kvp, angle_deg):
    energy_kev, per_cm2 = Spek(kvp=kvp, th=angle_deg, dk=1).get_spectrum(diff=False)
    ours, kept = tube_spectrum(kvp, angle_deg), energy_kev > 5
    np.testing.assert_allclose(ours.energy_kev, energy_kev[kept])
    np.testing.assert_allclose(ours.photons, per_cm2[kept] / 100, 1e-5 if kvp < 500 else 1e-3)


def test_air_absorbs_as_in_spekpy():
    energy_kev = np.geomspace(1.1, 790, 300)
    cm2_g = MuEnAirData("pene_muen_air.dat").get_muen_over_rho_air(energy_kev)
    expected = 100 * NANOJOULES_PER_KEV * energy_kev * cm2_g
    np.testing.assert_allclose(air_kerma_ugy_mm2(energy_kev), expected, 1e-9)
