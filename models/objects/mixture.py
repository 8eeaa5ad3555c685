"""Normal and Gaussian-mixture populations."""

from abc import abstractmethod
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import AfterValidator, Field, ValidationInfo, model_validator
from pytensor.tensor import TensorVariable
from scipy.special import logsumexp

from idealobs.models._core.parameters import Matrices, Matrix, Vector, position, read_named_file
from idealobs.models._core.priors import may_vary, nominal
from idealobs.models._core.symbolic import maths
from idealobs.models.objects.base import ObjectModel
from idealobs.models.objects.components import Components
from idealobs.models.objects.truncated import kept_shares, truncated_mixture

MAX_COMPONENTS = 200


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        position(name, names, "the variables")
    return names


Variables = Annotated[tuple[str, ...], Field(min_length=1), AfterValidator(_distinct)]


Bounded = Annotated[tuple[str, ...], Field(max_length=1)] | None


def bounded_variable(nonnegative: tuple[str, ...] | None, variables: tuple[str, ...]) -> int | None:
    if nonnegative is None:
        nonnegative = tuple(name for name in variables if name.casefold() == "water")
    return position(nonnegative[0], variables, "the variables") if nonnegative else None


class NormalComponents(ObjectModel):
    """p(x) ∝ Σ_c π_c N(x; μ_c, Σ_c), cut off where the `nonnegative` variable is below zero.

    By default that is `water`, if there is such a variable: a Gaussian tail reaches negative path
    lengths, and those are not patients. `nonnegative=[]` turns the truncation off.
    """

    variables: Variables
    nonnegative: Bounded = None

    @abstractmethod
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weights, means and covariances."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        weights, means, covariances = self._arrays()
        count, size = len(weights), len(self.variables)
        if count > MAX_COMPONENTS:
            raise ValueError(f"{count} components are more than the limit of {MAX_COMPONENTS}")
        if weights.min() < 0 or abs(weights.sum() - 1) > 0.01:
            raise ValueError(
                f"the weights must be 0 or more and sum to 1, but sum to {weights.sum():g} "
                f"with a smallest of {weights.min():g}"
            )
        if means.shape != (count, size) or covariances.shape != (count, size, size):
            raise ValueError(
                f"{count} component(s) of {size} variable(s) need {count} × {size} means and "
                f"{count} × {size} × {size} covariances, not {means.shape} and {covariances.shape}"
            )
        for number, covariance in enumerate(covariances, 1):
            _check_covariance(covariance, f" of component {number}" if count > 1 else "")
        if logsumexp(self.components().log_weights) > np.log(100):
            raise ValueError("over 99% of the population is below zero in its nonnegative variable")
        return self

    def components(self) -> Components:
        weights, means, covariances = self._arrays()
        xp, used = maths(weights, means, covariances), np.flatnonzero(nominal(weights))
        log_weights, means, covariances = (
            xp.asarray(part)[used] for part in (weights, means, covariances)
        )
        log_weights = xp.log(log_weights)
        index = bounded_variable(self.nonnegative, self.variables)
        bounded, lower = (0, -np.inf) if index is None else (index, 0.0)
        log_kept = xp.log(kept_shares(means, covariances, bounded, lower) + 1e-300)
        return Components(
            log_weights - xp.logsumexp(log_weights + log_kept),
            means,
            (covariances + covariances.mT) / 2,
            direction=np.zeros(len(self.variables)),
            bounded=bounded,
            lower=lower,
        )

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        return truncated_mixture(
            name,
            self.components(),
            self.space.dims(name, dims),
            self.in_graph(name).components() if self.uncertain else None,
        )


def _check_covariance(covariance: np.ndarray, which: str) -> None:
    sd = np.sqrt(abs(np.diag(covariance)))
    if (abs(covariance - covariance.T) > 1e-6 * np.outer(sd, sd)).any():
        raise ValueError(f"the covariance{which} is not symmetric")
    if sd.min() == 0 or np.linalg.eigvalsh(covariance / np.outer(sd, sd))[0] < 1e-12:
        raise ValueError(f"the covariance{which} is not positive definite")


