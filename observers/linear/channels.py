"""Channels: a few templates whose outputs stand in for the image. They need not be orthogonal."""

from abc import abstractmethod
from itertools import product
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
)
from scipy.special import eval_laguerre

from idealobs.models._core.parameters import Entry, from_file
from idealobs.models.systems.base import System
from idealobs.models.task import Task
from idealobs.models.zoo import entry_name, registered
from idealobs.observers.linear.moments import Moments, flat

MAX_CHANNELS = 500
MAX_VALUES = 50_000_000  # in all the channels, and in the images that are drawn to train them
DEPENDENT = 1e-6  # the smallest singular value allowed of unit-norm channels

Count = Annotated[int, Field(ge=1, le=MAX_CHANNELS)]
Frequencies = Annotated[
    tuple[Annotated[float, Field(gt=0, le=0.5)], ...], Field(min_length=1, max_length=20)
]


class Channels(Entry):
    """The base class of channels. A subclass writes `_templates(moments, seed)`."""

    planar: ClassVar[bool] = False  # whether they are patterns in a plane

    def build(self, task: Task, system: System, seed: int = 0) -> np.ndarray:
        """Unit-norm templates, along the first axis, each of the data's shape."""
        from idealobs.observers.sources import Simulation  # its moments choose among channels

        source = Simulation(task, task.bind(system), seed)
        self.check(source.shape)
        return self.on(source.moments(), seed)

    def on(self, scene: Moments, seed: int = 0) -> np.ndarray:
        return independent(self._templates(scene, seed), scene.shape)

    @property
    def number(self) -> int:
        """How many templates there will be, if that is known before they are made."""
        return getattr(self, "count", 0)

    def check(self, shape: tuple[int, ...], drawn: bool = True) -> None:
        """Refuse what does not suit the data. `drawn` says that training images are simulated."""
        if self.planar and len(shape) != 2:
            raise ValueError(f"{entry_name(self)} channels need images; try krylov or pls")
        _limit(self.number, "channels", shape)

    def open_choices(self, side: int, most: int) -> list["Channels"]:
        """Values to try for whatever was not stated, on images of so many pixels a side."""
        return [self]

    def describe(self) -> str:
        numbers = (f"{k} {v:.3g}" for k, v in self if isinstance(v, int | float))
        return ", ".join([f"{entry_name(self)} channels", *numbers])

    @abstractmethod
    def _templates(self, scene: Moments, seed: int) -> np.ndarray: ...


