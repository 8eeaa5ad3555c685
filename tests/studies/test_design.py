"""Sweeps, the search, and matching doses."""

from itertools import product
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, stats

from idealobs.models import (
    Amount,
    GaussianBlur,
    GaussianSignal,
    Linear,
    Lumpy,
    PoissonNoise,
    Task,
    simulate,
)
from idealobs.observers import compare, expected_auc, ideal_observer, roc
from idealobs.studies import (
    Search,
    Study,
    StudyFile,
    Sweep,
    matching_dose,
    read_results,
    read_study,
    run_into,
    run_study,
    summarise,
)

INTEGRATING = """
cases = 20
object = { model = "gaussian-mixture", file = "builtin:torso.json" }
signal = { model = "disk", material = "gadolinium", diameter_mm = 20, concentration_mg_ml = 1 }
[systems.a]
model = "spectral"
detector.model = "energy-integrating"
exposures = [{ kvp = 120, filters_mm = { Al = 6 }, photons = PHOTONS }]
"""


def edited(cli, name, *changes):
    text = cli("new", name).stdout
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    Path("study.toml").write_text(text, "utf-8")
    return "study.toml"


def toy_auc(angle_deg):
    """Two normals of unequal variance: the ideal observer ranks by distance from a point."""
    h = np.array([np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))])
    v0 = h @ [[1, 0.05], [0.05, 0.25]] @ h + 0.09
    shift, v1 = 0.66 * h[1], v0 + (0.25 * h[1]) ** 2
    vertex, y = -shift * v0 / (v1 - v0), np.linspace(-8, 8, 4001)
    below = stats.norm(0, v0**0.5).cdf
    wins = below(vertex + abs(y - vertex)) - below(vertex - abs(y - vertex))
    return np.trapezoid(wins * stats.norm.pdf(y, shift, v1**0.5), y)


def test_expected_auc_is_the_auc_with_far_less_noise():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1], 500)
    log_lrs = rng.normal(truth - 0.5, 1, (300, 1000))
    implied, counted = np.transpose([(expected_auc(r), roc(r, truth).auc) for r in log_lrs])
    assert implied.mean() == pytest.approx(stats.norm.cdf(0.5**0.5), abs=1e-3)
    assert implied.std() < counted.std() / 3


def test_the_expected_lroc_area_matches_quadrature():
    """A signal of 1.5 in one of four places, in unit noise."""
    rng, t = np.random.default_rng(0), np.linspace(-8, 10, 4001)
    y = rng.normal(size=(200_000, 4))
    y[100_000:, 0] += 1.5
    each = np.exp(1.5 * y - 1.5**2 / 2) / 4
    exact = np.trapezoid(stats.norm.pdf(t - 1.5) * stats.norm.cdf(t) ** 7, t)
    assert expected_auc(np.log(each.sum(1)), np.log(each.max(1))) == pytest.approx(exact, abs=2e-3)


@pytest.mark.slow
def test_a_search_with_a_goal_maximises_its_area(toy, tmp_path):
    goal = Amount(variable="x2", utility="window", margin=0.1)
    task = Task.detection(toy.task.h0, toy.task.signal, goal)

    def build(angle):
        systems = {"a": Linear(angle_deg=angle, noise_sd=0.3)}
        return toy.changed(task=task, systems=systems, cases=2000)

    findings = run_into(Search(build, {"angle": (30, 10, 170)}), tmp_path).findings
    best = findings.summary.set_index("system").loc["best"]
    highest = findings.group("search")["trial_auc"].max().item()
    assert highest == pytest.approx(best["eroc_area"], abs=3 * best["eroc_area_se"])
    assert highest < best["auc"] - 0.2
    assert f"EROC area is {best['eroc_area']:.4f}" in findings.verdict


def test_an_integrator_that_would_read_single_photons_is_refused(cli):
    def run(photons):
        Path("study.toml").write_text(INTEGRATING.replace("PHOTONS", photons))
        return cli("run", "study.toml", "--out", photons)

    assert "give it electronic_noise_kev" in run("300").stderr and run("30000").exit_code == 0


def test_the_search_finds_the_toys_closed_form_angle(toy):
    def build(angle):
        return toy.changed(systems={"a": Linear(angle_deg=angle, noise_sd=0.3)})

    best = optimize.minimize_scalar(lambda angle: -toy_auc(angle), bounds=(10, 170)).x
    found = Search(build, {"angle": (30, 10, 170)}).run()["search"]
    assert found["best"].item() == pytest.approx(best, abs=1) and not found["on_bound"].item()
    short = Search(build, {"angle": (30, 10, 60)}).run()["search"]
    assert (short["best"].item(), short["on_bound"].item()) == (60, True)


