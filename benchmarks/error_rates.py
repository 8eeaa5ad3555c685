"""How often the tests of `roc` and `images` reject a true null, and their intervals cover.

uv run python benchmarks/error_rates.py [readers] [clusters] [slices]
"""

import sys
from itertools import product

from timing import header, row  # isort: skip
from simulated_ratings import STRUCTURES, cluster_coverage, rejections, slice_coverage


def readers() -> None:
    header("readers", "missing", *(f"rejected, {name}" for name in STRUCTURES))
    for count, gaps in product((3, 5, 10), ("none", "ratings", "both")):
        rates = (rejections(2000, count, name, gaps=gaps) for name in STRUCTURES)
        row(count, gaps, *(f"{rate:.2%}" for rate in rates))


def clusters() -> None:
    header("patients", "correlation", "5 rows each", "uneven", "uneven, both classes")
    for patients, correlation in product((10, 40), (0.5, 0.94)):
        designs = (False, False), (True, False), (True, True)
        rates = (cluster_coverage(1000, patients, correlation, *design) for design in designs)
        row(patients, correlation, *(f"{rate:.1%}" for rate in rates))


def slices() -> None:
    header("images", "correlation", "kind", "covered", "covered without a signal", "analysed")
    kinds = (0, "blur"), (0.6, "blur"), (0.94, "blur"), (0.94, "tail")
    for count, kind in [(10, kinds[0]), *product((40, 100, 200), kinds)]:
        (signal, share), (noise, _) = (slice_coverage(400, count, *kind, c) for c in (0.35, 0))
        row(count, *kind, *(f"{rate:.1%}".replace("nan%", "") for rate in (signal, noise, share)))


if __name__ == "__main__":
    for part in readers, clusters, slices:
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()
