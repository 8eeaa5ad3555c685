"""The tempered chain as a PyMC step method, alone or beside other steps.

Other steps move the parameters θ given the lumps z, so a ladder whose hot rungs followed θ would
not be valid MCMC. Each image's ladder therefore stays at θ₀, the values that tuning ended with, and
the step samples the product p(z | θ, y) · p(z′ | θ₀, y). It moves z under θ, runs the ladder for
z′, and proposes to exchange the two. Where θ cannot move, z′ is the draw.
"""

from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep

from idealobs.inference.lumpy.chain import Chain, tempered_chain
from idealobs.inference.lumpy.in_model import LumpsInModel, Point, Target
from idealobs.models.objects.base import ObjectModel
from idealobs.models.objects.lumpy import LAST_SLOT
from idealobs.models.systems.base import System
from idealobs.models.task import Task

COOLING = 0.5  # of the tuning draws
LADDERS = 3  # that are built in the rest of them


class LumpyStep(BlockedStep):
    """Samples the counts and centres of a lumpy background: `pm.sample(step=LumpyStep(...))`.

    The model may have one image or many. PyMC assigns other steps to its other variables, such as
    priors on the lumps' width or the noise. The lumps then start hot and cool during the first half
    of tuning, so that a poor first width or magnitude does not trap them. A model whose graph says
    something else about the lumps is refused. The statistic `exchanged` is the share of the images
    that took their ladder's state.

    Parameters
    ----------
    task
        The lumpy background that was added to the model, or a task that has it.
    system
        The Gaussian blur that was added to the model.
    model
        By default, the one that is open.
    sweeps
        Sweeps of each image's chain in one draw.
    name
        The background's name in the model, if that has several.
    """

    name = "lumpy"
    stats_dtypes_shapes: Any = {"exchanged": (np.float64, [])}  # noqa: RUF012

    def __new__(cls, *arguments: Any, **options: Any) -> "LumpyStep":
        return object.__new__(cls)  # PyMC's own would take the first argument for the variables

    def __init__(
        self,
        task: Task | ObjectModel,
        system: System,
        model: pm.Model | None = None,
        sweeps: int = 10,
        name: str | None = None,
    ) -> None:
        if sweeps < 1:
            raise ValueError(f"a draw needs at least one sweep, not {sweeps}")
        background, spots = (task.h0, task.spots) if isinstance(task, Task) else (task, None)
        self.lumps = LumpsInModel(background, system, pm.modelcontext(model), name)
        self.vars, self.sweeps = [self.lumps.count, self.lumps.centres], sweeps
        middle = np.divide(background.space.field_of_view or (), 2)
        self.aim = tuple(middle if spots is None else spots[:, :2].mean(0))
        self.stats_dtypes = [{"exchanged": np.float64}]
        self.setup_chain(None, 0, 0)

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {}

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.made, self.tuning, self.ladders = 0, tune, list[Chain]()
        self.cooling = int(COOLING * tune)

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        counts, centres = (point[value.name] for value in self.vars)
        if self.lumps.moving:
            chains, exchanged = self._beside_others(point, counts, centres)
        else:
            self.ladders = self.ladders or self._ladders(self.lumps.targets(point, self.aim))
            chains, exchanged = self.ladders, 1.0
            for chain in chains:
                chain.run(self.sweeps)
        self.made += 1
        drawn = [len(chain.centres) for chain in chains], [chain.slots() for chain in chains]
        if self.made > self.tuning and max(drawn[0]) == centres.shape[-2] - 1:
            raise ValueError(f"{LAST_SLOT}; check the images' scale and the offset")
        new = {
            value.name: np.array(values, old.dtype).reshape(old.shape)
            for value, values, old in zip(self.vars, drawn, (counts, centres), strict=True)
        }
        return point | new, [{"exchanged": exchanged}]

    def _beside_others(
        self, point: Point, counts: np.ndarray, centres: np.ndarray
    ) -> tuple[list[Chain], float]:
        targets, slots = self.lumps.targets(point, self.aim), centres.reshape(counts.size, -1, 2)
        heat = 1 - self.made / self.cooling if self.made < self.cooling else 0.0
        chains = [self._chain(target, heat) for target in targets]
        for chain, count, own in zip(chains, counts.ravel(), slots, strict=True):
            chain.seat(own[:count])
            chain.run(self.sweeps)
        if heat:
            return chains, 0.0
        if self.made in np.linspace(self.cooling, self.tuning, LADDERS).round():
            self.ladders = self._ladders(targets)
        for ladder in self.ladders:
            ladder.run(self.sweeps)
        pairs = zip(chains, self.ladders, strict=True)
        return chains, float(np.mean([self._exchange(*pair) for pair in pairs]))

    def _chain(self, target: Target, heat: float | None = None) -> Chain:
        chain = tempered_chain(*target, self.rng, -np.inf, heat)
        chain.plan = chain.plan._replace(most_lumps=target.scene.slots - 1)
        return chain

    def _ladders(self, targets: list[Target]) -> list[Chain]:
        ladders = [self._chain(target) for target in targets]
        for ladder in ladders:
            ladder.warm_up(effort=2)
        return ladders

    def _exchange(self, one: Chain, other: Chain) -> bool:
        ours, theirs = one.centres.copy(), other.centres.copy()
        before = one.log_density + other.log_density
        one.seat(theirs)
        other.seat(ours)
        if one.log_density + other.log_density - before > -self.rng.standard_exponential():
            return True
        one.seat(ours)
        other.seat(theirs)
        return False
