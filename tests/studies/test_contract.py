"""Every entry of the zoo meets the contract, and the contract notices a part that does not."""

import numpy as np
import pymc as pm
import pytest
from pydantic import PositiveFloat
from zoo_examples import beside, example

from idealobs import models as m
from idealobs.models.zoo import ZOO
from idealobs.observers import Observer
from idealobs.studies import BrokenContract, check_contract

KINDS = "object", "signal", "system", "stage", "noise", "detector", "observer"
QUICK = {("signal", "disk"), ("stage", "fourier")}


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        pytest.param(kind, name, marks=() if (kind, name) in QUICK else pytest.mark.slow)
        for kind in KINDS
        for name in ZOO[kind]
    ],
)
def test_the_zoo_meets_the_contract(kind, name):
    check_contract(example(kind, name), **beside(kind, name))


class Squared(m.Stage):
    linear = True

    def apply(self, x, space, name):
        return x**2


class Plain(m.Stage):
    factor: PositiveFloat = 2

    def apply(self, x, space, name):
        return self.factor * x


class Forgetful(m.NormalSignal):
    """It reads the typical number, and not the prior."""

    def add(self, variables, name="signal", dims=()):
        amount = pm.Normal(f"{name}_amount", self.mean, self.sd, dims=dims or None)
        return pm.Deterministic(name, amount[..., None] * np.array([1.0, 0.0]))


class Ranks(Observer):
    """Ranks each case among the others."""

    def fit(self, source):
        return lambda cases: cases.data[:, 0] - cases.data[:, 0].mean()


@pytest.mark.parametrize(
    ("part", "clause"),
    [
        (Squared(), "what it declares"),
        (Ranks(), "each case by itself"),
        pytest.param(Plain(), "factor must take a prior", marks=pytest.mark.slow),
        pytest.param(
            Forgetful(variable="water", mean=5, sd=4), "mean must take", marks=pytest.mark.slow
        ),
    ],
)
def test_a_faulty_part_is_named(part, clause):
    with pytest.raises(BrokenContract, match=clause):
        check_contract(part)
