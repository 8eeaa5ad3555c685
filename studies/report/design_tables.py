"""Doses, searches and refits as text, for the report and the terminal."""

import numpy as np
import pandas as pd
import xarray as xr

from idealobs.studies.matching import WIDEST_FACTOR, Match
from idealobs.studies.report.units import with_unit
from idealobs.studies.verdict import Findings, ranking_observer

DOSE_COLUMNS = {
    "protocol": "System",
    "number": "Exposure",
    "mean_energy_kev": "Mean energy, keV",
    "photons": "Photons",
    "mas": "mAs",
    "air_kerma_ugy": "Air kerma, µGy",
    "energy_imparted_nj": "Energy imparted, nJ",
}


def dose_table(dose: xr.Dataset | None) -> pd.DataFrame:
    if dose is None:
        return pd.DataFrame()
    table = dose.to_dataframe()[list(DOSE_COLUMNS)].dropna(axis=1, how="all")
    cells = table.map(lambda v: v if isinstance(v, str) else f"{v:.4g}", na_action="ignore")
    return cells.fillna("unknown").rename(columns=DOSE_COLUMNS)


def search_table(search: xr.Dataset | None) -> pd.DataFrame:
    if search is None:
        return pd.DataFrame()
    return pd.DataFrame(
        {
            "Number": with_unit(str(name)),
            "Start": f"{row['start']:g}",
            "Best": f"{row['best']:g}" + " (on a bound)" * row["on_bound"],
            "Range": f"{row['low']:g} to {row['high']:g}",
        }
        for name, row in search.drop_dims("trial").to_dataframe().iterrows()
    )


def refit_table(findings: Findings) -> pd.DataFrame:
    if (refits := _refits(findings)) is None:
        return pd.DataFrame()
    auc, ranks = refits["auc"].values, _ranks(refits)
    return pd.DataFrame(
        {
            "System": row.system,
            **({"Point": row.at} if row.at else {}),
            "Observer": row.observer,
            "This fit": f"{auc[0, k]:.4f}",
            "Refits": f"{auc[1:, k].min():.4f} to {auc[1:, k].max():.4f}",
            "SD": f"{auc[:, k].std(ddof=1):.4f}",
            "Rank in each fit": " ".join(map(str, ranks[:, k])) if row.system else "",
        }
        for k, row in enumerate(refits.drop_dims("refit").to_dataframe().itertuples())
    )


def _refits(findings: Findings) -> xr.Dataset | None:
    """With each result's `system` and `observer`."""
    if (refits := findings.group("refits")) is None:
        return None
    rows, results = refits["refit_result"].values, findings.results.to_dataset()
    return refits.assign(
        {name: ("refit_result", results[name].values[rows]) for name in ("system", "observer")}
    )


def _ranks(refits: xr.Dataset) -> np.ndarray:
    auc = refits["auc"].values
    return 1 + (auc[:, None, refits["system"].values != ""] > auc[..., None]).sum(-1)


def design_cautions(findings: Findings) -> list[str]:
    """What a reader must be told of the files, the doses, a sweep, a search or the refits."""
    results, sources = findings.results, map(findings.group, ("population", "population_h1"))
    notes = list(dict.fromkeys(s.attrs["files"] for s in sources if s and "files" in s.attrs))
    if asked := results.attrs.get("asked_auc_se"):
        cases, reached = results.sizes["case"] // 2, results.attrs["reached_auc_se"]
        notes.append(
            f"The run stopped at {cases:,} cases in each class, "
            + (
                f"when every standard error was within the {asked:g} that was asked for."
                if reached <= asked
                else f"the most that it may use. The largest standard error is {reached:.2g}, and "
                f"the {asked:g} that was asked for would need about "
                f"{cases * (reached / asked) ** 2:,.0f}."
            )
        )
    if "refused" in results and (reasons := [r for r in np.ravel(results["refused"]) if r]):
        notes.append(f"{len(reasons)} point(s) could not be run. The first: {reasons[0]}")
    if search := findings.group("search"):
        if bound := list(search["number"].values[search["on_bound"].values]):
            notes.append(
                f"The optimum is on a bound in {', '.join(bound)}: a wider range may do better."
            )
        if search.attrs["at_tube_limit"]:
            notes.append(
                f"The optimum is at the tube's limit{', max_mas' * ('case' in results.dims)}."
            )
    if (refits := _refits(findings)) and ranking_observer(findings.summary) == "ideal":
        auc, ranks = refits["auc"].values, _ranks(refits)[:, refits["system"].values != ""]
        among = f" among the {auc.shape[1]} highest" if any(refits["at"].values) else ""
        moved = (ranks[1:] != ranks[0]).any(1).sum()
        ranking = f"the ranking changes in {moved}" if moved else "the ranking holds in all"
        notes.append(
            f"Over {len(auc) - 1} refits of the population, an AUC{among} moves by up to "
            f"{abs(auc - auc[0]).max():.4f}" + (f", and {ranking}." if ranks.shape[1] > 1 else ".")
        )
    return notes


def match_table(matches: dict[str, Match], target: str) -> pd.DataFrame:
    beyond = {0.0: f"under 1/{WIDEST_FACTOR}", np.inf: f"never: not even at {WIDEST_FACTOR} ×"}
    return pd.DataFrame(
        {
            "System": name,
            f"Multiple of its dose that matches {target}": beyond.get(factor, f"{factor:.3g}"),
            "95% interval": "" if factor in beyond else f"{low:.3g} to {high:.3g}",
        }
        for name, (factor, low, high) in matches.items()
    )
