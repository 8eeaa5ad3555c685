"""Whole scans, against simulating, reconstructing and training a channelized observer.

The baseline uses scikit-image's projector and FBP on a 512 × 512 slice of two materials, with 1,152
views. It has 512 parallel channels, and so less work than our 736. Three of its scans are timed.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import commands, header, once, row, seconds

SIDE, GRID_MM, VIEWS, SCANS, TIMED = 512, 0.85, 1152, 400, 3
PLACES = 65


def whole_commands(scratch: Path) -> None:
    from idealobs.studies.builtin import STUDIES

    text = STUDIES["liver-lesion"].read_text("utf-8")
    for count in 4, 40:
        study = text.replace("patients = 12", f"patients = {count}")
        (scratch / f"{count}.toml").write_text(study, "utf-8")
    sources = {
        "`run liver-lesion`, first ever": "liver-lesion",
        "`run liver-lesion`": "liver-lesion",
        **{f"`liver-lesion` with {n} patients": scratch / f"{n}.toml" for n in (4, 40)},
    }
    jobs: dict[str, tuple[object, ...]] = {
        label: ("run", source, "--out", scratch / f"out{number}")
        for number, (label, source) in enumerate(sources.items())
    }
    commands("command on whole scans", scratch, jobs)


def against_simulation() -> None:
    from scipy.ndimage import gaussian_filter
    from skimage.transform import iradon, radon
    from threadpoolctl import threadpool_limits

    from idealobs.models import Task
    from idealobs.models.patients.grids import padded
    from idealobs.models.patients.slices import slice_sites
    from idealobs.observers.scan.detectability import ideal_detectability
    from idealobs.studies import read_study

    study = read_study("liver-lesion")
    patients = study.task.background.patients.changed(patients=1, grid_mm=GRID_MM)
    task = Task.detection(patients, study.task.signal.changed(places=PLACES))
    whole, rng = slice_sites(task), np.random.default_rng(0)
    one = whole.slices[0]
    one = one._replace(
        maps=padded(one.maps, (SIDE, SIDE)), body=padded(one.body[..., None], (SIDE, SIDE))[..., 0]
    )
    scanners = {name: study.dose.spend(task, system) for name, system in study.systems.items()}
    ray, angles = scanners["120 kVp"].ray, 360 * np.arange(VIEWS) / VIEWS
    photons = ray.on_grid(ray.beams[0])

    def expected_counts() -> np.ndarray:
        texture = gaussian_filter(rng.normal(size=one.maps.shape), (3, 3, 0)) @ one.texture.factor
        maps = one.maps + one.body[..., None] * texture
        paths = np.dstack([GRID_MM * radon(maps[..., k], angles) for k in range(maps.shape[2])])
        return np.array([np.exp(-line @ ray.mu) @ photons for line in paths])

    def reconstructed(mean: np.ndarray) -> np.ndarray:
        return iradon(-np.log(np.maximum(rng.poisson(mean), 1) / photons.sum()), angles)

    def train(image: np.ndarray) -> np.ndarray:
        squares = image[224:288, 224:288].ravel() + rng.normal(size=(SCANS, 64 * 64))
        absent, present = np.split(squares @ rng.normal(size=(64 * 64, 10)), 2)
        return np.linalg.solve(np.cov(absent.T) + np.cov(present.T), (present - absent).mean(0))

    projecting, means = zip(*(once(expected_counts) for _ in range(TIMED)), strict=True)
    rebuilding, images = zip(*(once(lambda m=m: reconstructed(m)) for m in means), strict=True)
    scan_s = np.median(projecting) + np.median(rebuilding)
    baseline_s = SCANS * scan_s + once(lambda: train(images[0]))[0]
    header("baseline", "seconds")
    row("One scan: project, add noise, reconstruct", f"{scan_s:.2f}")
    row("Of that, the noise and the reconstruction", f"{np.median(rebuilding):.2f}")
    row(f"{SCANS} scans and a CHO", f"{baseline_s:.0f}")

    def ours(name: str, places: int) -> None:
        """With a copy of the maps, so that nothing is remembered of the patient."""
        with threadpool_limits(1):
            scan = scanners[name].scan_of(one._replace(maps=one.maps.copy()), whole.materials)
            ideal_detectability(scan, whole.sites[:places])

    header(
        "scanner",
        "one patient and place, ms",
        "times faster",
        "each further place, ms",
    )
    for name in scanners:
        first, many = (seconds(lambda k=name, n=n: ours(k, n)) for n in (1, PLACES))
        each = (many - first) / (PLACES - 1)
        cells = 1e3 * first, baseline_s / first, 1e3 * each
        row(name, *map(format, cells, (".0f", ",.0f", ".1f")))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        whole_commands(Path(folder))
    against_simulation()
