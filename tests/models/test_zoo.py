"""Contracts that every entry of the zoo must meet."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from idealobs.inference.density import component_log_density
from idealobs.inference.graph import log_density, log_likelihood
from idealobs.models import CtImage, Task, simulate
from idealobs.models.space import QUANTITIES
from idealobs.models.zoo import ZOO, entry_class, entry_name

VARIABLES = ("water", "iodine")
ROW, COLUMN = np.indices((100, 100)) - 49.5
BODY = np.where(np.hypot(ROW, COLUMN) < 40, np.where(np.hypot(ROW - 9, COLUMN) < 9, 600, 30), -1000)
SCAN = [CtImage(hu=BODY, pixel_mm=(2, 2))]
FIT = {"rays": 2000, "mixture_components": 3}


def unit_normal(x):
    return stats.norm.logpdf(x).sum(-1)


EXAMPLES = {
    "object": {
        "normal": {
            "variables": VARIABLES,
            "mean": [4, 0],
            "covariance": [[25, 0.02], [0.02, 1e-4]],
        },
        "gaussian-mixture": {
            "variables": VARIABLES,
            "weights": [0.7, 0.3],
            "means": [[3, 0], [60, 0.05]],
            "covariances": [[[16, 0.02], [0.02, 1e-4]], [[400, -0.1], [-0.1, 4e-4]]],
        },
        "torso": {"patients": 2, "rays": 2000, "mixture_components": 3},
        "ct-slice": {
            "image": CtImage(hu=BODY, pixel_mm=(2, 2)),
            "rays": 2000,
            "mixture_components": 3,
        },
        "ct-series": {"images": SCAN * 3, **FIT},
        "ct-pairs": {
            "low": [CtImage(hu=np.where(BODY > 0, 1.3 * BODY, BODY), pixel_mm=(2, 2))],
            "high": SCAN,
            "energies_kev": (60, 100),
            **FIT,
        },
        "material-maps": {
            "maps": {"water": 1.0 * (BODY > 0), "iodine": 1e-5 * BODY.clip(0)},
            "pixel_mm": 2,
            **FIT,
        },
        "samples": {
            "variables": VARIABLES,
            "values": np.random.default_rng(0).normal([20, 0], [9, 0.01], (200, 2)),
        },
        "pymc": {"variables": VARIABLES, "function": lambda: pm.Gamma("x", 2, 1, shape=2)},
        "black-box": {
            "log_density": unit_normal,
            "sampler": lambda rng, n: rng.normal(size=(n, 2)),
        },
        "lumpy": {"size": 8, "mean_lumps": 2, "lump_width": 2, "lump_magnitude": 1},
    },
    "signal": {
        "gaussian": {"width": 1, "magnitude": 0.5, "center": [4, 4]},
        "known": {"amounts": {"iodine": 0.02, "water": 3}},
        "normal": {"variable": "water", "mean": 5, "sd": 4},
        "disk": {"material": "iodine", "diameter_mm": 20, "concentration_mg_ml": 2},
    },
    "channels": {
        **{name: {} for name in ("svd", "pls", "laguerre-gauss", "gabor", "dog")},
        "matrix": {"matrix": np.eye(64)[:3]},
    },
    "system": {
        "gaussian-blur": {"width": 1, "magnitude": 9, "noise": {"model": "poisson"}, "size": 8},
        "pymc": {"function": lambda x: pm.StudentT("y", 4, mu=x[0], shape=3)},
        "black-box": {
            "log_density": lambda y, x: unit_normal(y - x[:, :1]),
            "sampler": lambda rng, x: rng.normal(x[:, :1], size=(len(x), 3)),
        },
        "linear": {"matrix": [[1, 30], [1, -5], [0, 1]], "noise_sd": 0.4},
        "spectral": {
            "exposures": [
                {"kvp": 80, "filters_mm": {"Al": 2.5}, "photons": 300},
                {"kvp": 120, "filters_mm": {"Al": 2.5}, "photons": 1e5, "thresholds_kev": [20, 60]},
            ]
        },
    },
}


def example(kind, name):
    return entry_class(kind, name)(**EXAMPLES[kind][name])


def on_quantities(kind):
    """The entries whose objects are vectors. `test_lumpy.py` has the images' contracts, and
    `test_general.py` those of users' code."""
    spaces = {
        name: getattr(example(kind, name), "space", example(kind, name)) for name in ZOO[kind]
    }
    return [
        name
        for name, space in spaces.items()
        if space.kind == QUANTITIES and not example(kind, name).code_digest
    ]


