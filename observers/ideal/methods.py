"""The table's rows for tasks on a few named quantities, such as a ray's materials."""

from idealobs.inference.importance import evidence as general
from idealobs.inference.mixture.closed_form import closed_form
from idealobs.inference.mixture.evidence import TOLERANCE, component_laplace
from idealobs.observers import methods as m
from idealobs.observers.ideal.intrinsic import intrinsic_scorer
from idealobs.observers.ideal.plug_in import plug_in
from idealobs.observers.methods import Method, Observer, Scorer, Setup
from idealobs.observers.published.xu_noo import algorithm_1, sampled_intrinsic_log_lr
from idealobs.observers.scores import evidence_scores

AGENT_METHOD = "presence of the agent"


def _intrinsic(setup: Setup) -> Scorer:
    score = intrinsic_scorer(setup.task)
    return lambda cases: score(cases.data)


def _closed_form(setup: Setup) -> Scorer:
    return lambda cases: evidence_scores(closed_form(setup.task, setup.system, cases.data))


def _per_component(setup: Setup) -> Scorer:
    return lambda cases: evidence_scores(
        component_laplace(setup.task, setup.system, cases.data, cases.tolerance)
    )


def _corrected(name: str, engine: type[general.CorrectedLaplace]) -> Method:
    def prepare(setup: Setup) -> Scorer:
        evidence = engine(setup.task, setup.system)
        return lambda cases: evidence_scores(evidence(cases.data, cases.tolerance, cases.seed))

    return Method(
        name,
        (m.FEW_LATENTS,),
        prepare,
        general.TOLERANCE,
        random=True,
        cases_at_once=general.CASES_AT_ONCE,
    )


def _plug_in(setup: Setup) -> Scorer:
    return lambda cases: plug_in(setup.task, setup.system, cases.data)


def _equation_18(setup: Setup) -> Scorer:
    return lambda cases: sampled_intrinsic_log_lr(setup.task, cases.data, seed=cases.seed)


def _algorithm_1(setup: Setup) -> Scorer:
    return lambda cases: algorithm_1(setup.task, setup.system, cases.data, seed=cases.seed)


OBJECT_METHODS = (
    Method("closed form", (m.PLAIN, m.LINEAR, m.NO_GOAL), _closed_form, TOLERANCE),
    Method(
        "per-component Laplace",
        (m.COMPONENTS, m.FEW_VARIABLES, m.MONOTONE),
        _per_component,
        TOLERANCE,
    ),
    _corrected("importance sampling and SMC", general.CorrectedLaplace),
)
OBJECT_OBSERVERS = {
    "intrinsic": Observer(
        m.OBJECTS,
        "sees the object itself, without noise. Its AUC is the ceiling for every system.",
        (
            Method(AGENT_METHOD, (m.AGENTS,), _intrinsic, TOLERANCE),
            Method("closed form", (m.NO_AMPLITUDE,), _intrinsic, TOLERANCE),
            Method("quadrature", (m.DENSITIES,), _intrinsic, TOLERANCE),
        ),
        exact=True,
    ),
    "ideal-variational": Observer(
        m.DATA,
        "is the ideal observer, computed from variational fits that importance sampling corrects.",
        (_corrected("variational fits, corrected", general.CorrectedVariational),),
        exact=True,
    ),
    "plug-in": Observer(
        m.DATA,
        "estimates the object by maximum likelihood, and then treats that estimate as exact.",
        (
            Method(
                "maximum likelihood",
                (m.COMPONENTS, m.FEW_VARIABLES, m.LINE, m.NO_AGENTS, m.MONOTONE),
                _plug_in,
            ),
        ),
    ),
    "intrinsic-sampled": Observer(
        m.OBJECTS,
        "sees the object itself, and estimates the intrinsic ratio from 1,000 random signals.",
        (Method("equation 18", (m.COMPONENTS, m.SIGNAL, m.NO_AGENTS), _equation_18, random=True),),
    ),
    "algorithm-1": Observer(
        m.DATA,
        "is Xu and Noo's published estimator. It fits one normal to the posterior, and under a "
        "mixture its error can be far larger than it states.",
        (
            Method(
                "one Laplace fit, equation 19",
                (m.COMPONENTS, m.NO_AGENTS, m.MONOTONE),
                _algorithm_1,
                random=True,
            ),
        ),
    ),
}
