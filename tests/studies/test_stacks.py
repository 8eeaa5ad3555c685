"""`idealobs images`, and the readers of image stacks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from scipy import ndimage, stats

from idealobs.observers import LaguerreGaussChannels, Region, Stacks
from idealobs.studies import read_stack

ROW, COLUMN = np.indices((24, 32))
SIGNAL = 0.35 * np.exp(-((ROW - 8) ** 2 + (COLUMN - 20) ** 2) / 8)


def images(count, seed, signal=SIGNAL, texture=0):
    rng = np.random.default_rng(seed)
    white, smooth = rng.normal(size=(2, 2, count, *ROW.shape))
    absent, present = white + texture * ndimage.gaussian_filter(smooth, 4, mode="wrap", axes=(2, 3))
    return absent, present + signal


def test_cho_finds_the_signal_and_reaches_the_closed_form():
    stacks = Stacks.split(*images(3000, 0, 2 * SIGNAL, texture=20))
    assert stacks.centre == pytest.approx((8.5, 20.5), abs=0.7)
    impulse = ndimage.gaussian_filter(1.0 * (ROW + COLUMN == 0), 4, mode="wrap")
    power = 1 + 400 * abs(np.fft.fft2(impulse)) ** 2
    best = stats.norm.cdf(np.sqrt(np.mean(abs(np.fft.fft2(2 * SIGNAL)) ** 2 / power) / 2))
    cho, hotelling, npw = (stacks.test(name).roc for name in ("cho", "hotelling", "npw"))
    assert abs(cho.auc - best) < 3 * cho.se
    assert npw.auc < hotelling.auc < best + 3 * hotelling.se


def test_without_a_signal_intervals_cover_a_half_even_with_dependent_regions():
    regions, covered = [Region(10, 10, 12), Region(10, 11, 12), Region(11, 10, 12)], []
    for seed in range(150):
        stacks = Stacks.split(*images(60, seed, 0, texture=30), regions)
        low, high = stacks.test("cho", LaguerreGaussChannels(count=3, width=8)).roc.interval()
        covered.append(low < 0.5 < high)
    assert np.mean(covered) > 0.9


def test_every_format_gives_the_same_stack(cli):
    stack = np.random.default_rng(0).integers(0, 4000, (12, 6, 7), dtype=np.uint16)
    np.save("s.npy", stack)
    tifffile.imwrite("s.TIF", stack)
    for name in "s.mha", "s.mhd":
        sitk.WriteImage(sitk.GetImageFromArray(stack), name)
    for folder in "tiffs", "dicoms":
        Path(folder).mkdir()
        Path(folder, "notes.txt").write_text("not an image")
    for name, pixels in [
        ("s.dcm", stack),
        *((f"dicoms/IM{k}", one) for k, one in enumerate(stack)),
    ]:
        data = pydicom.Dataset()
        data.set_pixel_data(pixels, "MONOCHROME2", 12)
        data.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        data.save_as(name, enforce_file_format=True)
    for k, one in enumerate(stack):
        tifffile.imwrite(f"tiffs/image {k}.tiff", one)
    for name in "s.npy", "s.TIF", "s.mha", "s.mhd", "s.dcm", "tiffs", "dicoms":
        np.testing.assert_array_equal(read_stack(name), stack)
    for name in "s.TIF", "s.mha", "s.npy", "s.dcm":
        Path(name).write_bytes(Path(name).read_bytes()[:700])
        with pytest.raises(ValueError, match=name):
            read_stack(name)


def test_the_command_and_its_refusals(cli):
    absent, present = images(40, 0)
    np.save("a.npy", absent)
    np.save("p.npy", present)
    np.save("twice.npy", np.r_[absent, absent])
    np.save("last.npy", absent[:, :24, :24].T)
    result = cli(
        "images",
        "a.npy",
        "p.npy",
        "--roi",
        "8,20,12",
        "--channels",
        "dog,count=2,first_per_pixel=0.05",
        "--plot",
        "o.png",
        "--out",
        "o",
    )
    summary, pairs = pd.read_csv("o/summary.csv"), pd.read_csv("o/differences.csv")
    assert all(f"{value:.6f}" in result.stdout for value in [*summary["auc_se"], *pairs["p"]])
    assert f"{summary['auc'][0]:.6f}" in Path("o/report.html").read_text("utf-8")
    assert "cho - hotelling" in result.stdout and "All 40 + 40 images" in result.stderr
    for words, message in [
        (["a.npy", "p.npy", "--out", "o"], "--overwrite"),
        (["twice.npy", "p.npy"], "copies of training images"),
        (["last.npy", "p.npy"], "along the last axis"),
        (["a.npy", "p.npy", "--roi", "2,2,12"], "does not lie within"),
        (["a.npy", "p.npy", "--train", "1"], "5 to test"),
        (["a.npy", "p.npy", "--channels", "gabor", "--train", "0.5"], "too few for 40 channels"),
        (["a.npy", "p.npy", "--channels", "svd"], "known Gaussian blur"),
    ]:
        assert message in cli("images", *words).stderr


def test_imagejs_calibration_is_applied(tmp_path):
    hu = np.arange(-16, 16).reshape(2, 4, 4)
    stored, line = (hu + 32768).astype(np.uint16), {"cf": 0, "c0": -32768.0, "c1": 1.0}
    tifffile.imwrite(tmp_path / "s.tif", stored, imagej=True, metadata=line)
    np.testing.assert_array_equal(read_stack(tmp_path / "s.tif"), hu)
