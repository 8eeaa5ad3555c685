"""A subclass that changes its graph loses the fast paths that it inherits; any other keeps them."""

import numpy as np
import pymc as pm
import pytest
from zoo_examples import EXAMPLES, example

from idealobs import models as m
from idealobs.inference import LumpyChains, closed_form
from idealobs.models.custom.declarations import object_holds, signal_holds, system_holds
from idealobs.observers import ideal_observer, intrinsic_observer
from idealobs.observers.catalogue import choose_method

UNIT = {"variables": ["a", "b"], "mean": [0, 0], "covariance": np.eye(2)}
SHIFT, DETECTOR = m.KnownSignal(amounts={"a": 1}), {"angle_deg": 0, "noise_sd": 1}
TASK = m.Task.detection(m.MultivariateNormal(**UNIT), SHIFT)
SPOT = {"width": 1, "magnitude": 1, "center": [4, 4]}
CAMERA = {"width": 1, "magnitude": 9, "noise": m.GaussianNoise(sd=1)}


class Amplified(m.Linear):
    def add(self, x, observed=None, name="y", dims=()):
        return super().add(3 * x + 2, observed, name, dims)


class Doubled(m.MultivariateNormal):
    def add(self, name="x", dims=()):
        return pm.Deterministic(name, 2 * super().add(f"{name}_half", dims))


class Uncertain(m.KnownSignal):
    def add(self, variables, name="signal", dims=()):
        size = pm.Normal(f"{name}_size", 1, 1, dims=dims or None)
        return pm.Deterministic(name, size[..., None] * super().add(variables, f"{name}_1", dims))


@pytest.mark.parametrize(
    ("task", "system", "right"),
    [
        (TASK, Amplified(**DETECTOR), 1.35),
        (m.Task.detection(Doubled(**UNIT), SHIFT), m.Linear(**DETECTOR), (64 - 49) / 10),
        pytest.param(
            m.Task.detection(TASK.h0, Uncertain(amounts={"a": 1})),
            m.Linear(**DETECTOR),
            64 / 4 - 49 / 6 + np.log(2 / 3) / 2,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_ideal_observer_follows_the_graph(task, system, right):
    found = ideal_observer(task, system, [[8.0]])
    assert found["log_lr"].item() == pytest.approx(right, abs=0.04)
    with pytest.raises(ValueError, match="the closed form needs"):
        closed_form(task, system, [[8.0]])


def test_no_density_is_taken_from_a_false_declaration():
    with pytest.raises(ValueError, match="cannot do this task"):
        intrinsic_observer(m.Task.detection(Doubled(**UNIT), SHIFT), [[0, 0]])


def brighter(kind):
    class Brighter(kind):
        def add(self, *arguments, **options):
            if issubclass(kind, m.System):
                return super().add(1.001 * arguments[0], *arguments[1:], **options)
            if issubclass(kind, m.GaussianNoise):
                return super().add(arguments[0], 1.001 * arguments[1], **options)
            return 1.001 * super().add(*arguments, **options)

    return Brighter


def same(kind):
    return type("Same", (kind,), {"__module__": __name__})


LUMPS, FIELD = EXAMPLES["object"]["lumpy"], EXAMPLES["object"]["power-law"]


def lumpy(lumps=m.Lumpy, spot=m.GaussianSignal, blur=m.GaussianBlur, noise=m.GaussianNoise):
    return m.Task.detection(lumps(**LUMPS), spot(**SPOT)), blur(**CAMERA | {"noise": noise(sd=1)})


def scan(field=m.PowerLaw, projector=m.Projector):
    task = m.Task.detection(field(**FIELD), m.GaussianSignal(**SPOT))
    return task, projector(views=3, noise=m.GaussianNoise(sd=1))


@pytest.mark.parametrize(
    "make",
    [
        lambda change: lumpy(lumps=change(m.Lumpy)),
        lambda change: lumpy(spot=change(m.GaussianSignal)),
        lambda change: lumpy(blur=change(m.GaussianBlur)),
        lambda change: lumpy(noise=change(m.GaussianNoise)),
        lambda change: scan(field=change(m.PowerLaw)),
        lambda change: scan(projector=change(m.Projector)),
    ],
)
def test_an_image_method_is_used_only_if_the_graph_is_as_declared(make):
    assert choose_method("ideal", *make(same)) == choose_method("ideal", *make(lambda kind: kind))
    with pytest.raises(ValueError, match="cannot do this task"):
        choose_method("ideal", *make(brighter))


def test_the_chains_refuse_too_and_the_linear_observers_train_on_the_graph():
    task, system = lumpy(blur=brighter(m.GaussianBlur))
    with pytest.raises(ValueError, match="needs a lumpy background"):
        LumpyChains(task, system)
    assert choose_method("hotelling", *lumpy()).name == "linear template"
    assert choose_method("hotelling", task, system).name == "linear template, trained"


def test_a_subclass_of_a_spectral_system(dual_energy):
    tubes = dual_energy.systems["80+140"].exposures
    methods = [
        choose_method("ideal", dual_energy.task, change(m.Spectral)(exposures=tubes)).name
        for change in (same, brighter)
    ]
    assert methods == ["per-component Laplace", "importance sampling and SMC"]


def test_the_zoos_own_declarations_hold():
    for name in "normal", "gaussian-mixture", "lumpy", "power-law", "fields":
        assert object_holds(example("object", name)), name
    ray, lumps, field = (example("object", name) for name in ("normal", "lumpy", "power-law"))
    for name in EXAMPLES["signal"]:
        signal = example("signal", name)
        others = dict.fromkeys(("known", "normal", "disk"), ray) | {
            "lesion": example("object", "cylinder")
        }
        task = m.Task.detection(others.get(name, lumps), signal)
        assert signal_holds(task, signal), name
    spot = example("signal", "gaussian")
    for name, task in [
        ("linear", m.Task(ray, ray)),
        ("gaussian-blur", m.Task.detection(lumps, spot)),
        *((k, m.Task.detection(field, spot)) for k in ("gaussian-blur", "projector", "operator")),
    ]:
        assert system_holds(task, task.bind(example("system", name))), name
