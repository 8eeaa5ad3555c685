"""Processing steps against independent solutions, and what a user's function may do."""

import numpy as np
import pymc as pm
import pytest
from scipy.optimize import minimize

from idealobs.models import (
    FilteredBackprojection,
    Flat,
    GaussianNoise,
    ImageDisk,
    LeastSquares,
    Lumpy,
    Median,
    Mlem,
    Mri,
    Pipeline,
    PowerLaw,
    ProcessedSystem,
    Projector,
    PythonStep,
    Round,
    Smooth,
    Spect,
    Task,
    TotalVariation,
    simulate,
)
from idealobs.models.processing.system import Processed
from idealobs.models.systems.structures import Imaging

DISK = ImageDisk(radius=2, magnitude=1, center=[4, 4])
TASK, NOISE = Task.detection(PowerLaw(size=8, mean=9, sd=1), DISK), GaussianNoise(sd=1)
PLAIN, MRI = Pipeline(noise=NOISE), Mri(coils=3, acceleration=2, noise=NOISE)
HOLES = {"model": "parallel-hole", "hole_mm": 2, "length_mm": 25, "septa_mm": 0.2}
SPECT = Spect(collimator=HOLES, pixel_mm=8, seconds=100, views=12, radius_mm=60)


def after(system, *steps, task=TASK, count=3):
    return simulate(task, ProcessedSystem(system=system, processing=steps), count).y


def dense(system):
    return (
        TASK.bind(system).structure(Imaging).forward(np.eye(64).reshape(-1, 8, 8)).reshape(64, -1)
    )


@pytest.mark.parametrize("system", [PLAIN, SPECT])
def test_processing_sees_the_very_cases_of_the_raw_system(system):
    doubled = PythonStep(function=lambda y, by: y.__imul__(by), parameters={"by": 2.0})
    raw = simulate(TASK, system, 3).y
    np.testing.assert_array_equal(after(system, doubled, Round(step=3)), 3 * np.rint(raw / 1.5))


def test_a_function_gets_complex_data_and_may_state_a_new_shape():
    raw = simulate(TASK, MRI, 3).y
    np.testing.assert_array_equal(after(MRI, PythonStep(function=np.conj)), raw.conj())
    step = PythonStep(function=lambda y: abs(y).sum(1), shape=32, takes="stack")
    np.testing.assert_allclose(after(MRI, step), abs(raw).sum(1))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda y: 1 / 0, r"raised ZeroDivisionError at line \d+ of test_steps.py"),
        (lambda y: np.where(y > 11, np.nan, y), "returned NaN or infinity"),
        (lambda y: y[::2], r"shape \(4, 8\) in place of \(8, 8\).*state shape = \[4, 8\]"),
        (lambda y: y if y[0, 0] > 9 else y.ravel(), r"returned shape \(64,\)"),
        (lambda y: None, "not NoneType"),
        (lambda y: [y, 1], "not list"),
        (np.fft.fft2, "complex numbers"),
    ],
)
def test_a_function_that_misbehaves_is_named(function, words):
    with pytest.raises(ValueError, match=words):
        after(PLAIN, PythonStep(function=function), count=20)


def test_least_squares_is_the_regularised_solution():
    h, y = dense(MRI), TASK.bind(MRI).checked(simulate(TASK, MRI, 3).y).reshape(6, -1)
    normal = h @ h.T + 0.1 * np.linalg.eigvalsh(h @ h.T)[-1] * np.eye(64)
    found = after(MRI, LeastSquares(iterations=200, regularisation=0.1)).reshape(6, -1)
    np.testing.assert_allclose(found, np.linalg.solve(normal, h @ y.T).T, rtol=2e-3)


def test_mlem_is_the_textbook_update_also_for_blobs():
    lumps = Lumpy(size=8, mean_lumps=3, lump_width=2, lump_magnitude=5, offset=2)
    task, h, x = Task.detection(lumps, DISK), dense(SPECT), np.ones(64)
    y = simulate(task, SPECT, 1).y[0].ravel()
    for _ in range(5):
        x *= h @ (y / (x @ h)) / h.sum(1)
    np.testing.assert_allclose(after(SPECT, Mlem(iterations=5), task=task, count=1)[0].ravel(), x)


@pytest.mark.parametrize("noise", ["transmission", "log-transmission"])
@pytest.mark.parametrize("cutoff", [None, 1])
def test_filtered_backprojection_recovers_a_disk(noise, cutoff):
    task = Task.detection(Flat(size=32), ImageDisk(radius=9, magnitude=0.02, center=[14, 18]))
    projector = Projector(views=60, pixel_mm=2, noise={"model": noise, "photons": 1e12})
    image = after(projector, FilteredBackprojection(cutoff=cutoff), task=task, count=1)[1]
    np.testing.assert_allclose(image[10:18, 14:22], 0.02, rtol=0.03)
    assert abs(image[27:]).max() < 0.001


def test_total_variation_reaches_the_minimum():
    y = simulate(TASK, PLAIN, 1).y[0]

    def cost(flat):
        u = flat.reshape(8, 8)
        down, across = np.diff(u, axis=0, append=u[-1:]), np.diff(u, axis=1, append=u[:, -1:])
        return ((u - y) ** 2).sum() / 2 + 0.3 * np.sqrt(down**2 + across**2 + 1e-8).sum()

    ours = after(PLAIN, TotalVariation(weight=0.3, iterations=2000), count=1)[0].ravel()
    other = minimize(cost, y.ravel(), method="BFGS")
    assert cost(ours) <= other.fun + 1e-3
    np.testing.assert_allclose(ours, other.x, atol=0.02)


def test_filters_treat_each_case_by_itself():
    raw = simulate(TASK, PLAIN, 3).y
    assert after(PLAIN, Median())[2, 4, 4] == np.median(raw[2, 3:6, 3:6])
    np.testing.assert_allclose(after(PLAIN, Smooth(width=1)).sum((1, 2)), raw.sum((1, 2)))


@pytest.mark.parametrize(
    ("system", "step", "words"),
    [
        (MRI, Median(), "put a reconstruction before it"),
        (MRI, Mlem(), "emitted photons"),
        (SPECT, FilteredBackprojection(), "needs a projector"),
    ],
)
def test_a_step_that_does_not_fit_is_refused(system, step, words):
    with pytest.raises(ValueError, match=words):
        TASK.bind(ProcessedSystem(system=system, processing=step))


def test_in_a_users_model_it_can_be_drawn_but_not_observed():
    system = ProcessedSystem(system=PLAIN, processing=Median())
    with pm.Model() as model:
        y = system.add(x := TASK.h0.add())
        with pytest.raises(ValueError, match="no likelihood"):
            system.add(x, observed=np.zeros((8, 8)), name="seen")
    raw, processed = pm.draw([model["y_raw"], y], mode="FAST_COMPILE")
    np.testing.assert_array_equal(
        TASK.bind(system).structure(Processed).apply(raw[None])[0], processed
    )
