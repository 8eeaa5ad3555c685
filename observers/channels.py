"""Channels: a few templates whose outputs stand in for the image. They need not be orthogonal."""

from abc import abstractmethod
from itertools import product
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer, PositiveFloat, PositiveInt
from scipy.special import eval_laguerre

from idealobs.models.entry import Entry, from_file
from idealobs.models.scene import Scene, lumpy_scene
from idealobs.models.simulation import Simulator
from idealobs.models.systems import System
from idealobs.models.task import Task

MAX_CHANNELS = 500
DEPENDENT = 1e-6  # the smallest singular value allowed of unit-norm channels

Count = Annotated[int, Field(ge=1, le=MAX_CHANNELS)]
Frequencies = Annotated[
    tuple[Annotated[float, Field(gt=0, le=0.5)], ...], Field(min_length=1, max_length=20)
]


class Channels(Entry):
    def build(self, task: Task, system: System, seed: int = 0) -> np.ndarray:
        """Unit-norm templates of shape (channel, row, column)."""
        scene = lumpy_scene(task, system)
        return independent(self._templates(scene, task, system, seed), scene.shape)

    @abstractmethod
    def _templates(self, scene: Scene, task: Task, system: System, seed: int) -> np.ndarray: ...


def independent(templates: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The templates as unit-norm images, or an error that names the first redundant one."""
    if templates.shape[1:] not in (shape, (np.prod(shape),)):
        raise ValueError(
            f"each channel must have {shape[0]} × {shape[1]} pixels, one channel to a row or a "
            f"layer; found an array of shape {templates.shape}"
        )
    flat = templates.reshape(len(templates), -1)
    flat = flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-300)
    new = np.pad(abs(np.diag(np.linalg.qr(flat.T, "r"))), (0, max(0, len(flat) - flat.shape[1])))
    if new.min() < DEPENDENT or np.linalg.svdvals(flat)[-1] < DEPENDENT:
        first = np.argmax(new < DEPENDENT) if new.min() < DEPENDENT else new.argmin()
        raise ValueError(
            f"the channels are linearly dependent: channel {first + 1} of {len(flat)} is zero or a "
            "combination of those before it; use fewer or narrower channels"
        )
    return flat.reshape(-1, *shape)


def _offsets(scene: Scene) -> np.ndarray:
    """(2, row, column): each pixel's place relative to the signal."""
    return np.indices(scene.shape) + 0.5 - np.reshape(scene.signal_centre, (2, 1, 1))


class SvdChannels(Channels):
    """The system's singular vectors u in data space that have the largest |u · signal|."""

    count: Count = 80

    def _templates(self, scene: Scene, task: Task, system: System, seed: int) -> np.ndarray:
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


class PlsChannels(Channels):
    """Partial least squares weights for the truth, from noisy training `images` with and without
    the signal. Each image serves in both classes, so noise does not blur the first channel."""

    count: Annotated[int, Field(ge=1, le=100)] = 10
    images: Annotated[int, Field(ge=2, le=20_000)] = 2000

    def _templates(self, scene: Scene, task: Task, system: System, seed: int) -> np.ndarray:
        from sklearn.cross_decomposition import PLSRegression

        if self.images < 2 * self.count:
            raise ValueError(f"{self.images} training images are too few for {self.count} channels")
        absent = Simulator(task, [system], seed, "channels").draw(0, 0, self.images).y[0]
        data = np.concatenate([absent, absent + scene.signal]).reshape(2 * self.images, -1)
        fit = PLSRegression(self.count, scale=False, copy=False).fit(
            data, np.repeat([0.0, 1.0], self.images)
        )
        return fit.x_weights_.T


class LaguerreGaussChannels(Channels):
    """exp(−π r² / width²) · L_n(2π r² / width²) about the signal, for n below `count`."""

    count: Count = 10
    width: PositiveFloat = 15

    def _templates(self, scene: Scene, task: Task, system: System, seed: int) -> np.ndarray:
        x = 2 * np.pi * (_offsets(scene) ** 2).sum(0) / self.width**2
        return np.exp(-x / 2) * eval_laguerre(np.arange(self.count)[:, None, None], x)


class GaborChannels(Channels):
    """Even and odd waves with a bandwidth of one octave, at each frequency and orientation."""

    frequencies_per_pixel: Frequencies = (3 / 128, 3 / 64, 3 / 32, 3 / 16)
    orientations: Annotated[int, Field(ge=1, le=12)] = 5

    def _templates(self, scene: Scene, task: Task, system: System, seed: int) -> np.ndarray:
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
    with σ_n = first_per_pixel · ratioⁿ."""

    count: Annotated[PositiveInt, Field(le=30)] = 10
    first_per_pixel: PositiveFloat = 0.005
    ratio: Annotated[float, Field(gt=1)] = 1.4
    bandwidth: Annotated[float, Field(gt=1)] = 1.67

    def _templates(self, scene: Scene, task: Task, system: System, seed: int) -> np.ndarray:
        radius2 = (_offsets(scene) ** 2).sum(0)
        sigma = self.first_per_pixel * self.ratio ** np.arange(1, self.count + 1)[:, None, None]
        wide, narrow = (
            s**2 * np.exp(-2 * np.pi**2 * s**2 * radius2) for s in (self.bandwidth * sigma, sigma)
        )
        return wide - narrow


def _templates_array(values: Any) -> np.ndarray:
    array = np.array(values, dtype=float)
    if (
        array.ndim not in (2, 3)
        or not 1 <= len(array) <= MAX_CHANNELS
        or not np.isfinite(array).all()
    ):
        raise ValueError(f"must hold 1 to {MAX_CHANNELS} channels of finite numbers, one to a row")
    return array


class MatrixChannels(Channels):
    """Your own: (channel, row, column), or a row of pixels for each. A study file gives `file`."""

    model_config = ConfigDict(validate_by_name=True)

    matrix: Annotated[
        np.ndarray,
        BeforeValidator(_templates_array),
        from_file("array"),
        PlainSerializer(lambda array: array.tolist()),
        Field(alias="file"),
    ]

    def _templates(self, scene: Scene, task: Task, system: System, seed: int) -> np.ndarray:
        return self.matrix
