"""A patient's texture on a grid that is as fine as the scan: g = body · Σ_j loading_j · field_j.

Each field is a sum of cosines with independent normal coefficients, on a grid that reaches beyond
the body. Its spectrum is the texture's, once the blur of the square pixels is allowed for.
"""

from functools import cached_property

import numpy as np
from scipy.fft import dctn, idctn, next_fast_len

from idealobs.models.patients.slices import PatientSlice, TextureCovariance

MAX_SIDE = 1024
MARGIN = 2  # scales between the body and the grid's mirroring edges


def loadings(texture: TextureCovariance) -> np.ndarray:
    """(material, field): a root of the covariance, with as few fields as it needs."""
    sd = np.sqrt(np.diag(texture.covariance))
    unit = np.where(sd > 0, sd, 1)
    variances, vectors = np.linalg.eigh(texture.covariance / np.outer(unit, unit))
    kept = variances > 1e-9
    return sd[:, None] * vectors[:, kept] * np.sqrt(variances[kept])


def path_variance(texture: TextureCovariance, length_mm: np.ndarray | float) -> np.ndarray:
    """Of the integral of one unit field along a line of that length, in mm²."""
    scales = np.asarray(length_mm) / texture.scale_mm
    return 2 * texture.scale_mm**2 * (scales + np.expm1(-scales))


def body_at(patient: PatientSlice, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(y, x): whether each point of a grid lies in the body."""
    rows, columns = (
        np.floor(at / patient.pixel_mm + n / 2).astype(int)
        for at, n in zip((y, x), patient.body.shape, strict=True)
    )
    inside = np.outer(
        (rows >= 0) & (rows < len(patient.body)), (columns >= 0) & (columns < patient.body.shape[1])
    )
    return inside & patient.body.take(rows, 0, mode="clip").take(columns, 1, mode="clip")


def cosine_frequencies(points: int, step_mm: float) -> np.ndarray:
    """Of a cosine transform's terms, per mm. The constant one stands for the band next to zero."""
    return np.maximum(np.arange(points), 0.25) / (2 * points * step_mm)


class TextureGrid:
    """Coefficients are (row, column, ...) on the grid of `shape`, and fields on that of `body`."""

    def __init__(self, patient: PatientSlice, pixel_mm: float) -> None:
        extent = np.array(patient.body.shape) * patient.pixel_mm
        self.texture, self.pixel_mm = patient.texture, max(pixel_mm, extent.max() / MAX_SIDE)
        inner = np.ceil(extent / self.pixel_mm).astype(int)
        y, x = ((np.arange(n) - (n - 1) / 2) * self.pixel_mm for n in inner)
        self.body = body_at(patient, x, y)
        margin = int(min(MARGIN * self.texture.scale_mm, extent.max() / 2) / self.pixel_mm) + 1
        self.shape = tuple(next_fast_len(int(n) + 2 * margin, real=True) for n in inner)
        self._inner = tuple(slice(margin, margin + n) for n in inner)

    @cached_property
    def frequency_per_mm(self) -> np.ndarray:
        down, across = (cosine_frequencies(n, self.pixel_mm) for n in self.shape)
        return np.hypot(down[:, None], across)

    @cached_property
    def _root(self) -> np.ndarray:
        down, across = (np.arange(n) / (2 * n) for n in self.shape)
        power = self.texture.power(np.hypot(down[:, None], across) / self.pixel_mm)
        return (np.sqrt(power) / self.pixel_mm / np.outer(np.sinc(down), np.sinc(across)))[
            ..., None
        ]

    def fields(self, coefficients: np.ndarray) -> np.ndarray:
        whole = idctn(self._root * coefficients, axes=(0, 1), norm="ortho", overwrite_x=True)
        return whole[self._inner] * self.body[..., None]

    def adjoint(self, fields: np.ndarray) -> np.ndarray:
        whole = np.zeros((*self.shape, fields.shape[2]))
        whole[self._inner] = fields * self.body[..., None]
        return self._root * dctn(whole, axes=(0, 1), norm="ortho", overwrite_x=True)
