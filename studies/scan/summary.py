"""The statistics of a scan study's results."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr

from idealobs.observers.statistics.site_roc import SiteRoc
from idealobs.studies.scan.population import by_size, site_roc

SITE_COLUMNS = ["patient", "slice", "x_mm", "y_mm", "water_equivalent_mm", "weight"]


def axes_of(data: xr.Dataset) -> list[str]:
    return [str(dim) for dim in data["detectability"].dims[1:-1]]


def each_result(data: xr.Dataset) -> Iterator[tuple[dict[str, Any], xr.Dataset]]:
    """The labels and the sites of each system and observer, at each point that could be run."""
    axes = axes_of(data)
    for index in np.ndindex(data["detectability"].shape[:-1]):
        one = data.isel(dict(zip(("result", *axes), index, strict=True)))
        if (present := np.isfinite(one["detectability"].values)).any():
            labels = {name: one[name].item() for name in ("system", "observer", *axes)}
            yield labels, one.isel(site=present)


def roc_of(sites: xr.Dataset) -> SiteRoc:
    return site_roc(sites, sites["detectability"].values, sites["error"].values)


def summarise_scans(results: xr.DataTree) -> pd.DataFrame:
    """`detectability` is the d′ of the population's ROC curve, and `worst_size` that of the worst
    of three classes of size. The errors are the sampling error over the things that are `sampled`,
    with the numerical one. `max_error` is the largest of one site, as a share of its d′."""
    data, rows = results.to_dataset(), []
    for labels, sites in each_result(data):
        roc, methods = roc_of(sites), pd.Series(sites["method"].values).value_counts()
        d, estimate = roc.detectability, roc.log_detectability
        low, high = np.exp(estimate.interval())
        auc_se = d * estimate.se * np.exp(-(d**2) / 4) / (2 * np.sqrt(np.pi))
        relative = roc.error / np.maximum(roc.d, 1e-300)
        row = {
            "auc": roc.auc,
            "auc_se": auc_se,
            "auc_variance": auc_se**2,
            "auc_low": ndtr(low / np.sqrt(2)),
            "auc_high": ndtr(high / np.sqrt(2)),
            "detectability": d,
            "detectability_se": d * estimate.se,
            "detectability_low": low,
            "detectability_high": high,
            "worst_size": min(by_size(sites, roc.d)),
            "ctdi_vol_mgy": sites["total_ctdi_vol_mgy"].item(),
            "mas": sites["total_mas"].item(),
            "patient_count": len(np.unique(sites["patient"])),
            "site_count": len(roc.d),
            "sampled": sites["sampled"].item(),
            "sees": sites["sees"].item(),
            "method": "; ".join(f"{name} ({count})" for name, count in methods.items()),
            "tolerance": (tolerance := sites["tolerance"].item()),
            "median_error": np.median(relative),
            "max_error": relative.max(),
            "over_tolerance": (relative > tolerance).sum(),
        }
        rows.append(labels | row | labels)
    summary = pd.DataFrame(rows)
    summary.attrs = {"swept": axes_of(data), "curve": None}
    return summary


def site_rows(results: xr.DataTree) -> pd.DataFrame:
    """A row for each system, observer, point and site."""
    columns = [*SITE_COLUMNS, "detectability", "error", "method"]
    tables = [
        pd.DataFrame(labels | {name: sites[name].values for name in columns})
        for labels, sites in each_result(results.to_dataset())
    ]
    return pd.concat(tables, ignore_index=True).astype({"patient": int, "slice": int})


def scan_differences(results: xr.DataTree, observer: str) -> pd.DataFrame:
    """The paired test of every two scanners, the better one first, by the `ratio` of their d′.
    `low` and `high` bound its 95% interval, and `difference` is that of their AUCs."""
    rocs = {
        labels["system"]: roc_of(sites)
        for labels, sites in each_result(results.to_dataset())
        if labels["observer"] == observer
    }
    rows = []
    for a, b in combinations(sorted(rocs, key=lambda name: -rocs[name].detectability), 2):
        test = rocs[a].log_ratio_to(rocs[b])
        ratios = np.exp([test.value, *test.interval()])
        rows.append((a, b, rocs[a].auc - rocs[b].auc, *ratios, test.p))
    return pd.DataFrame(
        rows, columns=["better", "worse", "difference", "ratio", "low", "high", "p"]
    )
