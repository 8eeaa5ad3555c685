"""The user's own JAX code keeps its precision, and ours does not depend on it."""

import subprocess
import sys

PROGRAM = """
import jax.numpy as jnp, numpy as np, pytensor, pytensor.tensor as pt
from idealobs.inference import closed_form, component_laplace
from idealobs.models import Flow, Generator, simulate
from idealobs.studies import read_study

toy = read_study("toy")
system = toy.systems["60 deg"]
y = simulate(toy.task, system, 5).y
engines = closed_form, component_laplace
exact, found = (engine(toy.task, system, y)["evidence"]["log_ratio"].values for engine in engines)
assert abs(exact - found).max() < 1e-12
x = Generator(function=lambda z: 1 + 1e-10 * z, latent=2).examples(4)
assert 0 < np.ptp(x) < 1e-8
assert jnp.ones(1).dtype == "float32"

own = pt.dscalar()  # PyTensor's JAX backend still works in doubles when the user turns to it
assert float(pytensor.function([own], own + 1e-10, mode="JAX")(1.0)) > 1
"""


def test_the_users_jax_stays_in_single_precision():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
