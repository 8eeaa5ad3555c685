import numpy as np
import pytest
from lumpy_tasks import lumpy_task, render
from scipy import ndimage, stats
from scipy.special import ndtr

from idealobs.models import GaussianNoise, PoissonNoise, simulate
from idealobs.models.measuring import mean_measurer
from idealobs.models.scene import lumpy_scene
from idealobs.observers import (
    DogChannels,
    GaborChannels,
    KnownBackgroundCio,
    LaguerreGaussChannels,
    LearnedCio,
    MatrixChannels,
    PlsChannels,
    SvdChannels,
    Training,
    calibration_slope,
    compare,
    observe,
    roc,
)
from idealobs.observers.linear.exact_moments import ExactMoments
from idealobs.observers.linear.templates import (
    channelized_template,
    eye_filtered_template,
    hotelling_template,
)

SMALL = {"size": (10, 14), "lumps": 3, "width": 2.5, "signal": (1, 0.6)}


def dense_covariance(scene):
    size = scene.signal.size
    return scene.covariance(np.eye(size).reshape(size, *scene.shape)).reshape(size, size)


@pytest.mark.parametrize("noise", [None, PoissonNoise()])
def test_hotelling_matches_dense_algebra_and_cho_with_every_channel(noise):
    scene = ExactMoments(lumpy_scene(*lumpy_task(**SMALL, noise=noise)))
    expected = np.linalg.solve(dense_covariance(scene), scene.signal.ravel())
    np.testing.assert_allclose(hotelling_template(scene).ravel(), expected, atol=1e-8)
    oblique = np.random.default_rng(0).normal(size=(140, 10, 14))
    np.testing.assert_allclose(channelized_template(scene, oblique).ravel(), expected, atol=1e-7)


def test_linear_scores_have_the_moments_of_a_log_lr_and_hotelling_is_best():
    task, system = lumpy_task(**SMALL)
    cases, separations = simulate(task, system, 10_000), {}
    for name in "hotelling", "cho", "npw", "npwe":
        scores = observe(name, task, system, cases.y, channels=SvdChannels(count=12))
        absent, present = scores["log_lr"].values.reshape(2, -1)
        separations[name] = absent.var()
        assert present.mean() == pytest.approx(absent.var() / 2, abs=0.05)
        assert absent.mean() == pytest.approx(-absent.var() / 2, abs=0.05)
    assert max(separations, key=separations.get) == "hotelling"


def test_the_eye_filter_peaks_where_it_says():
    scene = lumpy_scene(*lumpy_task(size=129, signal=(0.05, 1), blur=(0.05, 1)))  # one pixel
    response = abs(np.fft.rfft2(eye_filtered_template(scene, 0.2)))[0]
    assert response.argmax() / 129 == pytest.approx(0.2, abs=0.005)
    assert response[0] < 1e-3 * response.max()


@pytest.mark.parametrize("noise", [GaussianNoise(sd=20), PoissonNoise()])
def test_bke_matches_scipy(noise):
    task, system = lumpy_task(**SMALL, offset=0.1, noise=noise)
    cases = simulate(task, system, 5)
    background = mean_measurer(task, system)(cases.background)
    law = (
        stats.poisson.logpmf
        if noise.depends_on_mean
        else lambda y, mean: stats.norm.logpdf(y, mean, 20)
    )
    expected = law(cases.y, background + lumpy_scene(task, system).signal) - law(
        cases.y, background
    )
    found = observe("bke", task, system, cases.y, cases.background)
    np.testing.assert_allclose(found["log_lr"], expected.sum((1, 2)))
    with pytest.raises(ValueError, match="true background"):
        observe("bke", task, system, cases.y)


def test_svd_channels_are_singular_vectors_of_a_sampled_operator():
    task, system = lumpy_task(**SMALL, blur=(1.2, 40))
    points = np.stack(np.meshgrid(np.arange(-8, 22, 0.4), np.arange(-8, 22, 0.4)), -1).reshape(
        -1, 2
    )
    vectors = np.linalg.svd(render(task, system, points, 1e-3, 1).T, full_matrices=False)[0].T
    signal = lumpy_scene(task, system).signal.ravel()
    channels = SvdChannels(count=8).build(task, system).reshape(8, -1)
    best = np.argsort(-abs(vectors @ signal))[:8]
    np.testing.assert_allclose(abs(channels @ vectors[best].T), np.eye(8), atol=1e-5)


def test_pls_channels_approach_the_hotelling_observer():
    task, system = lumpy_task(**SMALL)
    scene, channels = (
        ExactMoments(lumpy_scene(task, system)),
        PlsChannels(count=6, images=8000).build(task, system),
    )
    snr2 = [
        np.vdot(w, scene.signal)
        for w in (channelized_template(scene, channels), hotelling_template(scene))
    ]
    np.testing.assert_allclose(channels[0], scene.signal / np.linalg.norm(scene.signal), atol=1e-9)
    assert 0.95 < snr2[0] / snr2[1] <= 1


def test_analytic_channels_have_their_defining_properties():
    task, system = lumpy_task(size=128)
    laguerre = LaguerreGaussChannels(count=6).build(task, system).reshape(6, -1)
    np.testing.assert_allclose(laguerre @ laguerre.T, np.eye(6), atol=1e-6)
    gabor = GaborChannels(frequencies_per_pixel=[0.125], orientations=2).build(task, system)
    response = abs(np.fft.fft2(gabor[0]))[0, :64]
    assert response.argmax() == 16
    assert np.interp([32 / 3, 64 / 3], range(64), response) / response.max() == pytest.approx(
        [0.5, 0.5], abs=0.01
    )
    response = abs(np.fft.fft2(DogChannels().build(task, system)[7]))[0, :64]
    f = np.arange(64) / 128 / (0.005 * 1.4**8)
    expected = np.exp(-((f / 1.67) ** 2) / 2) - np.exp(-(f**2) / 2)
    np.testing.assert_allclose(response / response.max(), expected / expected.max(), atol=1e-3)


