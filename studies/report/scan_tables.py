"""A scan study's numbers as text, for the report and the terminal."""

import numpy as np
import pandas as pd
import xarray as xr

from idealobs.studies.matching import Match
from idealobs.studies.report.design_tables import match_table
from idealobs.studies.report.tables import SWEPT_ROWS, observer_label, probability
from idealobs.studies.report.units import with_unit
from idealobs.studies.scan.findings import ScanFindings

MOST_SLICES = 60


def _number(value: float, digits: int = 3) -> str:
    if not np.isfinite(value):
        return "unknown"
    return f"{value:,.0f}" if abs(value) >= 10**digits else f"{value:#.{digits}g}".rstrip(".")


def _range(low: float, high: float) -> str:
    return f"{_number(low)} to {_number(high)}"


def best_first(summary: pd.DataFrame) -> list[dict]:
    """Observers in the study's order. A long sweep gives only its best points."""
    order = list(dict.fromkeys(summary["observer"]))
    rows = summary.sort_values("detectability", ascending=False, kind="stable")
    rows = rows.groupby(["system", "observer"]).head(SWEPT_ROWS)
    return sorted(rows.to_dict("records"), key=lambda row: order.index(row["observer"]))


def _labels(row: dict, summary: pd.DataFrame) -> dict[str, str]:
    point = {with_unit(name): f"{row[name]:g}" for name in summary.attrs["swept"]}
    return {"Scanner": row["system"], "Observer": observer_label(row), **point}


def result_table(summary: pd.DataFrame) -> pd.DataFrame:
    sizes, dosed = (summary["worst_size"] != summary["detectability"]).any(), summary["mas"].notna()
    return pd.DataFrame(
        _labels(row, summary)
        | {
            "d′": _number(row["detectability"]),
            "95% interval": _range(row["detectability_low"], row["detectability_high"]),
            "AUC": f"{row['auc']:.4f}",
        }
        | (
            {"d′, worst patient size": _number(row["worst_size"])}
            if sizes and row["sampled"]
            else {}
        )
        | ({"mAs": _number(row["mas"])} if dosed.any() else {})
        | ({"CTDIvol, mGy": _number(row["ctdi_vol_mgy"])} if dosed.any() else {})
        for row in best_first(summary)
    ).fillna("")


def diagnostics_table(summary: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        _labels(row, summary)
        | {
            "Route (sites)": row["method"],
            "Median error": f"{row['median_error']:.2%}",
            "Largest error": f"{row['max_error']:.2%}",
            "Over tolerance": row["over_tolerance"],
        }
        for row in best_first(summary)
    )


def equal_dose_table(findings: ScanFindings) -> pd.DataFrame:
    if (found := findings.group("match")) is None:
        return pd.DataFrame()
    rows = found.to_dataframe().sort_values("factor")
    matches = {str(name): Match(*row[list(Match._fields)]) for name, row in rows.iterrows()}
    table = match_table(matches, found.attrs["best"]).rename(columns={"System": "Scanner"})
    needed = rows["factor"] * findings.ranked.set_index("system")["ctdi_vol_mgy"][rows.index]
    if needed.notna().any():
        table["CTDIvol, mGy"] = [_number(mgy) if 0 < mgy < np.inf else "" for mgy in needed]
    return table


def dose_table(dose: xr.Dataset) -> pd.DataFrame:
    headings = {
        "mean_energy_kev": "Mean energy, keV",
        "photons": "Photons a channel and view",
        "mas": "mAs",
        "ma": "Mean mA",
        "ctdi_vol_mgy": f"CTDIvol, mGy ({dose.attrs['phantom_cm']} cm)",
    }
    rows = dose.to_dataframe()
    numbers = rows[list(headings)].dropna(axis=1, how="all").map(_number).rename(columns=headings)
    names = pd.DataFrame({"Scanner": rows["protocol"], "Exposure": rows["number"]})
    return pd.concat([names, numbers], axis=1)


def patient_table(population: xr.Dataset) -> pd.DataFrame:
    def texture(one: xr.Dataset) -> str:
        sd = one["texture_sd_mg_ml"].to_series()
        parts = ", ".join(f"{name} {value:.3g}" for name, value in sd[sd > 0].items())
        return f"{parts}; {one['texture_scale_mm'].item():.3g} mm" if parts else "none"

    return pd.DataFrame(
        {
            "Patient": (one := population.isel(section=k))["patient"].item(),
            "Slice": k + 1,
            "Water-equivalent diameter, mm": f"{one['water_equivalent_mm'].item():.0f}",
            "Texture: SD in mg/ml; scale": texture(one),
        }
        for k in range(min(population.sizes["section"], MOST_SLICES))
    )


def texture_table(findings: ScanFindings) -> pd.DataFrame:
    table = findings.by_texture
    ranks = table.rank(ascending=False, method="min").astype(int)
    cells = {
        f"d′ (rank) at {factor:g} × the texture": [
            f"{_number(d)} ({rank})" for d, rank in zip(table[factor], ranks[factor], strict=True)
        ]
        for factor in table
    }
    return pd.DataFrame({"Scanner": table.index, **cells})


def ratio_table(pairs: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Better": row.better,
            "Worse": row.worse,
            "Ratio of d′": f"{row.ratio:.3f}",
            "95% interval": f"{row.low:.3f} to {row.high:.3f}",
            "p": probability(row.p),
        }
        for row in pairs.itertuples()
    )