BACKGROUND, SIGNAL = example("object", "gaussian-mixture"), example("signal", "disk")


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in ZOO for name in ZOO[kind]])
def test_resolved_parameters_rebuild_the_entry(kind, name):
    entry = example(kind, name)
    assert entry_name(entry) == name
    resolved = entry.resolved()
    code = {key: value for key, value in EXAMPLES[kind][name].items() if callable(value)}
    assert type(resolved)(**resolved.model_dump(mode="json") | code) == resolved


@pytest.mark.parametrize("name", on_quantities("object"))
def test_declared_components_are_the_graphs_density(name):
    population = example("object", name)
    x = simulate(Task(population, population), example("system", "linear"), 20).x
    x[0, 0] = -1
    from_graph = [log_density(population)(point) for point in x]
    assert from_graph[0] == -np.inf
    np.testing.assert_allclose(component_log_density(population.components(), x)[0], from_graph)


@pytest.mark.parametrize("name", on_quantities("signal"))
def test_draws_with_a_signal_follow_the_declared_density(name):
    task = Task.detection(BACKGROUND, example("signal", name))
    x = simulate(task, example("system", "linear"), 20_000, seed=1).x[20_000:]
    water, iodine = np.linspace(-19.9, 179.9, 1000), np.linspace(-0.1, 0.2, 301)
    grid = np.stack(np.meshgrid(water, iodine, indexing="ij"), -1)
    density = np.exp(component_log_density(task.h1.components(), grid.reshape(-1, 2))[0])
    mass = density.reshape(grid.shape[:2]) * 0.2 * 0.001
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    for axis, centres in enumerate([water, iodine]):
        edges, cdf = centres + (centres[1] - centres[0]) / 2, mass.sum(1 - axis).cumsum()
        assert stats.kstest(x[:, axis], lambda v, e=edges, c=cdf: np.interp(v, e, c)).pvalue > 0.001


@pytest.mark.parametrize("name", on_quantities("system"))
def test_simulated_noise_is_pymcs_own(name):
    system, x = example("system", name), np.array([120, 0.05])
    point = entry_class("object", "normal")(
        variables=VARIABLES, mean=x, covariance=1e-16 * np.eye(2)
    )
    ours = simulate(Task(point, point), system, 4000).y
    with pm.Model(coords={"case": range(8000)}):
        y = system.add(pm.Data("x", np.tile(x, (8000, 1))), dims=("case",))
    theirs = pm.draw(y, random_seed=0, mode="FAST_COMPILE")
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 0.001
    assert abs(np.corrcoef(ours.T) - np.eye(ours.shape[1])).max() < 0.05


@pytest.mark.parametrize("name", on_quantities("system"))
def test_entries_compose_in_a_users_model_with_named_dimensions(name):
    system = example("system", name)
    with pm.Model(coords={"ray": ["a", "b", "c"]}) as model:
        x = BACKGROUND.add("tissue", dims=("ray",)) + SIGNAL.add(VARIABLES, "lesion", dims=("ray",))
        system.add(x, observed=np.full((3, 3), 7), name="seen", dims=("ray",))
    assert tuple(model.named_vars_to_dims["tissue"]) == ("ray", "quantity")
    assert tuple(model.named_vars_to_dims["seen"]) == ("ray", "seen_measurement")
    assert model.coords["quantity"] == VARIABLES
    assert np.isfinite(model.compile_logp(mode="FAST_COMPILE")(model.initial_point()))


def test_new_parameter_values_share_compiled_code(dual_energy):
    first, *others = (log_likelihood(system) for system in dual_energy.systems.values())
    x, y = np.array([200.0, 0.0]), np.array([2e4, 5e4])
    for other in others:
        assert other.func is first.func
        assert other(x, y) != first(x, y)


def test_a_spectral_system_matches_materials_to_the_object_by_name():
    system, point = example("system", "spectral"), np.array([120, 0.05])
    means = []
    for order in slice(None), slice(None, None, -1):
        with pm.Model(coords={"quantity": VARIABLES[order]}):
            node = system.add(pm.Data("x", point[order])).owner
        means.append(node.op.dist_params(node)[0].eval(mode="FAST_COMPILE"))
    np.testing.assert_allclose(*means)