def test_unusable_channels_are_refused():
    task, system = lumpy_task(**SMALL)
    a, b = np.random.default_rng(0).normal(size=(2, 140))
    for channels, message in [
        (MatrixChannels(matrix=[a, b, a - 2 * b]), "channel 3 of 3 is zero or a combination"),
        (MatrixChannels(matrix=[a, 0 * b]), "channel 2 of 2"),
        (MatrixChannels(matrix=[a[:100]]), "must have 10 × 14 pixels"),
        (LaguerreGaussChannels(count=60), "linearly dependent"),
        (PlsChannels(count=10, images=5), "too few"),
    ]:
        with pytest.raises(ValueError, match=message):
            channels.build(task, system)


@pytest.mark.parametrize(
    ("model", "width", "proposal"), [("posterior", 0.1, 2), ("prior", 1 / 6, 3)]
)
def test_cio_mcmc_converges_to_its_analytic_form_on_oblique_channels(model, width, proposal):
    task, system = lumpy_task(**SMALL)
    cases, scene = simulate(task, system, 30), lumpy_scene(task, system)
    channels = DogChannels(count=3, first_per_pixel=0.03, ratio=2).build(task, system)
    cio, backgrounds = (
        KnownBackgroundCio(scene, channels, model, width),
        mean_measurer(task, system)(cases.background),
    )
    exact, chain = (
        cio.analytic(cases.y, backgrounds),
        cio.mcmc(cases.y, backgrounds, proposal, 100_000),
    )
    z = ((chain["log_lr"] - exact["log_lr"]) / chain["error"]).values
    assert chain["error"].max() < 0.05
    assert abs(z.mean()) < 0.5 and 0.6 < z.std() < 1.4


def test_the_analytic_posterior_form_is_bke_plus_a_constant():
    task, system = lumpy_task(**SMALL)
    cases, every = simulate(task, system, 5), SvdChannels(count=140)
    published, bke = (
        observe(name, task, system, cases.y, cases.background, channels=every)["log_lr"].values
        for name in ("cio-analytic-posterior-known-background", "bke")
    )
    assert np.ptp(published - bke) < 1e-6 < np.ptp(bke)


def test_cio_learns_the_exact_ratio_of_a_gaussian_texture():
    rng, noise = np.random.default_rng(0), GaussianNoise(sd=1)
    blur = (
        ndimage.gaussian_filter(np.eye(144).reshape(144, 12, 12), (0, 2, 2)).reshape(144, 144) * 8
    )
    signal = np.exp(-((np.indices((12, 12)) - 5.5) ** 2).sum(0) / 3)
    cio = LearnedCio.fit(
        (rng.normal(size=(20_000, 144)) @ blur).reshape(-1, 12, 12), signal, noise, 12
    )
    images = rng.normal(size=(2000, 144)) @ blur + rng.normal(size=(2000, 144))
    flat = cio.channels.reshape(12, -1)
    template = (
        np.linalg.solve(flat @ (blur.T @ blur + np.eye(144)) @ flat.T, flat @ signal.ravel()) @ flat
    )
    exact = (images - signal.ravel() / 2) @ template
    assert np.median(abs(cio(images)["log_lr"] - exact)) < 0.1 < exact.std()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"offset": 1, "blur": (0.5, 8), "noise": PoissonNoise()},
        {"offset": 0.25, "signal": (2.5, -0.25), "blur": (0.5, 6), "noise": PoissonNoise()},
    ],
    ids=["gaussian", "poisson", "cold lesion"],
)
def test_cio_beats_the_linear_observer_and_is_calibrated(settings):
    task, system = lumpy_task(
        **{"size": 32, "lumps": 2, "width": 5, "signal": (2.5, 0.25)} | settings
    )
    cases = simulate(task, system, 3000)
    scores = observe(
        "cio", task, system, cases.y, training=Training(backgrounds=40_000, channels=20)
    )
    cio, hotelling = (
        roc(scores, cases.truth),
        roc(observe("hotelling", task, system, cases.y), cases.truth),
    )
    fit = calibration_slope(scores, cases.truth)
    assert compare(cio, hotelling).z > 3
    assert (
        compare(roc(observe("bke", task, system, cases.y, cases.background), cases.truth), cio).z
        > 0
    )
    assert abs(fit.slope - 1) < 3 * fit.slope_se


def test_too_few_training_images_are_refused():
    with pytest.raises(ValueError, match="50 training images are too few for 36 channels"):
        LearnedCio.fit(np.ones((50, 8, 8)), np.ones((8, 8)), GaussianNoise(sd=1))


@pytest.mark.long
def test_the_papers_task_on_ten_thousand_pairs():
    task, system = lumpy_task()
    cases = simulate(task, system, 10_000, seed=2027)
    bke, ideal, cio, cho = (
        roc(observe(name, task, system, cases.y, cases.background), cases.truth)
        for name in ("bke", "ideal", "cio", "cho")
    )
    assert (
        abs(bke.auc - ndtr(np.linalg.norm(lumpy_scene(task, system).signal) / 20 / 2**0.5))
        < 3 * bke.se
    )
    print(f"bke {bke}, ideal {ideal}, cio {cio}, cho {cho}")
    assert abs(ideal.auc - 0.91) < 0.02 and cio.auc >= 0.88
    assert bke.auc > ideal.auc > cio.auc > cho.auc
