"""Saved or remembered work is used again only when it is the same work."""

from dataclasses import replace
from pathlib import Path

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import sparse, stats
from scipy.sparse.linalg import LinearOperator
from zoo_examples import example

from idealobs import models as m
from idealobs.models._core.parts import described, has_own_code, renewed
from idealobs.models.custom.traces import trace
from idealobs.models.zoo import ZOO
from idealobs.observers import SvdChannels
from idealobs.studies import Runner, Search, Study, Sweep, read_results, run_into, run_study
from idealobs.studies.chunks import Work
from idealobs.studies.cluster import _payload
from idealobs.studies.files.study_file import StudyBuilder
from idealobs.studies.fingerprints import unreadable_parts

GENERATOR = """
from pathlib import Path
import jax.numpy as jnp, numpy as np
TEXTURE = np.load(Path(__file__).with_name("texture.npy"))
def image(z):
    return jnp.tensordot(z, TEXTURE, 1)
"""
TEXTURED = """
cases = 200
observers = ["npw"]
object = { model = "generator", function = "gen:image", latent = 2 }
signal = { model = "gaussian", width = 2, magnitude = 1, center = [32, 32] }
[systems.camera]
model = "gaussian-blur"
width = 0.5
magnitude = 1
noise = { model = "gaussian", sd = 1 }
"""
SHIFT = m.KnownSignal(amounts={"x1": 1})


def intrinsic(background):
    task = m.Task.detection(background, SHIFT)
    return Study(task=task, systems={}, cases=50, observers=["intrinsic"])


def test_a_file_that_a_generator_loads_is_part_of_the_study(cli):
    radius = np.hypot(*(np.indices((64, 64)) - 31.5))
    Path("gen.py").write_text(GENERATOR)
    Path("s.toml").write_text(TEXTURED)

    def run(strength, *words):
        np.save("texture.npy", np.stack([0.1 * (radius < 30), strength * (radius < 8)]))
        return cli("run", "s.toml", "--out", "o", *words)

    assert "0.98" in run(0.01).stdout
    assert "already there" in run(0.01).stderr
    assert "different study" in run(5).stderr
    assert "0.52" in run(5, "--overwrite").stdout


@pytest.mark.parametrize(
    "prior",
    [
        lambda v: pm.Normal("x", 0, v),
        lambda v: pm.Normal("x", np.r_[np.zeros(60), v]),
        lambda v: pm.Normal("x", pm.Data("m", v)),
        lambda v: pm.Truncated("x", pm.Gamma.dist(2, 1), upper=40 * v),
        lambda v: pm.NormalMixture("x", [1 - 1e-9, 1e-9], [0, 9 * v], 1),
        lambda v: pm.MvNormal("x", [0, 0], [[v, 0.5], [0.5, 1]]),
        lambda v: (pm.Normal if v == 1 else pm.Laplace)("x", 0, 1),
        lambda v: pm.Normal("x", shape=3)[: 2 if v == 1 else None : 1 if v == 1 else 2],
        lambda v: (pm.math.exp if v == 1 else pm.math.sin)(pm.LogNormal("x")),
    ],
)
def test_a_graph_shows_all_that_its_function_closed_over(prior):
    one, again, other = (
        trace(m.PymcObject(function=lambda v=v: prior(v))) for v in (1, 1, 1 + 1e-12)
    )
    assert one and one == again != other


def test_a_jax_program_shows_every_weight_unless_it_calls_python():
    def traced(last, wrap=lambda f: f):
        weights = jnp.asarray(np.r_[np.ones(9999), last].reshape(100, 100))
        return trace(m.Generator(function=wrap(lambda z: z[0] * weights), latent=1))

    def called_back(function):
        return lambda z: function(z) + jax.pure_callback(lambda: np.float32(1), jnp.float32(1))

    assert traced(1) == traced(1) != traced(1.001)
    assert traced(1, jax.jit) == traced(1, jax.jit) != traced(1.001, jax.jit)
    assert traced(1, called_back) is None


def test_python_within_a_graph_shows_nothing():
    def custom():
        return pm.CustomDist(
            "x", 0.0, dist=lambda mu, size: pm.Normal.dist(mu, size=size), logp=lambda x, mu: -x * x
        )

    assert trace(m.PymcObject(function=custom)) is None


def test_code_that_cannot_be_read_is_computed_again_and_earlier_results_are_kept(tmp_path):
    """The change is in a part of the density that only cases with the signal reach."""
    state = {"bump": 0}
    study = intrinsic(
        m.BlackBoxObject(
            log_density=lambda x: stats.norm.logpdf(x[:, 0]) + state["bump"] * (x[:, 0] > 2.5),
            sampler=lambda rng, n: rng.normal(size=(n, 1)),
        )
    )

    def stop(done):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_into(study, tmp_path, client=Runner(progress=stop))
    assert not list(tmp_path.rglob("*.npz"))
    assert [run_into(study, tmp_path).reused for _ in range(2)] == [False, True]
    before, name = read_results(tmp_path), study.fingerprint
    state["bump"] = 1
    assert study.fingerprint == name and not run_into(study, tmp_path).reused
    xr.testing.assert_identical(read_results(tmp_path / "earlier-1"), before)
    xr.testing.assert_equal(read_results(tmp_path), run_study(study))
    assert not before.equals(read_results(tmp_path))


