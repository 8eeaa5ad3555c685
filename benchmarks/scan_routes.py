"""The quick route against the full solve, on real slices:   python benchmarks/scan_routes.py FOLDER

FOLDER holds CT series. The places are in plain tissue, on the edges of organs and beside bone. The
scanners are three of `liver-lesion`'s, with 480 views, 1 mm channels and a point source.
"""

import sys

import numpy as np
import pandas as pd
from scipy.ndimage import distance_transform_edt, gaussian_gradient_magnitude

from idealobs.inference.scan.fourier import locally_fourier
from idealobs.inference.scan.full import full_solve
from idealobs.models import CtSeries, Task
from idealobs.models.patients.decomposition import relative_to_water
from idealobs.models.patients.slices import slice_sites
from idealobs.observers.scan.detectability import TOLERANCE
from idealobs.studies import read_ct_series, read_study

SMALLER = {"views": 480, "channels": 516, "channel_mm": 1, "focal_spot_mm": 0}
PLACES = {"120 kVp": 17, "dual source": 17, "CdTe": 16}


def places(one, materials, radius_mm, count, rng):  # noqa: ANN001, ANN201
    hu = 1000 * (one.maps @ relative_to_water(materials) - 1)
    to_bone, to_air = (distance_transform_edt(m, one.pixel_mm) for m in (hu < 250, one.body))
    soft = (abs(hu) < 150) & (to_air > radius_mm + 1) & (to_bone > radius_mm)
    edge = gaussian_gradient_magnitude(hu, 1.5 / one.pixel_mm) / one.pixel_mm > 15
    kinds = {"edge": soft & edge, "bone": soft & (to_bone < radius_mm + 2), "plain": soft & ~edge}
    x, y = one.centres_mm
    for kind in np.resize(list(kinds), count):
        row, column = rng.choice(np.argwhere(kinds[kind]))
        yield kind, (x[column], y[row])


def main(folder: str) -> None:
    study, rng, rows = read_study("liver-lesion"), np.random.default_rng(0), []
    task = Task.detection(CtSeries(images=read_ct_series(folder)), study.task.signal)
    whole = slice_sites(task)
    numbers = np.linspace(0, len(whole.slices) - 1, len(PLACES)).astype(int)
    for number, (name, count) in zip(numbers, PLACES.items(), strict=True):
        scanner = study.dose.spend(task, study.systems[name].changed(**SMALLER))
        scan = scanner.scan_of(one := whole.slices[number], whole.materials)
        first = whole.sites[0]
        kinds, centres = zip(*places(one, whole.materials, 3, count, rng), strict=True)
        sites = [first._replace(at_mm=at_mm) for at_mm in centres]
        for observer, seen in ("ideal", scan), ("bke", scan.with_texture(0)):
            quick, full = locally_fourier(seen, sites), full_solve(seen, sites, 0.003)
            gaps = zip(kinds, abs(quick.d / full.d - 1), quick.error / quick.d, strict=True)
            rows += [(name, observer, *gap) for gap in gaps]
        print(
            name,
            np.round([row[3:] for row in rows[-2 * count :]], 4).T,
            file=sys.stderr,
            flush=True,
        )
    table = pd.DataFrame(rows, columns=["scanner", "observer", "place", "gap", "estimate"])
    table = table.assign(covered=table.gap <= table.estimate, kept=table.estimate <= TOLERANCE)
    columns = {
        "places": ("gap", "size"),
        "median_gap": ("gap", "median"),
        "max_gap": ("gap", "max"),
    }
    columns |= {"covered": ("covered", "sum"), "kept_quick": ("kept", "sum")}
    for by in ["observer", "place"], ["observer", "scanner"]:
        print(table.groupby(by).agg(**columns).round(4))
    print(f"Largest gap where the quick route is kept: {table.gap[table.kept].max():.2%}")


if __name__ == "__main__":
    main(sys.argv[1])