class MultivariateNormal(NormalComponents):
    """x ~ N(mean, covariance).

    >>> MultivariateNormal(variables=["x1", "x2"], mean=[0, 0], covariance=[[1, 0], [0, 1]]).mean
    array([0., 0.])

    Parameters
    ----------
    variables
        The name of each quantity, such as the basis materials. For X-rays, their unit is mm × g/ml.
    nonnegative
        At most one variable that cannot be below zero. By default it is `water`, if there is one;
        an empty list means none.
    mean
        The mean of each variable, in its own unit.
    covariance
        The variables' covariance matrix, in the products of their units.
    """

    mean: Annotated[Vector, may_vary]
    covariance: Annotated[Matrix, may_vary]

    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.ones(1), self.mean[None], self.covariance[None]


class GaussianMixture(NormalComponents):
    """x ~ Σ_c weights[c] N(means[c], covariances[c]). A study file may give `file` instead.

    Parameters
    ----------
    variables
        The name of each quantity, such as the basis materials. For X-rays, their unit is mm × g/ml.
    nonnegative
        At most one variable that cannot be below zero. By default it is `water`, if there is one;
        an empty list means none.
    weights
        Each component's share of the population. They sum to 1.
    means
        A row for each component, with the mean of each variable in its own unit.
    covariances
        A covariance matrix for each component, in the products of the variables' units.
    file
        In a study file, a saved mixture that gives all of the above.
    """

    also_accepts = ("file",)

    weights: Annotated[Vector, may_vary]
    means: Annotated[Matrix, may_vary]
    covariances: Annotated[Matrices, may_vary]

    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.weights, self.means, self.covariances

    @model_validator(mode="before")
    @classmethod
    def _read_file(cls, values: Any, info: ValidationInfo) -> Any:
        if not (isinstance(values, dict) and "file" in values):
            return values
        stored = dict(read_named_file("mixture", info, values["file"]))
        if twice := sorted(values.keys() & stored.keys() - {"nonnegative"}):
            raise ValueError(f"give either file or {', '.join(twice)}, not both")
        return stored | {key: value for key, value in values.items() if key != "file"}

    @classmethod
    def fit(
        cls, samples: ArrayLike, variables: tuple[str, ...], components: int = 11, seed: int = 0
    ) -> Self:
        """Fit by expectation-maximisation to `samples` (n, variables); heaviest component first."""
        fit = Standardised(np.asarray(samples, dtype=float), variables, components, seed)
        fitted, order = fit.estimator, np.argsort(-fit.estimator.weights_)
        return cls(
            variables=variables,
            weights=fitted.weights_[order],
            means=fitted.means_[order] * fit.scale + fit.centre,
            covariances=fitted.covariances_[order] * np.outer(fit.scale, fit.scale),
        )


class Standardised:
    """scikit-learn's fit, to standardised samples: its variance floor would otherwise set the
    thinnest component. A `rough` fit stops sooner."""

    def __init__(
        self,
        samples: np.ndarray,
        variables: tuple[str, ...],
        components: int,
        seed: int,
        rough: bool = False,
    ) -> None:
        from sklearn.mixture import GaussianMixture as Estimator

        if samples.ndim != 2 or samples.shape[1] != len(variables):
            raise ValueError(f"samples need shape (n, {len(variables)}), not {samples.shape}")
        if len(samples) < 10 * components:
            raise ValueError(f"{len(samples)} samples are too few for {components} components")
        self.centre, self.scale = samples.mean(0), samples.std(0)
        if not (self.scale > 0).all():
            raise ValueError(f"{variables[np.argmin(self.scale > 0)]} is constant or contains NaN")
        estimator = Estimator(
            components, tol=1e-3 if rough else 1e-4, max_iter=1000, random_state=seed
        )
        self.estimator = estimator.fit((samples - self.centre) / self.scale)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return (
            self.estimator.score_samples((x - self.centre) / self.scale) - np.log(self.scale).sum()
        )
