"""Linear templates learned from a user's images. Cross-validation chooses their settings."""

from collections.abc import Iterator, Sequence

import numpy as np

from idealobs.observers.linear import templates as linear
from idealobs.observers.linear.channels import Channels, LaguerreGaussChannels
from idealobs.observers.linear.sample_moments import SampleEnsemble, outputs

OBSERVERS = ("cho", "hotelling", "npw", "npwe")
MAX_HOTELLING_RANK = 10_000
RIDGES = tuple(np.geomspace(1e-4, 1e3, 15))
FOLDS = 3

type Classes = Sequence[np.ndarray]  # each class's (image, region, ...)


def train(
    observer: str, stacks: Classes, centre: tuple[float, float], channels: Channels | None
) -> tuple[np.ndarray, str]:
    """An observer's template, and what was chosen for it."""
    ensemble = _ensemble(stacks, centre)
    if not all(np.not_equal(s.max(0), s.min(0)).any() for s in (ensemble.absent, ensemble.present)):
        raise ValueError("the training images do not vary")
    if observer == "cho":
        return _channelized(stacks, ensemble, channels or LaguerreGaussChannels())
    if observer == "hotelling":
        return _hotelling(stacks, ensemble)
    return linear.eye_filtered_template(ensemble) if observer == "npwe" else ensemble.signal, ""


def _ensemble(stacks: Classes, centre: tuple[float, float]) -> SampleEnsemble:
    absent, present = (stack.reshape(-1, *stack.shape[2:]) for stack in stacks)
    return SampleEnsemble(absent, present, centre)


def _folds(stacks: Classes) -> Iterator[tuple[Classes, Classes]]:
    """The images that train, and a run of neighbours that is held out."""
    for fold in range(FOLDS):
        held = [slice(fold * len(s) // FOLDS, (fold + 1) * len(s) // FOLDS) for s in stacks]
        pairs = list(zip(stacks, held, strict=True))
        yield [np.delete(s, part, 0) for s, part in pairs], [s[part] for s, part in pairs]


def _merit(absent: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Of each template, from its held-out outputs as (image, region, template)."""
    spread = np.sqrt(absent.var((0, 1)) + present.var((0, 1)))
    shift = present.mean((0, 1)) - absent.mean((0, 1))
    return np.divide(shift, spread, out=np.sign(shift), where=spread > 0)


def _hotelling(stacks: Classes, ensemble: SampleEnsemble) -> tuple[np.ndarray, str]:
    if min(ensemble.count, ensemble.signal.size) > MAX_HOTELLING_RANK:
        raise ValueError("hotelling needs fewer training images or a smaller region")
    merit = np.zeros(len(RIDGES))
    for rest, held in _folds(stacks):
        part = _ensemble(rest, ensemble.signal_centre)
        with np.errstate(divide="ignore", invalid="ignore"):  # these images may not vary
            templates = part.solve_each(part.signal, RIDGES)
        del part, rest
        merit += np.nan_to_num(_merit(*(outputs(stack, templates) for stack in held)))
    ridge = RIDGES[merit.argmax()]
    return ensemble.solve(ensemble.signal, ridge), f"ridge {ridge:.2g}"


def _channelized(
    stacks: Classes, ensemble: SampleEnsemble, channels: Channels
) -> tuple[np.ndarray, str]:
    choices = [channels]
    if isinstance(channels, LaguerreGaussChannels):
        choices = channels.open_choices(min(ensemble.shape), most=ensemble.count // 4)
    if len(choices) > 1:
        channels = max(choices, key=lambda choice: _channel_merit(stacks, ensemble, choice))
    else:
        channels = choices[0]
    templates = channels.on(ensemble)
    if ensemble.count < 2 * len(templates):
        raise ValueError(
            f"{ensemble.count} training images are too few for {len(templates)} channels"
        )
    weights = _weights([outputs(stack, templates) for stack in stacks])
    return np.tensordot(weights, templates, 1), channels.describe()


def _channel_merit(stacks: Classes, ensemble: SampleEnsemble, channels: Channels) -> float:
    try:
        templates = channels.on(ensemble)
    except ValueError:  # channels too wide or too narrow for these images
        return -np.inf
    folds = _folds([outputs(stack, templates) for stack in stacks])
    return sum(
        _merit(*(values @ weights for values in held)).item()
        for rest, held in folds
        for weights in [_weights(rest)[:, None]]
    )


def _weights(channel_outputs: Classes) -> np.ndarray:
    """The Hotelling template on the channels."""
    absent, present = (values.reshape(-1, values.shape[-1]) for values in channel_outputs)
    residuals = np.concatenate([absent - absent.mean(0), present - present.mean(0)])
    covariance = residuals.T @ residuals / (len(residuals) - 2)
    return np.linalg.lstsq(covariance, present.mean(0) - absent.mean(0))[0]
