"""The ideal observer where every case has the same background, under any noise with a density."""

import numpy as np

from idealobs.inference.known_background import has_known_background
from idealobs.models.objects.flat import Constant
from idealobs.observers.base import Method, Need, Scorer
from idealobs.observers.ideal.bke import Bke
from idealobs.observers.sources import Simulation

CONSTANT = Need.of_model(
    "a background that never varies",
    lambda task, system: task.h0.structure(Constant) and has_known_background(task, system),
)


def _fit(source: Simulation) -> Scorer:
    told, (image,) = Bke().fit(source), source.task.h0.structure(Constant)  # type: ignore[misc]
    return lambda cases: told(
        cases._replace(background=np.broadcast_to(image, (len(cases.data), *image.shape)))
    )


ONE_BACKGROUND = Method("closed form, for one background", (CONSTANT,), _fit)
