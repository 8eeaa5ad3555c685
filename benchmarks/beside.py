"""The same jobs in this environment and in another, such as that of the last release.

uv run python benchmarks/beside.py OTHER/.venv/bin/python
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from timing import REFERENCE, command, header, once, row


def _commands() -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as scratch:
        words = "run", "dual-energy", "--out"
        runs = [command(*words, f"{scratch}/{k}", cache=Path(scratch))[0] for k in range(4)]
    yield "`run dual-energy`, first ever, s", runs[0]
    yield "`run dual-energy`, s", min(runs[1:])


def _cases() -> Iterator[tuple[str, float]]:
    import users_models as users
    from scipy import stats

    from idealobs import models as m
    from idealobs.observers import ideal_observer
    from idealobs.studies import read_study

    jobs = {}
    for name in "smooth", "needle", "low_dose":
        study = read_study(REFERENCE / "spectral" / f"{name}.toml")
        jobs[f"`{name}`"] = study.task, *study.systems.values(), 10_000
    layers = [{"sensor_mm": {"ZnSe": 1.0}}, {"sensor_mm": {"GOS": 2.0}}]
    layered = m.Spectral(
        exposures=[m.Exposure(kvp=120, filters_mm={"Al": 2.5}, photons=4e6)],
        detector=m.EnergyIntegrating(layers=layers, electronic_noise_kev=300),
    )
    jobs["Two integrating layers"] = read_study("dual-energy").task, layered, 5000
    jobs["Own model, Student's t, 2 dimensions"] = *users.student(2)[:2], 100
    jobs["Own model, log-normal, 10 dimensions"] = *users.log_normal_counts(10)[:2], 100
    black_box = m.BlackBoxSystem(
        log_density=lambda y, x: stats.poisson.logpmf(y, 8 * x).sum(1),
        sampler=lambda rng, x: rng.poisson(8 * x),
    )
    jobs["Black box, 2 dimensions"] = users.log_normal_counts(2)[0], black_box, 10
    signal = m.GaussianSignal(width=0.8, magnitude=0.003, center=[5, 8])
    jobs["One field, Poisson noise, 16 × 16"] = (
        m.Task.detection(m.PowerLaw(size=16, mean=0.02, sd=0.002), signal),
        m.Projector(views=16, pixel_mm=8, noise=m.Transmission(photons=2e5, electronic_sd=5)),
        50,
    )
    lumpy = read_study(REFERENCE / "lumpy" / "park.toml")
    jobs["Lumpy, Park and Clarkson's"] = lumpy.task, *lumpy.systems.values(), 50
    for label, (task, system, pairs) in jobs.items():
        score = partial(ideal_observer, task, system, m.simulate(task, system, pairs, 1).y)
        yield f"{label}, µs a case", 1e6 * min(once(score)[0] for _ in range(5)) / (2 * pairs)


if __name__ == "__main__" and not sys.argv[1:]:
    print(json.dumps(dict(_commands()) | dict(_cases())))
elif __name__ == "__main__":
    other, own = (
        json.loads(subprocess.check_output([python, __file__]))
        for python in (sys.argv[1], sys.executable)
    )
    header("job", "the other", "this", "ratio")
    for job, time in own.items():
        row(job, f"{other[job]:.1f}", f"{time:.1f}", f"{time / other[job]:.2f}")
