"""Contrast agents that no healthy patient contains, such as gadolinium."""

from collections.abc import Sequence
from contextlib import suppress

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from idealobs.models._core.parameters import position
from idealobs.models.objects.base import ObjectModel
from idealobs.models.objects.components import Components
from idealobs.models.xray.attenuation import material


class WithoutAgents(ObjectModel):
    """x = (background, 0, …): the last variables are exactly zero, with no variance at all."""

    background: ObjectModel
    agents: tuple[str, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        return (*self.background.variables, *self.agents)

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        labelled = self.space.dims(name, dims)  # first, so that `quantity` includes the agents
        tissue = self.background.add(f"{name}_tissue", dims)
        nothing = [pt.zeros_like(tissue[..., :1])] * len(self.agents)
        return pm.Deterministic(name, pt.concatenate([tissue, *nothing], -1), dims=labelled)

    def components(self) -> Components | None:
        parts = self.background.structure(Components)
        return parts and parts.with_agents(len(self.agents))


def new_agents(names: Sequence[str], variables: tuple[str, ...]) -> tuple[str, ...]:
    """Those of a signal's `names` that are materials absent from the background."""
    present = {}
    if {name.strip().casefold() for name in names} <= {v.strip().casefold() for v in variables}:
        return ()
    for variable in variables:
        with suppress(ValueError):
            present[variable] = material(variable)
    agents = []
    for name in names:
        try:
            position(name, variables, "the object's variables")
        except ValueError as missing:
            try:
                agent = material(name)
            except ValueError:
                raise ValueError(f"{missing}, and is not a known material either") from None
            if same := [variable for variable in present if present[variable] == agent]:
                raise ValueError(f"{name!r} is there already; call it {same[0]!r}") from None
            present[name] = agent
            agents.append(name)
    return tuple(agents)