@pytest.mark.slow
def test_optimize_writes_a_study_that_runs_at_equal_dose(cli):
    fixed = ['{ start = 80, from = 70, to = 100, name = "low_kvp" }', "80"]
    fixed += ['{ start = 120, from = 100, to = 150, name = "high_kvp" }', "120"]
    study = edited(cli, "spectrum-design", *fixed)
    result = cli("optimize", study, "--cases", 1500, "--out", "a")
    assert "tube's limit" in result.stderr and "does not show" not in result.stdout
    dose = read_results("a")["dose"].to_dataset().to_dataframe()
    np.testing.assert_allclose(dose.groupby("protocol")["energy_imparted_nj"].sum(), [30, 30])
    assert dose["mas"].max() <= 2
    assert "energy imparted of 30 nJ" in (report := Path("a/report.html").read_text("utf-8"))
    assert "Swank noise" in report and "Cramér-Rao" in report

    Path("a/best.toml").rename("moved.toml")
    assert list(read_study("moved.toml").systems) == ["start", "best"]
    again = summarise(run_study(read_study("moved.toml")))
    np.testing.assert_allclose(again["auc"], pd.read_csv("a/summary.csv")["auc"], atol=1e-6)
    assert "already there" in cli("optimize", study, "--cases", 1500, "--out", "a").stderr
    assert Path("a/best.toml").read_text() == Path("moved.toml").read_text()


@pytest.mark.long
def test_the_built_in_search_is_within_error_of_a_dense_grid():
    file = StudyFile("spectrum-design", cases=5000)
    results = file.search().run()
    start, best = (roc(results["log_lr"][k, 0].values, results["truth"].values) for k in (1, 2))
    assert compare(best, start).z > 3
    axes = {
        "low_kvp": [70, 80, 90, 100],
        "low_share": np.linspace(0.2, 0.7, 6),
        "high_kvp": [100, 120, 140, 150],
        "tin_mm": np.linspace(0, 1.5, 7),
    }
    grid = Sweep(file.study, axes).run()["log_lr"].values[1].reshape(-1, 10_000)
    top = max(expected_auc(point) for point in grid if not np.isnan(point[0]))
    assert expected_auc(results["log_lr"].values[2, 0]) > top - 1e-4


@pytest.mark.long
def test_a_collimator_has_an_interior_optimum():
    background = Lumpy(size=16, mean_lumps=1.5, lump_width=3, lump_magnitude=1, offset=0.3)
    task = Task.detection(background, GaussianSignal(width=1, magnitude=0.3, center=[8, 8]))

    def build(width):
        blur = GaussianBlur(width=width, magnitude_per_width2=4, noise=PoissonNoise())
        return Study(task=task, systems={"a": blur}, cases=150)

    results = Search(build, {"width": (0.4, 0.3, 8)}).run()
    assert 0.6 < results["search"]["best"].item() < 6
    start, best = summarise(results)["auc"]
    assert best > start


def test_a_swept_file_gives_each_points_own_run(cli):
    study = edited(
        cli,
        "toy",
        *("mean = 0.66", "mean = { values = [0.3, 1] }"),
        *("angle_deg = 30", "angle_deg = { from = 20, to = 80, points = 3 }"),
        *("noise_sd = 0.3", 'noise_sd = { values = [0.3, -1], name = "noise" }'),
    )
    result = cli("run", study, "--cases", 300, "--out", "a")
    assert "6 point(s) could not be run" in result.stderr and "highest at mean = 1" in result.stdout
    auc, summary = read_results("a")["auc"], pd.read_csv("a/summary.csv")
    assert auc.dims == ("result", "mean", "angle_deg", "noise") and len(summary) == 4 * 6
    assert auc.sel(noise=-1).isnull().all()
    for mean, angle in product([0.3, 1], [20, 80]):
        point = {"mean": mean, "angle_deg": angle, "noise": 0.3}
        alone = summarise(run_study(StudyFile(study, cases=300).study(**point)))
        np.testing.assert_array_equal(auc.sel(point), alone["auc"])
    assert "is swept" in cli("optimize", study).stderr


@pytest.mark.slow
def test_a_dose_can_be_swept(cli):
    study = edited(
        cli, "spectrum-design", "imparted_nj = 30", "imparted_nj = { values = [0.5, 3, 30] }"
    )
    assert (
        "highest at energy_imparted_nj = 30"
        in cli("run", study, "--cases", 500, "--out", "a").stdout
    )
    assert read_results("a")["dose"].to_dataset(inherit=False)[
        "energy_imparted_nj"
    ].sum() == pytest.approx(0.5)


