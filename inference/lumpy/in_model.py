"""A lumpy background as part of any PyMC model: what the rest of the model leaves for a chain."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import scipy
from pytensor.graph import ancestors, graph_replace
from pytensor.tensor.random.basic import NormalRV, PoissonRV

from idealobs.inference.lumpy.chain import whole_image
from idealobs.inference.lumpy.kernel import Start
from idealobs.models._core.parts import priors_in, with_values
from idealobs.models._core.prior_graphs import in_model, scratch_model
from idealobs.models._core.random_streams import NUMPY, stream
from idealobs.models.objects.base import Lumps, ObjectModel
from idealobs.models.scene import Scene, blurred_lumps
from idealobs.models.systems.base import System
from idealobs.models.systems.poisson import CountsRV
from idealobs.models.systems.structures import Blur

TRIALS = 6
OTHER_MODEL = "LumpyStep needs a model whose lumps are those of this task and system"

type Point = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class _SceneOver(Scene):
    """Whatever lies `beneath` the lumps, above the level, stands as a signal that is present."""

    beneath: np.ndarray

    @cached_property
    def signals(self) -> np.ndarray:
        return self.beneath[None]


class Target(NamedTuple):
    """The posterior of one image's lumps, given all the other variables."""

    scene: Scene
    start: Start
    image: np.ndarray


