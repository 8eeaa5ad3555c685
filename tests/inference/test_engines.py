"""Every engine is called in one way, and its draws give the ratio that it states."""

import arviz as az
import naive_images as naive
import numpy as np
import pytest
from lumpy_tasks import lumpy_task
from scipy import stats
from scipy.special import softmax

from idealobs import inference
from idealobs import models as m
from idealobs.inference import Engine, FieldEvidence, Posterior
from idealobs.inference.fields.density import field_log_ratios
from idealobs.models.objects.gaussian_fields import GivenFields
from idealobs.observers import extrinsic_log_lr

NOISE = m.GaussianNoise(sd=0.7)
BLUR = m.GaussianBlur(width=0.7, magnitude=1, noise=NOISE)
FIELD = m.PowerLaw(size=(5, 6), sd=1, scale_px=1)
SPOT = m.GaussianSignal(width=1, magnitude=0.6, center=[2, 3])
SPOTS = m.RandomSpot(centers=[[1, 1], [4, 2], [3, 5]], widths=[1], magnitudes=[0.5, 1])
MODES = GivenFields(**FIELD.textures()._asdict(), modes=np.indices((5, 6)) / 4)
MIXTURE = m.GaussianMixture(
    variables=["x1", "x2"],
    weights=[0.6, 0.4],
    means=[[0, 0], [1, -1]],
    covariances=[np.eye(2), [[0.5, 0.2], [0.2, 1]]],
)
PAIR = (
    m.Task.detection(MIXTURE, m.KnownSignal(amounts={"x1": 0.5})),
    m.Linear(angle_deg=30, noise_sd=0.5),
)
LUMPY = lumpy_task(size=(5, 6), lumps=1.2, width=2, signal=(1, 0.6), offset=0.2)
JOBS = {
    "closed form": ("ClosedForm", *PAIR),
    "components": ("ComponentLaplace", *PAIR),
    "importance": ("CorrectedLaplace", *PAIR),
    "variational": ("CorrectedVariational", *PAIR),
    "field": ("FieldEvidence", m.Task.detection(FIELD, SPOT), BLUR),
    "fields, spots": ("FieldEvidence", m.Task.detection(FIELD.changed(sd=[1, 2]), SPOTS), BLUR),
    "anatomy": ("FieldEvidence", m.Task.detection(MODES, SPOT), BLUR),
    "two fields": ("FieldEvidence", m.Task(FIELD, FIELD.changed(sd=0.93, mean=0.1)), BLUR),
    "parameters": (
        "ParameterQuadrature",
        m.Task.detection(FIELD, SPOT),
        BLUR.changed(width={"prior": "LogNormal", "mu": 0, "sigma": 0.2}),
    ),
    "lumps": ("LumpyChains", *LUMPY),
    "lumps, spots": ("LumpyChains", m.Task.detection(LUMPY[0].h0, SPOTS), LUMPY[1]),
}
MARKS = dict.fromkeys(("components", "importance", "variational", "lumps, spots"), pytest.mark.slow)
MARKS["parameters"] = pytest.mark.long


def test_every_engine_has_a_job():
    classes = [getattr(inference, name) for name in inference.__all__]
    engines = {c.__name__ for c in classes if isinstance(c, type) and issubclass(c, Engine)}
    assert engines - {"Engine"} == {job[0] for job in JOBS.values()}


