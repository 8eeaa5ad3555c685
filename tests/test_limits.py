"""Inputs that are each within a stated limit, but large together."""

import numpy as np
import pytest
import xarray as xr
from zoo_examples import example

from idealobs import models as m
from idealobs.inference import LumpyChains
from idealobs.models import EnergyIntegrating, Exposure, Spectral
from idealobs.observers import PlsChannels, SvdChannels, Training
from idealobs.observers.learned import cio as learned
from idealobs.observers.learned import training
from idealobs.studies import Study, chunks, run_study


def test_a_spectral_system_has_a_limit_on_all_its_measurements():
    binned = Exposure(kvp=120, photons=1e4, thresholds_kev=np.linspace(20, 116, 49))
    assert Spectral(exposures=[binned] * 10).shape == (490,)
    with pytest.raises(ValueError, match="12,544 measurements"):
        Spectral(exposures=[binned] * 256)
    layered = EnergyIntegrating(layers=[{"sensor_mm": {"Al": 1}}] * 3)
    with pytest.raises(ValueError, match="768 measurements"):
        Spectral(exposures=[Exposure(kvp=120, photons=1e4)] * 256, detector=layered)


def large(size=512, lumps=200, noise=None, **settings):
    task = m.Task.detection(
        m.Lumpy(size=size, mean_lumps=lumps, lump_width=7, lump_magnitude=1, offset=1),
        m.GaussianSignal(width=3, magnitude=0.2, center=(size / 2, size / 2)),
    )
    camera = m.GaussianBlur(width=0.5, magnitude=40, noise=noise or {"model": "gaussian", "sd": 20})
    return Study(task=task, systems={"a": camera}, **{"cases": 2} | settings)


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"observers": ["cio"]}, "26,702 backgrounds"),
        ({"observers": ["cio"], "training": {"backgrounds": 2000, "channels": 50}}, "38 channels"),
        ({"observers": ["cho"], "channels": SvdChannels(count=500)}, "190 channels"),
        ({"observers": ["cho"], "channels": PlsChannels()}, "190 training images"),
        ({"noise": {"model": "poisson"}}, "limit on work for one image"),
    ],
)
def test_what_is_too_much_on_large_images_is_refused(settings, limit):
    with pytest.raises(ValueError, match=limit):
        run_study(large(**settings))


def test_the_limits_are_above_ordinary_use():
    large(256, observers=["cio", "cho"]).check()
    for size, lumps in (64, 50), (128, 50), (256, 20):
        study = large(size, lumps, {"model": "poisson"})
        assert LumpyChains(study.task, study.imaging["a"]).most_sweeps > 4000


def test_cio_learns_the_same_from_a_streamed_sample(monkeypatch):
    """The network is left out, so that what it would be trained on can be compared."""
    study = large(24, 3)
    stack = np.concatenate(
        [*Training(backgrounds=300, channels=6).images(study.task, study.imaging["a"], 0)]
    )
    monkeypatch.setattr(learned, "train", lambda ensemble, rng: ensemble.outputs)

    def fit():
        return learned.LearnedCio.fit(
            stack, study.source("a").scene.signal, m.GaussianNoise(sd=20), 6
        )

    whole = fit()
    for module in learned, training:
        monkeypatch.setattr(module, "SMALL", 1)
    np.testing.assert_allclose(fit().layers, whole.layers, atol=1e-3)
    monkeypatch.setattr(training, "SAMPLE_VALUES", 130 * 24**2)
    sample, stacks = training.leading_sample(iter(np.array_split(stack, 7)))
    assert (len(sample), sample.dtype) == (130, np.float32)
    np.testing.assert_allclose(np.concatenate([*stacks]), stack, 1e-7)


@pytest.mark.slow
def test_systems_that_are_rated_in_groups_have_the_same_results(monkeypatch, toy):
    lumpy = large(16, 1, observers=["npw", "ideal"])
    cameras = {f"{width}": lumpy.systems["a"].changed(width=width) for width in (1, 2)}
    studies = toy.changed(cases=30), lumpy.changed(systems=cameras)
    together = list(map(run_study, studies))
    monkeypatch.setattr(chunks, "HELD_VALUES", 1)
    for study, expected in zip(studies, together, strict=True):
        assert len(chunks.Work(study, tuple(study.pairs)).parts) >= len(study.systems) > 1
        xr.testing.assert_identical(run_study(study), expected)


def test_simulate_counts_the_objects_too():
    task = m.Task.detection(example("object", "power-law").changed(size=512), large().task.signal)
    with pytest.raises(ValueError, match="from 1 to 1,907"):
        m.simulate(task, m.Projector(views=1, noise=m.GaussianNoise(sd=1)), 100_000)
