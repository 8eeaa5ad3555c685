"""The table's rows for tasks on images."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from idealobs.inference.fields import evidence as fields
from idealobs.inference.lumpy.evidence import TOLERANCE, LumpyChains
from idealobs.models.measuring import mean_measurer
from idealobs.observers import methods as m
from idealobs.observers.ideal.bke import KnownBackgroundCio
from idealobs.observers.linear import templates as linear
from idealobs.observers.methods import Method, Observer, Scorer, Setup
from idealobs.observers.scores import evidence_scores

SLOW = 128
KNOWN_IN_LUMPS = (m.LUMPY, m.KNOWN_SIGNAL)
GAUSSIAN_LUMPY = (*KNOWN_IN_LUMPS, m.GAUSSIAN_NOISE)
KNOWN_IN_BLUR = (m.MOMENTS, m.KNOWN_SIGNAL, m.BLUR)


def _tempered(setup: Setup, channelized: bool = False) -> Scorer:
    chains = LumpyChains(setup.task, setup.system, setup.templates if channelized else None)
    return lambda cases: evidence_scores(chains.tempered(cases.data, cases.tolerance, cases.seed))


def _plain(setup: Setup) -> Scorer:
    chains = LumpyChains(setup.task, setup.system)
    return lambda cases: evidence_scores(chains.plain(cases.data, seed=cases.seed))


def _learned(setup: Setup) -> Scorer:
    from idealobs.observers.learned.cio import LearnedCio

    backgrounds, scene = setup.training.images(setup.task, setup.system, setup.seed), setup.scene
    observer = LearnedCio.fit(
        backgrounds, scene.signal, scene.noise, setup.training.channels, setup.seed
    )
    return lambda cases: observer(cases.data)


def _linear(
    about: str,
    template: Callable[[Setup], np.ndarray],
    channelized: bool = False,
    needs: tuple[m.Need, ...] = KNOWN_IN_BLUR,
) -> Observer:
    def prepare(setup: Setup) -> Scorer:
        score = partial(linear.linear_scores, setup.scene, template(setup))
        return lambda cases: score(cases.data)

    return Observer(m.DATA, about, (Method("linear template", needs, prepare),), channelized)


def _published(model: Literal["posterior", "prior"], chain: bool) -> Observer:
    def prepare(setup: Setup) -> Scorer:
        cio = KnownBackgroundCio(setup.scene, setup.templates, model)
        image = mean_measurer(setup.task, setup.system)
        if chain:
            return lambda cases: cio.mcmc(cases.data, image(cases.background), seed=cases.seed)
        return lambda cases: cio.analytic(cases.data, image(cases.background))

    about = (
        f"is Park and Clarkson's {'CIO-MCMC' if chain else 'analytic CIO'} with their {model} "
        "model. It is handed the true background, so it is not an ideal observer."
    )
    if chain and model == "posterior":
        about += " At the published widths, with unit-norm channels, its chain cannot converge."
    method = Method(
        "random walk" if chain else "closed form",
        GAUSSIAN_LUMPY,
        prepare,
        random=chain,
        cases_at_once=SLOW if chain else None,
    )
    return Observer(m.BACKGROUND, about, (method,), channelized=True)


def _fields(name: str, *needs: m.Need) -> Method:
    def prepare(setup: Setup) -> Scorer:
        evidence = fields.FieldEvidence(setup.task, setup.system)
        return lambda cases: evidence_scores(evidence(cases.data, cases.tolerance))

    return Method(
        name,
        (m.FIELDS, *needs),
        prepare,
        fields.TOLERANCE,
        cases_at_once=None if m.ONE_FIELD in needs else SLOW,
    )


def _scanning(setup: Setup) -> Scorer:
    return lambda cases: linear.scanning_scores(setup.scene, cases.data)


IMAGE_METHODS = (
    Method("tempered chain", KNOWN_IN_LUMPS, _tempered, TOLERANCE, random=True, cases_at_once=SLOW),
    Method(
        "tempered chain over lumps and signals",
        (m.LUMPY, m.GAUSSIAN_NOISE),
        _tempered,
        TOLERANCE,
        random=True,
        cases_at_once=SLOW,
    ),
    _fields("closed form, by conjugate gradients", m.ONE_FIELD, m.SPOT, m.GAUSSIAN_NOISE),
    _fields("stochastic log determinants", m.GAUSSIAN_NOISE),
    _fields("Laplace, with stochastic log determinants"),
)
IMAGE_OBSERVERS = {
    "kupinski": Observer(
        m.DATA,
        "is the published estimator of the ideal observer: one plain chain of 150,000 steps. It "
        "can stick in a wrong mode, and its stated error does not show that.",
        (Method("plain chain", KNOWN_IN_LUMPS, _plain, random=True, cases_at_once=SLOW),),
    ),
    "cio": Observer(
        m.DATA,
        "is a channelized ideal observer learned from an ensemble of backgrounds. It knows nothing "
        "about how they were made, and sees only the image.",
        (Method("learned density", KNOWN_IN_BLUR, _learned),),
    ),
    "cio-extended-mcmc": Observer(
        m.DATA,
        "is the ideal observer of the channel outputs, by Park's chain over the lumps.",
        (
            Method(
                "tempered chain",
                GAUSSIAN_LUMPY,
                partial(_tempered, channelized=True),
                TOLERANCE,
                random=True,
                cases_at_once=SLOW,
            ),
        ),
        channelized=True,
        exact=True,
    ),
    "hotelling": _linear(
        "is the best linear observer.",
        lambda s: linear.hotelling_template(s.scene),
        needs=(m.MOMENTS, m.KNOWN_SIGNAL),
    ),
    "scanning-hotelling": Observer(
        m.DATA,
        "applies the Hotelling observer of every possible signal, and takes the highest.",
        (Method("linear templates", (m.MOMENTS,), _scanning),),
    ),
    "cho": _linear(
        "is the best linear observer of the channel outputs.",
        lambda s: linear.channelized_template(s.scene, s.templates),
        channelized=True,
    ),
    "npw": _linear(
        "matches the signal and ignores the background's texture.", lambda s: s.scene.signal
    ),
    "npwe": _linear(
        "matches the signal through an eye filter.", lambda s: linear.eye_filtered_template(s.scene)
    ),
    **{
        f"cio-{form}-{model}-known-background": _published(model, form == "mcmc")
        for form in ("mcmc", "analytic")
        for model in ("posterior", "prior")
    },
}
