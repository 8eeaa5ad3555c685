"""Interpolated ratios, against cases that are solved one by one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from random_studies import hostile_study

from idealobs.inference.mixture.cells import CellSolver
from idealobs.inference.mixture.chebyshev import polynomials
from idealobs.inference.mixture.evidence import CaseByCase, ComponentLaplace
from idealobs.models import simulate
from idealobs.observers import observe
from idealobs.studies import read_study


def assert_honest(task, system, y):
    """Gives the share of the cases that were interpolated."""
    found = ComponentLaplace(task, system)(y)["evidence"].to_dataset()
    shared = np.flatnonzero(found["interpolated"])
    if len(shared):
        least_sure, rarest = (found[k].values[shared].argsort() for k in ("error", "log_density"))
        chosen = shared[np.r_[least_sure[-10:], rarest[:10], : min(10, len(shared))]]
        ours, exact = found.isel(case=chosen), CaseByCase(task, system)(y[chosen], 1e-3)["evidence"]
        gap = abs(ours["log_ratio"].values - exact["log_ratio"].values)
        assert (gap <= ours["error"].values + exact["error"].values).all()
        assert ours["error"].max() <= 0.01
        np.testing.assert_allclose(ours["log_density"], exact["log_density"], rtol=0, atol=0.02)
    return len(shared) / len(y)


@pytest.mark.parametrize("dose", [1e-3, 1, 100])
def test_nearly_every_case_is_interpolated_within_its_error(dual_energy, dose):
    task, system = dual_energy.task, dual_energy.systems["80+140Sn"].at_dose(dose)
    assert assert_honest(task, system, simulate(task, system, 1000, seed=5).y) > 0.95


def test_a_case_is_the_same_in_any_order_chunk_or_thread(dual_energy):
    task, system = dual_energy.task, dual_energy.systems["80+140Sn"].at_dose(0.01)
    y = simulate(task, system, 1000).y
    together = ComponentLaplace(task, system)(y)["evidence"]
    order, engine = np.random.default_rng(0).permutation(len(y)), ComponentLaplace(task, system)
    with ThreadPoolExecutor(2) as threads:
        parts = [*threads.map(engine, np.split(y[order], [1, 2, 9, 106, 700]))]
    for name in "log_ratio", "error", "log_density", "interpolated":
        apart = np.concatenate([part["evidence"][name] for part in parts])
        np.testing.assert_array_equal(apart, together[name][order])


def test_one_case_solves_only_the_cells_that_hold_it(dual_energy):
    task, system = dual_energy.task, dual_energy.systems["80+140Sn"]
    engine, y = ComponentLaplace(task, system), simulate(task, system, 1).y[:1]
    assert engine(y)["evidence"]["interpolated"].all()
    atlas = engine.atlas(engine.tolerance)
    assert all(cell.holds(atlas.layout.locate(y)[1]) for cell, _ in atlas.patches)
    assert len({cell.slab for cell, _ in atlas.patches}) == 1


def test_the_table_is_kept_between_calls(dual_energy, monkeypatch):
    task, system = dual_energy.task, dual_energy.systems["80+140Sn"]
    y = simulate(task, system, 5).y
    first = observe("ideal", task, system, y)
    monkeypatch.delattr(CellSolver, "__call__")
    np.testing.assert_array_equal(observe("ideal", task, system, y)["log_lr"], first["log_lr"])


def test_an_integrating_detector_gets_no_table():
    study = read_study("spectrum-design")
    assert not ComponentLaplace(study.task, *study.imaging.values()).charted


def test_the_observer_can_solve_case_by_case(dual_energy):
    task, system = dual_energy.task, dual_energy.systems["80+140Sn"]
    y = simulate(task, system, 20).y
    alone = CaseByCase(task, system)(y)["evidence"]
    assert not alone["interpolated"].any()
    found = observe("ideal", task, system, y, one_ray="case-by-case")
    np.testing.assert_array_equal(found["log_lr"], alone["log_ratio"])


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("steepness", [1, 2, 3])
def test_a_polynomial_is_within_its_error_between_the_nodes(size, steepness):
    own, rng = polynomials(size), np.random.default_rng(size)
    direction, places = steepness * rng.uniform(0.5, 1, size), rng.uniform(-1, 1, (size, 500))
    values, expected = (np.logaddexp(0.3, direction @ at) for at in (own.nodes, places))
    assert abs(own.series(values) @ own.basis(places) - expected).max() < own.error(values) < 0.3


@pytest.mark.long
@pytest.mark.parametrize("seed", range(60))
def test_hostile_studies_are_interpolated_honestly_or_not_at_all(seed):
    task, system, cases = hostile_study(seed)
    assert_honest(task, system, cases.y)
