"""Fits a mean image, modes of anatomy and stationary textures to a stack of images."""

import numpy as np
from scipy import fft, ndimage
from scipy.special import softmax

from idealobs.models._core.random_streams import stream
from idealobs.models.objects.base import Fields

FOLDS = 5
MODE_IMAGES = 500  # that the modes are found from
MODE_ROUNDS = 8
MIXTURE_ROUNDS = 10
FLOOR = 1e-12  # of the highest power


def fold_numbers(count: int) -> np.ndarray:
    """In runs, since neighbours in a stack may be near copies."""
    return np.arange(count) * FOLDS // count


def filtered(gain: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Periodic convolution, with `gain` laid out as `rfft2`'s result."""
    return fft.irfft2(gain * fft.rfft2(images), images.shape[-2:])


def fit_fields(
    images: np.ndarray, components: int, most_modes: int, seed: int
) -> tuple[Fields, np.ndarray]:
    """The textures, each about the mean image at a level of its own, and the modes."""
    mean, floor = _mean_image(images), FLOOR * images[0].size * images.var()
    modes, textures, hidden = _modes(images - mean, most_modes, floor)
    weights, levels, spectra = _mixture(textures, hidden + floor, components, seed)
    half = spectra[..., : images.shape[2] // 2 + 1]
    return Fields(weights, mean + levels[:, None, None], half), modes


def _power(images: np.ndarray) -> np.ndarray:
    return abs(fft.fft2(images, norm="ortho")) ** 2


def _smoothed(power: np.ndarray) -> np.ndarray:
    """Except near zero frequency, where a spectrum is too steep."""
    rows, columns = (fft.fftfreq(side) * side for side in power.shape[-2:])
    smooth = ndimage.correlate(power, np.full((1,) * (power.ndim - 2) + (3, 3), 1 / 9), mode="wrap")
    return np.where(np.hypot(rows[:, None], columns) > 6, smooth, power)


def _mean_image(images: np.ndarray) -> np.ndarray:
    """The sample mean, without the frequencies at which it is only the texture's noise."""
    mean = images.mean(0)
    noise = _smoothed(_power(images - mean).mean(0)) / (len(images) - 1)
    with np.errstate(all="ignore"):
        ratio = np.nan_to_num(_power(mean - mean.mean()) / noise, nan=0, posinf=1e12).clip(0, 1e12)
        gain = (1 - 1 / ndimage.uniform_filter(ratio, 5, mode="wrap").clip(1)) * (ratio > 0)
    return mean.mean() + fft.ifft2(gain * fft.fft2(mean - mean.mean())).real


def _modes(gaps: np.ndarray, most: int, floor: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Principal components of the images once their texture is made white, by turns with the
    texture's spectrum. A mode is kept, and sized, by its variance in images that it was not found
    from. Returns the modes, the images without them, and the texture's power that they hide."""
    textures, hidden = gaps, np.zeros(gaps.shape[1:])
    modes = np.zeros((0, *gaps.shape[1:]))
    used = np.unique(np.linspace(0, len(gaps) - 1, MODE_IMAGES).astype(int))
    folds, most = fold_numbers(len(used)), min(most, len(used) // 4)
    for _ in range(MODE_ROUNDS if most else 0):
        spectrum = _smoothed(_power(textures).mean(0) + hidden) + floor
        root = np.sqrt(spectrum[:, : gaps.shape[2] // 2 + 1])
        white = filtered(1 / root, gaps).reshape(len(gaps), -1)
        sample = white[used]
        gram = sample @ sample.T
        bases = [_principal(sample, gram, folds != k, most) for k in range(FOLDS)]
        scores = [sample[folds == k] @ basis.T for k, basis in enumerate(bases)]
        variances = np.square(np.concatenate(scores)).mean(0)
        if not (count := np.logical_and.accumulate(variances > 2 + 6 / len(used) ** 0.5).sum()):
            return modes[:0], gaps, np.zeros(gaps.shape[1:])
        basis = _principal(sample, gram, folds >= 0, count)
        left = white - white @ basis.T @ basis
        for k, own in enumerate(bases):
            left[used[folds == k]] = sample[folds == k] - scores[k][:, :count] @ own[:count]
        textures = filtered(root, left.reshape(gaps.shape))
        basis = filtered(root, basis.reshape(-1, *gaps.shape[1:]))
        hidden, modes = _power(basis).sum(0), np.sqrt(variances[:count, None, None] - 1) * basis
    return modes, textures, hidden


def _principal(rows: np.ndarray, gram: np.ndarray, chosen: np.ndarray, count: int) -> np.ndarray:
    """Unit rows, or zeros beyond the rank of the chosen ones."""
    values, vectors = (
        part[..., ::-1][..., :count] for part in np.linalg.eigh(gram[chosen][:, chosen])
    )
    scale = np.where(values > FLOOR * values[0], values, np.inf) ** -0.5
    return (vectors * scale).T @ rows[chosen]


def _mixture(
    textures: np.ndarray, added: np.ndarray, components: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights, levels and spectra, by expectation-maximisation. Every spectrum gets `added`."""
    from sklearn.cluster import KMeans

    level, shares = textures.mean((1, 2)), np.ones((1, len(textures)))
    power = _power(textures - level[:, None, None]) + added
    if components > 1:
        spread = np.log([power.mean((1, 2)), np.median(power, (1, 2))]).T
        traits = np.c_[level / np.sqrt(power.mean() + level.var()), spread]
        state = int(stream(seed, "fields").integers(2**31))
        labels = KMeans(components, n_init=4, random_state=state).fit_predict(traits)
        shares = np.eye(components)[labels].T
    for _ in range(MIXTURE_ROUNDS if components > 1 else 1):
        shares = shares[shares.sum(1) >= 2]
        within = shares / shares.sum(1, keepdims=True)
        levels, spectra = within @ level, _smoothed(np.tensordot(within, power, 1))
        gaps = added.size * (level - levels[:, None]) ** 2
        spectra[:, 0, 0] += (within * gaps).sum(1)
        misfit = np.tensordot(1 / spectra, power, ((1, 2), (1, 2))) + gaps / spectra[:, :1, 0]
        weights = shares.sum(1)
        shares = softmax(
            (np.log(weights) - np.log(spectra).sum((1, 2)) / 2)[:, None] - misfit / 2, 0
        )
    return weights / weights.sum(), levels, spectra
