"""The ideal observer's method for Gaussian fields with modes of anatomy."""

from dataclasses import replace

from idealobs.inference.fields.anatomy import AnatomyEvidence, is_anatomy_task, without_modes
from idealobs.observers.image_observers import IMAGE_METHODS
from idealobs.observers.methods import FIELDS, ONE_FIELD, Method, Need, Scorer, Setup
from idealobs.observers.scores import evidence_scores

ANATOMY = Need(
    "fields with modes, and Gaussian noise or a known signal and transmission noise",
    is_anatomy_task,
)
ONE_TEXTURE = Need("one field", lambda task, system: ONE_FIELD.met(without_modes(task), system))


def _prepare(setup: Setup) -> Scorer:
    evidence = AnatomyEvidence(setup.task, setup.system)
    return lambda cases: evidence_scores(evidence(cases.data, cases.tolerance))


def _with_modes(method: Method) -> Method:
    needs = (ANATOMY if n is FIELDS else ONE_TEXTURE if n is ONE_FIELD else n for n in method.needs)
    return replace(method, needs=tuple(needs), prepare=_prepare)


ANATOMY_METHODS = tuple(_with_modes(method) for method in IMAGE_METHODS if FIELDS in method.needs)
