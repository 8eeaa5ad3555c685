"""The summary's numbers as text, for the report and the terminal."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from idealobs.observers.base import BACKGROUND
from idealobs.studies.areas import RATIOS
from idealobs.studies.report.units import with_unit
from idealobs.studies.verdict import with_error

SWEPT_ROWS = 10


def probability(p: float) -> str:
    return "< 0.0001" if p < 1e-4 else f"{p:.4f}"


def _error(error: float) -> str:
    return "unknown" if np.isnan(error) else f"{error:.2g}"


def observer_label(row: Mapping[Any, Any]) -> str:
    name = row["observer"]
    return (
        f"{name} (known background)"
        if row["sees"] == BACKGROUND and "background" not in name
        else name
    )


def shown_rows(summary: pd.DataFrame) -> list[dict[Any, Any]]:
    """Observers in the study's order, each from best to worst. A long sweep gives only its best."""
    observers = list(dict.fromkeys(summary["observer"]))
    merit = ["auc", *summary.filter(regex="roc_area$")]
    rows = summary.sort_values(merit, ascending=False, kind="stable")
    if summary.attrs["swept"]:
        rows = rows.drop_duplicates(["system", "observer", *merit])
        rows = rows.groupby(["system", "observer"]).head(SWEPT_ROWS)
    return sorted(rows.to_dict("records"), key=lambda row: observers.index(row["observer"]))


def _labels(row: Mapping[Any, Any], summary: pd.DataFrame) -> dict[str, str]:
    point = {with_unit(name): f"{row[name]:g}" for name in summary.attrs["swept"]}
    return {"System": row["system"], "Observer": observer_label(row), **point}


def _counted(row: Mapping[Any, Any], name: str) -> str:
    if row[f"{name}_basis"] != RATIOS:
        return "the same" if isinstance(row[f"{name}_basis"], str) else ""
    return with_error(row[f"{name}_counted"], row[f"{name}_counted_se"], 4)


def _area(row: Mapping[Any, Any], curve: str | None) -> dict[str, str]:
    if not curve:
        return {}
    area, se, low, high = (row[f"{curve}_area{end}"] for end in ("", "_se", "_low", "_high"))
    text = "" if np.isnan(area) else f"{with_error(area, se, 4)} ({low:.4f} to {high:.4f})"
    return {
        f"{curve.upper()} area ± SE (95%)": text,
        "Counted area": _counted(row, f"{curve}_area"),
    }


def short_table(summary: pd.DataFrame) -> pd.DataFrame:
    bounded = summary["cramer_rao_sd"].notna().any()
    heading = "Cramér-Rao SD of {cramer_rao_of}, in {object_unit}".format(**summary.attrs)
    bound = [heading] if bounded else []
    check = ["Counted AUC"] if (summary["auc_basis"] == RATIOS).any() else []
    return pd.DataFrame(
        {
            **_labels(row, summary),
            "AUC ± SE": with_error(row["auc"], row["auc_se"], 4),
            "95% interval": f"{row['auc_low']:.4f} to {row['auc_high']:.4f}",
            **dict.fromkeys(check, _counted(row, "auc")),
            **_area(row, summary.attrs["curve"]),
            "Detectability": f"{row['detectability']:.3f}",
            **dict.fromkeys(bound, f"{row['cramer_rao_sd']:.3g}".replace("nan", "")),
        }
        for row in shown_rows(summary)
    )


def differences_table(
    pairs: pd.DataFrame, of_observers: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Pass the summary as `of_observers` if the pairs are observers rather than systems."""
    rows = [] if of_observers is None else of_observers.to_dict("records")
    told = {row["observer"]: observer_label(row) for row in rows}
    return pd.DataFrame(
        {
            "Higher": told.get(row["better"], row["better"]),
            "Lower": told.get(row["worse"], row["worse"]),
            "AUC difference ± SE": with_error(row["difference"], row["se"], 4),
            "95% interval": f"{row['low']:.4f} to {row['high']:.4f}",
            "From": "the ratios" if row["basis"] == RATIOS else "counting",
            "p": probability(row["p"]),
            "p, Holm-corrected": probability(row["p_holm"]),
        }
        for row in pairs.to_dict("records")
    )


def diagnostics_table(summary: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            **_labels(row, summary),
            "Method": row["method"],
            "Calibration slope": with_error(
                row["calibration_slope"], row["calibration_slope_se"], 3
            ),
            "Median error in log LR": _error(row["median_error"]),
            "Largest error in log LR": _error(row["max_error"]),
            "Cases over tolerance": f"{row['over_tolerance']:,} over {row['tolerance']:g}"
            if np.isfinite(row["tolerance"])
            else "",
        }
        for row in shown_rows(summary)
    )


def checks_table(summary: pd.DataFrame, checks: list[xr.Dataset]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "System": row["system"],
            "Observer": observer_label(row),
            "M₀(1)": f"{check['m0'].values[-1]:.3g}",
            "⟨Λ⟩₁ − var₀(Λ)": f"{check['moment_gap'].values[-1]:.3g}".replace("nan", "overflows"),
            "AUC": f"{row['auc']:.3f}",
            "Bounds on an ideal AUC": (
                f"{check['auc_lower'].item():.3f} to {check['auc_upper'].item():.3f}"
                if check["g0"] >= 0
                else "none: M₀(½) is above 1"
            ),
        }
        for row, check in zip(summary.to_dict("records"), checks, strict=False)
    )


def cautions(summary: pd.DataFrame) -> list[str]:
    """What a reader of the table must be told."""
    notes = []
    worst = summary.sort_values("auc_shift_bound").drop_duplicates(
        ["system", "observer"], keep="last"
    )
    for row in worst.sort_index().to_dict("records"):
        name = f"{row['system']} {row['observer']}".strip()
        if row["over_tolerance"]:
            notes.append(
                f"{name}: {row['over_tolerance']:,} case(s) have an error above "
                f"{row['tolerance']:g}, which could move the AUC by at most "
                f"{row['auc_shift_bound']:.2g}."
            )
        if row["auc_counted"] in (0, 1) and row["observer"] not in summary.attrs["certain"]:
            notes.append(f"{name}: the classes do not overlap. Use more cases or a fainter signal.")
        elif row["auc_counted"] == 0.5 and row["auc_counted_se"] == 0:
            notes.append(f"{name}: every case has the same rating. Check the study's units.")
    return notes + _counted_after_all(summary)


def _counted_after_all(summary: pd.DataFrame) -> list[str]:
    """Where an exact observer's area could not be taken from its ratios."""
    notes = []
    for column in summary.filter(regex="_basis$"):
        what = column.removesuffix("_basis").upper().replace("_AREA", " area")
        doubted = summary[
            summary[column].fillna("").str.contains(":") & (summary["auc_counted"] < 1)
        ]
        for (system, observer, basis), rows in doubted.groupby(["system", "observer", column]):
            where = f" at {len(rows)} point(s)" if summary.attrs["swept"] else ""
            notes.append(
                f"{system} {observer}: the counted {what} is reported{where}, "
                f"because {str(basis).partition(': ')[2]}.".strip()
            )
    return notes
