"""A trained observer: plain arrays, which rate new data and can be saved."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax

from idealobs.observers.base import Reading
from idealobs.observers.learned.blending import Blend
from idealobs.observers.learned.classifier import Classifier
from idealobs.observers.learned.features import Features
from idealobs.observers.learned.grid import Grid, Linear
from idealobs.observers.learned.path_integral import PathIntegral
from idealobs.observers.learned.undoing import Undoing
from idealobs.observers.linear.moments import flat
from idealobs.observers.linear.sample_moments import blocks
from idealobs.observers.scores import scores, with_chances

CURVE_POINTS = 12


class Template(NamedTuple):
    name: str
    weights: np.ndarray
    constant: float

    @classmethod
    def of(cls, name: str, scorer: Any) -> "Template":
        return cls(name, scorer.weights, scorer.constant)

    def ratios(self, data: np.ndarray, adjoint: Linear | None = None) -> np.ndarray:
        return flat(data) @ self.weights[:, None] - self.constant


class Classifying(NamedTuple):
    features: Features
    classifier: Classifier

    @property
    def name(self) -> str:
        layers = self.classifier.layers
        network = f" and two layers of {len(layers[0][1])}" if layers else ""
        return f"a classifier with {len(self.classifier.centre)} features{network}"

    def ratios(self, data: np.ndarray, adjoint: Linear | None = None) -> np.ndarray:
        return self.classifier(self.features(data))[:, None]


class Denoising(NamedTuple):
    """`listed` says whether its signals are the task's own list, in order."""

    grid: Grid
    undoing: Undoing | None
    path: PathIntegral
    listed: bool

    @property
    def name(self) -> str:
        cells = "{} × {} cells".format(*self.path.wiener.mean.shape)
        if (network := self.path.network) is None:
            return f"a linear denoiser of {cells}"
        return f"a denoiser of {cells} with {len(network['bias'])} layers of {len(network['out'])}"

    def cells(self, data: np.ndarray, adjoint: Linear | None) -> np.ndarray:
        return self.undoing(data) if self.undoing else self.grid.cells(data, adjoint)

    def ratios(self, data: np.ndarray, adjoint: Linear | None = None) -> np.ndarray:
        return self.path(self.cells(data, adjoint))


type Part = Template | Classifying | Denoising


def mean_ratio(ratios: np.ndarray) -> np.ndarray:
    """The log LR, from those of equally likely signals as (case, signal)."""
    return logsumexp(ratios, 1) - np.log(ratios.shape[1])


class Trained(NamedTuple):
    """The `blend` of its `parts`. `curve` has rows of the training cases seen and the AUC on the
    validation cases, from the linear start to the observer as it is."""

    shape: tuple[int, ...]
    parts: tuple[Part, ...]
    blend: Blend
    curve: np.ndarray

    @classmethod
    def of(cls, shape: tuple[int, ...], parts: list[Part], blend: Blend, curve: list) -> "Trained":
        """Without the parts that the blend has no use for, unless they find the signal."""
        kept = [k for k, part in enumerate(parts) if blend.weights[k] or _finds(part)]
        blend = blend._replace(weights=blend.weights[kept])
        points = np.unique(np.geomspace(1, len(curve), CURVE_POINTS - 1).round().astype(int)) - 1
        shown = np.array(curve, float)[points if len(curve) > CURVE_POINTS else slice(None)]
        return cls(shape, tuple(parts[k] for k in kept), blend, shown)

    @property
    def settings(self) -> str:
        return " and ".join(
            p.name for p, w in zip(self.parts, self.blend.weights, strict=True) if w > 0
        )

    def check(self, shape: tuple[int, ...], has_adjoint: bool) -> None:
        """Refuse data that are plainly not of the kind that it was trained on."""
        if tuple(shape) != self.shape:
            raise ValueError(f"the observer was trained on data of shape {self.shape}, not {shape}")
        direct = (p for p in self.parts if isinstance(p, Denoising) and p.undoing is None)
        if any((part.grid.whitening is not None) != has_adjoint for part in direct):
            raise ValueError("the observer was trained for another kind of system")

    def rate(self, data: np.ndarray, adjoint: Linear | None = None) -> xr.Dataset:
        """`error` is NaN: how far a learned ratio is from the true one is not known."""
        log_lr, chances = [], []
        for some in blocks(len(data), max(int(np.prod(self.shape)), 1024)):
            each = [part.ratios(data[some], adjoint) for part in self.parts]
            log_lr.append(self.blend(np.transpose([mean_ratio(ratios) for ratios in each])))
            chances += [softmax(r, 1) for r, p in zip(each, self.parts, strict=True) if _finds(p)]
        result = scores(np.concatenate(log_lr), np.full(len(data), np.nan))
        return with_chances(result, np.concatenate(chances)) if chances else result


@dataclass(frozen=True, eq=False)
class LearnedScorer:
    """The ratings' `attrs` have the learning curve, and say what training chose."""

    trained: Trained
    adjoint: Linear | None

    @property
    def settings(self) -> str:
        return self.trained.settings

    def __call__(self, cases: Reading) -> xr.Dataset:
        result = self.trained.rate(cases.data, self.adjoint)
        return result.assign_attrs(learning=self.trained.curve, settings=self.settings)


def _finds(part: Part) -> bool:
    return isinstance(part, Denoising) and part.listed
