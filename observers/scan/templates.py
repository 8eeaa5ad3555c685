"""The templates of linear observers on a reconstructed image, in a square about the lesion."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft, ndimage
from scipy.special import j1

from idealobs.models.patients.grids import centres
from idealobs.models.reconstruction.fbp import Fbp
from idealobs.models.scan.scout import ANGLES
from idealobs.observers.linear.channels import Channels, LaguerreGaussChannels, MatrixChannels

HALF_SIDES = (64, 128)  # in pixels: the least, and the most that a lesion's surroundings get
REACH = 4.5  # in diameters, of the usual channels
WIDTH = 1.6  # in diameters, of their Gaussian
NARROWEST_PIXELS = 4
OVERSAMPLING = 4


def disk_spectrum(frequency_per_mm: np.ndarray, diameter_mm: float) -> np.ndarray:
    turns = np.pi * diameter_mm * np.maximum(frequency_per_mm, 1e-9)
    return np.pi * diameter_mm**2 / 2 * j1(turns) / turns


@dataclass(frozen=True)
class Patch:
    """The square of an image about a lesion, which is at the centre of its middle pixel."""

    fbp: Fbp
    diameter_mm: float

    @property
    def pixel_mm(self) -> float:
        return 0.5 / self.fbp.cutoff_per_mm

    @property
    def shape(self) -> tuple[int, int]:
        across = self.diameter_mm / self.pixel_mm
        side = 2 * int(max(np.clip(REACH * across, *HALF_SIDES), 0.75 * across)) + 1
        return side, side

    @property
    def signal_centre(self) -> np.ndarray:
        return np.array(self.shape) / 2

    @property
    def signal(self) -> np.ndarray:
        """The lesion's image, at the resolution of the isocentre."""
        side, fan = self.shape[0], self.fbp.fan
        f = np.hypot(fft.fftfreq(side)[:, None], fft.rfftfreq(side)) / self.pixel_mm
        blur = self.fbp.transfer(f, fan.source_mm) * fan.transfer(f, fan.source_mm)
        spectrum = disk_spectrum(f, self.diameter_mm) * blur / self.pixel_mm**2
        return fft.fftshift(fft.irfft2(spectrum, self.shape))

    def about(self, at_mm: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
        """x of each column, and y of each row."""
        offsets = centres(self.shape[0], self.pixel_mm)
        return at_mm[0] + offsets, at_mm[1] + offsets

    def channels(self, stated: Channels | None) -> np.ndarray:
        """By default, Laguerre-Gauss channels of the lesion's size."""
        across = max(self.diameter_mm / self.pixel_mm, NARROWEST_PIXELS)
        channels: Any = stated or LaguerreGaussChannels(width=WIDTH * across)
        if not (channels.planar or isinstance(channels, MatrixChannels)):
            raise ValueError("a scan's image takes laguerre-gauss, dog, gabor or matrix channels")
        return channels.on(self)


@dataclass(frozen=True, eq=False)
class Templates:
    """`images` is (template, row, column). The observer is the best combination of them."""

    patch: Patch
    images: np.ndarray

    @property
    def frequency_per_mm(self) -> np.ndarray:
        return fft.rfftfreq(len(self.offsets_mm), self.patch.pixel_mm)

    @property
    def offsets_mm(self) -> np.ndarray:
        """Of parallel lines from the lesion's centre, in a Fourier transform's wrapped order."""
        count = 2 * fft.next_fast_len(self.patch.shape[0] - 1)
        return fft.fftfreq(count) * count * self.patch.pixel_mm

    @cached_property
    def polar(self) -> np.ndarray:
        """(angle, template, frequency): Fourier transforms, across the lines of each angle."""
        half, size = self.patch.shape[0] // 2, OVERSAMPLING * len(self.offsets_mm) // 2
        cycles = self.frequency_per_mm * self.patch.pixel_mm * size
        points = np.array([-np.cos(ANGLES), np.sin(ANGLES)])[..., None] * cycles

        def transform(image: np.ndarray) -> np.ndarray:
            wide = np.roll(np.pad(image, (0, size - len(image))), -half, (0, 1))
            return ndimage.map_coordinates(fft.fft2(wide), points, order=1, mode="grid-wrap")

        return np.stack([transform(image) for image in self.images], 1)
