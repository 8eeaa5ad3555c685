"""The figures on the manual's page about detectors and dose.

uv run python benchmarks/detectors.py [trains] [law] [responses] [trends] [dose FOLDER]

FOLDER has TG-195's spectrum and results for case 4.
"""

import sys
from itertools import product
from pathlib import Path

from timing import header, row  # isort: skip
import detector_checks as checks

MODES = "non-paralysable", "paralysable"


def trains() -> None:
    header("detector", "beam", "λτ", "pile-up", "means", "covariances")
    loads = (0, MODES[0]), *product([1], MODES)
    for name, (load, mode) in product(checks.TRAINS, loads):
        gaps = checks.train_gaps(name, load, mode, views=12_000)
        row(name, "120 kVp, 200 mm", load, mode if load else "", *(f"{gap:.1%}" for gap in gaps))
    beams = {
        "80 kVp, 100 mm": checks.behind(100, 80),
        "140 Sn, 300 mm": checks.behind(300, 140, Sn=0.4),
    }
    for name, (words, beam), mode in product(("CdTe", "Si"), beams.items(), MODES):
        of_means, _ = checks.train_gaps(name, 1, mode, views=500, beam=beam)
        row(name, words, 1, mode, f"{of_means:.1%}", "")


def law() -> None:
    header("counts in the faintest bin", "RMS error of a log likelihood ratio")
    for counts in 2, 10, 50, 200:
        row(counts, f"{checks.law_error(counts):.3f}")


def responses() -> None:
    header("sensor", "detecting water", "detecting iodine", "measuring iodine")
    for name in "CdTe", "CZT", "Si":
        row(name, *(f"{ratio - 1:+.1%}" for ratio in checks.without_covariance(name)))


def trends() -> None:
    header("comparison", "ours")
    for what, ratio in zip(("iodine", "monoenergetic"), checks.small_pixels(), strict=True):
        row(f"Noise with 0.25 mm pixels against 1 mm, {what}", f"{ratio - 1:+.0%}")
    for what, ratios in zip(
        ("detection", "decomposition"), checks.cdte_over_silicon(), strict=True
    ):
        row(f"DQE of CdTe against silicon, {what}", ", ".join(f"{r - 1:+.0%}" for r in ratios))
    for count, share in enumerate(checks.further_windows(), 3):
        row(f"The gain of {count} windows over 2, as a share of that of 24", f"{share:.0%}")


def dose() -> None:
    if not sys.argv[1:]:
        return
    folder = Path(sys.argv[sys.argv.index("dose") + 1])
    header("beam", "collimation", "centre", "TG-195", "periphery", "TG-195")
    for beam, collimation_mm in product(("120kvp", "56.4kev"), (80, 10)):
        pairs = zip(*checks.tg195(folder, beam, collimation_mm), strict=True)
        cells = [(f"{ours:.2f} ({ours / theirs - 1:+.1%})", theirs) for ours, theirs in pairs]
        row(beam, f"{collimation_mm} mm", *cells[0], *cells[1])


if __name__ == "__main__":
    for part in trains, law, responses, trends, dose:
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()
