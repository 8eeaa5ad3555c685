"""The tempered chain as a PyMC step method."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pymc.util import get_random_generator

from idealobs.inference.lumpy.chain import Chain, tempered_chain, whole_image
from idealobs.models._core.floats import in_float64
from idealobs.models.custom.declarations import as_in_graph
from idealobs.models.objects.base import Lumps
from idealobs.models.scene import lumpy_scene
from idealobs.models.systems.base import System
from idealobs.models.task import MEASURED, Task


class LumpyStep(BlockedStep):
    """Samples a lumpy task's model: `pm.sample(model=model, step=LumpyStep(task, system, model))`.

    Each of PyMC's chains gets a ladder of its own, and a draw is `sweeps` sweeps of it. The slots
    beyond the count are drawn from their prior.
    """

    name = "lumpy"
    stats_dtypes_shapes: Any = {"rungs": (np.int64, [])}  # noqa: RUF012

    def __new__(cls, *arguments: Any, **options: Any) -> "LumpyStep":
        return object.__new__(cls)  # PyMC's own would take the first argument for the variables

    def __init__(
        self, task: Task, system: System, model: pm.Model | None = None, sweeps: int = 10
    ) -> None:
        model, (task, system) = pm.modelcontext(model), as_in_graph(task, system)
        self.prefix = "x_background" if "x_background" in model.named_vars else "x"
        self.vars = model.value_vars
        if not _same(model, task, system, hypothesis=int(self.prefix != "x")):
            raise ValueError(
                "LumpyStep needs the model that task.model gives for this task and system"
            )
        if sweeps < 1:
            raise ValueError(f"a draw needs at least one sweep, not {sweeps}")
        self.scene, self.measured, self.sweeps = lumpy_scene(task, system), model[MEASURED], sweeps
        self.stats_dtypes = [{"rungs": np.int64}]
        self.set_rng(None)

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {}

    def set_rng(self, rng: Any) -> None:
        """PyMC calls this at the start of each chain."""
        self.rng = get_random_generator(rng, copy=False)
        self.chain: Chain | None = None

    def step(
        self, point: dict[str, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], list[dict[str, int]]]:
        if self.chain is None:
            y, balance = self.measured.get_value(), np.inf if self.prefix == "x" else -np.inf
            self.chain = tempered_chain(
                self.scene, whole_image(self.scene)(y), y, self.rng, balance
            )
            self.chain.warm_up(effort=2)
        self.chain.run(self.sweeps)
        lumps = self.chain.centres
        centres = self.rng.uniform(0, self.scene.shape, (self.scene.slots, 2))
        centres[: len(lumps)] = self.rng.permutation(lumps)
        drawn = {f"{self.prefix}_count": np.array(len(lumps)), f"{self.prefix}_centres": centres}
        return point | drawn, [{"rungs": len(self.chain.ladder.beta)}]


@in_float64
def _same(model: pm.Model, task: Task, system: System, hypothesis: int) -> bool:
    """The chain works from the task and system, so the model must not say anything else."""
    if MEASURED not in model.named_vars or not (task.h0.structure(Lumps) and task.known_signal):
        return False
    expected = task.model(system, model[MEASURED].get_value(), hypothesis)
    point, own = expected.initial_point(), model.initial_point()
    if [(name, value.shape) for name, value in point.items()] != [
        (name, value.shape) for name, value in own.items()
    ]:
        return False
    point[next(iter(point))] = np.array(1)  # one lump, so that its parameters count
    with np.errstate(all="ignore"):
        ours, theirs = (m.compile_logp(mode="FAST_COMPILE")(point) for m in (expected, model))
    return bool(np.isclose(ours, theirs, rtol=1e-12))
