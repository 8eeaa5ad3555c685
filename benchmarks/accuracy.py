"""Searches for wrong likelihood ratios, and how often a study's intervals and tests are right.

uv run python benchmarks/accuracy.py [spectral] [models] [intervals] [savings]
"""

import sys

import pandas as pd

from timing import header, row  # isort: skip
import interval_rates
import searches

from idealobs.studies import read_study, run_study, summarise


def _search(name: str, gaps: pd.DataFrame, within: float) -> None:
    header("search", "cases", "beyond twice the error + 0.01", f"within {within}", "largest gap")
    close = (gaps["gap"] <= within).mean()
    row(name, len(gaps), gaps["wrong"].sum(), f"{close:.1%}", f"{gaps['gap'].max():.3f}")


def spectral() -> None:
    _search("300 spectral studies", pd.concat(map(searches.spectral_gaps, range(300))), 0.03)


def models() -> None:
    _search("100 users' models", pd.concat(map(searches.model_gaps, range(100))), 0.1)


def intervals() -> None:
    header("study", "cases", "seeds", "AUC", "counted", "covered", "rejected", "from the ratios")
    for name, seeds in ("spectral", 1000), ("tomography", 1000), ("lumpy", 600):
        task, system, cases = getattr(interval_rates, name)()
        table = interval_rates.repeated_studies(task, system, cases, seeds)
        auc, counted = interval_rates.long_run_auc(table), table["auc_counted"]
        check = f"{counted.mean():.4f} ± {counted.sem():.4f}"
        for count in dict.fromkeys([200, seeds]):
            shares = (f"{share:.1%}" for share in interval_rates.rates(table[:count], auc))
            row(name, cases, count, f"{auc:.4f}", check, *shares)


def savings() -> None:
    header("study", "system", "AUC ± SE", "counted", "times fewer cases")
    study = read_study("dual-energy").changed(observers=["ideal"])
    faint = study.changed(
        task=study.task.detection(study.task.h0, study.task.signal.changed(diameter_mm=5)),
        systems={
            name: system.changed(exposures=[e.changed(photons=3e5) for e in system.exposures])
            for name, system in study.systems.items()
        },
    )
    for name, one in ("`dual-energy`", study), ("5 mm, 3 × 10⁵ photons", faint):
        for r in summarise(run_study(one)).itertuples():
            both = f"{r.auc:.4f} ± {r.auc_se:.4f}", f"{r.auc_counted:.4f} ± {r.auc_counted_se:.4f}"
            row(name, r.system, *both, f"{(r.auc_counted_se / r.auc_se) ** 2:.1f}")


if __name__ == "__main__":
    for part in spectral, models, intervals, savings:
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()
