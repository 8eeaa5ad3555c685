"""The evidence ratio for Gaussian fields seen through a linear operator.

With Gaussian noise, a component's ratio for a signal s is linear in the data, through K⁻¹s: one
solve serves every case, and one field needs nothing more. Weighing components against each other,
or Poisson noise, also needs log determinants, which are estimated from random probes. Poisson
noise is handled by Laplace's method, at each case's own posterior mode, with its next term added
(`skew`). The error covers the probes, and the term after that.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax
from threadpoolctl import threadpool_limits

from idealobs.inference.engine import (
    BACKGROUND,
    CHAINS,
    SIGNAL,
    Draws,
    Engine,
    Request,
    Solution,
    by_case,
)
from idealobs.inference.fields.anatomy import components, field_parts
from idealobs.inference.fields.component import Component
from idealobs.inference.fields.skew import GROUP
from idealobs.models._core.random_streams import case_stream, stream
from idealobs.models._core.threads import in_threads
from idealobs.models.moments import signal_images, spot_objects, spot_templates
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import Imaging
from idealobs.models.task import Task

TOLERANCE = 0.05
PROBES = (8, 32, 128, 512, 2048)
RESAMPLES = 32
UNCANCELLED = 0.2  # this much of the omitted terms counts as error even where they seem to cancel


def is_field_task(task: Task, system: System | None) -> bool:
    return bool(system and _suits(task, system.structure(Imaging), field_parts(task)))


def _suits(task: Task, imaging: Imaging | None, parts: list[Any]) -> bool:
    if not (imaging and parts[0][0]):
        return False
    linear = imaging.noise.gaussian and task.spots is not None
    return linear or bool(parts[1][0] and imaging.noise.smooth)


class FieldEvidence(Engine):
    """Conjugate gradients and stochastic log determinants, for images of any size.

    Posterior draws are by perturbation-optimisation, which is exact for one field under Gaussian
    noise. A mixture's weights carry the determinants' error, and Poisson draws are Laplace's. The
    probes are the same under every seed.

    Parameters
    ----------
    task
        Gaussian fields or mixtures of them, with or without modes of anatomy: two classes, or a
        background and a spot. The spot may be random under Gaussian noise.
    system
        A linear operator with Gaussian or transmission noise.
    """

    tolerance = TOLERANCE

    def __init__(self, task: Task, system: System) -> None:
        super().__init__(task, system)
        task, imaging = self.task, self.system.structure(Imaging)
        (h0, modes0), (h1, modes1) = parts = field_parts(task)
        if not (imaging and h0 and _suits(task, imaging, parts)):
            raise ValueError(
                "this needs Gaussian fields, and an operator with Gaussian or transmission noise"
            )
        self.log_weights = [np.log(f.weights) for f in (h0, h1 or h0)]
        self.linear = task.spots is not None and imaging.noise.gaussian
        self.components = [absent := components(imaging, h0, modes0)]
        if h1 and not self.linear:
            self.components.append(components(imaging, h1, modes1, absent if task.signal else None))

    @cached_property
    def _signals(self) -> np.ndarray:
        return signal_images(self.task, self.system, self.task.signal_support())

    @cached_property
    def templates(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each component: K⁻¹s for each possible signal, and the constant of its log ratio."""
        task, signals = self.task, self._signals
        return [spot_templates(task, signals, c.whitened, c.line) for c in self.components[0]]

    def solve(self, y: np.ndarray, tolerance: float, seed: int) -> Solution:
        group = self.components[0][0].group
        with threadpool_limits(1):
            first = self._score(y[:group], tolerance)  # alone, so that what is shared is made once
            rest = in_threads(
                lambda k: self._score(y[k : k + group], tolerance), range(group, len(y), group)
            )
        log_ratio, error, chances, *shares = map(np.concatenate, zip(first, *rest, strict=True))

        def draw(cases: range, asked: Request) -> Draws:
            return by_case([self._draws(y[k], shares[asked.hypothesis][k], asked) for k in cases])

        return Solution({"log_ratio": log_ratio, "error": error}, draw, chances)

    def log_evidences(self, y: np.ndarray, probes: int) -> tuple[np.ndarray, np.ndarray]:
        """Under Gaussian noise: log p(y | H) for each (case, hypothesis), less a constant of the
        data's size, and the signals' chances. Along a last axis come the estimate from that many
        probes, and then its resamples."""
        mixes = np.r_[np.full((1, probes), 1 / probes), _resamples(probes)]

        def term(c: Component, log_weight: float) -> np.ndarray:
            peaks = [c.mode(y[k : k + c.group])[1] for k in range(0, len(y), c.group)]
            log_det = mixes @ c.log_dets(c.weights, probes)[0] - np.log(c.weights).sum()
            return np.concatenate(peaks)[:, None] + log_weight - log_det / 2

        sides = zip(self.components, self.log_weights, strict=False)
        terms, chances = [np.stack([*map(term, *side)], 1) for side in sides], np.ones((len(y), 1))
        if self.linear:
            signals = self._spot_ratios(y)
            chances = softmax(logsumexp(terms[0][..., :1] + signals, 1), -1)
            terms.append(terms[0] + logsumexp(signals, -1, 1 / signals.shape[-1], keepdims=True))
        return np.stack([logsumexp(side, 1) for side in terms], 1), chances

    def _spot_ratios(self, y: np.ndarray) -> np.ndarray:
        """The log ratio of each (case, component, spot)."""
        flat = y.reshape(len(y), -1)
        return np.stack([flat @ w.T - constant for w, constant in self.templates], 1)

    def _score(self, y: np.ndarray, tolerance: float) -> tuple[np.ndarray, ...]:
        """The log LR, its error, the signals' chances under H1, and each class's components'."""
        count = len(self.components[0])
        signals, extra = np.zeros((len(y), count, 1)), np.zeros((len(y), count))
        if self.linear:
            signals = self._spot_ratios(y)
            extra = logsumexp(signals, -1) - np.log(signals.shape[-1])
        components = [component for side in self.components for component in side]
        peaks, rest, error = np.zeros((len(y), 1)), np.zeros((len(y), 1)), np.zeros(len(y))

        def terms(peaks: np.ndarray, extra: np.ndarray) -> list[np.ndarray]:
            h0 = peaks[..., :count] + self.log_weights[0]
            return [h0, h0 + extra if self.linear else peaks[..., count:] + self.log_weights[1]]

        def ratio(terms: list[np.ndarray]) -> np.ndarray:
            return logsumexp(terms[1], -1) - logsumexp(terms[0], -1)

        if len(components) > 1:
            modes = [component.mode(y) for component in components]
            peaks, live = np.transpose([mode[1] for mode in modes]), np.arange(len(y))
            rest, skews = np.zeros(peaks.shape), np.zeros((len(y), len(components), 3, 0))
            for probes in PROBES:
                dets = [
                    c.log_dets(m[2][live], probes) for c, m in zip(components, modes, strict=True)
                ]
                each, beyond = -np.stack(dets, 1) / 2, np.zeros(len(live))
                if components[0].noise.depends_on_mean:
                    groups = range(skews.shape[-1] // GROUP, probes // GROUP)
                    more, variances = _skews(components, modes, y, live, groups)
                    each += (skews := np.concatenate([skews, more], -1)).sum(2)
                rest[live] = each.mean(-1)
                fitted = peaks[live] + rest[live]
                if skews.size:  # each term of the expansion is about a variance times the last
                    left_out = variances * np.moveaxis(skews.mean(-1), -1, 0)
                    moved = ratio(terms(fitted + left_out, extra[live]))
                    moved -= ratio(terms(fitted, extra[live]))
                    beyond = abs(moved.sum(0)) + UNCANCELLED * abs(moved).sum(0)
                others = peaks[live] + np.moveaxis(each @ _resamples(probes).T, -1, 0)
                random = 1.15 * ratio(terms(others, extra[live])).std(0, ddof=1)
                error[live] = random + beyond
                aim = tolerance if probes >= PROBES[-2] else tolerance / 2  # the last step is dear
                going = random > np.maximum(aim, beyond / 4)
                if not len(live := live[going]):
                    break
                skews = skews[going]
        found = terms(peaks + rest, extra)
        chances = softmax(logsumexp(found[0][..., None] + signals, 1), -1)
        return ratio(found), error, chances, *(softmax(part, -1) for part in found)

    def _draws(self, y: np.ndarray, shares: np.ndarray, asked: Request) -> Draws:
        """Under Gaussian noise, H1's background is H0's for the data less a spot that is drawn."""
        rng, subtract = case_stream(asked.seed, "posterior", y), self.linear and asked.hypothesis
        side = self.components[0 if subtract else asked.hypothesis]
        chosen = rng.choice(len(side), CHAINS * asked.length, p=shares)
        x, spots = np.empty((len(chosen), *side[0].mean.shape)), np.zeros(len(chosen), int)
        for index in np.unique(chosen):
            rows = np.flatnonzero(chosen == index)
            if subtract:
                chances = softmax(self._spot_ratios(y[None])[0, index])
                spots[rows] = rng.choice(len(chances), len(rows), p=chances)
            seen, which = np.unique(spots[rows], return_inverse=True)
            x[rows] = side[index].draws(
                y - self._signals[seen] if subtract else y[None], which, rng
            )
        if not asked.hypothesis or self.task.spots is None:
            return {"x": x}
        image = spot_objects(self.task, signal := self.task.spots[spots])
        whole, background = (x + image, x) if subtract else (x, x - image)
        random = {} if self.task.known_signal else {SIGNAL: signal}
        return {"x": whole, BACKGROUND: background, **random}


def _resamples(probes: int) -> np.ndarray:
    return stream(0, "resample").dirichlet(np.ones(probes), RESAMPLES)


def _skews(
    components: list[Component], modes: list[Any], y: np.ndarray, cases: np.ndarray, groups: range
) -> tuple[np.ndarray, np.ndarray]:
    """`Component.skews`, with both results along (case, component) first."""
    found = [
        [c.skews(y[k], z[k], w[k], groups) for c, (z, _, w) in zip(components, modes, strict=True)]
        for k in cases
    ]
    terms, variances = (np.array([[one[part] for one in row] for row in found]) for part in (0, 1))
    return terms, variances