def _limit(count: int, what: str, shape: tuple[int, ...]) -> None:
    if count > (most := MAX_VALUES // int(np.prod(shape))):
        size = " × ".join(map(str, shape))
        raise ValueError(
            f"on images of {size}, the limit is {most:,} {what}; lower that in [channels]"
        )


def independent(templates: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The templates as unit-norm images, or an error that names the first redundant one."""
    if templates.shape[1:] not in (shape, (np.prod(shape),)):
        raise ValueError(
            f"each channel must have {' × '.join(map(str, shape))} pixels, one channel to a row or "
            f"a layer; found an array of shape {templates.shape}"
        )
    rows = _unit(flat(templates))
    new = np.pad(abs(np.diag(np.linalg.qr(rows.T, "r"))), (0, max(0, len(rows) - rows.shape[1])))
    if new.min() < DEPENDENT or np.linalg.svdvals(rows)[-1] < DEPENDENT:
        first = np.argmax(new < DEPENDENT) if new.min() < DEPENDENT else new.argmin()
        raise ValueError(
            f"the channels are linearly dependent: channel {first + 1} of {len(rows)} is zero or a "
            "combination of those before it; use fewer or narrower channels"
        )
    return rows.reshape(-1, *shape)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


def _offsets(scene: Moments) -> np.ndarray:
    """(2, row, column): each pixel's place relative to the signal."""
    return np.indices(scene.shape) + 0.5 - np.reshape(scene.signal_centre, (2, 1, 1))


class SvdChannels(Channels):
    """The system's singular vectors u in data space that have the largest |u · signal|.

    Parameters
    ----------
    count
        The number of channels.
    """

    count: Count = 80

    def _templates(self, scene: Moments, seed: int) -> np.ndarray:
        if scene.blur_width is None:
            raise ValueError("SVD channels need a system with a known Gaussian blur")
        if self.count > scene.signal.size:
            raise ValueError(
                f"an image of {scene.signal.size} pixels has no {self.count} SVD channels; "
                "lower the count in [channels]"
            )
        # H Hᵀ is the overlap of two pixels' Gaussians, a product of one matrix for each axis.
        gaps = (np.subtract.outer(np.arange(side), np.arange(side)) for side in scene.shape)
        rows, columns = (
            np.linalg.eigh(np.exp(-((gap / scene.blur_width) ** 2) / 4))[1][:, ::-1] for gap in gaps
        )
        match = rows.T @ scene.signal @ columns
        strength = (abs(match) / abs(match).max()).round(10)  # so that rounding does not break ties
        i, j = np.unravel_index(
            np.argsort(-strength, None, kind="stable")[: self.count], scene.shape
        )
        return np.copysign(1, match[i, j])[:, None, None] * rows.T[i, :, None] * columns.T[j, None]


class KrylovChannels(Channels):
    """The span of s, Ks, K²s, …, for the signal s and covariance K of data of any shape.

    Partial least squares would find it from endless training cases. Where the moments are
    simulated, each measurement is first divided by its noise's SD.

    Parameters
    ----------
    count
        The most channels. There are fewer once they hold the whole Hotelling template.
    """

    count: Annotated[int, Field(ge=1, le=100)] = 20

    def on(self, scene: Moments, seed: int = 0) -> np.ndarray:
        return _unit(flat(self._templates(scene, seed))).reshape(-1, *scene.shape)

    def _templates(self, scene: Moments, seed: int) -> np.ndarray:
        basis = _unit(flat(scene.signal[None] * scene.scale))
        while len(basis) < min(self.count, scene.signal.size):
            last = basis[-1].reshape(scene.shape) * scene.scale
            new = (scene.covariance(last) * scene.scale).ravel()
            size = np.linalg.norm(new)
            for _ in range(2):  # once leaves rounding errors along the earlier channels
                new -= basis @ new @ basis
            if np.linalg.norm(new) <= 1e-12 * size:
                break
            basis = np.vstack([basis, _unit(new[None])])
        return basis.reshape(-1, *scene.shape) * scene.scale


class PlsChannels(Channels):
    """Partial least squares weights for the truth, from noisy training images.

    Parameters
    ----------
    count
        The number of channels.
    images
        The most training images of each class.
    """

    count: Annotated[int, Field(ge=1, le=100)] = 10
    images: Annotated[int, Field(ge=2, le=20_000)] = 2000

    def check(self, shape: tuple[int, ...], drawn: bool = True) -> None:
        super().check(shape)
        _limit(self.images * drawn, "training images", shape)
        if self.count > (size := int(np.prod(shape))):
            raise ValueError(f"{size} measurements have no {self.count} channels; lower the count")

    def _templates(self, scene: Moments, seed: int) -> np.ndarray:
        from sklearn.cross_decomposition import PLSRegression

        classes = scene.examples(self.images, seed)
        if (fewest := min(map(len, classes))) < 2 * self.count:
            raise ValueError(f"{fewest} training images are too few for {self.count} channels")
        data = np.concatenate(classes).reshape(-1, scene.signal.size)
        truth = np.repeat([0.0, 1.0], list(map(len, classes)))
        fit = PLSRegression(self.count, scale=False, copy=False).fit(data, truth)
        return fit.x_weights_.T


class LaguerreGaussChannels(Channels):
    """exp(−π r² / width²) · L_n(2π r² / width²) about the signal, for n below `count`.

    On stacks of images, cross-validation chooses whichever of the two is not given.

    Parameters
    ----------
    count
        The number of channels.
    width
        The width of the channels' Gaussian, in pixels.
    """

    planar = True

    count: Count = 10
    width: PositiveFloat = 15

    def open_choices(self, side: int, most: int) -> list[Channels]:
        tries: dict[str, Any] = {
            "count": sorted({min(count, most) for count in (1, 3, 6, 10)}),
            "width": [float(f"{width:.3g}") for width in np.geomspace(2, max(side, 2), 12)],
        } | {key: [getattr(self, key)] for key in self.model_fields_set}
        return [self.changed(count=n, width=width) for n, width in product(*tries.values())]

    def _templates(self, scene: Moments, seed: int) -> np.ndarray:
        x = 2 * np.pi * (_offsets(scene) ** 2).sum(0) / self.width**2
        return np.exp(-x / 2) * eval_laguerre(np.arange(self.count)[:, None, None], x)


class GaborChannels(Channels):
    """Even and odd waves with a bandwidth of one octave, at each frequency and orientation.

    Parameters
    ----------
    frequencies_per_pixel
        The bands' centres, in cycles a pixel.
    orientations
        How many directions, evenly spaced over half a turn.
    """

    planar = True

    frequencies_per_pixel: Frequencies = (3 / 128, 3 / 64, 3 / 32, 3 / 16)
    orientations: Annotated[int, Field(ge=1, le=12)] = 5

    @property
    def number(self) -> int:
        return 2 * len(self.frequencies_per_pixel) * self.orientations

    def _templates(self, scene: Moments, seed: int) -> np.ndarray:
        rows, columns = _offsets(scene)
        angles = np.arange(self.orientations) * np.pi / self.orientations
        templates = []
        for frequency, angle, wave in product(self.frequencies_per_pixel, angles, (np.cos, np.sin)):
            sd = 3 * np.sqrt(2 * np.log(2)) / (2 * np.pi * frequency)
            along = columns * np.cos(angle) + rows * np.sin(angle)
            templates.append(
                np.exp(-(rows**2 + columns**2) / (2 * sd**2)) * wave(2 * np.pi * frequency * along)
            )
        return np.array(templates)


class DogChannels(Channels):
    """Radial pass bands exp(−½ (f / (bandwidth · σ_n))²) − exp(−½ (f / σ_n)²), n = 1 … count,
    with σ_n = first_per_pixel · ratioⁿ.

    Parameters
    ----------
    count
        The number of bands.
    first_per_pixel
        The frequency σ₀ from which the bands rise, in cycles a pixel.
    ratio
        The ratio of each band's frequency to that of the one before.
    bandwidth
        The ratio of the widths of a band's two Gaussians.
    """

    planar = True

    count: Annotated[PositiveInt, Field(le=30)] = 10
    first_per_pixel: PositiveFloat = 0.005
    ratio: Annotated[float, Field(gt=1)] = 1.4
    bandwidth: Annotated[float, Field(gt=1)] = 1.67

    def _templates(self, scene: Moments, seed: int) -> np.ndarray:
        radius2 = (_offsets(scene) ** 2).sum(0)
        sigma = self.first_per_pixel * self.ratio ** np.arange(1, self.count + 1)[:, None, None]
        wide, narrow = (
            s**2 * np.exp(-2 * np.pi**2 * s**2 * radius2) for s in (self.bandwidth * sigma, sigma)
        )
        return wide - narrow


def _templates_array(values: Any) -> np.ndarray:
    array = np.array(values, dtype=float)
    if array.ndim < 2 or not 1 <= len(array) <= MAX_CHANNELS or not np.isfinite(array).all():
        raise ValueError(f"must hold 1 to {MAX_CHANNELS} channels of finite numbers, one to a row")
    return array


class MatrixChannels(Channels):
    """Your own channels.

    Parameters
    ----------
    file
        The channels along the first axis, each of the data's shape or as one row. In Python it is
        the array `matrix`.
    """

    model_config = ConfigDict(validate_by_name=True)

    matrix: Annotated[
        np.ndarray,
        BeforeValidator(_templates_array),
        from_file("array"),
        PlainSerializer(lambda array: array.tolist()),
        Field(alias="file"),
    ]

    @property
    def number(self) -> int:
        return len(self.matrix)

    def _templates(self, scene: Moments, seed: int) -> np.ndarray:
        return self.matrix


def _from_array(value: Any) -> Any:
    return MatrixChannels(matrix=value) if isinstance(value, np.ndarray) else value


AnyChannels = Annotated[Channels, registered("channels"), BeforeValidator(_from_array)]
