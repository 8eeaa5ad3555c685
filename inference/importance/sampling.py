"""One case's evidence under one hypothesis, by importance sampling that adapts until it is right.

1. Draw from the fitted modes. A sixteenth of the draws come from the prior, to bound the weights.
2. If the weights are uneven, fit a mixture to the weighted draws, and draw again.
3. If modes may be missing, or the weights stay uneven, fit the mixture to SMC's particles instead.
4. If even that fails, average repeated runs of SMC.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from idealobs.inference.importance.joint import BLOCK, Joint
from idealobs.inference.importance.modes import Modes
from idealobs.inference.importance.smc import temper
from idealobs.inference.importance.starts import FEW
from idealobs.inference.importance.student_mixture import Proposal

FROM_PRIOR = 1 / 16
FROM_WIDE = 0.2
EXPLORING = 0.25
CHEAP_DRAWS = 12 * BLOCK  # with fewer to go, a better proposal would not repay its fit
MAX_DRAWS = 256 * BLOCK
# In few dimensions draws are cheap, and this many meet mass that a smaller sample would not show.
LEAST_DRAWS, SURVEY_DRAWS = 6 * BLOCK, 48 * BLOCK
REFITS = 3
SMC_RUNS = (4, 16)
LIGHT = 30  # weights no larger than this many times their mean have no tail to examine
HEAVY_TAIL = 0.7
DISAGREEMENT = 0.7  # in log evidence: several times the error of one run of SMC
FITS, REFITTED, SMC_FIT, SMC_ALONE = range(4)


class Estimate(NamedTuple):
    log_evidence: float
    error: float
    effort: int
    proposal: Proposal | None


@dataclass(frozen=True, eq=False)
class Weighted:
    z: np.ndarray
    log_weights: np.ndarray

    @cached_property
    def log_evidence(self) -> float:
        top = self.log_weights.max()
        return top + np.log(np.exp(self.log_weights - top).mean()) if top > -np.inf else top

    @cached_property
    def weights(self) -> np.ndarray:
        """With a mean of 1."""
        return np.exp(self.log_weights - self.log_evidence)

    @cached_property
    def error(self) -> float:
        variance = self.weights @ self.weights / len(self.weights) - 1
        return np.sqrt(max(variance, 0) / len(self.weights)) if variance < np.inf else np.inf

    @cached_property
    def heavy(self) -> bool:
        """Whether the largest weights have so heavy a Pareto tail that the error means little."""
        if self.error == np.inf or self.weights.max() <= LIGHT:
            return self.error == np.inf
        from arviz_stats.base import array_stats

        return not array_stats.pareto_khat(self.weights[None], r_eff=1, tail="right") < HEAVY_TAIL

    def needed(self, tolerance: float) -> float:
        """The draws that would bring the error within the tolerance."""
        return len(self.weights) * (self.error / tolerance) ** 2


@dataclass(frozen=True, eq=False)
class Integral:
    joint: Joint
    y: np.ndarray
    tolerance: float
    rng: np.random.Generator

    def densities(self, z: np.ndarray) -> np.ndarray:
        return self.joint.log_densities(z, self.y)

    def weigh(self, proposal: Proposal, count: int) -> Weighted:
        pool, own = self.joint.pool, int(count * (1 - FROM_PRIOR))
        z = np.concatenate(
            [proposal.spread(self.rng, own), pool[self.rng.integers(len(pool), size=count - own)]]
        )
        log_prior, log_likelihood = self.densities(z)
        odds = np.exp(np.minimum(proposal.log_density(z) - log_prior, 700))
        log_weights = log_likelihood - np.log((1 - FROM_PRIOR) * odds + FROM_PRIOR)
        return Weighted(z, log_weights)

    @np.errstate(all="ignore")
    def estimate(self, modes: Modes) -> Estimate:
        wide = modes.wide if self.joint.compiled else self.joint.explorer
        adapt = partial(self._adapt, wide)
        first = adapt(modes.proposal, FITS) if modes.proposal and modes.complete else None
        if first and first.error <= self.tolerance:
            return first
        particles, log_evidence = self._tempered()
        if not np.isfinite(log_evidence):
            fallback = first or (modes.proposal and adapt(modes.proposal, FITS))
            return fallback or Estimate(-np.inf, np.inf, SMC_ALONE, None)
        proposal = Proposal.fit(particles, np.ones(len(particles)), 32, self.rng)
        if self._few:
            proposal = self._surveyed(proposal)
        second = adapt(
            proposal.blended(modes.proposal, 0.5) if modes.proposal else proposal, SMC_FIT
        )
        if second.error <= self.tolerance and second.log_evidence > log_evidence - DISAGREEMENT:
            return second
        runs = [log_evidence]
        while len(runs) < SMC_RUNS[0] or (
            len(runs) < SMC_RUNS[1] and _spread(runs) > self.tolerance
        ):
            runs.append(self._tempered()[1])
        repeated = Estimate(
            logsumexp(runs) - np.log(len(runs)), _spread(runs), SMC_ALONE, second.proposal
        )
        # An estimate that misses a mode is too low, and its own error cannot tell.
        found = [estimate for estimate in (first, second, repeated) if estimate]
        floor = max(estimate.log_evidence - 3 * estimate.error for estimate in found)
        whole = [e for e in found if not e.log_evidence + 3 * e.error < floor]
        return min(whole, key=lambda estimate: estimate.error)

    @property
    def _few(self) -> bool:
        return self.joint.pool.shape[1] <= FEW

    def _surveyed(self, proposal: Proposal) -> Proposal:
        """With what a fine net over the prior, and beyond it, finds that the particles missed."""
        sample = self.weigh(proposal.blended(self.joint.explorer, 0.9), SURVEY_DRAWS)
        if (kept := sample.weights > 0.01).sum() < BLOCK:
            return proposal
        found = Proposal.fit(sample.z[kept], sample.weights[kept], 16, self.rng)
        return proposal.blended(found, 0.5)

    def _tempered(self) -> tuple[np.ndarray, float]:
        """SMC starts from the prior with some of the explorer, so as to meet rare and far modes."""
        pool, explorer = self.joint.pool, self.joint.explorer

        def densities(z: np.ndarray) -> np.ndarray:
            log_prior, log_likelihood = self.densities(z)
            base = np.logaddexp(
                log_prior + np.log1p(-EXPLORING), explorer.log_density(z) + np.log(EXPLORING)
            )
            return np.stack([base, log_prior + log_likelihood - base])

        others = explorer.draw(self.rng, round(len(pool) * EXPLORING / (1 - EXPLORING)))
        return temper(densities, np.r_[pool, others], self.rng)

    def _adapt(self, wide: Proposal | None, proposal: Proposal, effort: int) -> Estimate:
        def widened(fit: Proposal) -> Proposal:
            return fit.blended(wide, FROM_WIDE) if wide else fit

        proposal = widened(proposal)
        sample, size = self.weigh(proposal, BLOCK), proposal.means.shape[1]
        for _ in range(REFITS):
            sample = self._extended(proposal, sample, CHEAP_DRAWS)
            if sample.error <= self.tolerance and not sample.heavy:
                break
            if len(sample.z) < 4 * BLOCK:
                sample = self._joined(sample, self.weigh(proposal, 3 * BLOCK))
            # Capping the weights trades a little bias in the fit for enough points to make it.
            capped = np.minimum(sample.weights, np.sqrt(len(sample.z)))
            if not capped.sum() ** 2 > 4 * size * (capped @ capped):
                break
            refitted = Proposal.fit(sample.z[: 4 * BLOCK], capped[: 4 * BLOCK], 8, self.rng)
            refitted = widened(refitted.blended(proposal, 0.15))
            trial = self.weigh(refitted, 2 * BLOCK)
            if trial.needed(1) > sample.needed(1) and not sample.heavy:
                break
            proposal, sample, effort = refitted, trial, max(effort, REFITTED)
        sample = self._extended(proposal, sample, MAX_DRAWS)
        error = max(3 * sample.error, 1.01 * self.tolerance) if sample.heavy else sample.error
        return Estimate(sample.log_evidence, error, effort, proposal)

    def _extended(self, proposal: Proposal, sample: Weighted, most: int) -> Weighted:
        """With more draws, for as long as `most` in all promise to be enough."""
        least = LEAST_DRAWS * self._few
        while len(sample.z) < (needed := max(sample.needed(self.tolerance), least)) <= most:
            blocks = int(np.ceil((needed - len(sample.z)) / BLOCK))
            sample = self._joined(sample, self.weigh(proposal, blocks * BLOCK))
        return sample

    @staticmethod
    def _joined(a: Weighted, b: Weighted) -> Weighted:
        return Weighted(np.concatenate([a.z, b.z]), np.concatenate([a.log_weights, b.log_weights]))


def _spread(runs: list[float]) -> float:
    """The standard error of the log of the runs' mean evidence, widened for how few they are."""
    ratios = np.exp(np.subtract(runs, max(runs)))
    error = ratios.std(ddof=1) / ratios.mean() / np.sqrt(len(runs) - 2)
    return error if error < np.inf else np.inf
