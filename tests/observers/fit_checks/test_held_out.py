"""Fields fitted to images, and the test of a fit on objects that it never saw."""

from pathlib import Path

import numpy as np
import pytest
from naive_images import field_covariance
from scipy import stats
from scipy.special import logsumexp, ndtr

from idealobs.inference import FieldEvidence, Posterior
from idealobs.models import (
    GaussianBlur,
    GaussianNoise,
    GaussianSignal,
    GivenFields,
    LearnedFields,
    Linear,
    PowerLaw,
    Samples,
    Task,
    simulate,
)
from idealobs.models.objects.gaussian_fields import filtered
from idealobs.models.patients.fitted import stored_folds
from idealobs.models.signals.base import KnownSignal
from idealobs.models.signals.spots import spot_image
from idealobs.observers import ideal_observer
from idealobs.observers.fit_checks.held_out import held_out_auc, image_test
from idealobs.observers.ideal.methods import Ideal
from idealobs.observers.sources import Simulation
from idealobs.studies import Study, StudyFile, run_study, summarise

HEARTS = Path(__file__).parents[2] / "faults" / "populations" / "hearts.toml"
SPOT = GaussianSignal(width=1.5, magnitude=1, center=[4, 5])


def blur(sd):
    return GaussianBlur(width=1, magnitude=1, noise=GaussianNoise(sd=sd))


def gaussian_stack(seed, count):
    rng = np.random.default_rng(seed)
    field = PowerLaw(size=16, sd=1, exponent=rng.uniform(1, 4), scale_px=rng.uniform(1, 8))
    return filtered(np.sqrt(field.fields().spectra[0]), rng.normal(size=(count, 16, 16)))


def with_modes(sd):
    rng = np.random.default_rng(0)
    weights, means, spectra = PowerLaw(size=8, sd=sd, scale_px=1).fields()
    means, modes = means + rng.normal(size=(8, 8)), rng.normal(size=(3, 8, 8))
    flat = modes.reshape(3, -1)
    covariances = [field_covariance(spectrum, (8, 8)) + flat.T @ flat for spectrum in spectra]
    return GivenFields(weights=weights, means=means, spectra=spectra, modes=modes), covariances


def test_draws_have_the_covariance_of_the_texture_and_the_modes():
    population, (covariance,) = with_modes(1)
    drawn = np.cov(population.examples(20_000).reshape(20_000, -1).T)
    sd = np.sqrt(np.diag(covariance))
    assert abs((drawn - covariance) / np.outer(sd, sd)).max() < 0.04


@pytest.mark.parametrize("sd", [1, [1, 1.3]])
def test_the_ratio_with_modes_is_that_of_dense_normals(sd):
    (population, covariances), signal = with_modes(sd), spot_image(SPOT.spots[0], (8, 8))
    task = Task.detection(population, SPOT)
    matrix = task.bind(blur(0.3)).imaging().forward(np.eye(64).reshape(64, 8, 8)).reshape(64, 64).T
    y = simulate(task, blur(0.3), 4).y

    def log_p(added):
        return logsumexp(
            [
                stats.multivariate_normal(
                    matrix @ (mean + added).ravel(), matrix @ c @ matrix.T + 0.09 * np.eye(64)
                ).logpdf(y.reshape(8, -1))
                for mean, c in zip(population.means, covariances, strict=True)
            ],
            0,
        )

    scores = ideal_observer(task, blur(0.3), y)
    assert (abs(scores["log_lr"] - log_p(signal) + log_p(0)) < 1e-6 + 3 * scores["error"]).all()
    if sd == 1:
        (c,), mean = covariances, population.means[0].ravel()
        gain = np.linalg.solve(matrix @ c @ matrix.T + 0.09 * np.eye(64), matrix @ c).T
        x = FieldEvidence(task, blur(0.3))(y[:1], posterior=Posterior(draws=100))["posterior"]["x"]
        x = x.values.reshape(-1, 64)
        gap = x.mean(0) - mean - gain @ (y[0].ravel() - matrix @ mean)
        assert (abs(gap) < 4.5 * np.sqrt(np.diag(c - gain @ matrix @ c) / len(x))).all()