def test_more_points_compile_nothing_more():
    file, compiled = StudyFile("spectrum-design", cases=300), []

    def count(event, duration, **details):
        compiled.append(event.endswith("backend_compile_duration"))

    # With enough cases that a hard one needs the second pass, which compiles when first used.
    Sweep(StudyFile("spectrum-design", cases=1024).study, {"tin_mm": [0, 0.1]}).run()
    jax.monitoring.register_event_duration_secs_listener(count)
    try:
        jax.jit(lambda x: x + 1)(np.zeros(3))
        assert sum(compiled) == 1
        Sweep(
            file.study, {"tin_mm": [0.02, 0.05], "high_kvp": [119.5, 140], "low_share": [0.4, 0.5]}
        ).run()
    finally:
        jax.monitoring.unregister_event_duration_listener(count)
    assert sum(compiled) == 1


def test_the_matching_dose_gives_the_same_auc_on_other_cases(dual_energy):
    plain, tin = (dual_energy.systems[name] for name in ("80+120", "80+140Sn"))
    single = plain.changed(exposures=plain.exposures[:1])
    systems = {"plain": plain, "tin": tin, "double": plain.at_dose(2), "single": single}
    study = dual_energy.changed(systems=systems, cases=1500)
    assert matching_dose(study, "plain", "double").factor == pytest.approx(2, rel=0.005)
    factor, low, high = matching_dose(study, "tin", "plain")
    assert low < factor < high < 0.5
    curves = []
    for system in plain, tin.at_dose(factor):
        cases = simulate(study.task, system, 5000, seed=7)
        curves.append(roc(ideal_observer(study.task, system, cases.y), cases.truth))
    assert abs(compare(*curves).z) < 3
    assert matching_dose(study.changed(cases=100), "single", "tin").factor == np.inf


@pytest.mark.parametrize(
    ("command", "old", "new", "message"),
    [
        ("run", "max_mas = 2", "max_mas = 0.1", "above max_mas = 0.1"),
        ("run", "ray_area_mm2 = 0.5", "", "need ray_area_mm2"),
        ("run", "filters_mm = { Al = 2.5 }", "photons = 1e6", "only one of photons and dose_share"),
        ("run", "[dose] ", "[does] ", "did you mean 'dose'"),
        ("run", "start = 80,", "strat = 80,", "exposures.1.kvp: unknown key 'strat'"),
        ("run", '"energy-integrating"', '"integrating"', "did you mean 'energy-integrating'"),
        ("optimize", "start = 80,", "start = 60,", "low_kvp: the start must lie within"),
        ("optimize", "_ml = 1", "_ml = { start = 1, from = 1, to = 2 }", "only a system can be"),
    ],
)
def test_a_bad_design_is_refused_before_any_work(cli, command, old, new, message):
    result = cli(command, edited(cli, "spectrum-design", old, new), "--out", "a")
    assert result.exit_code == 1 and message in result.stderr and not Path("a").exists()


def test_the_best_of_an_operator_study_runs(cli):
    sparse.save_npz("h.npz", sparse.random_array((9, 16), density=0.5, rng=0))
    Path("s.toml").write_text("""
        cases = 50
        object = { model = "power-law", size = 4, sd = 1 }
        signal = { model = "gaussian", width = 1, magnitude = 1, center = [2, 2] }
        [systems.a]
        model = "operator"
        file = "h.npz"
        noise = { model = "gaussian", sd = { start = 1, from = 0.5, to = 2 } }
    """)
    cli("optimize", "s.toml", "--out", "a")
    assert read_study("a/best.toml").systems["best"].noise.sd == 0.5


def test_a_swept_utility_shows_every_point_and_a_constant_cannot_be_estimated(cli):
    estimate = '[estimate]\nmodel = "amount"\nvariable = "x2"\nutility = "window"\n'
    study = edited(cli, "toy", "[signal]", estimate + "margin = { values = [0.1, 0.5] }\n[signal]")
    result = cli("run", study, "--cases", 200, "--out", "a")
    assert result.stdout.count("90 deg ") == 2 and "90 deg, margin = 0.5, at" in result.stdout
    study = edited(cli, "toy", "[signal]", estimate.replace("x2", "x1") + "margin = 1\n[signal]")
    assert "nothing to estimate" in cli("run", study).stderr
