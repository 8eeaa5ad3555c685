"""Filtered back-projection of an equiangular fan beam over a whole turn.

    image(r) = Σ_views Δβ / L² · [(p · source_mm · cos γ) ∗ g](γ(r)),    g = ½ (γ / sin γ)² · ramp,

where L is the distance from the source to r. A Hann window ends the ramp at a cutoff.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from idealobs.models._core.kernels import kernel
from idealobs.models.scan.fan import Fan


class Fbp(NamedTuple):
    """`cutoff_per_mm` is at the isocentre. Images are (row, column, ...), at the points `x` along a
    row and `y` down a column."""

    fan: Fan
    cutoff_per_mm: float

    def window(self, frequency_per_mm: np.ndarray) -> np.ndarray:
        return np.cos(np.pi / 2 * np.minimum(frequency_per_mm / self.cutoff_per_mm, 1)) ** 2

    def transfer(self, frequency_per_mm: np.ndarray, distance_mm: np.ndarray | float) -> np.ndarray:
        """The MTF of the window and the interpolation, at that distance from the source."""
        at_isocentre = frequency_per_mm * distance_mm / self.fan.source_mm
        return self.window(at_isocentre) * np.sinc(at_isocentre * self.fan.channel_mm) ** 2

    def image(self, sinogram: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """From line integrals (view, channel, image)."""
        images = np.zeros((len(y), len(x), sinogram.shape[2]))
        self._smear(self._filtered(sinogram * self._cosines), images, x, y, back=True)
        return images

    def adjoint(self, images: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The weights (view, channel, image) that templates on the image give the rays."""
        sinogram = np.zeros((self.fan.views, self.fan.channels, images.shape[2]))
        self._smear(sinogram, np.ascontiguousarray(images, float), x, y, back=False)
        return self._filtered(sinogram) * self._cosines

    @property
    def _cosines(self) -> np.ndarray:
        fan = self.fan
        return (2 * np.pi / fan.views * fan.source_mm * np.cos(fan.fan_angles))[:, None]

    def _filtered(self, sinogram: np.ndarray) -> np.ndarray:
        """The ramp is built from its samples in space, which keeps the image's mean right."""
        fan, size = self.fan, 2 * fft.next_fast_len(self.fan.channels)
        lag = abs(np.r_[: size // 2, -size // 2 : 0])
        ramp = np.where(lag == 0, 0.25, -(lag % 2) / (np.pi * np.maximum(lag, 1)) ** 2)
        ramp = fft.irfft(fft.rfft(ramp) * self.window(fft.rfftfreq(size, fan.channel_mm)))
        angle = np.minimum(lag, fan.channels) * fan.pitch
        gain = fft.rfft(ramp / np.sinc(angle / np.pi) ** 2).real / (2 * fan.pitch)
        filtered = fft.irfft(fft.rfft(sinogram, size, 1) * gain[:, None], size, 1)
        return np.ascontiguousarray(filtered[:, : fan.channels])

    def _smear(
        self, sinogram: np.ndarray, images: np.ndarray, x: np.ndarray, y: np.ndarray, back: bool
    ) -> None:
        fan = self.fan
        # Tabulated against the tangent, a point's channel needs no arctangent.
        edge = np.tan(fan.fan_angles[-1])
        channels = np.arctan(np.linspace(-edge, edge, 4 * fan.channels)) / fan.pitch
        channels = (channels + (fan.channels - 1) / 2).clip(0, fan.channels - 1.000001)
        _smear(sinogram, images, x, y, fan.view_angles, float(fan.source_mm), edge, channels, back)


@kernel(nogil=True, fastmath=True)
def _smear(
    sinogram: np.ndarray,
    images: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    view_angles: np.ndarray,
    source_mm: float,
    edge: float,
    channels: np.ndarray,
    back: bool,
) -> None:
    """Adds the sinogram to the images if `back`, and otherwise the images to the sinogram."""
    last = len(channels) - 1
    for view, angle in enumerate(view_angles):
        cos, sin, line = np.cos(angle), np.sin(angle), sinogram[view]
        for row in range(len(y)):
            for column in range(len(x)):
                along = source_mm - cos * x[column] - sin * y[row]
                across = sin * x[column] - cos * y[row]
                if abs(across) >= edge * along:
                    continue
                place = (across / (along * edge) + 1) * last / 2
                cell = min(int(place), last - 1)
                place = channels[cell] + (place - cell) * (channels[cell + 1] - channels[cell])
                left, weight = int(place), 1 / (along * along + across * across)
                far = weight * (place - left)
                for k in range(images.shape[2]):
                    if back:
                        images[row, column, k] += (weight - far) * line[left, k]
                        images[row, column, k] += far * line[left + 1, k]
                    else:
                        line[left, k] += (weight - far) * images[row, column, k]
                        line[left + 1, k] += far * images[row, column, k]