class LumpsInModel:
    """Finds the background's `count` and `centres` in a model, and checks that the graph says of
    them what the background and the system do. `moving` is whether other variables bear on them."""

    def __init__(
        self, background: ObjectModel, system: System, model: pm.Model, name: str | None
    ) -> None:
        self.parts = background, system.on(background.space)
        self.priors, (count, centres) = priors_in(self.parts), _variables(model, name)
        self.count, self.centres = (model.rvs_to_values[rv] for rv in (count, centres))
        noise = self._structures([prior.typical for prior in self.priors])[2].noise
        users = [
            variable
            for variable in (*model.basic_RVs, *model.potentials)
            if {count, centres} & {*ancestors(variable.owner.inputs, model.basic_RVs)}
        ]
        if len(users) != 1 or users[0] not in model.observed_RVs:
            raise ValueError(f"{OTHER_MODEL}: one observed variable, and no other, depends on them")
        node, kinds = users[0].owner, NormalRV if noise.gaussian else (CountsRV, PoissonRV)
        if not isinstance(node.op, kinds):
            raise ValueError(f"{OTHER_MODEL}, but its noise follows another law")

        law, inputs = model.replace_rvs_by_values([*node.op.dist_params(node)]), model.value_vars
        outputs = [pt.as_tensor(model.rvs_to_values[users[0]]), law[0], *self._tensors(model)]
        self.moving = bool({*ancestors(outputs)} & ({*inputs} - {self.count, self.centres}))
        self.names, self._state = [value.name for value in inputs], _compiled(inputs, outputs)
        self._check(model.initial_point(0), _compiled(inputs, [model.logp([count, centres]), *law]))

    def targets(self, point: Point, aim: tuple[float, ...]) -> list[Target]:
        """For each image. `aim` is where a birth is most often proposed."""
        images, beneath, scene = self._given(point)
        if (shared := scene()).noise.gaussian:
            start = whole_image(shared)
            found = [(shared, start(y), y) for y in images - beneath]
        else:
            scenes = (scene(under.min(), under - under.min()) for under in beneath)
            found = [(s, whole_image(s)(y), y) for s, y in zip(scenes, images, strict=True)]
        return [Target(s, start._replace(signal=aim), y) for s, start, y in found]

    def _given(self, point: Point) -> tuple[np.ndarray, np.ndarray, Any]:
        """The images, their means if there were no lumps, and a maker of scenes."""
        empty = point | {self.count.name: 0 * point[self.count.name]}
        images, beneath, *values = self._state(*(empty[name] for name in self.names))
        system, lumps, blur = self._structures(values)
        size, slots = self.parts[0].space.field_of_view or (), point[self.centres.name].shape[-2]
        if not images.shape == beneath.shape == (*point[self.count.name].shape, *size):
            raise ValueError(f"{OTHER_MODEL}, with one image of each background")
        sd, peak, _ = blurred_lumps(lumps, blur)

        def scene(level: float = 0.0, over: Any = np.zeros(size)) -> Scene:  # noqa: B008
            return _SceneOver(None, system, lumps.mean_count, slots, sd, peak, level, over)  # type: ignore[arg-type]

        images, beneath = (np.asarray(part, float).reshape(-1, *size) for part in (images, beneath))
        return images, beneath, scene

    def _structures(self, values: list[Any]) -> tuple[System, Lumps, Blur]:
        numbers = dict(zip(self.priors, map(float, values), strict=True))
        background, system = with_values(self.parts, numbers)
        lumps, blur = background.structure(Lumps), system.structure(Blur)
        if not (lumps and blur):
            raise ValueError("LumpyStep needs a lumpy background and a Gaussian blur")
        return system, lumps, blur

    def _tensors(self, model: pm.Model) -> list[Any]:
        """The uncertain parameters. A copy of a model, as from `pm.do`, has them by their names."""
        with model, scratch_model() as scratch:
            tensors = [in_model(prior, "a parameter") for prior in self.priors]
        if absent := [rv.name for rv in scratch.free_RVs if rv.name not in model.named_vars]:
            raise ValueError(f"{OTHER_MODEL}, but it has no variable for {absent[0]}")
        named = {rv: model[rv.name] for rv in scratch.free_RVs}
        return tensors and model.replace_rvs_by_values(graph_replace(tensors, named, strict=False))

    def _check(self, initial: Point, graph: Any) -> None:
        """At few lumps and many, anywhere, and with the other variables moved from their start."""
        rng, counted = stream(0, "lumps"), initial[self.count.name]
        size, slots = self.parts[0].space.field_of_view or (), initial[self.centres.name].shape[-2]
        for trial, count in enumerate(np.geomspace(1, slots - 1, TRIALS).round()):
            point = {
                name: value * rng.uniform(0.9, 1.1) + rng.uniform(0, 0.1)
                if trial and value.dtype.kind == "f"
                else value
                for name, value in initial.items()
            } | {
                self.count.name: np.full_like(counted, count),
                self.centres.name: rng.uniform(0, size, (*counted.shape, slots, 2)),
            }
            point = {name: np.asarray(value, initial[name].dtype) for name, value in point.items()}
            log_prior, *law = graph(*(point[name] for name in self.names))
            _, beneath, make = self._given(point)
            scene, lumps = make(), point[self.centres.name].reshape(-1, slots, 2)[:, : int(count)]
            means = [scene.profiles(0, at[:, 0]).T @ scene.profiles(1, at[:, 1]) for at in lumps]
            each = scipy.stats.poisson.logpmf(count, scene.mean_lumps) - slots * np.log(size).sum()
            ours = [(beneath + scene.lump_peak * np.array(means)).reshape(*counted.shape, *size)]
            ours += [scene.noise.sd] if scene.noise.gaussian else []
            pairs = zip([log_prior, *law], [each * counted.size, *ours], strict=True)
            close = 1e-9 if law[0].dtype == float else 1e-4
            if not all(np.allclose(a, b, close, close * np.max(abs(b))) for a, b in pairs):
                raise ValueError(f"{OTHER_MODEL}, but its graph gives them another prior or image")


def _variables(model: pm.Model, name: str | None) -> tuple[Any, Any]:
    free = {rv.name: rv for rv in model.free_RVs}
    stems = [key.removesuffix("_centres") for key in free if key.endswith("_centres")]
    stems = [stem for stem in stems if f"{stem}_count" in free]
    wanted = [stem for stem in stems if name in (None, stem, stem.removesuffix("_background"))]
    if len(wanted) != 1:
        raise ValueError(
            f"LumpyStep samples one lumpy background, and the model has {stems or 'none'}"
            + ("; give its `name`" if stems else "")
        )
    return free[f"{wanted[0]}_count"], free[f"{wanted[0]}_centres"]


def _compiled(inputs: list[Any], outputs: list[Any]) -> Any:
    return pytensor.function(inputs, outputs, mode=NUMPY, on_unused_input="ignore")
