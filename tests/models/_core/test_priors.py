"""A parameter may be a PyMC variable: a user's model fits it, and a task integrates it out."""

import io
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from zoo_examples import example

from idealobs import models as m
from idealobs.inference import laplace
from idealobs.models._core.vectorize import one_draw
from idealobs.models.objects.base import Lumps
from idealobs.studies import Study

UNIT = m.MultivariateNormal(variables=["a"], mean=[0], covariance=[[1]])
SHIFT = m.KnownSignal(amounts={"a": 2})
STUDY = """
cases = 50
object = { model = "normal", variables = ["a"], mean = [0], covariance = [[1]] }
signal = { model = "known", amounts = { a = 2 } }
[systems.a]
model = "linear"
matrix = [[1]]
noise_sd = { prior = "uniform", lower = 0.5, upper = 3 }
"""


def assert_recovered(idata, truth, precision):
    for name, value in truth.items():
        draws = idata["posterior"][name].values
        assert abs(draws.mean() - value) < 4 * draws.std() < 4 * precision * value, name


def test_a_blur_and_a_noise_level_are_recovered():
    x = m.PowerLaw(size=12, sd=3, scale_px=1).examples(4)

    def imaged(width, sd, y=None):
        blur = m.GaussianBlur(width=width, magnitude=1, noise=m.GaussianNoise(sd=sd))
        return blur.add(x, observed=y, dims=("image",))

    with pm.Model(coords={"image": range(4)}):
        y = one_draw(imaged(1.4, 0.3))
    with pm.Model(coords={"image": range(4)}):
        imaged(pm.LogNormal("width", 0, 0.5), pm.LogNormal.dist(0, 1), y)
        assert_recovered(laplace(), {"width": 1.4, "y_noise_sd": 0.3}, 0.05)


@pytest.mark.slow
def test_a_voltage_a_filter_and_a_threshold_are_recovered():
    x = np.array([[water, iodine] for water in (0, 20, 60, 200) for iodine in (0, 0.3)], float)

    def imaged(kvp, aluminium, threshold, y=None):
        tube = m.Exposure(
            kvp=kvp, filters_mm={"Al": aluminium}, photons=1e7, thresholds_kev=[20, threshold]
        )
        counter = m.PhotonCounting(resolution_fwhm_kev=8)
        return m.Spectral(exposures=[tube], detector=counter).add(x, observed=y, dims=("step",))

    with pm.Model(coords={"step": range(8)}):
        y = one_draw(imaged(81.3, 2.9, 48.5))
    with pm.Model(coords={"step": range(8)}):
        imaged(pm.Normal("kvp", 80, 1), pm.LogNormal("al", 1, 0.2), pm.Normal("kev", 50, 2), y)
        assert_recovered(laplace(), {"kvp": 81.3, "al": 2.9, "kev": 48.5}, 0.01)


@pytest.mark.slow
def test_pymcs_default_sampler_recovers_a_mixtures_mean_and_a_fields_sd():
    def imaged(mean, sd, rays=None, images=None):
        mixture = m.GaussianMixture(
            variables=["a"], weights=[0.5, 0.5], means=[[0], [mean]], covariances=[[[1]], [[1]]]
        )
        x, field = mixture.add(dims=("ray",)), m.PowerLaw(size=6, sd=sd, scale_px=0.5)
        return [
            m.Linear(matrix=[[1]], noise_sd=0.5).add(x, rays, "rays", ("ray",)),
            m.Pipeline(noise=m.GaussianNoise(sd=1)).add(
                field.add("f", ("n",)), images, "y", ("n",)
            ),
        ]

    coords = {"ray": range(100), "n": range(6)}
    with pm.Model(coords=coords):
        data = one_draw(imaged(3.0, 2.0))
    with pm.Model(coords=coords):
        imaged(pm.Normal("mean", 1, 3), pm.LogNormal("sd", 0, 1), *data)
        idata = pm.sample(300, tune=300, chains=1, random_seed=0, quiet=True)
    assert_recovered(idata, {"mean": 3, "sd": 2}, 0.1)


