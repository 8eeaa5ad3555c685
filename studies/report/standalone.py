"""The figures of a user's ratings or images, saved singly or put in a report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from idealobs.studies.ratings import Ratings
from idealobs.studies.report import plots
from idealobs.studies.report.rendering import short

if TYPE_CHECKING:
    from idealobs.observers.linear.stacks import Stacks, Tested

FORMATS = (".png", ".svg", ".pdf")
MAX_PANELS = 6
MAX_CURVES = 10


@contextmanager
def saved(path: Path, width: float, height: float) -> Iterator[Figure]:
    if path.suffix.casefold() not in FORMATS:
        raise ValueError(f"{path}: a plot's name must end in {', '.join(FORMATS)}")
    with rc_context(plots.STYLE):
        yield (figure := Figure((width, height), layout="constrained"))
        figure.savefig(path, dpi=130)


def roc_panels(ratings: Ratings) -> dict[str, dict]:
    """A panel for each modality of a reader study, or one for all the columns of a table."""
    panels: dict[str, dict] = {}
    for (modality, reader), curve in ratings.curves.items():
        panels.setdefault(modality if reader else "", {})[reader or modality] = curve
    return dict(list(panels.items())[:MAX_PANELS])


def draw_ratings(figure: Figure, panels: dict[str, dict], columns: int) -> None:
    for k, (title, curves) in enumerate(panels.items()):
        axes = figure.add_subplot(-(-len(panels) // columns), columns, k + 1, title=short(title))
        plots.plot_roc(axes, curves)
        legend: Any = axes.get_legend()
        for text in legend.get_texts():
            name, _, auc = text.get_text().rpartition(": ")
            text.set_text(f"{short(name)}: {auc}")
        if len(curves) > MAX_CURVES:  # the colours repeat
            legend.remove()


def save_ratings(ratings: Ratings, path: Path) -> None:
    panels = roc_panels(ratings)
    with saved(path, 4.5 * len(panels), 4.5) as figure:
        draw_ratings(figure, panels, len(panels))


def draw_observers(figure: Figure, stacks: "Stacks", tested: "dict[str, Tested]") -> None:
    absent, present = (stack.mean((0, 1), dtype=float) for stack in stacks.training)
    templates = {k: one.template for k, one in tested.items() if one.template is not None}
    shown = {"mean difference": present - absent} | templates
    left, right = figure.subfigures(1, 2, squeeze=False)[0]
    plots.plot_roc(left.subplots(), {name: one.roc for name, one in tested.items()})
    grid = [
        right.add_subplot(max(2, -(-len(shown) // 3)), 3, k + 1, title=name)
        for k, name in enumerate(shown)
    ]
    plots.plot_channels(grid, np.array(list(shown.values())))


def save_observers(stacks: "Stacks", tested: "dict[str, Tested]", path: Path) -> None:
    with saved(path, 9, 4.5) as figure:
        draw_observers(figure, stacks, tested)


def draw_intervals(
    figure: Figure, rows: pd.DataFrame, readers: pd.DataFrame, label: str, null: float
) -> None:
    """Each row's `value`, from `low` to `high`, beside its `name`. Each of the `readers` is a tick
    on the `row` that it belongs to."""
    axes, places = figure.subplots(), np.arange(len(rows))
    axes.hlines(places, rows["low"], rows["high"], color=plots.CLASS_COLOURS[0], linewidth=2)
    axes.plot(rows["value"], places, "o", color=plots.CLASS_COLOURS[0])
    axes.plot(readers["value"], readers["row"] + 0.22, "|", color="0.4", markersize=6)
    if not null or rows["low"].min() < null + 0.1:
        axes.axvline(null, color="0.6", linestyle=":", linewidth=1)
    axes.set_yticks(places, rows["name"])
    axes.set(xlabel=label, ylim=(len(rows) - 0.4, -0.6))
    axes.grid(axis="x", color="0.92")
    axes.set_axisbelow(True)
