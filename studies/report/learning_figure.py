"""How each learned observer's AUC grew with its training."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from matplotlib.ticker import EngFormatter

from idealobs.studies.report.figures import MAX_PANELS, Picture, panels, picture, result_name


def learning_pictures(results: xr.Dataset) -> Iterator[Picture]:
    """Of a sweep, the first point that could be run."""
    if "learning_auc" not in results:
        return
    figure, (panel,) = panels(1, 3.2)
    cases, auc = (results[f"learning_{name}"].values for name in ("cases", "auc"))
    for row in np.flatnonzero(np.isfinite(auc[:, 0]))[:MAX_PANELS]:
        panel.plot(cases[row], auc[row], "o-", label=result_name(results, row))
    panel.set(xlabel="training cases seen", ylabel="AUC on validation cases")
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.legend(frameon=False)
    caption = (
        "Each curve runs from the Hotelling observer to the observer as it was used, on a few "
        "cases that are neither trained on nor scored. One that still rises would gain from a "
        "higher effort. A flat one is evidence, but no proof, that the ideal AUC has been reached."
    )
    yield picture("Learning curves", figure, caption)
