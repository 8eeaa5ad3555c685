# /// script
# requires-python = ">=3.12"
# dependencies = ["numba>=0.68", "nutpie", "pymc-extras"]
# ///
"""nutpie and pymc-extras on the log-normal model, in an environment of their own: pymc-extras
needs an older PyMC. Each gives one hypothesis's posterior for one case, and no likelihood ratio."""

import logging
import time
from functools import partial

import numpy as np
import nutpie
import pymc as pm
from pymc_extras import fit_laplace

logging.disable(logging.WARNING)
print("\n| log-normal, 10 dimensions, compiled | ms a case |\n|---|---|")
with pm.Model() as model:
    x = pm.LogNormal("x", 0, 0.6, shape=10)
    pm.Poisson("y", 8 * x, observed=np.random.default_rng(0).poisson(9, 10))
fits = {
    "nutpie": partial(
        nutpie.sample, nutpie.compile_pymc_model(model), chains=4, progress_bar=False
    ),
    "pymc-extras' `fit_laplace`": partial(fit_laplace, "trust-ncg", model=model, progressbar=False),
}
for label, fit in fits.items():
    fit()
    start = time.perf_counter()
    fit()
    print(f"| {label} | {1e3 * (time.perf_counter() - start):.0f} |")
