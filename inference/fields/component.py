"""One Gaussian field seen through a system: its modes, log determinants and posterior draws."""

import numpy as np
from threadpoolctl import threadpool_limits

from idealobs.inference.fields.skew import GROUP, skew_terms
from idealobs.inference.fields.solver import Precision, inner
from idealobs.models._core.random_streams import stream
from idealobs.models._core.threads import in_threads
from idealobs.models.objects.gaussian_fields import filtered
from idealobs.models.systems.structures import Imaging

VALUES_AT_ONCE = 2**18
NEWTON_GAIN = 1e-4


class Component:
    """One Gaussian field, seen through the system."""

    def __init__(
        self,
        imaging: Imaging,
        mean: np.ndarray,
        spectrum: np.ndarray,
        like: "Component | None" = None,
    ) -> None:
        self.mean, self.noise, self.line = mean, imaging.noise, imaging.forward(mean[None])
        self.weights = self.noise.slopes(self.line, self.line)[2]
        self.precision: Precision = (
            like.precision if like else Precision(imaging, spectrum, self.weights[0])
        )
        self.group = max(1, min(32, VALUES_AT_ONCE // max(self.line.size, mean.size)))
        self._shared: dict[int, np.ndarray] = like._shared if like else {}

    def whitened(self, data: np.ndarray) -> np.ndarray:
        """K⁻¹ data under Gaussian noise, where K is the data's covariance."""

        def some(start: int) -> np.ndarray:
            weighted = self.weights * data[start : start + self.group]
            z = self.precision.solve(self.precision.latent(weighted), self.weights, 1e-12)
            return weighted - self.weights * self.precision.data(z)

        return np.concatenate(in_threads(some, range(0, len(data), self.group)))

    def mode(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each case: z at the posterior mode, the log joint there, and the curvature W."""

        def log_joint(z: np.ndarray, line: np.ndarray, y: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                return self.noise.log_p(y, line).reshape(len(y), -1).sum(1) - inner(z, z) / 2

        z, line = np.zeros((len(y), *self.mean.shape)), np.repeat(self.line, len(y), 0)
        value, live = log_joint(z, line, y), np.arange(len(y))
        for _ in range(200):
            slope, _, fisher = self.noise.slopes(y[live], line[live])
            gradient = self.precision.latent(slope) - z[live]
            # The precision is at least I, so a slope this small has nothing left to gain.
            gradient[inner(gradient, gradient) / 2 < NEWTON_GAIN / 100] = 0
            step = self.precision.solve(
                gradient, fisher, 1e-2 if self.noise.depends_on_mean else 1e-6
            )
            gain, change = inner(step, gradient) / 2, self.precision.data(step)
            for _ in range(40):
                trial = log_joint(z[live] + step, line[live] + change, y[live])
                if not (worse := ~(trial >= value[live]) & (gain > NEWTON_GAIN)).any():
                    break
                step[worse] /= 2
                change[worse] /= 2
            z[live], line[live], value[live] = z[live] + step, line[live] + change, trial
            if not len(live := live[gain > NEWTON_GAIN]):
                return z, value, self.noise.slopes(y, line)[1]
        raise ValueError("no posterior mode was found: these data do not fit the system")

    def draws(self, y: np.ndarray, which: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One draw for each of `y[which]`, which must have the same curvature. Each solves for the
        mode with the prior's mean and the data both perturbed."""
        fits = [self.mode(y[k : k + self.group]) for k in range(0, len(y), self.group)]
        modes, weights = np.concatenate([fit[0] for fit in fits]), fits[0][2][:1]
        groups = np.split(which, range(self.group, len(which), self.group))

        def some(part: tuple[np.ndarray, np.random.Generator]) -> np.ndarray:
            return modes[part[0]] + self._scatter(weights, len(part[0]), part[1], 1e-6)

        with threadpool_limits(1):
            z = np.concatenate(in_threads(some, zip(groups, rng.spawn(len(groups)), strict=True)))
        return self.image(z)

    def image(self, z: np.ndarray) -> np.ndarray:
        return self.mean + filtered(self.precision.root, z)

    def _scatter(
        self, weights: np.ndarray, count: int, rng: np.random.Generator, residual: float
    ) -> np.ndarray:
        """Draws of z about one case's mode."""
        weights = weights.clip(0)
        noise = np.sqrt(weights) * rng.standard_normal((count, *weights.shape[1:]))
        push = rng.standard_normal((count, *self.mean.shape)) + self.precision.latent(noise)
        return self.precision.solve(push, weights, residual)

    def skews(
        self, y: np.ndarray, mode: np.ndarray, weights: np.ndarray, groups: range
    ) -> tuple[np.ndarray, float]:
        """For one case: the `skew_terms` from those groups of draws, and a typical posterior
        variance of the rays that matter. Every case and component has the same random numbers."""
        line = self.line[0] + self.precision.data(mode[None])[0]
        third, fourth = (part.ravel() for part in self.noise.skews(y, line))
        terms, variance = [], np.zeros(len(third))
        for group in groups:
            z = self._scatter(weights[None], GROUP, stream(0, "skew", group), 0.01)
            draws = self.precision.data(z).reshape(GROUP, -1)
            terms.append(skew_terms(draws, third, fourth))
            variance += np.square(draws).mean(0) / len(groups)
        typical = np.average(variance, weights=abs(third) * variance + 1e-300)
        return np.hstack(terms), float(typical)

    def log_dets(self, weights: np.ndarray, count: int) -> np.ndarray:
        """(case, probe). Every case and component has the same probes, so most of the error
        cancels."""
        probes = 2.0 * stream(0, "probes").integers(2, size=(count, *self.mean.shape)) - 1
        if not self.noise.depends_on_mean:
            if count not in self._shared:
                groups = np.array_split(probes, -(-count // self.group))
                self._shared[count] = np.concatenate(
                    [self.precision.log_dets(p, self.weights) for p in groups]
                )
            return np.tile(self._shared[count], (len(weights), 1))
        cases, picks = np.divmod(np.arange(len(weights) * count), count)
        parts = [slice(start, start + self.group) for start in range(0, len(cases), self.group)]
        estimates = [self.precision.log_dets(probes[picks[p]], weights[cases[p]]) for p in parts]
        return np.concatenate(estimates).reshape(-1, count)
