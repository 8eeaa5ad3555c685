"""Detectors, dose matching and the report."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import command, header, once, row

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


def whole_commands(scratch: Path) -> None:
    header("after a run", "seconds", "peak MB")
    command("run", "dual-energy", "--out", scratch / "run", cache=scratch)
    jobs = {"match": "dual-energy", "report": scratch / "run"}
    for verb, what in jobs.items():
        elapsed, memory = command(verb, what, cache=scratch)
        row(f"`{verb}` of `dual-energy`", f"{elapsed:.1f}", f"{memory:.0f}")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        whole_commands(Path(name))
    detectors()
