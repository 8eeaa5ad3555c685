"""What a study found, and its answer in a sentence."""

from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from statistics import multimode
from typing import Any

import pandas as pd
import xarray as xr

from idealobs.observers.base import BACKGROUND, DATA
from idealobs.studies.areas import Area, Comparison
from idealobs.studies.summary import observer_areas, summary_with, swept, system_tests

SIGNIFICANCE = 0.05
NO_CEILING = 0.9995


@dataclass(frozen=True, eq=False)
class Findings:
    """The statistics of a run's, a sweep's or a search's results."""

    results: xr.DataTree

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summary_with(self.results, self._compared)

    @cached_property
    def _compared(self) -> dict[int, Area]:
        """The areas that both the summary and the paired tests need, found once."""
        exact = not swept(self.results) and "ideal" in self.results["observer"]
        return observer_areas(self.results, "ideal") if exact else {}

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The paired tests of the systems. A sweep has none."""
        observer = ranking_observer(self.summary)
        if swept(self.results):
            return pd.DataFrame()
        kept = self._compared if observer == "ideal" else observer_areas(self.results, observer)
        return system_tests(self.results, kept)

    def group(self, name: str) -> xr.Dataset | None:
        return (
            self.results.children[name].to_dataset(inherit=False)
            if name in self.results.children
            else None
        )

    @property
    def measure(self) -> str:
        """What a search maximises."""
        return f"{curve.upper()} area" if (curve := self.summary.attrs["curve"]) else "AUC"

    @property
    def verdict(self) -> str:
        if swept(self.results):
            return _sweep_verdict(self.summary) + _estimation(self.summary)
        if search := self.group("search"):
            return _search_verdict(self, search)
        opening = verdict if self.results.attrs["has_ideal"] else _bracket
        return opening(self.summary, self.pairs) + _estimation(self.summary)


def _highest(rows: pd.DataFrame) -> str:
    if rows.empty:
        return ""
    best = rows.loc[rows["auc"].idxmax()]
    return f"{with_error(best['auc'], best['auc_se'], 4)} ({best['observer']})"


def _bracket(summary: pd.DataFrame, pairs: pd.DataFrame) -> str:
    """A ceiling that rounds to 1.000 says nothing, and is left out."""
    ranges, capped = [], False
    for system, rows in summary[summary["system"] != ""].groupby("system", sort=False):
        real = _highest(rows[rows["sees"] == DATA]) or "0.5"
        told = rows[rows["observer"].isin(summary.attrs["ceilings"]) & (rows["auc"] < NO_CEILING)]
        bounds = f"at least {real}" if told.empty else f"between {real} and {_highest(told)}"
        ranges.append(f"{bounds} for {system}")
        capped |= not told.empty
    ranking = f" {verdict(summary, pairs)}" if len(ranges) > 1 else ""
    upper = ", and the one that is told the background an upper bound" * capped
    return (
        f"No exact ideal observer exists for this task. Its AUC is {listed(ranges)}: the best "
        f"observer of the data gives a lower bound{upper}.{ranking}"
    )


def _estimation(summary: pd.DataFrame) -> str:
    if not (curve := summary.attrs["curve"]):
        return ""
    rows = summary[summary["observer"] == ranking_observer(summary)].dropna(subset=f"{curve}_area")
    if rows.empty:
        return ""
    best = rows.loc[rows[f"{curve}_area"].idxmax()]
    area = with_error(best[f"{curve}_area"], best[f"{curve}_area_se"], 4)
    where = [best["system"], *(f"{name} = {best[name]:g}" for name in summary.attrs["swept"])]
    which = f"highest for {', '.join(where)}, at " if len(rows) > 1 else ""
    return f" The {best['observer']} {curve.upper()} area is {which}{area}."


def _sweep_verdict(summary: pd.DataFrame) -> str:
    observer = ranking_observer(summary)
    ranked = summary[summary["observer"] == observer]
    best = ranked.loc[ranked["auc"].idxmax()]
    tied = ranked[(ranked["system"] == best["system"]) & (ranked["auc"] == best["auc"])]
    names = [name for name in summary.attrs["swept"] if tied[name].nunique() == 1]
    point = ", ".join(f"{name} = {best[name]:g}" for name in names) or "every point"
    system = f", for {best['system']}" if ranked["system"].nunique() > 1 else ""
    return (
        f"The {observer} AUC runs from {ranked['auc'].min():.4f} to "
        f"{with_error(best['auc'], best['auc_se'], 4)}, and is highest at {point}{system}."
    )


def _search_verdict(findings: Findings, search: xr.Dataset) -> str:
    ideal = findings.summary[findings.summary["observer"] == "ideal"]
    if findings.summary.attrs["curve"]:
        data, area = findings.results.to_dataset(), f"{findings.summary.attrs['curve']}_area"
        areas: Any = {row: Area.joint(data, row) for row in ideal.index}
        test = Comparison(areas).difference(*ideal.index)
        (start, best), se, p = ideal[area], test.se, test.p
    else:
        (start, best), (se, p) = ideal["auc"], findings.pairs.iloc[0][["se", "p"]]
    point = ", ".join(f"{name} = {value:g}" for name, value in search["best"].to_series().items())
    doubt = "" if best > start and p < SIGNIFICANCE else ", which does not show it to be better"
    return (
        f"The best design found has {point}. On fresh cases its ideal {findings.measure} is "
        f"{best:.4f}, against {start:.4f} at the start: a gain of "
        f"{with_error(best - start, se, 4)}{doubt}."
    )


def with_error(value: float, error: float, digits: int) -> str:
    if not isfinite(value):
        return "n/a"
    return f"{value:.{digits}f} ± {error:.{digits}f}" if isfinite(error) else f"{value:.{digits}f}"


def ranking_observer(summary: pd.DataFrame) -> str:
    """The observer by which systems are ranked: `ideal`, or else the first that sees only data."""
    usable = (summary["sees"] == DATA, summary["system"] != "", slice(None))
    observers = next(filter(None, (list(summary["observer"][rows]) for rows in usable)))
    observers = multimode(observers)  # not one that had to leave out a processed system
    return "ideal" if "ideal" in observers else observers[0]


def verdict(summary: pd.DataFrame, pairs: pd.DataFrame) -> str:
    """`pairs` is `differences` for the ranking observer."""
    observer = ranking_observer(summary)
    ranked = summary[summary["observer"] == observer].sort_values(
        "auc", ascending=False, kind="stable"
    )
    best = ranked.iloc[0]
    auc = f"{observer} AUC {with_error(best['auc'], best['auc_se'], 4)}"
    if len(ranked) == 1:
        subject = (
            f"{best['system']} is the only system" if best["system"] else "No system was scored"
        )
        rest = summary.drop(ranked.index).sort_values("auc", ascending=False)
        observers = [
            f"{row.observer} {row.auc:.4f}"
            + (
                " (told the background)"
                if row.observer in summary.attrs.get("ceilings", ())
                else ""
            )
            for row in rest.itertuples()
        ]
        beside = f"; the other observers give {listed(observers)}" if observers else ""
        if len(observers) > 4:
            low, high = rest["auc"].min(), rest["auc"].max()
            beside = f"; the other observers' AUCs run from {low:.4f} to {high:.4f}"
            if (rest["sees"] == BACKGROUND).any():
                beside += ", counting those that are told the background"
        return f"{subject} ({auc}){beside}."
    if len(tied := list(ranked["system"][ranked["auc"] == best["auc"]])) > 1:
        return f"No system is best: {listed(tied)} tie ({auc})."
    others = [f"{row.system} ({row.auc:.4f})" for row in ranked.iloc[1:].itertuples()]
    close = pairs[~(pairs["p_holm"] < SIGNIFICANCE)]
    level = f"at the {SIGNIFICANCE:.0%} level"
    behind = pairs["better"][pairs["worse"] == best["system"]]  # in a pair that had to be counted
    if rivals := [*close["worse"][close["better"] == best["system"]], *behind]:
        return (
            f"No system is clearly best: {best['system']} scores highest ({auc}), but its lead "
            f"over {listed(rivals)} is not significant {level}."
        )
    opening = f"{best['system']} is best ({auc}), ahead of {listed(others)}"
    if close.empty:
        return (
            f"{opening}; {'every' if len(pairs) > 1 else 'the'} difference is significant {level}."
        )
    return (
        f"{opening}; its lead is significant {level}, but not every difference among the rest is."
    )


def listed(names: list[str], most: int = 4) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
