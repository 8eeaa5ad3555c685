"""How much of the exact Hotelling observer's SNR² the trained linear observers keep.

uv run python benchmarks/trained_observers.py
"""

import numpy as np
import pymc as pm

from idealobs.models import System, Task
from idealobs.observers import KrylovChannels, Simulation
from idealobs.observers.linear.simulated_moments import SimulatedMoments
from idealobs.observers.linear.templates import channelized_template, hotelling_template
from idealobs.studies import read_study


def with_drawn_noise(system: System, key: str) -> System:
    """A prior of 0.1% hides the noise law, and hardly changes the exact answer."""
    prior = pm.LogNormal.dist(np.log(getattr(system.noise, key)), 1e-3)
    return system.changed(noise=system.noise.changed(**{key: prior}))


def report(name: str, task: Task, system: System, key: str = "") -> None:
    exact = Simulation(task, task.bind(system)).moments()
    trained = SimulatedMoments(task, task.bind(with_drawn_noise(system, key) if key else system), 0)
    channelized = channelized_template(trained, KrylovChannels().on(trained))
    best, hotelling, cho = (
        np.vdot(w, exact.signal) ** 2 / np.vdot(w, exact.covariance(w))
        for w in (hotelling_template(exact), hotelling_template(trained), channelized)
    )
    sizes = f"{exact.signal.size:,} | {trained.count + trained.held_out.count:,}"
    noise = "drawn" if key else "known"
    print(f"| {name} | {noise} | {sizes} | {hotelling / best:.2f} | {cho / best:.2f} |", flush=True)


if __name__ == "__main__":
    print("| study | noise | measurements | training pairs | `hotelling` | `cho`, Krylov |")
    print("|---|---|---|---|---|---|")
    lumpy, tomography = read_study("lumpy"), read_study("tomography")
    for key in "", "sd":
        report("`lumpy`", lumpy.task, next(iter(lumpy.systems.values())), key)
    for views, key in ("16", ""), ("16", "photons"), ("64", ""), ("256", ""):
        system = tomography.systems[f"{views} views"]
        report(f"`tomography`, {views} views", tomography.task, system, key)
