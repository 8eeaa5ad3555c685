"""Detectors, sweeps, the search and dose matching."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import commands, header, once, peak_mb, row, seconds

CASES = 10_000


def detectors() -> None:
    from idealobs.models import (
        Disk,
        EnergyIntegrating,
        Exposure,
        PhotonCounting,
        Spectral,
        Task,
        simulate,
    )
    from idealobs.observers import calibration_slope, ideal_observer
    from idealobs.studies import read_study

    iodine, tube = (
        read_study("dual-energy").task,
        Exposure(kvp=120, filters_mm={"Al": 6}, photons=3e6),
    )
    gadolinium = Task.detection(
        iodine.h0, Disk(material="Gd", diameter_mm=20, concentration_mg_ml=1)
    )
    counter = Spectral(
        exposures=[tube.changed(thresholds_kev=[20, 35, 51, 70])],
        detector=PhotonCounting(sensor_mm={"CdTe": 1.6}, resolution_fwhm_kev=10),
    )
    layers = EnergyIntegrating(
        layers=[{"sensor_mm": {"GOS": mm}} for mm in (0.1, 0.3, 2)], electronic_noise_kev=200
    )
    header("`ideal_observer`, 20,000 cases", "µs a case", "calibration slope", "over tolerance")
    for label, (task, system) in {
        "Four counting bins, 10 keV resolution": (iodine, counter),
        "The same, for gadolinium": (gadolinium, counter),
        "Three layers, with scatter": (
            iodine,
            Spectral(exposures=[tube], detector=layers, scatter_to_air=1e-3),
        ),
    }.items():
        cases = simulate(task, system, CASES, seed=11)
        score = partial(ideal_observer, task, system, cases.y)
        found = score()
        fit, over = calibration_slope(found, cases.truth), int((found["error"] > 0.01).sum())
        row(
            label,
            f"{1e6 * once(score)[0] / len(cases.y):.0f}",
            f"{fit.slope:.2f} ± {fit.slope_se:.2f}",
            over,
        )


def sweeps() -> None:
    from idealobs.models import simulate
    from idealobs.observers import ideal_observer
    from idealobs.studies import Sweep, read_study

    study = read_study("dual-energy")
    low, high = (system := study.systems["80+140Sn"]).exposures

    def build(kvp: float, tin_mm: float) -> object:
        tube = high.changed(kvp=kvp, filters_mm={"Al": 2.5, "Sn": tin_mm})
        return study.changed(systems={"a": system.changed(exposures=[low, tube])})

    header("sweep, 10,000 cases a class", "seconds", "bare scoring, s", "ratio", "peak MB")
    for voltages, thicknesses in (
        ([125], [0.1, 0.3]),
        (np.arange(101, 141, 2), np.linspace(0.05, 0.5, 10)),
    ):
        sweep, bare = Sweep(build, {"kvp": list(voltages), "tin_mm": list(thicknesses)}), 0.0
        seconds(
            partial(ideal_observer, study.task, system, simulate(study.task, system, CASES).y), 1
        )
        whole, memory = once(sweep.run)[0], peak_mb()
        for point in sweep.studies:
            imaging = point.imaging["a"]
            bare += once(
                partial(ideal_observer, study.task, imaging, simulate(study.task, imaging, CASES).y)
            )[0]
        row(
            f"{len(sweep.studies)} points",
            f"{whole:.1f}",
            f"{bare:.1f}",
            f"{whole / bare:.2f}",
            memory,
        )


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        folder = Path(name)
        jobs = {
            "`optimize spectrum-design`, first ever": (
                "optimize",
                "spectrum-design",
                "--out",
                folder / "a",
            ),
            "`optimize spectrum-design`": ("optimize", "spectrum-design", "--out", folder / "b"),
            "`match dual-energy`": ("match", "dual-energy"),
            "`report` of the search": ("report", folder / "b"),
        }
        commands(folder, jobs)
    detectors()
    sweeps()
