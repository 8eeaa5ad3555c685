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
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import logsumexp, softmax
from threadpoolctl import threadpool_limits

from idealobs.inference.fields.component import Component
from idealobs.inference.fields.skew import GROUP
from idealobs.inference.results import CHAINS, Posterior, batch_tree
from idealobs.models._core.random_streams import case_stream, stream
from idealobs.models._core.threads import in_threads
from idealobs.models.custom.declarations import as_in_graph
from idealobs.models.moments import signal_images, spot_templates
from idealobs.models.objects.base import Fields
from idealobs.models.systems.base import System
from idealobs.models.systems.structures import Imaging
from idealobs.models.task import Task

TOLERANCE = 0.05
PROBES = (8, 32, 128, 512, 2048)
RESAMPLES = 32
UNCANCELLED = 0.2  # this much of the omitted terms counts as error even where they seem to cancel


def is_field_task(task: Task, system: System | None) -> bool:
    if not (system and (imaging := system.structure(Imaging)) and task.h0.structure(Fields)):
        return False
    if imaging.noise.gaussian and task.spots is not None:
        return True
    return bool(task.h1.structure(Fields)) and imaging.noise.smooth


class FieldEvidence:
    """Making one does the work that all cases share. Calling it returns what `component_laplace`
    does.

    Posterior draws are by perturbation-optimisation, which is exact for one field under Gaussian
    noise. A mixture's weights carry the determinants' error, and Poisson draws are Laplace's.
    """

    def __init__(self, task: Task, system: System) -> None:
        self.task, self.system = task, _ = as_in_graph(task, system)
        imaging, h0, h1 = (
            self.system.structure(Imaging),
            task.h0.structure(Fields),
            task.h1.structure(Fields),
        )
        if not (imaging and h0 and is_field_task(task, self.system)):
            raise ValueError(
                "this needs Gaussian fields, and an operator with Gaussian or transmission noise"
            )
        self.log_weights = [np.log(f.weights) for f in (h0, h1 or h0)]
        self.components = [[Component(imaging, *parts) for parts in zip(*h0[1:], strict=True)], []]
        if h1:
            alike = self.components[0] if task.signal else [None] * len(h1.weights)
            self.components[1] = [Component(imaging, *p) for p in zip(*h1[1:], alike, strict=True)]
        self.linear = task.spots is not None and not imaging.noise.depends_on_mean

    @cached_property
    def templates(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each component: K⁻¹s for each possible signal, and the constant of its log ratio."""
        signals = signal_images(self.task, self.system, self.task.signal_support())
        return [spot_templates(self.task, signals, c.whitened, c.line) for c in self.components[0]]

    def __call__(
        self, y: ArrayLike, tolerance: float = TOLERANCE, posterior: Posterior | None = None
    ) -> xr.DataTree:
        y, group = self.system.checked(y), self.components[0][0].group
        with threadpool_limits(1):
            first = self._score(y[:group], tolerance)  # alone, so that what is shared is made once
            rest = in_threads(
                lambda k: self._score(y[k : k + group], tolerance), range(group, len(y), group)
            )
        log_ratio, error, shares, chances = (
            np.concatenate(p) for p in zip(first, *rest, strict=True)
        )

        def draw(cases: range, count: int) -> np.ndarray:
            assert posterior is not None
            return np.stack([self._draws(y[k], shares[k], count, posterior) for k in cases], 2)

        evidence = {"log_ratio": log_ratio, "error": error}
        return batch_tree(evidence, self.task, posterior, draw, chances if self.task.goal else None)

    def _score(self, y: np.ndarray, tolerance: float) -> tuple[np.ndarray, ...]:
        """The log LR, its error, the components' posterior weights, and the signals' under H1."""
        count, sides = len(self.components[0]), self.components[: 1 if self.linear else 2]
        signals, extra = np.zeros((len(y), count, 1)), np.zeros((len(y), count))
        if self.linear:
            flat = y.reshape(len(y), -1)
            signals = np.stack([flat @ w.T - constant for w, constant in self.templates], 1)
            extra = logsumexp(signals, -1) - np.log(signals.shape[-1])
        components = [component for side in sides for component in side]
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
                resampled = stream(0, "resample").dirichlet(np.ones(probes), RESAMPLES)
                others = peaks[live] + np.moveaxis(each @ resampled.T, -1, 0)
                random = 1.15 * ratio(terms(others, extra[live])).std(0, ddof=1)
                error[live] = random + beyond
                aim = tolerance if probes >= PROBES[-2] else tolerance / 2  # the last step is dear
                going = random > np.maximum(aim, beyond / 4)
                if not len(live := live[going]):
                    break
                skews = skews[going]
        found = terms(peaks + rest, extra)
        chances = softmax(logsumexp(found[0][..., None] + signals, 1), -1)
        return ratio(found), error, np.hstack([softmax(part, -1) for part in found]), chances

    def _draws(
        self, y: np.ndarray, shares: np.ndarray, count: int, wanted: Posterior
    ) -> np.ndarray:
        if not (components := self.components[wanted.hypothesis]):
            raise ValueError("draws under H1 need a signal that is known exactly")
        rng, own = (
            case_stream(wanted.seed, "posterior", y),
            np.split(shares, [len(self.components[0])]),
        )
        chosen = rng.choice(len(components), CHAINS * count, p=own[wanted.hypothesis])
        x = np.empty((len(chosen), *components[0].mean.shape))
        for index in np.unique(chosen):
            rows = np.flatnonzero(chosen == index)
            x[rows] = components[index].draws(y, len(rows), rng)
        return x.reshape(CHAINS, count, *x.shape[1:])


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
