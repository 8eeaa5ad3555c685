"""A study's answer, in a sentence."""

from math import isfinite

import pandas as pd

from idealobs.observers.methods import BACKGROUND

SIGNIFICANCE = 0.05


def with_error(value: float, error: float, digits: int) -> str:
    if not isfinite(value):
        return "n/a"
    return f"{value:.{digits}f} ± {error:.{digits}f}" if isfinite(error) else f"{value:.{digits}f}"


def ranking_observer(summary: pd.DataFrame) -> str:
    """The observer by which systems are ranked: `ideal`, or else the first that sees a system."""
    observers = list(summary["observer"][summary["system"] != ""]) or list(summary["observer"])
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
            + (" (told the background)" if row.observer == "bke" else "")
            for row in rest.itertuples()
        ]
        beside = f"; the other observers give {_listed(observers)}" if observers else ""
        if len(observers) > 4:
            low, high = rest["auc"].min(), rest["auc"].max()
            beside = f"; the other observers' AUCs run from {low:.4f} to {high:.4f}"
            if (rest["sees"] == BACKGROUND).any():
                beside += ", counting those that are told the background"
        return f"{subject} ({auc}){beside}."
    if len(tied := list(ranked["system"][ranked["auc"] == best["auc"]])) > 1:
        return f"No system is best: {_listed(tied)} tie ({auc})."
    others = [f"{row.system} ({row.auc:.4f})" for row in ranked.iloc[1:].itertuples()]
    close = pairs[~(pairs["p_holm"] < SIGNIFICANCE)]
    level = f"at the {SIGNIFICANCE:.0%} level"
    if rivals := list(close["worse"][close["better"] == best["system"]]):
        return (
            f"No system is clearly best: {best['system']} scores highest ({auc}), but its lead "
            f"over {_listed(rivals)} is not significant {level}."
        )
    opening = f"{best['system']} is best ({auc}), ahead of {_listed(others)}"
    if close.empty:
        return (
            f"{opening}; {'every' if len(pairs) > 1 else 'the'} difference is significant {level}."
        )
    return (
        f"{opening}; its lead is significant {level}, but not every difference among the rest is."
    )


def _listed(names: list[str], most: int = 4) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
