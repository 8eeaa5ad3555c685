"""Linear templates, and the ratings that they give."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from idealobs.models.moments import Ensemble
from idealobs.observers.base import Reading
from idealobs.observers.linear.moments import Moments, channel_weights, flat
from idealobs.observers.scores import scores, with_chances

EYE_PEAK_PER_PIXEL = 0.1  # 4 cycles a degree, with a pixel of 0.025°
EYE_EXPONENT = 1.3


def calibrated(
    moments: Moments, templates: np.ndarray, signals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and constants, such that rows @ y − constants would be each signal's log LR if its
    template's output were normal. A template that shows no signal keeps its sign."""
    shift = np.vecdot(flat(templates), flat(signals))
    variance = np.maximum(moments.variances(templates), 1e-24 * shift**2) + 1e-300
    slope = np.where(shift > 0, shift, 1e-6 * np.sqrt(variance)) / variance
    centre = flat(templates) @ moments.mean_background.ravel() + shift / 2
    return slope[:, None] * flat(templates), slope * centre


@dataclass(frozen=True, eq=False)
class LinearScorer:
    """A fitted linear observer. `settings` says what training chose for it."""

    template: np.ndarray
    weights: np.ndarray
    constant: float
    settings: str

    @classmethod
    def of(cls, moments: Moments, template: np.ndarray, settings: str = "") -> "LinearScorer":
        test = moments.held_out
        (weights,), (constant,) = calibrated(test, template[None], test.signal[None])
        return cls(template, weights, constant, settings)

    def __call__(self, cases: Reading) -> xr.Dataset:
        return scores(flat(cases.data) @ self.weights - self.constant, np.zeros(len(cases.data)))


def scanning_scores(each: np.ndarray) -> xr.Dataset:
    """From (case, signal) log LRs: the highest is the rating and the estimate."""
    best = each.argmax(1)[:, None] == np.arange(each.shape[1])
    return with_chances(scores(each.max(1) - np.log(each.shape[1]), np.zeros(len(each))), best)


def hotelling_template(moments: Moments) -> np.ndarray:
    """K⁻¹ s."""
    return moments.solve_each(moments.signal[None])[0]


def channelized_template(moments: Moments, channels: np.ndarray) -> np.ndarray:
    """Tᵀ (T K Tᵀ)⁻¹ T s."""
    weights = channel_weights(moments.between(channels), flat(channels) @ moments.signal.ravel())
    return np.tensordot(weights, channels, 1)


def eye_filtered_template(
    scene: Ensemble, peak_per_pixel: float = EYE_PEAK_PER_PIXEL
) -> np.ndarray:
    """The signal filtered twice by E(f) = f^1.3 exp(−c f²), with c set by the peak frequency."""
    padded = [2 * side for side in scene.shape]
    f = np.hypot(np.fft.fftfreq(padded[0])[:, None], np.fft.rfftfreq(padded[1])) / peak_per_pixel
    eye = f**EYE_EXPONENT * np.exp(-EYE_EXPONENT * f**2 / 2)
    filtered = np.fft.irfft2(eye**2 * np.fft.rfft2(scene.signal, padded), padded)
    return filtered[: scene.shape[0], : scene.shape[1]]
