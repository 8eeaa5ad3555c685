"""How often a study's intervals cover, and its paired test tells two equal systems apart."""

import numpy as np
import pandas as pd
from lumpy_tasks import lumpy_task

from idealobs.models import GaussianSignal, LogTransmission, PowerLaw, Projector, Task
from idealobs.models._core.random_streams import stream
from idealobs.models.measuring import Measurer
from idealobs.models.simulation import Simulator
from idealobs.observers.catalogue import prepare
from idealobs.observers.sources import Simulation
from idealobs.studies import read_study
from idealobs.studies.areas import RATIOS, Area, Comparison


def spectral():
    study = read_study("dual-energy")
    return study.task, study.systems["80+140"], 500


def lumpy():
    return *lumpy_task(size=(8, 10), lumps=1.2, width=2, signal=(1, 0.15)), 60


def tomography():
    tissue = PowerLaw(size=16, mean=0.02, sd=0.002, scale_px=4)
    task = Task.detection(tissue, GaussianSignal(width=1.2, magnitude=0.004, center=[6, 7]))
    noise = LogTransmission(photons=2e4, electronic_sd=5)
    return task, Projector(views=12, pixel_mm=4, noise=noise), 200


def repeated_studies(task, system, cases, seeds):
    """A row for each seed. Its two systems are one, with the same objects and separate noise."""
    system, rows = task.bind(system), []
    rate, measure = prepare("ideal", Simulation(task, system)), Measurer(task, system)
    for seed in range(seeds):
        simulator, areas = Simulator(task, [], seed), {}
        objects = [simulator.draw(truth, 0, cases).x for truth in (0, 1)]
        for copy in 0, 1:
            rng = stream(seed, "separate noise", copy)
            found = rate(np.concatenate([measure(x, rng, slice(None)) for x in objects]))
            areas[copy] = Area(found["log_lr"].values[None], found["error"].values[None], True)
        tested = {"p": Comparison(areas).difference(0, 1).p, "other": areas[1].reported.value}
        rows.append(areas[0].columns("auc") | tested)
    return pd.DataFrame(rows)


def rates(table, long_run):
    covered = (table["auc_low"] < long_run) & (long_run < table["auc_high"])
    return covered.mean(), (table["p"] < 0.05).mean(), (table["auc_basis"] == RATIOS).mean()


def long_run_auc(table):
    return table[["auc", "other"]].to_numpy().mean()
