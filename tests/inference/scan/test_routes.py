import numpy as np
import pytest
from dense_scans import on_points, on_rings
from scans import ALUMINIUM, reduced, sites_and_scan, small_task

from idealobs.inference.scan.consistency import between_angles
from idealobs.inference.scan.fourier import locally_fourier
from idealobs.inference.scan.full import full_solve
from idealobs.inference.scan.lines import lines_at
from idealobs.models import CtScan, Exposure
from idealobs.observers.scan.detectability import ideal_detectability


def spectra(kind, photons):
    low, high = ({"kvp": kvp, "filters_mm": ALUMINIUM, "photons": photons} for kvp in (80, 120))
    return {
        "single": [Exposure(**high)],
        "dual": [Exposure(**low), Exposure(**high | {"filters_mm": {"Sn": 0.3}})],
        "bins": [Exposure(**high, thresholds_kev=[20, 45, 70])],
    }[kind]


def problem(body_mm, lesion_mm, at_mm, adds, sd, correlation, scale_mm, **cylinder):
    """A task, and the same as the dense solves take it."""
    sd_mg_ml, adds_mg_ml = (dict(zip(("water", "iodine"), v, strict=True)) for v in (sd, adds))
    texture = {"sd_mg_ml": sd_mg_ml, "correlation": correlation, "scale_mm": scale_mm}
    lesion = {"diameter_mm": lesion_mm, "at_mm": at_mm, "adds_mg_ml": adds_mg_ml}
    task = small_task(lesion, diameter_mm=body_mm, texture=texture, **cylinder)
    covariance = np.outer(sd, sd) * [[1, correlation], [correlation, 1]] / 1e6
    return task, (np.divide(adds, 1000), covariance, scale_mm)


def random_centred_case(rng):
    body_mm, lesion_mm = rng.uniform(120, 420), np.exp(rng.uniform(np.log(2), np.log(25)))
    sd = np.exp(rng.uniform(np.log([1, 0.02]), np.log([80, 1.5])))
    adds, scale_mm = rng.normal(0, [8, 0.4]), np.exp(rng.uniform(0, np.log(40)))
    task, dense = problem(
        body_mm, lesion_mm, [0, 0], adds, sd, rng.uniform(-0.8, 0.8), scale_mm, grid_mm=2
    )
    scanner = CtScan(
        exposures=spectra(rng.choice(["single", "dual", "bins"]), 10 ** rng.uniform(4, 6)),
        views=int(rng.choice([720, 1152])),
        channel_mm=rng.uniform(0.62, 0.9),
    )
    return task, scanner, on_rings(scanner, body_mm, lesion_mm, *dense)


@pytest.mark.parametrize("seed", range(8))
def test_the_quick_route_is_within_its_error_of_a_dense_solve_on_rings(seed):
    task, scanner, expected = random_centred_case(np.random.default_rng(seed))
    sites, scan = sites_and_scan(task, scanner)
    (d,), (error,), _ = locally_fourier(scan, sites)
    assert abs(d - expected) <= error < 0.1 * d


@pytest.mark.long
def test_200_random_cylinders():
    found = []
    for seed in range(1000, 1200):
        task, scanner, expected = random_centred_case(np.random.default_rng(seed))
        (d,), (error,), _ = locally_fourier(*sites_and_scan(task, scanner)[::-1])
        found.append((abs(d / expected - 1), error / d))
    gap, estimate = np.transpose(found)
    kept, covered = estimate <= 0.02, gap <= estimate
    print(f"kept {kept.sum()}, largest gap there {gap[kept].max():.2%}, covered {covered.sum()}")
    assert gap[kept].max() < 0.02 and kept.mean() > 0.8 and covered.mean() > 0.95


@pytest.mark.parametrize(
    ("kind", "acquisition", "views"), [("bins", "every-view", 17), ("dual", "kv-switching", 30)]
)
def test_a_scan_of_few_views_gets_the_full_solve_which_is_right(kind, acquisition, views):
    task, dense = problem(30, 5, [9, -5], (6, 0.5), (30, 0.4), 0.3, 6, grid_mm=0.25)
    settings = {"views": views, "channels": 26, "channel_mm": 1.3, "source_to_isocentre_mm": 80}
    scanner = reduced(exposures=spectra(kind, 2e5), acquisition=acquisition, **settings)
    sites, scan = sites_and_scan(task, scanner)
    found = ideal_detectability(scan, sites)
    assert found.method == ("conjugate gradients",)
    assert found.d[0] == pytest.approx(on_points(scanner, 30, 5, [9, -5], *dense), rel=0.01)
    known = full_solve(scan.with_texture(0), sites, 0.001).d[0]
    assert known == pytest.approx(
        on_points(scanner, 30, 5, [9, -5], dense[0], 0 * dense[1], 1), rel=0.003
    )


@pytest.mark.parametrize("diameter_mm", [0.1, 1.5, 40])
@pytest.mark.parametrize("at_mm", [[0, 0], [0.4, 0], [-21, 13]])
def test_the_quick_route_covers_the_exact_sum_for_any_size_of_lesion(diameter_mm, at_mm):
    task = small_task({"diameter_mm": diameter_mm, "at_mm": at_mm}, diameter_mm=100, grid_mm=1)
    sites, scan = sites_and_scan(task, reduced(views=180, aperture=0.9, focal_spot_mm=1))
    (d,), (error,), _ = locally_fourier(scan, sites)
    exact = full_solve(scan, sites, 0.01).d[0]
    assert abs(d - exact) <= error
    assert ideal_detectability(scan, sites).d[0] == pytest.approx(exact, rel=0.02)


def test_one_spectrum_gains_from_the_link_between_angles():
    """The lesion's water and iodine nearly cancel, by an amount that changes with the view."""
    task, _ = problem([150, 60], 8, [0, 0], (-4, 0.1), (20, 0.05), 0, 2, grid_mm=1)
    sites, scan = sites_and_scan(task, reduced(exposures=spectra("single", 1e6), channels=80))
    (d,), (error,), _ = locally_fourier(scan, sites)
    assert abs(d - full_solve(scan, sites, 0.005).d[0]) <= error
    assert between_angles(scan, lines_at(scan, sites), sites)[0] > 0.05 * d**2


def test_sites_solved_together_are_as_they_are_alone():
    lesion = {"at_mm": [[0, 0], [30, 10], [-20, -25]]}
    task = small_task(
        lesion, diameter_mm=[100, 80], texture={"sd_mg_ml": {"water": 20}, "scale_mm": 5}
    )
    sites, scan = sites_and_scan(task, reduced(views=40))
    for route in locally_fourier, lambda *given: full_solve(*given, 1e-4):
        alone = [route(scan, [site]).d[0] for site in sites]
        assert route(scan, sites).d == pytest.approx(alone, rel=1e-3)


def test_a_lesion_of_no_contrast_has_no_detectability():
    texture = {"sd_mg_ml": {"water": 20}, "scale_mm": 5}
    task = small_task({"adds_mg_ml": {"water": 0}}, diameter_mm=100, texture=texture)
    sites, scan = sites_and_scan(task, reduced(views=40))
    assert ideal_detectability(scan, sites).d[0] == full_solve(scan, sites, 0.01).d[0] == 0
