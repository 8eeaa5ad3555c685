import numpy as np
import pytest

from idealobs.models.systems.projection import line_integrals


@pytest.mark.parametrize("heading", [(1.0, 0.0), (0.0, 1.0)])
@pytest.mark.parametrize("count", [1, 2])
def test_a_ray_that_grazes_the_far_edge_stays_within_the_maps(heading, count):
    buffer = np.full((3, 8, 8, count), np.nan)
    buffer[1], sums = 1, np.zeros((1, count))
    line_integrals(buffer[1], sums, np.full((1, 2), np.nextafter(8, 0)), np.array([heading]), False)
    np.testing.assert_allclose(sums, 0, atol=1e-12)
