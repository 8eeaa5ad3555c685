"""Contracts that every entry of the zoo must meet."""

import cloudpickle
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.sparse import issparse
from zoo_examples import EXAMPLES, VARIABLES, example

from idealobs.inference._jax.compile import log_density, log_likelihood
from idealobs.inference.mixture.density import component_log_density
from idealobs.models import Task, simulate
from idealobs.models._core.jax_precision import jax_doubles
from idealobs.models.objects.mixture import NormalComponents
from idealobs.models.patients.fitted import FittedPopulation
from idealobs.models.space import QUANTITIES
from idealobs.models.zoo import ZOO, entry_class, entry_name


def on_quantities(kind):
    """The zoo's own entries whose objects are vectors, of normal components if they are objects."""
    entries = {name: example(kind, name) for name in ZOO[kind]}
    if kind == "object":
        return [
            name
            for name, entry in entries.items()
            if isinstance(entry, NormalComponents | FittedPopulation)
        ]
    return [
        name
        for name, entry in entries.items()
        if QUANTITIES in entry.kinds
        and not entry.code_digest
        and name not in ("pipeline", "processed")
    ]


BACKGROUND, SIGNAL = example("object", "gaussian-mixture"), example("signal", "disk")


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in ZOO for name in ZOO[kind]])
def test_resolved_parameters_rebuild_the_entry(kind, name):
    entry = example(kind, name)
    assert entry_name(entry) == name
    resolved = entry.resolved()
    code = {
        key: value
        for key, value in EXAMPLES[kind][name].items()
        if callable(value) or issparse(value) or name == key == "images"
    }
    assert type(resolved)(**resolved.model_dump(mode="json") | code) == resolved
    assert cloudpickle.loads(cloudpickle.dumps(resolved)) == resolved


@pytest.mark.parametrize("name", [name for name in ZOO["object"] if name != "flat"])
def test_every_population_is_a_pymc_model_that_simulates(name):
    population = example("object", name).resolved()
    with pm.Model() as model:
        x = population.add("tissue")
    assert (
        model.free_RVs
        and len(model.named_vars_to_dims["tissue"]) == x.ndim == population.space.ndim
    )
    drawn = population.examples(3)
    assert drawn.ndim == 1 + x.ndim and not np.array_equal(drawn[0], drawn[1])
    np.testing.assert_array_equal(drawn, population.examples(3))


@pytest.mark.parametrize("name", on_quantities("object"))
def test_declared_components_are_the_graphs_density(name):
    population = example("object", name)
    x = simulate(Task(population, population), example("system", "linear"), 20).x
    x[0, 0] = -1
    from_graph = [float(jax_doubles(log_density(population))(point)) for point in x]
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
