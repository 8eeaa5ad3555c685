"""The learned observer's parts, on plain arrays and against closed forms."""

import io

import numpy as np
import pytest
from scipy import ndimage, stats
from scipy.special import expit

from idealobs.models.systems.structures import Imaging
from idealobs.observers.learned import archive, undoing
from idealobs.observers.learned.backgrounds import (
    Backgrounds,
    Wiener,
    best_linear,
    signal_weights,
    turned,
)
from idealobs.observers.learned.blending import best_blend
from idealobs.observers.learned.grid import Grid, grid_for
from idealobs.observers.learned.path_integral import PathIntegral


def spot(side, width, centre):
    rows, columns = np.indices((side, side)) + 0.5
    return np.exp(-((rows - centre[0]) ** 2 + (columns - centre[1]) ** 2) / (2 * width**2))


@pytest.mark.parametrize(("width", "centre"), [(1, (9, 80)), (3, (48, 48)), (12, (40, 60))])
def test_the_grid_keeps_the_signal_and_white_noise(width, centre):
    noise, signal = np.random.default_rng(0).normal(0, 2, (64, 96, 96)), spot(96, width, centre)
    grid = grid_for(noise, signal[None], np.full((96, 96), 0.5), np.full((96, 96), 2))
    kept = np.square(grid.cells(signal[None], None)).sum() / np.square(signal / 2).sum()
    assert 0.97 < kept < 1 + 1e-9
    assert max(grid.window[2:]) <= 20
    np.testing.assert_allclose(grid.rows @ grid.rows.T, np.eye(len(grid.rows)), atol=1e-12)


def test_back_projected_noise_is_whitened():
    rng = np.random.default_rng(1)
    matrix, sd = rng.normal(size=(100, 64)), rng.uniform(1, 3, 100)
    imaging = Imaging(
        lambda x: x.reshape(-1, 64) @ matrix.T, lambda y: (y @ matrix).reshape(-1, 8, 8), None
    )
    signal = imaging.forward(spot(8, 1, (4, 4)))
    grid = grid_for(sd * rng.normal(size=(200, 100)), signal, sd**-2, sd, imaging)
    root = grid.cells(np.diag(sd), imaging.adjoint).reshape(100, -1)
    np.testing.assert_allclose(root.T @ root, np.eye(64), atol=1e-8)
    kept = np.square(grid.cells(signal, imaging.adjoint)).sum()
    assert kept == pytest.approx(np.square(signal / sd).sum())


@pytest.mark.parametrize("count", [1, 7])
def test_the_path_integral_of_a_normal_background_is_its_log_lr(count):
    rng = np.random.default_rng(2)
    root, mean, signals = (
        rng.normal(size=(16, 5)),
        rng.normal(size=16),
        rng.normal(size=(count, 16)),
    )
    covariance, cells = root @ root.T + np.eye(16), rng.normal(size=(6, 16))
    wiener = Wiener(mean.reshape(4, 4), np.linalg.inv(covariance), 1, np.zeros((4, 4)))
    found = PathIntegral(wiener, None, signals.reshape(-1, 4, 4), wiener.inverse)
    density = stats.multivariate_normal(mean, covariance).logpdf
    expected = np.transpose([density(cells - signal) - density(cells) for signal in signals])
    np.testing.assert_allclose(found(cells.reshape(-1, 4, 4)), expected, atol=1e-9)


def test_the_path_integral_of_counts_on_a_known_background_is_their_log_lr():
    mean, signal = np.full((6, 6), 30.0), 4 * spot(6, 1.5, (3, 3))
    counts, sd = np.random.default_rng(3).poisson(mean, (50, 6, 6)), mean**0.5
    wiener = Wiener(mean / sd, np.eye(36), 1, 1 / sd)
    found = PathIntegral(wiener, None, (signal / sd)[None], wiener.inverse)(counts / sd)[:, 0]
    expected = (counts * np.log1p(signal / mean) - signal).sum((1, 2))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_symmetries_differ_and_can_be_undone():
    image = np.arange(9).reshape(3, 3)
    assert len({turned(image, k).tobytes() for k in range(8)}) == 8
    assert all((turned(turned(image, k), k, back=True) == image).all() for k in range(8))


@pytest.mark.parametrize(("widths", "symmetries"), [((2, 2), 8), ((4, 0.3), 1)])
def test_backgrounds_are_turned_only_if_held_out_ones_bear_that_out(widths, symmetries):
    rng = np.random.default_rng(4)
    fields = 30 * ndimage.gaussian_filter(rng.normal(size=(2500, 8, 8)), (0, *widths), mode="wrap")
    bank = Backgrounds(fields[:2000], 0, Grid(np.ones(1), np.eye(8), np.eye(8), (0, 0, 8, 8)))
    weights = signal_weights(spot(8, 1, (4, 4))[None])
    assert (
        best_linear(bank, fields[2000:], np.zeros((8, 8)), weights, rng)[0].symmetries == symmetries
    )


def test_a_blend_is_calibrated_and_leaves_out_what_adds_nothing():
    rng, truth = np.random.default_rng(5), np.repeat([0, 1], [30_000, 10_000])
    first, second, idle = rng.normal(size=(3, len(truth))) + np.outer([1, 2, 0], truth)
    ratings = np.c_[5 * first + 3, idle, second / 4]
    expected = (first - 0.5) + 2 * (second - 1)
    blend = best_blend(ratings, truth, truth)
    assert blend.weights[1] == 0
    assert abs(expit(blend(ratings)) - expit(expected)).max() < 0.02


def test_a_gain_on_one_patient_alone_is_not_taken():
    rng, truth = np.random.default_rng(7), np.arange(4000) % 2
    ratings, patients = rng.normal(size=(4000, 2)) + truth[:, None] - 0.5, np.arange(4000) // 1000
    ratings[patients > 0, 1] = rng.normal(size=3000)
    assert best_blend(ratings, truth, truth).weights[1] > 0
    assert best_blend(ratings, truth, truth, patients).weights[1] == 0


@pytest.mark.parametrize(
    ("step", "within"),
    [
        (lambda y: np.cumsum(y, 2)[:, ::-1] * 7 + 100, 0.01),
        (lambda y: -np.exp(y / 2), 0.01),
        (lambda y: -np.exp(y), 0.03),
        (lambda y: (y + 0.6 * np.roll(y, 1, 1)).mT ** 3, 0.03),
    ],
)
def test_invertible_processing_is_undone(step, within):
    raw = np.random.default_rng(6).normal(size=(2000, 8, 8))
    cells = raw[:, ::2, ::2]
    reader = undoing.reader_for(step(raw[:500]), raw[:500], cells[:500])
    undo = undoing.undoing(reader, reader(step(raw[:1500])), cells[:1500])
    assert (undo(step(raw[1500:])) - cells[1500:]).std() < within  # of the noise's SD


def test_a_pickle_in_an_archive_is_not_run(tmp_path):
    class Leaves:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.savez(file := io.BytesIO(), outline=np.array([Leaves()], object))
    with pytest.raises(ValueError, match="not a trained observer"):
        archive.from_bytes(file.getvalue())
    assert not (tmp_path / "ran").exists()
