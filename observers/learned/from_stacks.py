"""Learning from two stacks of images, and from nothing else.

Runs of neighbouring images are held out, to choose among the linear observers and the classifier
and to calibrate them. Small stacks are cross-validated. The linear parts are then fitted to all.
"""

from contextlib import suppress

import numpy as np

from idealobs.models._core.random_streams import stream
from idealobs.observers.learned.blending import Blend, best_blend
from idealobs.observers.learned.classifier import Classifier, Examples, corrected, linear_classifier
from idealobs.observers.learned.features import Features, features_for
from idealobs.observers.learned.trained import Classifying, Part, Template, Trained
from idealobs.observers.linear.hotelling import Cho, Hotelling
from idealobs.observers.linear.sample_moments import MAX_RANK
from idealobs.observers.sources import TrainingImages
from idealobs.observers.statistics.roc import roc

FOLDS = 5
MANY_IMAGES = 500  # of a class, from which one fold is enough to validate on
FEWEST_IMAGES = 12  # of a class, for the classifier
SAMPLE_VALUES, SAMPLE_IMAGES = 2**23, 1000  # of a class, from which the features are found


def learn_from_stacks(source: TrainingImages, effort: float) -> Trained:
    fewest = min(map(len, source.stacks))
    if fewest < FOLDS:  # too few to hold any out
        return _linear_alone(source)
    rated, truth = [], []
    curve: list[tuple[int, float]] = []
    for fold in range(FOLDS)[-1 if fewest >= MANY_IMAGES else 0 :]:
        runs = [slice(fold * len(s) // FOLDS, (fold + 1) * len(s) // FOLDS) for s in source.stacks]
        rest, held = zip(
            *(
                (_without(s, run), _images(s[run]))
                for s, run in zip(source.stacks, runs, strict=True)
            ),
            strict=True,
        )
        parts = _linear(inner := TrainingImages(rest, source.centre, source.seed))
        if fewest >= FEWEST_IMAGES:
            watched = held if fewest >= MANY_IMAGES else None
            parts["classifier"] = _classifying(inner, effort, watched, curve)
        rated.append({k: np.concatenate([_rated(p, s) for s in held]) for k, p in parts.items()})
        truth += [np.full(len(stack), label) for label, stack in enumerate(held)]
    final = _linear(source)
    if fewest >= FEWEST_IMAGES:
        kept = fewest >= MANY_IMAGES and parts["classifier"].classifier.layers
        final["classifier"] = (
            parts["classifier"] if kept else _classifying(source, effort, None, [])
        )
    names = [name for name in final if all(name in fold for fold in rated)]
    ratings = np.array([np.concatenate([fold[name] for fold in rated]) for name in names]).T
    labels = np.concatenate(truth)
    blend = best_blend(ratings, labels, labels)
    seen = curve[-1][0] if curve else sum(len(_images(stack)) for stack in source.stacks)
    curve = [(0, roc(ratings[:, 0], labels).auc), *curve[:-1]]
    curve.append((seen, roc(blend(ratings), labels).auc))
    return Trained.of(source.shape, [final[name] for name in names], blend, curve)


def _linear_alone(source: TrainingImages) -> Trained:
    part = next(iter(_linear(source).values()))
    return Trained(source.shape, (part,), Blend(np.ones(1), 0), np.empty((0, 2)))


def _images(stack: np.ndarray) -> np.ndarray:
    return stack.reshape(-1, *stack.shape[2:])


def _without(stack: np.ndarray, run: slice) -> np.ndarray:
    return stack[: run.start] if run.stop == len(stack) else np.delete(stack, run, 0)


def _rated(part: Part, images: np.ndarray) -> np.ndarray:
    some = np.array_split(images, images.size // SAMPLE_VALUES + 1)
    return np.concatenate([part.ratios(s)[:, 0] for s in some if len(s)])


def _linear(source: TrainingImages) -> dict:
    """The Hotelling observer, where the images allow it, and a channelized one. The first is kept
    unless another is clearly better. With fewer images than pixels, that is the channelized one."""
    found: dict[str, Part] = {}
    moments = source.moments()
    large = min(moments.count, moments.signal.size) > MAX_RANK
    for name, observer in (
        ("the Hotelling template", Hotelling()),
        ("a channelized template", Cho()),
    ):
        with suppress(*[ValueError] * bool(found)):  # too few images for any channels
            if not (large and isinstance(observer, Hotelling)):
                found[name] = Template.of(name, observer.fit(source))
    return dict(reversed(found.items())) if moments.count < moments.signal.size else found


def _examples(features: Features, stacks: list | tuple) -> Examples:
    truth = np.repeat([0, 1], [len(stack) for stack in stacks])
    return Examples(np.concatenate([features(stack) for stack in stacks]), truth, 1.0 * truth)


def _classifying(source: TrainingImages, effort: float, held: tuple | None, curve: list) -> Part:
    """With a network only if there are `held` images by which to stop it."""
    stacks, rng = list(map(_images, source.stacks)), stream(source.seed, "learned")
    count = int(np.clip(SAMPLE_VALUES // stacks[0][0].size, FEWEST_IMAGES, SAMPLE_IMAGES))
    sample = np.concatenate([stack[:: max(len(stack) // count, 1)] for stack in stacks])
    uncertainty, none = sum(1 / len(stack) for stack in stacks), np.empty((0, *source.shape))
    features = features_for(sample, source.moments().signal, uncertainty, none, rng)
    classifier = linear_classifier(training := _examples(features, stacks))
    if held:
        validation = _examples(features, held)

        def watch(seen: int, best: Classifier) -> None:
            curve.append((seen, roc(best(validation.features), validation.truth).auc))

        classifier = corrected(classifier, training, validation, effort, rng, watch)
    return Classifying(features, classifier)
