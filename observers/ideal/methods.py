"""The ideal observer of the data: a table of the engines, each with what it needs."""

from collections.abc import Sequence
from typing import Any, Literal

from idealobs.inference.engine import Engine
from idealobs.inference.fields.anatomy import field_parts
from idealobs.inference.fields.evidence import FieldEvidence, is_field_task
from idealobs.inference.importance.evidence import (
    CASES_AT_ONCE,
    CorrectedLaplace,
    CorrectedVariational,
)
from idealobs.inference.lumpy.evidence import LumpyChains
from idealobs.inference.mixture.closed_form import ClosedForm, plain_mixture
from idealobs.inference.mixture.evidence import MAX_VARIABLES, CaseByCase, ComponentLaplace
from idealobs.inference.parameters.evidence import ParameterQuadrature, is_parameter_task
from idealobs.inference.scan.results import Detectabilities
from idealobs.models.objects.base import MAX_LATENT
from idealobs.models.patients.slices import LesionSite
from idealobs.models.scan.scan import Scan
from idealobs.models.systems.structures import LinearGaussian
from idealobs.observers.base import ByMethods, Method, Need, Scorer
from idealobs.observers.ideal.one_background import ONE_BACKGROUND
from idealobs.observers.needs import COMPONENTS, GAUSSIAN_NOISE, KNOWN_SIGNAL, LUMPY, MONOTONE, SPOT
from idealobs.observers.scan.detectability import ideal_detectability
from idealobs.observers.scan.methods import IDEAL_ON_SCANS
from idealobs.observers.scores import evidence_scores
from idealobs.observers.sources import Simulation

SLOW = 128  # cases at once
PROBES = (
    "estimates its log determinants from random probes, and under Poisson noise uses Laplace's "
    "method with its next term. The diagnostics give the error."
)

PLAIN = Need.of_model(
    "untruncated Gaussian mixtures under both hypotheses",
    lambda task, _: all(map(plain_mixture, task.populations)),
)
LINEAR = Need.of_model("a linear system", lambda _, system: system.structure(LinearGaussian))
NO_GOAL = Need.of_model("nothing to estimate", lambda task, _: task.goal is None)
FEW_VARIABLES = Need.of_model(
    f"at most {MAX_VARIABLES} variables",
    lambda task, _: len(task.variables) <= MAX_VARIABLES,
)
FEW_LATENTS = Need.of_model(
    f"at most {MAX_LATENT} latent numbers",
    lambda task, _: all(population.few_latents for population in task.populations),
)
FIELDS = Need.of_model(
    "Gaussian fields with Gaussian noise, or a known signal and transmission noise",
    is_field_task,
)
ONE_FIELD = Need.of_model(
    "one field",
    lambda task, _: (found := field_parts(task)[0][0]) and len(found.weights) == 1,
)
FEW_PRIORS = Need.of_model(
    "one or two independent priors, on Gaussian fields under Gaussian noise or on a spot",
    is_parameter_task,
)


def engine_scorer(engine: Engine) -> Scorer:
    return lambda cases: evidence_scores(engine(cases.data, cases.tolerance, cases.seed))


def engine_method(name: str, engine: type[Engine], *needed: Need, **options: Any) -> Method:
    """Any engine as a method. The `options` are those of `Method`."""

    def fit(source: Simulation) -> Scorer:
        return engine_scorer(engine.ready(source.task, source.system))

    return Method(name, needed, fit, engine.tolerance, **options)


CHAIN: dict[str, Any] = {"random": True, "cases_at_once": SLOW}
PROBED: dict[str, Any] = {"cases_at_once": SLOW, "note": PROBES}
SAMPLED: dict[str, Any] = {"random": True, "cases_at_once": CASES_AT_ONCE}
PER_COMPONENT = {
    engine.interpolates: engine_method(
        "per-component Laplace", engine, COMPONENTS, FEW_VARIABLES, MONOTONE
    )
    for engine in (ComponentLaplace, CaseByCase)
}
METHODS = (
    IDEAL_ON_SCANS,
    ONE_BACKGROUND,
    engine_method("tempered chain", LumpyChains, LUMPY, KNOWN_SIGNAL, **CHAIN),
    engine_method(
        "tempered chain over lumps and signals", LumpyChains, LUMPY, GAUSSIAN_NOISE, **CHAIN
    ),
    engine_method(
        "closed form, by conjugate gradients",
        FieldEvidence,
        FIELDS,
        ONE_FIELD,
        SPOT,
        GAUSSIAN_NOISE,
    ),
    engine_method("stochastic log determinants", FieldEvidence, FIELDS, GAUSSIAN_NOISE, **PROBED),
    engine_method("Laplace, with stochastic log determinants", FieldEvidence, FIELDS, **PROBED),
    engine_method("quadrature over parameters", ParameterQuadrature, FEW_PRIORS, **CHAIN),
    engine_method("closed form", ClosedForm, PLAIN, LINEAR, NO_GOAL),
    PER_COMPONENT[True],
    engine_method("importance sampling and SMC", CorrectedLaplace, FEW_LATENTS, **SAMPLED),
)


class Ideal(ByMethods):
    """Makes the best possible use of a system's measurements, so its AUC measures the information
    that the system keeps.

    Parameters
    ----------
    one_ray
        How one ray with up to three plain counts is computed. `interpolated` cases share a table of
        exact solutions. `case-by-case` needs no table, and can be quicker below about 10,000 cases.
    """

    exact = True

    one_ray: Literal["interpolated", "case-by-case"] = "interpolated"

    @property
    def methods(self) -> tuple[Method, ...]:
        chosen = PER_COMPONENT[self.one_ray == "interpolated"]
        return tuple(chosen if own is PER_COMPONENT[True] else own for own in METHODS)

    def at_sites(
        self, scan: Scan, sites: Sequence[LesionSite], tolerance: float, seed: int
    ) -> Detectabilities:
        return ideal_detectability(scan, sites, tolerance)


class IdealVariational(ByMethods):
    """Is the ideal observer, computed from variational fits that importance sampling corrects."""

    exact = True

    @property
    def methods(self) -> tuple[Method, ...]:
        name = "variational fits, corrected"
        return (engine_method(name, CorrectedVariational, FEW_LATENTS, **SAMPLED),)
