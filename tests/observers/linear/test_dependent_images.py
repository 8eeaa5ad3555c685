"""Stacks of few, large or correlated images."""

import tracemalloc

import numpy as np
import pytest
from simulated_ratings import slice_coverage, slices

from idealobs.observers import LaguerreGaussChannels, Region, Stacks
from idealobs.observers.linear import sample_moments, signal_place
from idealobs.observers.linear.sample_moments import SampleMoments


@pytest.mark.parametrize("count", [6, 40])
def test_streamed_moments_match_the_dense_ones(monkeypatch, count):
    monkeypatch.setattr(sample_moments, "BLOCK", 70)
    absent, present = np.random.default_rng(0).integers(0, 255, (2, count, 5, 6), np.uint8)
    ensemble = SampleMoments([absent, present])
    dense = sum(np.cov(stack.reshape(count, -1).T) for stack in (absent, present)) / 2
    signal = (present.mean(0) - absent.mean(0)).ravel()
    np.testing.assert_allclose(ensemble.covariance(ensemble.signal).ravel(), dense @ signal)
    expected = np.linalg.solve(dense + 0.1 * dense.trace() / 30 * np.eye(30), signal)
    np.testing.assert_allclose(ensemble.solve_with(ensemble.signal[None], 0.1).ravel(), expected)


def test_stacks_of_bytes_are_never_held_as_floats(monkeypatch):
    monkeypatch.setattr(sample_moments, "BLOCK", 2**14)
    monkeypatch.setattr(signal_place, "NOISE_PIXELS", 0)
    absent, present = np.random.default_rng(0).integers(0, 255, (2, 250, 96, 96), np.uint8)
    tracemalloc.start()
    stacks = Stacks.split(absent, present)
    for observer in "cho", "hotelling", "npwe":
        stacks.test(observer, LaguerreGaussChannels(count=3, width=9))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * absent.size


def test_few_images_are_all_tested_and_pure_noise_shows_no_signal():
    rng, covered = np.random.default_rng(0), []
    for _ in range(10):
        stacks = Stacks.split(*rng.normal(size=(2, 10, 64, 64)))
        assert stacks.centre == (32, 32)
    for _ in range(100):
        curve = Stacks.split(*rng.normal(size=(2, 10, 8, 8))).test("npw").roc
        covered.append(curve.interval()[0] < 0.5 < curve.interval()[1])
    assert list(map(len, curve.sorted_ratings)) == [10, 10] and np.mean(covered) >= 0.95


def test_a_speck_in_one_image_is_no_signal(monkeypatch):
    monkeypatch.setattr(signal_place, "NOISE_PIXELS", 0)
    absent, present = np.random.default_rng(0).normal(size=(2, 100, 32, 32))
    present[30, 5, 5] = 1000
    assert Stacks.split(absent, present).place is None


def test_ten_images_still_show_a_clear_signal():
    absent, present = np.random.default_rng(0).normal(size=(2, 10, 48, 48))
    stacks = Stacks.split(absent, present + (np.hypot(*np.indices((48, 48)) - 14) < 3))
    assert stacks.centre == pytest.approx((14.5, 14.5), abs=1)
    assert stacks.test("cho", LaguerreGaussChannels(count=2)).roc.auc > 0.95


def test_correlated_slices_do_not_leak_into_the_test():
    """Without the gap, the template holds the test images' own noise, and the AUC is near 1."""
    rng = np.random.default_rng(0)
    split = [Stacks.split(*slices(rng, 40, 0.94, side=32), [Region(16, 16, 32)]) for _ in range(12)]
    assert split[0].neighbours.correlation == pytest.approx(0.94, abs=0.02)
    assert np.mean([stacks.test("npw").roc.auc for stacks in split]) == pytest.approx(0.5, abs=0.12)
    with pytest.raises(ValueError, match="more images are needed"):
        Stacks.split(*slices(rng, 10, 0.94, side=32))


def test_a_faint_correlation_over_many_pixels_is_no_signal():
    noise = np.random.default_rng(0).standard_normal((8, 2, 16, 200, 200), np.float32)
    pairs = noise[:, :, 1:] + 0.04 * noise[:, :, :-1]
    split = [Stacks.split(*pair, [Region(100, 100, 200)]) for pair in pairs]
    assert np.mean([stacks.test("npw").roc.auc for stacks in split]) == pytest.approx(0.5, abs=0.1)


def test_anatomy_that_both_classes_share_leaves_the_training_images():
    rng = np.random.default_rng(0)
    anatomy = 0.1 * rng.normal(size=(120, 32, 32)).cumsum(0)
    stacks = Stacks.split(*rng.normal(size=(2, 120, 32, 32)) + anatomy)
    assert stacks.neighbours.span > 5 and len(stacks.training[0]) >= 30


def test_shared_anatomy_is_found_under_independent_noise():
    rng = np.random.default_rng(0)
    anatomy = np.kron(rng.normal(0, 0.15, (2, 20, 2, 2)), np.ones((1, 6, 16, 16)))
    noise = rng.normal(size=anatomy.shape)
    assert Stacks.split(*noise).neighbours == (0, 0, 1)
    assert Stacks.split(*noise + anatomy).neighbours.span == pytest.approx(5.4, rel=0.3)


def test_intervals_cover_for_correlated_slices():
    covered, analysed = slice_coverage(100, 120, 0.94)
    assert covered >= 0.9 and analysed == 1


@pytest.mark.slow
@pytest.mark.parametrize(("count", "correlation"), [(40, 0.6), (40, 0.94)])
def test_intervals_cover_for_other_stacks(count, correlation):
    covered, analysed = slice_coverage(400, count, correlation)
    assert covered >= 0.9 and analysed > 0.95
