import numpy as np
import pytest
from detector_checks import tg195

from idealobs.models.xray.attenuation import air_kerma_ugy_mm2, linear_attenuation
from idealobs.models.xray.ctdi import ctdi_vol_mgy_per_mas
from idealobs.models.xray.transport import Body, transport
from idealobs.models.xray.tube import Spectrum

LINE = Spectrum(energy_kev=[56.4], photons=[1])


@pytest.mark.parametrize("collimation_mm", [80, 10])
@pytest.mark.parametrize("beam", ["56.4kev", pytest.param("120kvp", marks=pytest.mark.slow)])
def test_the_rods_of_tg195(samples, beam, collimation_mm):
    np.testing.assert_allclose(*tg195(samples / "dose", beam, collimation_mm), rtol=0.05)


@pytest.mark.parametrize("phantom_cm", [16, 32])
def test_ctdi_is_that_of_five_real_rods_and_a_source_that_turns(phantom_cm):
    """With no table, ring or symmetry, and a lopsided bowtie."""

    def bowtie(angles, energy_kev):
        return np.exp(-8 * abs(angles - 0.03))[:, None] * np.ones(len(energy_kev))

    rng, count, radius, source = np.random.default_rng(0), 600_000, 5 * phantom_cm, 540
    half_fan = np.arcsin(radius / source)
    view, fan, rise = rng.uniform(-1, 1, (3, count)) * np.c_[[np.pi, half_fan, 10 / source]]
    start = np.c_[source * np.cos(view), source * np.sin(view), np.full(count, 75)]
    direction = np.c_[-np.cos(view + fan), -np.sin(view + fan), rise]
    reach = source * np.cos(fan) - np.sqrt(radius**2 - (source * np.sin(fan)) ** 2) + 1e-6
    entry = start + reach[:, None] * direction
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    body = Body(("pmma",), (150,), radius)
    hits = transport(body, 56.4, entry, direction, rng.exponential(size=count))
    grid = np.arange(1, 57.0, 0.2)
    kerma = np.interp(
        hits.before_kev, grid, air_kerma_ugy_mm2(grid) / linear_attenuation("pmma", grid)
    )
    kerma *= bowtie(fan, [56.4])[hits.photon, 0] * (abs(hits.place_mm[:, 2] - 75) < 50)
    place = hits.place_mm[:, 0] + 1j * hits.place_mm[:, 1]
    rods = [kerma[abs(place - (radius - 10) * at) < 5].sum() for at in (0, 1, 1j, -1, -1j)]
    emitted = 1000**2 * 2 * half_fan * 20 / source
    ctdi_100 = np.array(rods) / (np.pi * 25) / 20 * emitted / count / 1000
    found = ctdi_vol_mgy_per_mas(
        LINE, bowtie, source_to_isocentre_mm=source, collimation_mm=20, phantom_cm=phantom_cm
    )
    assert found == pytest.approx(ctdi_100[0] / 3 + 2 * ctdi_100[1:].mean() / 3, rel=0.025)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"phantom_cm": 20}, "16 and 32"),
        ({"source_to_isocentre_mm": 150}, "outside"),
        ({"collimation_mm": 0}, "collimation"),
    ],
)
def test_an_impossible_geometry_is_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        ctdi_vol_mgy_per_mas(LINE, **keys)
