"""Single figures that a command saves on request."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from idealobs.studies.ratings import Ratings
from idealobs.studies.report import plots

if TYPE_CHECKING:
    from idealobs.observers.stacks import Stacks, Tested

FORMATS = (".png", ".svg", ".pdf")
MAX_PANELS = 6


@contextmanager
def saved(path: Path, width: float, height: float) -> Iterator[Figure]:
    if path.suffix.casefold() not in FORMATS:
        raise ValueError(f"{path}: a plot's name must end in {', '.join(FORMATS)}")
    with rc_context(plots.STYLE):
        yield (figure := Figure((width, height), layout="constrained"))
        figure.savefig(path, dpi=130)


def save_ratings(ratings: Ratings, path: Path) -> None:
    """A panel for each modality of a reader study, or one for all the columns of a table."""
    panels: dict[str, dict] = {}
    for (modality, reader), curve in ratings.curves.items():
        panels.setdefault(modality if reader else "", {})[reader or modality] = curve
    titles = list(panels)[:MAX_PANELS]
    with saved(path, 4.5 * len(titles), 4.5) as figure:
        for axes, title in zip(
            figure.subplots(1, len(titles), squeeze=False).flat, titles, strict=True
        ):
            plots.plot_roc(axes, panels[title])
            axes.set_title(title)


def save_observers(stacks: "Stacks", tested: "dict[str, Tested]", path: Path) -> None:
    absent, present = (stack.mean((0, 1)) for stack in stacks.training)
    shown = {"mean difference": present - absent} | {k: one.template for k, one in tested.items()}
    with saved(path, 9, 4.5) as figure:
        left, right = figure.subfigures(1, 2, squeeze=False)[0]
        plots.plot_roc(left.subplots(), {name: one.roc for name, one in tested.items()})
        grid = [right.add_subplot(2, 3, k + 1, title=name) for k, name in enumerate(shown)]
        plots.plot_channels(grid, np.array(list(shown.values())))
