"""The report of `roc` or `images`. It names no file and no case."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from idealobs.studies.ratings import MEAN, Ratings
from idealobs.studies.report import plots, standalone
from idealobs.studies.report.analysis import Analysis
from idealobs.studies.report.rating_tables import means
from idealobs.studies.report.rendering import as_png_base64, rendered, short

if TYPE_CHECKING:
    from idealobs.observers.linear.stacks import Stacks, Tested

MAX_DRAWN = 30
MAX_ROWS = 300


class Drawing(NamedTuple):
    draw: Callable[[Figure], None]
    size: tuple[float, float]
    caption: str

    @property
    def png_base64(self) -> str:
        with rc_context(plots.STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the tables have the names in full
            self.draw(figure := Figure(self.size, layout="constrained"))
            return as_png_base64(figure)


def ratings_page(analysis: Analysis, ratings: Ratings) -> str:
    panels = standalone.roc_panels(ratings)
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    width = min(4.5, 9 / columns)
    caption = "Empirical ROC curves" + " of each reader" * bool(ratings.readers)
    if ratings.readers and len(ratings.modalities) > len(panels):
        caption += f", in the first {len(panels)} modalities"
    curves = Drawing(
        partial(standalone.draw_ratings, panels=panels, columns=columns),
        (width * columns, width * -(-len(panels) // columns)),
        f"{caption}.",
    )
    scope = f"{(ratings.truth == 0).sum():,} negative and {ratings.truth.sum():,} positive cases"
    if ratings.readers:
        scope += f" · {len(ratings.readers)} reader(s)"
    return _page(analysis, "modality", scope, curves)


def observers_page(analysis: Analysis, stacks: "Stacks", tested: "dict[str, Tested]") -> str:
    curves = Drawing(
        partial(standalone.draw_observers, stacks=stacks, tested=tested),
        (9, 4.5),
        "ROC curves on images that did not train the observer, the difference of the classes' "
        "means, and each observer's template. Red is positive and blue negative.",
    )
    (absent, regions, rows, columns), present = stacks.images[0].shape, len(stacks.images[1])
    scope = f"{absent:,} signal-absent and {present:,} signal-present images · "
    scope += f"{regions} region(s) of " * stacks.has_regions + f"{rows} × {columns} pixels"
    return _page(analysis, "observer", scope, curves)


def _page(analysis: Analysis, label: str, scope: str, curves: Drawing) -> str:
    return rendered(
        "analysis.html",
        headline=_headline(analysis, label),
        scope=scope,
        version=version("idealobs"),
        intervals=list(_intervals(analysis, label)),
        curves=curves,
        notes=analysis.notes,
        tables=analysis.tables,
        max_rows=MAX_ROWS,
    )


def _headline(analysis: Analysis, label: str) -> str:
    ranked = means(analysis.aucs).sort_values("auc", ascending=False, kind="stable")
    best, *others = ranked.to_dict("records")
    auc = f"{best['auc']:.3f} (95% interval {best['low']:.3f} to {best['high']:.3f})"
    if not others:
        return f"The AUC is {auc}."
    pairs = means(analysis.differences)
    pairs = pairs[(pairs[["first", "second"]] == best[label]).any(axis=1)]
    closest = pairs.loc[pairs["p"].idxmax()]
    rival = closest["second" if closest["first"] == best[label] else "first"]
    # Any of the pairs could have been the one to lead.
    count = len(ranked) * len(others) // 2
    p = min(closest["p"] * count, 1)
    stated = "p < 0.0001" if p < 1e-4 else f"p = {p:.4f}"
    stated += f", Bonferroni-corrected for {count} pairs" * (count > 1)
    kind = "Modality " * ("reader" in pairs)
    lead = f"{kind.lower()}{rival}"
    lead = f"least clear lead, over {lead}," if count > 1 else f"lead over {lead}"
    outcome = "significant" if p < 0.05 else "not significant"
    return f"{kind}{best[label]} has the highest AUC, {auc}. Its {lead} is {outcome} ({stated})."


def _intervals(analysis: Analysis, label: str) -> Iterator[Drawing]:
    for results, keys, value, axis, null in [
        (analysis.aucs, [label], "auc", "AUC", 0.5),
        (analysis.differences, ["first", "second"], "difference", "difference of AUCs", 0),
    ]:
        if results.empty:
            continue
        results = results.assign(value=results[value])
        rows = means(results)
        caption = f"Each {axis} with its 95% interval."
        if len(rows) > MAX_DRAWN:
            caption += f" These are the {MAX_DRAWN} largest of {len(rows):,}."
            rows = rows.loc[rows["value"].abs().nlargest(MAX_DRAWN).index]
        names = [" − ".join(map(short, own)) for own in rows[keys].to_numpy()]
        rows = rows.assign(name=names, row=range(len(rows)))
        readers = pd.DataFrame(columns=["value", "row"])
        if "reader" in rows and (rows["reader"] == MEAN).all():
            readers = results[results["reader"] != MEAN].merge(rows[[*keys, "row"]], on=keys)
            caption += " The dot is the readers' mean, and each tick below it is a reader."
        draw = partial(standalone.draw_intervals, rows=rows, readers=readers, label=axis, null=null)
        yield Drawing(draw, (8, 0.8 + 0.36 * len(rows)), caption)
