"""The report's account of processing: what was lost, and what is only out of linear reach."""

import pandas as pd
import xarray as xr

from idealobs.studies.processing import Change, processing_differences, processing_effects
from idealobs.studies.verdict import SIGNIFICANCE, with_error


def processing_table(results: xr.DataTree) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Processed system": row.system,
            "Observer": row.observer,
            "AUC before": f"{row.before:.4f}",
            "AUC after": f"{row.after:.4f}",
            "Change ± SE": with_error(row.difference, row.se, 4),
            "95% interval": f"{row.low:.4f} to {row.high:.4f}",
            "p": "< 0.0001" if row.p < 1e-4 else f"{row.p:.4f}",
        }
        for row in processing_differences(results).itertuples()
    )


def processing_lines(results: xr.DataTree) -> list[str]:
    """A few sentences for each processed system."""
    names, lines = results.to_dataset()["observer"].values, []

    def size(change: Change) -> str:
        return with_error(abs(change.test.value), change.test.se, 4)

    def sign(change: Change) -> int:
        return 0 if change.test.p >= SIGNIFICANCE else 1 if change.test.value > 0 else -1

    for system, _, _, lost, unreached in processing_effects(results):
        if not lost:
            lines.append(
                f"{system}: a linear observer cannot show whether information was lost. Add the "
                "observer learned for that."
            )
            continue
        before, after = names[lost.first], names[lost.second]
        pair = f"{before} before and {after} after" if before != after else before
        line = {
            1: f"the best AUC ({pair}) falls by {size(lost)}. That is information that was lost, "
            f"or that {after} has not learned to find; more effort would tell which.",
            0: f"no loss of information shows. The best AUC ({pair}) changes by "
            f"{with_error(-lost.test.value, lost.test.se, 4)}.",
            -1: f"the best AUC ({pair}) rises by {size(lost)}. Processing cannot add information, "
            f"so {before} has not converged on the raw data; give it more effort.",
        }[sign(lost)]
        if unreached:
            linear = names[unreached.second]
            line += (
                f" A further {size(unreached)} is still in the data, but out of {linear}'s reach."
                if sign(unreached) > 0
                else f" Afterwards {after} finds no more than {linear} does."
            )
        lines.append(f"{system}: {line}")
    return lines
