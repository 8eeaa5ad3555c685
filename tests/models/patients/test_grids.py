import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idealobs.models.patients.grids import centres, covering, ellipse_coverage, resampled

QUICK = settings(max_examples=25, deadline=None, derandomize=True)


@QUICK
@given(st.floats(0.1, 20), st.floats(0.1, 20), st.floats(-4, 4), st.floats(-4, 4))
def test_coverage_is_the_share_of_points_inside(width, height, x, y):
    coverage = ellipse_coverage((16, 20), 2.0, (width, height), (x, y))
    assert coverage.sum() * 4 == pytest.approx(np.pi * width * height / 4, rel=1e-5)
    rows, columns = centres(16 * 40, 0.05)[:, None], centres(20 * 40, 0.05)
    inside = np.hypot((columns - x) / width, (rows - y) / height) < 0.5
    np.testing.assert_allclose(coverage, inside.reshape(16, 40, 20, 40).mean((1, 3)), atol=0.02)


@pytest.mark.parametrize("to_mm", [0.5, 1.3, 2, 5])
def test_resampling_keeps_the_mass_and_its_centre(to_mm):
    y, x = centres(60, 1.5)[:, None], centres(41, 2.5)
    image = np.exp(-((x - 9) ** 2 + (y + 6) ** 2) / 128)
    new = resampled(image, (1.5, 2.5), covering(np.array([90, 102.5]), to_mm), to_mm)
    y, x = np.broadcast_arrays(centres(len(new), to_mm)[:, None], centres(new.shape[1], to_mm))
    assert new.sum() * to_mm**2 == pytest.approx(128 * np.pi, rel=2e-3)
    np.testing.assert_allclose([np.average(v, weights=new) for v in (x, y)], [9, -6], atol=0.02)