@pytest.mark.parametrize("job", [pytest.param(job, marks=MARKS.get(job, ())) for job in JOBS])
def test_the_protocol(job):
    name, task, system = JOBS[job]
    engine, y = getattr(inference, name)(task, system), m.simulate(task, system, 1, seed=3).y
    first = {"first": lambda x: x.reshape(*x.shape[:3], -1)[..., 0]}
    tree = engine(y, tolerance=0.1, seed=1, posterior=Posterior(250, first))
    evidence, draws = tree["evidence"], tree["posterior"]
    assert evidence["log_ratio"].dims == evidence["error"].dims == ("case",)
    assert evidence["error"].max() <= 0.1
    alone = engine(y[1], 0.1, 1)["evidence"]
    np.testing.assert_allclose(alone["log_ratio"], evidence["log_ratio"][1:])
    np.testing.assert_allclose(
        tree["expectations"]["first"], first["first"](draws["x"].values).mean((0, 1))
    )

    model = task.model(system, y[0])
    assert draws["x"].dims == ("chain", "draw", "case", *model.named_vars_to_dims["x"])
    assert (az.ess(draws.to_dataset()[["x"]].isel(case=0))["x"].max() > 100).all()
    averaged = extrinsic_log_lr(task, tree)
    error = np.hypot(averaged["error"], evidence["error"])
    assert (abs(averaged["log_lr"] - evidence["log_ratio"]) < 4 * error).all() and error.max() < 0.2

    present = engine(y, posterior=Posterior(250, hypothesis=1))
    with pytest.raises(ValueError, match="H1"):
        extrinsic_log_lr(task, present)
    if "log_ratio" in draws:  # under H1 the inverse ratio averages to the inverse
        inverse = np.exp(evidence["log_ratio"] - present["posterior"]["log_ratio"])
        np.testing.assert_allclose(inverse.mean(("chain", "draw")), 1, atol=0.25)
    for options in {"tolerance": 0}, {"seed": -1}:
        with pytest.raises(ValueError, match=next(iter(options))):
            engine(y, **options)
    with pytest.raises(ValueError):
        engine(np.nan * y)


def test_a_fields_draws_with_a_random_spot_match_dense_algebra():
    task = m.Task.detection(FIELD, SPOTS.changed(magnitudes=[2]))
    system = task.bind(m.Projector(views=3, noise=m.GaussianNoise(sd=3)))
    y = m.simulate(task, system, 1).y[1]
    draws = FieldEvidence(task, system)(y, posterior=Posterior(1000, hypothesis=1))["posterior"]
    chances = softmax(naive.gaussian_log_lrs(task, system, y[None]).ravel())
    found = (draws["x_signal"].values.reshape(-1, 1, 4) == task.spots).all(-1).mean(0)
    assert chances.min() > 0.02
    np.testing.assert_allclose(found, chances, atol=0.03)
    matrix, ((_, mean, covariance),) = naive.dense(task, system)
    mean = mean + chances @ [naive.spot((5, 6), *spot) for spot in task.spots]
    gain = np.linalg.solve(matrix @ covariance @ matrix.T + 9 * np.eye(y.size), matrix @ covariance)
    expected = mean + (y.ravel() - matrix @ mean) @ gain
    np.testing.assert_allclose(
        draws["x"].mean(("chain", "draw"))[0].values.ravel(), expected, atol=0.06
    )


def test_the_density_of_fields_with_modes_is_a_normals():
    task, x = m.Task(FIELD.changed(mean=0.3), MODES), FIELD.examples(3)
    _, ((_, mean, covariance),) = naive.dense(task, task.bind(BLUR))
    modes, flat = MODES.modes.reshape(2, -1), x.reshape(3, -1)
    h1 = stats.multivariate_normal(0 * mean, covariance + modes.T @ modes).logpdf(flat)
    h0 = stats.multivariate_normal(mean, covariance).logpdf(flat)
    np.testing.assert_allclose(field_log_ratios(task, x), h1 - h0, atol=1e-6)


def test_a_task_with_no_ratio_to_average_says_so():
    task = m.Task(LUMPY[0].h0, LUMPY[0].h0.changed(lump_width=3))
    tree = az.from_dict({"posterior": {"x": task.h0.examples(200)[None]}})
    with pytest.raises(ValueError, match="no ratio to average"):
        extrinsic_log_lr(task, tree)
    with pytest.raises(ValueError, match="no posterior draws"):
        extrinsic_log_lr(PAIR[0], inference.closed_form(*PAIR, [0.0]))