def test_each_case_has_its_own_draw_and_shared_parameters_move_together():
    gain = pm.Uniform.dist(1, 3)
    system = m.Pipeline(
        stages=[m.MatrixProduct(matrix=[[gain], [gain]])], noise=m.GaussianNoise(sd=1e-9)
    )
    population = UNIT.changed(mean=[pm.Normal.dist(20, 2)])
    signal = m.KnownSignal(amounts={"a": pm.Exponential.dist(1)})
    cases = m.simulate(m.Task.detection(population, signal), system, 2000)
    np.testing.assert_allclose(*cases.y.T, rtol=1e-8)
    np.testing.assert_allclose(cases.x, cases.background + cases.signal)
    for values, law in [
        (cases.y[:, :1] / cases.x, stats.uniform(1, 2)),
        (cases.background, stats.norm(20, np.sqrt(5))),
        (cases.signal[2000:], stats.expon()),
    ]:
        assert stats.kstest(values.ravel(), law.cdf).pvalue > 0.001


def test_lumps_of_uncertain_width_are_simulated_and_declare_no_structure():
    with pm.Model():
        width = pm.Uniform("width", 1, 2)
    lumps = example("object", "lumpy").changed(lump_width=width)
    assert lumps.structure(Lumps) is None and lumps.changed(offset=1).uncertain
    assert stats.kstest(lumps.examples(500)[:, 0, 2], stats.uniform(1, 1).cdf).pvalue > 0.001
    assert cloudpickle.loads(cloudpickle.dumps(lumps)).examples(2).std(0)[0, 2] > 0


def test_a_dose_scales_a_prior():
    noise = m.Transmission(photons=pm.Uniform.dist(100, 200)).at_dose(10)
    field = m.PowerLaw(size=16, sd=1e-9)
    counts = m.simulate(m.Task(field, field), m.Pipeline(noise=noise), 100).y.mean((1, 2))
    assert stats.kstest(counts, stats.uniform(1000, 1000).cdf).pvalue > 0.001


def test_a_study_file_states_a_prior_and_the_ideal_observer_integrates_it_out(cli):
    Path("s.toml").write_text(STUDY)
    Path("y.csv").write_text("-3\n1\n6\n")
    found = pd.read_csv(io.StringIO(cli("score", "s.toml", "y.csv").stdout))["log_lr"]
    sd = np.hypot(1, np.linspace(0.5, 3, 2001))[:, None]
    h0, h1 = (stats.norm.pdf([-3, 1, 6], mean, sd).mean(0) for mean in (0, 2))
    np.testing.assert_allclose(found, np.log(h1 / h0), atol=0.05)


def test_a_prior_is_saved_as_a_prior_and_tells_studies_apart():
    def study(sd):
        system = m.Linear(matrix=[[1]], noise_sd=sd)
        return Study(task=m.Task.detection(UNIT, SHIFT), systems={"a": system}, observers=["ideal"])

    stated = [{"prior": "Gamma", "mu": 1, "sigma": sigma} for sigma in (0.1, 0.2)]
    assert study(stated[0]).statement(resolved=True)["systems"]["a"]["noise_sd"] == stated[0]
    assert len({study(sd).fingerprint for sd in (1, *stated, stated[0])}) == 3
    words = study(pm.Gamma.dist(mu=1, sigma=0.1)).statement()["systems"]["a"]["noise_sd"]
    with pytest.raises(ValueError, match="valid number"):
        m.Linear(matrix=[[1]], noise_sd=words)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda: pm.Normal.dist(1, 1), "stays positive"),
        (lambda: pm.Flat.dist(), "cannot be drawn"),
        (lambda: pm.LogNormal.dist(shape=3), "number|shape"),
        (lambda: {"prior": "lognorml"}, "did you mean 'lognormal'"),
        (lambda: {"prior": "Gamma", "widht": 1}, "not the parameters|parameterization"),
    ],
)
def test_a_prior_that_cannot_serve_is_refused(prior, message):
    with pytest.raises(ValueError, match=message):
        m.GaussianNoise(sd=prior())


def test_a_task_refuses_a_prior_that_its_objects_share_with_the_system():
    shared = pm.LogNormal.dist()
    task = m.Task.detection(UNIT.changed(mean=[shared]), SHIFT)
    with pytest.raises(ValueError, match="share an uncertain parameter"):
        task.bind(m.Linear(matrix=[[1]], noise_sd=shared))
