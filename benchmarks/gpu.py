"""The spectral studies on JAX's default device, beside the same machine's CPU.

uv run --extra gpu python benchmarks/gpu.py
"""

import os
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
from timing import REFERENCE, header, once, row

PAIRS = 50_000


def _scored() -> dict[str, tuple[float, float, np.ndarray]]:
    from idealobs.models import simulate
    from idealobs.observers import ideal_observer
    from idealobs.studies import read_study

    found = {}
    for name in "smooth", "needle", "low_dose":
        study = read_study(REFERENCE / "spectral" / f"{name}.toml")
        (system,) = study.systems.values()
        score = partial(ideal_observer, study.task, system, simulate(study.task, system, PAIRS).y)
        first, (again, scores) = once(score)[0], once(score)
        found[name] = first, again, scores["log_lr"].values
    return found


if __name__ == "__main__" and sys.argv[1:]:
    sys.stdout.buffer.write(pickle.dumps(_scored()))
elif __name__ == "__main__":
    cpu, device = (
        pickle.loads(
            subprocess.check_output([sys.executable, __file__, "score"], env=os.environ | env)
        )
        for env in ({"JAX_PLATFORMS": "cpu"}, {"JAX_PLATFORMS": "cuda"})
    )
    header("study", "CPU, µs a case", "GPU, µs a case", "first call, s: CPU, GPU", "largest gap")
    for name, (first, again, log_lr) in device.items():
        times = (f"{1e6 * seconds / (2 * PAIRS):.1f}" for seconds in (cpu[name][1], again))
        gap = abs(log_lr - cpu[name][2]).max()
        row(f"`{name}`", *times, f"{cpu[name][0]:.0f}, {first:.0f}", f"{gap:.0e}")
