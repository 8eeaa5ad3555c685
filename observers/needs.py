"""The capabilities that several observers ask for. One that an engine defines is beside its use."""

from idealobs.models.objects.components import Components
from idealobs.models.scene import is_lumpy
from idealobs.models.systems.structures import Blur, Monotone
from idealobs.observers.base import Need

IMAGES = Need("data with two axes", lambda source: len(source.shape) == 2)
MODEL = Need.of_model("a model to simulate", lambda task, system: True)
COMPONENTS = Need.of_model(
    "populations of normal components",
    lambda task, _: all(population.structure(Components) for population in task.populations),
)
SIGNAL = Need.of_model("a background and a signal", lambda task, _: task.signal is not None)
KNOWN_SIGNAL = Need.of_model("a known signal", lambda task, _: task.known_signal)
SPOT = Need.of_model("a spot in an image", lambda task, _: task.spots is not None)
NO_AGENTS = Need.of_model(
    "a signal made of the background's materials", lambda task, _: not task.agents
)
MONOTONE = Need.of_model("a linear or spectral system", lambda _, s: s.structure(Monotone))
BLUR = Need.of_model("a Gaussian blur", lambda _, system: system.structure(Blur))
LUMPY = Need.of_model("a lumpy background seen through a Gaussian blur", is_lumpy)
GAUSSIAN_NOISE = Need.of_model(
    "Gaussian noise", lambda _, system: (noise := system.noise_law()) and noise.gaussian
)
