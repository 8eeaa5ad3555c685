"""The published observers of a lumpy background, each as its paper ran it."""

from typing import ClassVar, Literal

from idealobs.inference.lumpy.evidence import TOLERANCE, LumpyChains
from idealobs.models.measuring import mean_measurer
from idealobs.observers.base import BACKGROUND, Observer, Scorer
from idealobs.observers.ideal.methods import SLOW, engine_scorer
from idealobs.observers.linear.channelized import Channelized
from idealobs.observers.needs import GAUSSIAN_NOISE, KNOWN_SIGNAL, LUMPY
from idealobs.observers.published.park_clarkson import KnownBackgroundCio
from idealobs.observers.scores import evidence_scores
from idealobs.observers.sources import Simulation


class Kupinski(Observer):
    """Is the published estimator of the ideal observer: one plain chain of 150,000 steps. It can
    stick in a wrong mode, and its stated error does not show that."""

    needs = LUMPY, KNOWN_SIGNAL
    method, random, cases_at_once = "plain chain", True, SLOW

    def fit(self, source: Simulation) -> Scorer:
        chains = LumpyChains(source.task, source.system)
        return lambda cases: evidence_scores(chains.plain(cases.data, seed=cases.seed))


class ExtendedMcmc(Channelized):
    """Is the ideal observer of the channel outputs, by Park's chain over the lumps."""

    needs = LUMPY, KNOWN_SIGNAL, GAUSSIAN_NOISE
    method, tolerance, random, cases_at_once = "tempered chain", TOLERANCE, True, SLOW
    exact = True

    def fit(self, source: Simulation) -> Scorer:
        return engine_scorer(LumpyChains(source.task, source.system, self.channels_for(source)))


class AnalyticPosterior(Channelized):
    """Is Park and Clarkson's analytic CIO with their posterior model. It is handed the true
    background, so it is not an ideal observer."""

    needs = ExtendedMcmc.needs
    sees, method = BACKGROUND, "closed form"
    form: ClassVar[Literal["posterior", "prior"]] = "posterior"

    def fit(self, source: Simulation) -> Scorer:
        cio = KnownBackgroundCio(source.scene, self.channels_for(source), self.form)
        image = mean_measurer(source.task, source.system)
        if self.random:
            return lambda cases: cio.mcmc(cases.data, image(cases.background), seed=cases.seed)
        return lambda cases: cio.analytic(cases.data, image(cases.background))


class AnalyticPrior(AnalyticPosterior):
    """Is Park and Clarkson's analytic CIO with their prior model. It is handed the true background,
    so it is not an ideal observer."""

    form = "prior"


class McmcPosterior(AnalyticPosterior):
    """Is Park and Clarkson's CIO-MCMC with their posterior model. It is handed the true background,
    so it is not an ideal observer. At the published widths, with unit-norm channels, its chain
    cannot converge."""

    method, random, cases_at_once = "random walk", True, SLOW


class McmcPrior(McmcPosterior):
    """Is Park and Clarkson's CIO-MCMC with their prior model. It is handed the true background, so
    it is not an ideal observer."""

    form = "prior"
