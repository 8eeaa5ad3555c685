"""The ideal observer where every case has the same background, under any noise with a density."""

from typing import Any

import numpy as np

from idealobs.inference.known_background import has_known_background
from idealobs.models.objects.flat import Constant
from idealobs.observers.base import Method, Need, Reading, Scorer
from idealobs.observers.ideal.bke import Bke
from idealobs.observers.sources import Simulation

CONSTANT = Need.of_model(
    "a background that never varies",
    lambda task, system: task.h0.structure(Constant) and has_known_background(task, system),
)


def _fit(source: Simulation) -> Scorer:
    told, (image,) = Bke().fit(source), source.task.h0.structure(Constant)  # type: ignore[misc]

    def score(cases: Reading) -> Any:
        backgrounds = np.broadcast_to(image, (len(cases.data), *image.shape))
        found: Any = told(cases._replace(background=backgrounds))
        # Laplace noise gives true ties. The last bits of y would break them, and betray the class.
        return found.assign(log_lr=found["log_lr"].round(10))

    return score


ONE_BACKGROUND = Method("closed form, for one background", (CONSTANT,), _fit)
