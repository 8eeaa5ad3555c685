"""Learning from a task and a system, by whatever they declare.

A signal in a field, with noise of a known variance, gives a denoiser. A classifier learns whatever
that may miss, from the likelihood where there is one and otherwise from the labels.
"""

from functools import partial
from typing import Any

import numpy as np

from idealobs.models._core.random_streams import stream
from idealobs.observers.learned.blending import best_blend
from idealobs.observers.learned.classifier import Classifier, Examples, corrected, linear_classifier
from idealobs.observers.learned.denoiser_setup import linear_denoiser
from idealobs.observers.learned.features import Features, features_for
from idealobs.observers.learned.path_integral import PathIntegral
from idealobs.observers.learned.simulated import TRAINING, VALIDATION, Simulated
from idealobs.observers.learned.trained import Classifying, Part, Template, Trained, mean_ratio
from idealobs.observers.linear.hotelling import Hotelling
from idealobs.observers.sources import Simulation
from idealobs.observers.statistics.roc import roc

CURVE_CELLS, FEWEST_WATCHED = 2**19, 256  # that a denoiser rates for each point of the curve
FEW_VALUES = 256  # a case with fewer is cheap, so the classifier gets more of them
THOROUGH = 1  # the effort from which each node of one signal's integral is seen in two views


def learn_from_model(source: Simulation, effort: float) -> Trained:
    cases, rng = Simulated(source, effort), stream(source.seed, "learned")
    template = Template.of("the Hotelling template", Hotelling().fit(source))
    denoising, lessons = linear_denoiser(cases, rng) or (None, None)
    law = cases.raw.noise_law()
    complete = denoising and law and law.gaussian and not cases.processed
    features = None if complete else _features(source, cases, template, rng)

    readers: dict[str, Any] = {"linear": lambda data: template.ratios(data)[:, 0]}
    readers |= {"features": features} if features else {}
    readers |= {"cells": partial(denoising.cells, adjoint=cases.adjoint)} if denoising else {}
    searching = denoising and len(denoising.path.signals) > 1
    held = _read(cases, VALIDATION, cases.validating // (4 if searching else 1), readers, rng)
    parts: list[Part] = [template]
    truth, ratings, watched = held["truth"], [held["linear"]], slice(None)
    if denoising:
        cost = held["cells"][0].size * (8 if searching else 1)
        watched = slice(max(int(CURVE_CELLS * effort**0.5) // cost, FEWEST_WATCHED))
    curve = [(0, roc(ratings[0][watched], truth[watched]).auc)]

    def watch_classifier(seen: int, best: Classifier) -> None:
        curve.append((seen, roc(best(held["features"][watched]), truth[watched]).auc))

    def watch_denoiser(before: int, seen: int, best: PathIntegral) -> None:
        rated = mean_ratio(best(held["cells"][watched]))
        curve.append((before + seen, roc(rated, truth[watched]).auc))

    if features:
        pairs = cases.count * (4 if cases.size < FEW_VALUES else 1) // 2
        found = _read(cases, TRAINING, pairs, {"features": features}, rng)
        training, validation = (Examples(*map(d.get, Examples._fields)) for d in (found, held))  # type: ignore[arg-type]
        linear = linear_classifier(training)
        classifier = corrected(linear, training, validation, effort, rng, watch_classifier)
        parts.append(Classifying(features, classifier))
        ratings.append(classifier(validation.features))
    if denoising and lessons:
        path = lessons.learn(effort, partial(watch_denoiser, curve[-1][0]))
        parts.append(
            denoising._replace(
                path=(path := path._replace(views=2 if effort >= THOROUGH and not searching else 1))
            )
        )
        ratings.append(mean_ratio(path(held["cells"])))
    choices = np.eye(len(parts))
    if denoising and path.network and not searching:
        # The cells leave out a little of the signal. The template with only the network's
        # correction added has all of it, which counts where the correction is small.
        parts.append(denoising)
        ratings.append(denoising.path(held["cells"])[:, 0])
        choices = np.eye(len(parts))
        choices[[0, -2, -1], -1] = 1, 1, -1
    groups, table = held["groups"] if source.task.finite else None, np.transpose(ratings)
    blend = best_blend(table @ choices, truth, held["targets"], groups)
    blend = blend._replace(weights=choices @ blend.weights)
    seen = curve.pop()[0] if len(curve) > 1 else cases.count
    curve.append((seen, roc(blend(table)[watched], truth[watched]).auc))
    return Trained.of(source.shape, parts, blend, curve)


def _read(
    cases: Simulated, purpose: str, pairs: int, readers: dict, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The cases in a random order. Only what the readers make of their data is kept."""
    rows = [
        {"truth": block.truth, "targets": block.targets, "groups": block.groups}
        | {name: read(block.data) for name, read in readers.items()}
        for block in cases.blocks(purpose, pairs)
    ]
    order = rng.permutation(2 * pairs)
    return {name: np.concatenate([row[name] for row in rows])[order] for name in rows[0]}


def _features(
    source: Simulation, cases: Simulated, template: Template, rng: np.random.Generator
) -> Features:
    sample = np.concatenate([data for _, data in cases.before_and_after(cases.sampled)])
    moments = source.moments()
    uncertainty = 0 if source.task.signal else 4 / moments.count
    return features_for(sample, moments.signal, uncertainty, template.weights, rng)
