import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats

from idealobs.inference._jax.compile import log_density
from idealobs.models import GaussianMixture, Linear, MultivariateNormal, Task, simulate
from idealobs.models.objects.truncated import SoftBound

GOOD = {
    "variables": ["iodine", "Water"],
    "weights": [0.6, 0.4],
    "means": [[0.0, 1.0], [0.1, 30.0]],
    "covariances": [[[1e-4, 0.02], [0.02, 9.0]], [[4e-4, -0.1], [-0.1, 100.0]]],
}


@pytest.mark.parametrize("nonnegative", [None, []])
def test_density_matches_scipy(nonnegative):
    mixture = GaussianMixture(**GOOD, nonnegative=nonnegative)
    normals = map(stats.multivariate_normal, GOOD["means"], GOOD["covariances"])
    expected = sum(w * n.pdf([0.01, 2]) for w, n in zip(GOOD["weights"], normals, strict=True))
    if nonnegative is None:
        expected /= 0.6 * stats.norm.cdf(1 / 3) + 0.4 * stats.norm.cdf(3)
    assert log_density(mixture)(np.array([0.01, 2.0])) == pytest.approx(np.log(expected))


def test_truncated_draws_match_rejection_sampling():
    mixture, rng = GaussianMixture(**GOOD), np.random.default_rng(0)
    x = simulate(Task(mixture, mixture), Linear(angle_deg=0, noise_sd=1), 10_000).x
    parts = zip(
        GOOD["means"], GOOD["covariances"], rng.multinomial(30_000, [0.6, 0.4]), strict=True
    )
    naive = np.concatenate([rng.multivariate_normal(*part) for part in parts])
    assert x[:, 1].min() >= 0
    assert stats.ks_2samp(x, naive[naive[:, 1] >= 0]).pvalue.min() > 0.001


def test_soft_bound_inverts_and_has_the_right_jacobian():
    bound, free = SoftBound(1, 2.0, 0.5), pt.vector()
    outputs = bound.backward(free), bound.forward(bound.backward(free)), bound.log_jac_det(free)
    slope = pt.grad(outputs[0][1], free)[1]
    for value in [3.0, -2.0], [3.0, 400.0]:
        x, back, log_jacobian, dx = (
            v.eval({free: value}, mode="FAST_COMPILE") for v in (*outputs, slope)
        )
        assert x[1] > 2
        np.testing.assert_allclose(back, value)
        assert log_jacobian == pytest.approx(np.log(dx))


def test_fit_recovers_a_needle_whatever_the_units():
    rng = np.random.default_rng(0)
    samples = np.r_[
        rng.normal([100, 0], [20, 1e-4], (6000, 2)), rng.normal([250, 0.01], [20, 3e-3], (3000, 2))
    ]
    fitted = GaussianMixture.fit(samples, ("water", "iodine"), components=2)
    np.testing.assert_allclose(fitted.weights, [2 / 3, 1 / 3], atol=0.01)
    np.testing.assert_allclose(np.sqrt(fitted.covariances[:, 1, 1]), [1e-4, 3e-3], rtol=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [0.6, 0.6]}, "sum to 1"),
        ({"weights": [1.4, -0.4]}, "0 or more"),
        ({"means": [[0, 1]]}, "need 2 × 2 means"),
        ({"means": [[0, 1], [0]]}, "equally long rows"),
        ({"means": [[0, np.nan], [0, 1]]}, "NaN"),
        ({"means": [[0, -90], [0, -90]]}, "below zero"),
        ({"covariances": [np.eye(2), [[1, 2], [2, 1]]]}, "component 2 is not positive definite"),
        ({"covariances": [np.eye(2), -np.eye(2)]}, "component 2 is not positive definite"),
        ({"covariances": [[[1, 0.5], [0, 1]], np.eye(2)]}, "component 1 is not symmetric"),
        ({"variables": ["a", "A"]}, "more than once"),
        ({"nonnegative": ["bone"]}, "'bone' is not among"),
        ({"wieghts": [1]}, "did you mean 'weights'"),
    ],
)
def test_bad_parameters_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(**GOOD | change)


def test_populations_must_share_their_variables():
    one, other = (MultivariateNormal(variables=[n], mean=[0], covariance=[[1]]) for n in "ab")
    with pytest.raises(ValueError, match="same variables"):
        Task(one, other)
