"""The general engine on models that are not in the zoo, beside `pm.sample`."""

import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
from scipy import stats
from timing import header, once, row, seconds

from idealobs.inference import CorrectedLaplace, CorrectedVariational
from idealobs.models import BlackBoxSystem, simulate


def main() -> None:
    import users_models as users

    black_box = BlackBoxSystem(
        log_density=lambda y, x: stats.poisson.logpmf(y, 8 * x).sum(1),
        sampler=lambda rng, x: rng.poisson(8 * x),
    )
    header(
        "model",
        "dimensions",
        "ms a case",
        "× `pm.sample`",
        "median error",
        "within 0.1",
        "first call, s",
    )
    for label, model, sizes, engine, system in [
        ("Log-normal, Poisson counts", users.log_normal_counts, (2, 10), CorrectedLaplace, None),
        ("Student's t, prior and noise", users.student, (2, 10), CorrectedLaplace, None),
        ("Two modes", users.squared, (2, 10), CorrectedLaplace, None),
        ("Log-normal, variational", users.log_normal_counts, (10,), CorrectedVariational, None),
        ("Log-normal, black box", users.log_normal_counts, (2,), CorrectedLaplace, black_box),
    ]:
        for size in sizes:
            task, own, log_lr = model(size)
            y = simulate(task, own, 100 if system else 500, seed=2027).y
            ready, score = once(partial(engine, task, system or own))
            ready += once(partial(score, y[:1]))[0]
            elapsed, tree = once(partial(score, y))
            gap, each = abs(tree["evidence"]["log_ratio"].values - log_lr(y)), elapsed / len(y)
            sample = partial(pm.sample, model=task.model(own, y[0]), cores=1, chains=2, quiet=True)
            ratio = seconds(partial(sample, compute_convergence_checks=False), 1) / each
            row(
                label, size, f"{1e3 * each:.1f}", f"{ratio:.0f}", f"{np.median(gap):.3f}",
                f"{np.mean(gap < 0.1):.1%}", f"{ready:.1f}",
            )  # fmt: skip


if __name__ == "__main__":
    main()
    subprocess.run(
        ["uv", "run", "--quiet", "--script", Path(__file__).with_name("neighbours.py")], check=True
    )