def test_a_changed_global_reaches_the_same_objects_in_one_process(toy):
    state = {"sd": 1.0}
    seen = m.Linear(matrix=[[1]], noise_sd=1)
    prior = intrinsic(m.PymcObject(function=lambda: pm.Normal("x", 0, state["sd"])))
    images = m.Generator(function=lambda z: state["sd"] * z[0] * jnp.ones((4, 4)), latent=1)
    camera = m.GaussianBlur(width=0.5, magnitude=1, noise=m.GaussianNoise(sd=1e-9))
    task = m.Task.detection(images, m.GaussianSignal(width=1, magnitude=1, center=(2, 2)))
    study = Study(task=task, systems={"a": camera}, cases=5, observers=["npw"])

    def look():
        # A template's output grows as the SD, and its log LR divides that by the variance.
        spread = np.ptp(run_study(study)["log_lr"].values[..., :5])
        return m.simulate(prior.task, seen, 5).x[:5], spread, prior.fingerprint

    before = look()
    state["sd"] = 3.0
    after = look()
    np.testing.assert_allclose(after[0], 3 * before[0])
    assert after[1] == pytest.approx(before[1] / 3) and after[2] != before[2]


class Lossy(m.PhotonCounting):
    kept: float = 0.5

    def chances(self, beam, thresholds_kev):
        return {k: self.kept * v for k, v in super().chances(beam, thresholds_kev).items()}


class Lossier(Lossy):
    pass


def test_a_subclass_at_any_depth_is_another_study(dual_energy):
    name, system = next(iter(dual_energy.systems.items()))
    detectors = m.PhotonCounting(), Lossy(), Lossy(kept=0.25), Lossier()
    systems = [system.changed(detector=detector) for detector in detectors]
    beam = type("Beam", (m.Exposure,), {"__module__": __name__})(**system.exposures[0].model_dump())
    systems.append(system.changed(exposures=[beam, *system.exposures[1:]]))
    studies = [dual_energy.changed(systems={name: system}) for system in systems]
    own = type("Own", (SvdChannels,), {"__module__": __name__})()
    studies.append(studies[0].changed(channels=own))
    assert [a == b for a in systems for b in systems] == list(np.eye(5).flat)
    assert len({study.fingerprint for study in studies}) == 6
    assert [bool(Work(s, tuple(s.pairs)).key) for s in studies] == [True] + [False] * 5
    assert unreadable_parts(studies[3]) == [f"systems.{name}.detector"]
    for study in studies[1:5]:
        with pytest.raises(ValueError, match="python_subclasses"):
            StudyBuilder("stored")(study.statement(resolved=True))

    def build(kept):
        return studies[0].changed(systems={name: system.changed(detector=Lossy(kept=kept))})

    works, _ = Sweep(build, {"kept": [0.1, 0.9]})._plan()
    assert [pair for pair in works[1][0].pairs if pair[0]] == [p for p in studies[0].pairs if p[0]]
    assert Search(build, {"kept": (0.5, 0.1, 0.9)}).system == name


def test_what_a_subclass_holds_beside_its_fields_is_never_dropped_in_silence():
    class Noisy(m.GaussianNoise):
        def __init__(self, gain=1, **values):
            super().__init__(**values)
            self._gain = gain * self.sd

    assert Noisy(sd=2).changed(sd=3)._gain == 3
    noise = Noisy(gain=5, sd=2)
    assert renewed(noise, {})._gain == cloudpickle.loads(cloudpickle.dumps(noise))._gain == 10
    with pytest.raises(ValueError, match="would lose _gain"):
        noise.changed(sd=3)


def test_a_fit_does_not_replace_a_subclass_with_its_own_physics():
    class Moved(m.Samples):
        def add(self, name="x", dims=()):
            return super().add(name, dims) + 100

    class Labelled(m.Samples):
        def label(self):
            return "mine"

    values = np.random.default_rng(0).normal(size=(200, 1))
    moved, labelled = (
        Work(
            intrinsic(kind(values=values, variables=["x1"], mixture_components=1)),
            (("", "intrinsic"),),
        ).portable
        for kind in (Moved, Labelled)
    )
    assert moved.study.task.h0.examples(5).min() > 90
    assert type(labelled.study.task.h0) is m.GaussianMixture and labelled.key
    with pytest.raises(ValueError, match="patients' data"):
        _payload(moved)


def test_a_search_sees_a_number_that_reaches_the_task_through_a_closure():
    def build(sd):
        study = intrinsic(m.PymcObject(function=lambda: pm.Normal("x", 0, sd)))
        return study.changed(systems={"a": m.Linear(matrix=[[1]], noise_sd=sd)})

    with pytest.raises(ValueError, match="only a system"):
        Search(build, {"sd": (1, 0.5, 2)}).system  # noqa: B018


def test_functions_of_one_name_differ_and_a_copy_forgets(toy):
    first, second = (m.PymcObject(function=lambda sd=sd: pm.Normal("x", 0, sd)) for sd in (1, 2))
    assert first == first.changed() != second
    assert toy.pairs != toy.model_copy(update={"observers": ("bke",)}).pairs
    assert toy.fingerprint == toy.changed(task=replace(toy.task), name="other").fingerprint


def test_a_stored_matrix_is_read_whole_and_a_matrix_free_one_is_code():
    def operator(matrix):
        return m.Operator(matrix=matrix, noise=m.GaussianNoise(sd=1))

    stored = [operator(sparse.diags_array([1, 1, 1, last])) for last in (1.0, 1.0, 1 + 1e-12)]
    assert described(stored[0]) == described(stored[1]) != described(stored[2])
    assert not has_own_code(stored)
    assert has_own_code(operator(LinearOperator((4, 4), lambda x: x, lambda y: y)))


def test_only_models_that_take_a_function_count_as_a_users_code():
    own = {name for kind in ZOO for name in ZOO[kind] if has_own_code(example(kind, name))}
    assert own == {"pymc", "black-box", "generator", "function"}