def test_the_fit_finds_the_mean_image_and_the_modes():
    population, (covariance,) = with_modes(1)
    learned = LearnedFields(images=population.examples(500)).resolved()
    assert len(learned.modes) == 3
    assert abs(learned.mean_image() - population.means[0]).mean() < 0.1
    flat = learned.modes.reshape(3, -1)
    fitted = field_covariance(learned.spectra[0], (8, 8)) + flat.T @ flat
    ratios = np.linalg.eigvals(np.linalg.solve(covariance, fitted)).real
    assert abs(np.log(ratios)).mean() < 0.15


def test_a_stationary_stack_gets_no_modes_and_nearly_no_mean_image():
    for seed in range(10):
        learned = LearnedFields(images=(images := gaussian_stack(seed, 40)))
        assert learned.anatomy() is None
        assert learned.mean_image().std() < 0.7 * images.mean(0).std()


def test_a_fit_that_does_not_describe_the_hearts_is_refused():
    study = StudyFile(HEARTS).study(width=1)
    task = Task.detection(study.task.h0.changed(max_modes=0), study.task.signal)
    with pytest.raises(ValueError, match=r"do not describe the images.*on held-out images"):
        run_study(study.changed(task=task))
    with pytest.raises(ValueError, match="no AUC from them is called ideal"):
        ideal_observer(task, study.systems["collimator"], np.zeros((1, 32, 32)))


def test_too_few_images_to_test_are_refused():
    task = Task.detection(LearnedFields(images=gaussian_stack(0, 8)), SPOT)
    with pytest.raises(ValueError, match="8 images are too few to test"):
        Study(task=task, systems={"a": blur(1)}).check()


@pytest.mark.slow
def test_the_hearts_reach_a_hotelling_observers_aucs():
    summary = summarise(StudyFile(HEARTS).job().run())
    assert (summary["auc"] + 2 * summary["auc_se"] > np.array([0.80, 0.99, 1, 1]) - 0.005).all()
    assert summary["auc"].iloc[0] < 0.81 + 2 * summary["auc_se"].iloc[0]  # a known background


@pytest.mark.slow
def test_two_textures_fitted_as_one_are_refused():
    """The one field has nearly the right linear observer, so only the richer fit shows it up."""
    images = PowerLaw(size=24, sd=[0.3, 3], scale_px=2).examples(200)
    task = Task.detection(
        LearnedFields(images=images), SPOT.changed(magnitude=1.5, center=[12, 12])
    )
    with pytest.raises(ValueError, match="more mixture_components reaches"):
        Study(task=task, systems={"a": blur(0.1)}).check()


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "count"), [(0, 20), (1, 50), (2, 300)])
def test_gaussian_fields_pass(seed, count):
    task = Task.detection(LearnedFields(images=gaussian_stack(seed, count)), SPOT)
    test = image_test(Ideal(), Simulation(task, task.bind(blur(0.2))))
    assert not test.fault and 0.6 < test.real.auc < 0.995


def test_a_mixture_is_rated_on_patients_that_it_never_saw():
    """Each patient is a tight cluster, which an overfitted mixture takes for the population."""
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(24), 30)
    values = rng.normal(size=(24, 2))[patients] + rng.normal(0, 0.02, (720, 2))
    signal, system = KnownSignal(amounts={"a": 0.3}), Linear(matrix=np.eye(2), noise_sd=0.01)

    def held_out(components):
        population = Samples(
            variables=["a", "b"], values=values, patients=patients, mixture_components=components
        )
        task, folds = (
            Task.detection(population, signal),
            stored_folds(population.source(), population),
        )
        own = summarise(run_study(Study(task=task.resolved, systems={"s": system}, cases=700)))
        return own["auc"].iloc[-1], held_out_auc(
            "ideal", Simulation(task, task.bind(system)), [folds], 700
        )

    own, real = held_out(24)
    assert own > 0.95 and real.auc < 0.7
    own, real = held_out(1)
    assert real.auc == pytest.approx(ndtr(0.3 / values[:, 0].std() / 2**0.5), abs=0.04)
