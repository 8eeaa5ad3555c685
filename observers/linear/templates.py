"""Linear observers on images: Hotelling, channelized Hotelling and non-prewhitening."""

import numpy as np
import xarray as xr

from idealobs.models.moments import Ensemble, TaskEnsemble
from idealobs.observers.scores import scores, with_chances

EYE_PEAK_PER_PIXEL = 0.1  # 4 cycles a degree, with a pixel of 0.025°
EYE_EXPONENT = 1.3


def linear_scores(scene: Ensemble, template: np.ndarray, images: np.ndarray) -> xr.Dataset:
    """The template's output, scaled to be the log LR if that output were normal."""
    shift, variance = np.vdot(template, scene.signal), np.vdot(template, scene.covariance(template))
    output = np.tensordot(images, template, template.ndim) - np.vdot(
        template, scene.mean_background
    )
    return scores(shift / variance * (output - shift / 2), np.zeros(len(images)))


def scanning_scores(scene: TaskEnsemble, images: np.ndarray) -> xr.Dataset:
    """The Hotelling observer of each possible signal: the highest is the rating and the
    estimate."""
    each = scene.scan(images)
    best = each.argmax(1)[:, None] == np.arange(each.shape[1])
    return with_chances(scores(each.max(1) - np.log(each.shape[1]), np.zeros(len(each))), best)


def hotelling_template(scene: TaskEnsemble) -> np.ndarray:
    """K⁻¹ s."""
    return scene.solve_each(scene.signal[None])[0]


def channelized_template(scene: Ensemble, channels: np.ndarray) -> np.ndarray:
    """Tᵀ (T K Tᵀ)⁻¹ T s."""
    covariance = np.tensordot(channels, scene.covariance(channels), ((1, 2), (1, 2)))
    return np.tensordot(
        np.linalg.solve(covariance, np.tensordot(channels, scene.signal, 2)), channels, 1
    )


def eye_filtered_template(
    scene: Ensemble, peak_per_pixel: float = EYE_PEAK_PER_PIXEL
) -> np.ndarray:
    """The signal filtered twice by E(f) = f^1.3 exp(−c f²), with c set by the peak frequency."""
    padded = [2 * side for side in scene.shape]
    f = np.hypot(np.fft.fftfreq(padded[0])[:, None], np.fft.rfftfreq(padded[1])) / peak_per_pixel
    eye = f**EYE_EXPONENT * np.exp(-EYE_EXPONENT * f**2 / 2)
    filtered = np.fft.irfft2(eye**2 * np.fft.rfft2(scene.signal, padded), padded)
    return filtered[: scene.shape[0], : scene.shape[1]]
