import numpy as np
import pytest

from idealobs.models import simulate
from idealobs.models.simulation import Simulator


def test_a_case_depends_only_on_its_seed_class_and_number(dual_energy):
    task, systems = dual_energy.task, list(dual_energy.systems.values())
    whole = simulate(task, systems[2], 3000, seed=5)
    x, *_, y = Simulator(task, systems, 5).draw(1, 1000, 2100)
    np.testing.assert_array_equal(x, whole.x[4000:5100])
    np.testing.assert_array_equal(y[2], whole.y[4000:5100])
    assert not np.isin(simulate(task, systems[2], 3000, seed=6).x, whole.x).any()


def test_classes_are_independent_and_systems_share_noise(dual_energy):
    simulator = Simulator(dual_energy.task, list(dual_energy.systems.values()), 0)
    (x0, *_, y), (x1, *_) = simulator.draw(0, 0, 5000), simulator.draw(1, 0, 5000)
    assert abs(np.corrcoef(x0[:, 0], x1[:, 0])[0, 1]) < 0.05
    np.testing.assert_array_equal(y[0][:, 0], y[2][:, 0])  # the 80 kVp exposure that both have


@pytest.mark.parametrize("n", [0, 10**12])
def test_an_absurd_number_of_cases_is_refused(toy, n):
    with pytest.raises(ValueError, match="number of cases"):
        simulate(toy.task, toy.systems["60 deg"], n)
