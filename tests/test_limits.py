"""Inputs that are each within a stated limit, but large together."""

import numpy as np
import pytest

from idealobs.models import EnergyIntegrating, Exposure, Spectral


def test_a_spectral_system_has_a_limit_on_all_its_measurements():
    binned = Exposure(kvp=120, photons=1e4, thresholds_kev=np.linspace(20, 116, 49))
    assert Spectral(exposures=[binned] * 10).shape == (490,)
    with pytest.raises(ValueError, match="12,544 measurements"):
        Spectral(exposures=[binned] * 256)
    layered = EnergyIntegrating(layers=[{"sensor_mm": {"Al": 1}}] * 3)
    with pytest.raises(ValueError, match="768 measurements"):
        Spectral(exposures=[Exposure(kvp=120, photons=1e4)] * 256, detector=layered)
