import jax
import numpy as np
import pytest
from random_studies import random_study

from idealobs.inference import component_laplace
from idealobs.inference._jax.compile import log_likelihood
from idealobs.inference.mixture.shortcut import shortcut
from idealobs.models import EnergyIntegrating, Exposure, Spectral, simulate
from idealobs.models._core.jax_precision import jax_doubles
from idealobs.models.xray._energy_quadrature import energy_rule


class WithoutShortcut(Spectral):
    def near(self, objects):
        return self


class WithWrongShortcut(Spectral):
    def near(self, objects):
        return self.changed(bowtie_mm={"Al": 0.05})


@pytest.mark.parametrize("seed", range(4))
def test_a_short_rule_gives_the_counts_of_other_objects(seed):
    task, system = random_study(seed, count=2, water_signals=False)
    fitted, others = (simulate(task, system, 300, k).x for k in (0, 1))
    rule = energy_rule(system.spectra, system.mu, np.random.default_rng(0).permutation(fitted))
    assert len(rule.kept) <= len(system.energy_kev) / 2
    short = np.exp(-others @ system.mu[:, rule.kept]) @ rule.interpolation @ system.spectra.T
    np.testing.assert_allclose(short, np.exp(-others @ system.mu) @ system.spectra.T, rtol=1e-6)


def test_an_integrating_detector_keeps_its_likelihood(dual_energy):
    task, detector = dual_energy.task, EnergyIntegrating(electronic_noise_kev=300)
    system = dual_energy.systems["80+140Sn"].changed(detector=detector)
    quick = shortcut(
        system.monotone(), [population.components() for population in task.populations]
    )
    assert quick is not log_likelihood(system)
    cases = simulate(task, system, 50)
    found, full = (
        np.asarray(jax_doubles(jax.vmap(f))(cases.x, cases.y))
        for f in (quick, log_likelihood(system))
    )
    np.testing.assert_allclose(found, full, rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", [Spectral, WithWrongShortcut])
def test_a_shortcut_never_changes_the_answer(dual_energy, kind):
    task = dual_energy.task
    beams = [Exposure(kvp=kvp, filters_mm={"Al": 2.5}, photons=1e8) for kvp in (80, 140)]
    full = WithoutShortcut(exposures=beams)
    far_out = np.exp(-np.array([[750, 0], [100, 4], [40, 8]]) @ full.mu) @ full.spectra.T
    y = np.r_[simulate(task, full, 20).y, far_out.round()]
    found, expected = (
        component_laplace(task, system, y)["evidence"] for system in (kind(exposures=beams), full)
    )
    assert (abs(found["log_ratio"] - expected["log_ratio"]) < expected["error"] + 2e-4).all()
    assert found["error"].max() <= 0.01
