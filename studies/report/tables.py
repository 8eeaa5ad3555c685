"""The summary's numbers as text, for the report and the terminal."""

import numpy as np
import pandas as pd


def _with_error(value: float, error: float, digits: int) -> str:
    return f"{value:.{digits}f} ± {error:.{digits}f}" if np.isfinite(value) else "n/a"


def _probability(p: float) -> str:
    return "< 0.0001" if p < 1e-4 else f"{p:.4f}"


def short_table(summary: pd.DataFrame) -> pd.DataFrame:
    """Observers in the study's order, and each one's systems from best to worst."""
    observers = list(summary["observer"])
    rows = sorted(
        summary.to_dict("records"), key=lambda r: (observers.index(r["observer"]), -r["auc"])
    )
    return pd.DataFrame(
        {
            "System": row["system"],
            "Observer": row["observer"],
            "AUC ± SE": _with_error(row["auc"], row["auc_se"], 4),
            "95% interval": f"{row['auc_low']:.4f} to {row['auc_high']:.4f}",
            "Detectability": f"{row['detectability']:.3f}",
        }
        for row in rows
    )


def differences_table(pairs: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Higher": row["better"],
            "Lower": row["worse"],
            "AUC difference ± SE": _with_error(row["difference"], row["se"], 4),
            "p": _probability(row["p"]),
            "p, Holm-corrected": _probability(row["p_holm"]),
        }
        for row in pairs.to_dict("records")
    )


def diagnostics_table(summary: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "System": row["system"],
            "Observer": row["observer"],
            "Method": row["method"],
            "Calibration slope": _with_error(
                row["calibration_slope"], row["calibration_slope_se"], 3
            ),
            "Median error": f"{row['median_error']:.2g}",
            "Largest error": f"{row['max_error']:.2g}",
            "Over tolerance": f"{row['over_tolerance']:,}",
        }
        for row in summary.to_dict("records")
    )


def tolerance_notes(summary: pd.DataFrame) -> list[str]:
    return [
        f"{row['system']} {row['observer']}: {row['over_tolerance']:,} case(s) have an error above "
        f"{row['tolerance']:g}, which could move the AUC by {row['auc_shift_bound']:.2g}.".lstrip()
        for row in summary.to_dict("records")
        if row["over_tolerance"]
    ]
