"""Read-only folders, damaged caches, PyTensor in float32, and output that is not UTF-8."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from typer.testing import CliRunner

from idealobs.models import KnownSignal, PymcObject, PymcSystem, Task, simulate
from idealobs.models._core.sealed import SealedFiles
from idealobs.observers import observe
from idealobs.studies import StudyFile, read_results, run_study
from idealobs.studies.cli import app

ROOT = Path(__file__).parents[1]
LAYERS = "models", "inference", "observers", "studies"
COMMAND = [sys.executable, "-c", "from idealobs.studies.cli import app; app()"]
DAMAGE = {
    "cut": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "zeroed": lambda data: bytes(len(data)),
    "flipped": lambda data: data[:-9] + bytes([data[-9] ^ 4]) + data[-8:],
}
CACHED = """
import jax, numpy as np
from idealobs.models.xray._cache import on_disk
from idealobs.models._core.jax_cache import keep_compiled_code
from idealobs.models._core.kernels import kernel

keep_compiled_code()
table, twice = on_disk(lambda n: np.arange(n)), kernel()(lambda x: 2 * x)
print(table(3), table(4), twice(2), twice(0.25), jax.jit(lambda x: x * x + 1)(np.int32(3)))
"""


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_sealed_file_counts_as_absent(tmp_path, damage):
    files = SealedFiles(tmp_path)
    files.put("key", b"0123456789" * 5)
    assert files.get("key") == b"0123456789" * 5
    assert SealedFiles(tmp_path, edition="later").get("key") is None
    (path,) = tmp_path.iterdir()
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert files.get("key") is None


@pytest.mark.slow
def test_every_cache_is_used_and_is_quietly_made_again(tmp_path):
    (script := tmp_path / "cached.py").write_text(CACHED)
    names = "IDEALOBS_CACHE", "IDEALOBS_JAX_CACHE", "NUMBA_CACHE_DIR"
    settings = os.environ | {name: str(tmp_path / name) for name in names}

    def run():
        done = subprocess.run([sys.executable, script], env=settings, capture_output=True)
        assert (done.stdout.strip(), done.stderr) == (b"[0 1 2] [0 1 2 3] 4 0.5 10", b"")
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.sealed")}

    written = run()
    assert {path.relative_to(tmp_path).parts[0] for path in written} == set(names)
    assert run() == written
    contents = [path.read_bytes() for path in written]
    for damaged in contents[1:] + contents[:1], map(DAMAGE["flipped"], contents):
        for path, data in zip(written, damaged, strict=True):
            path.write_bytes(data)
        before = {path: path.stat().st_mtime_ns for path in written}
        assert not run().items() & before.items()


def test_no_kernel_uses_numbas_own_cache():
    files = (path for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))
    assert [p.name for p in files if "cache=True" in p.read_text("utf-8")] == ["kernels.py"]


@pytest.mark.slow
def test_a_read_only_install_and_home_with_pytensor_in_float32(tmp_path):
    """Root is held to the permissions by losing its capabilities."""
    if os.getuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root can write anywhere")
    limited = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.getuid() == 0)
    for layer in LAYERS:
        target = tmp_path / "fixed" / "idealobs" / layer
        shutil.copytree(ROOT / layer, target, ignore=shutil.ignore_patterns("__pycache__"))
    before = set((fixed := tmp_path / "fixed").rglob("*"))
    for path in fixed, *before:
        path.chmod(0o555)
    settings = {"HOME": str(fixed), "PYTHONPATH": str(fixed), "PYTENSOR_FLAGS": "floatX=float32"}
    done = subprocess.run(
        [*limited, *COMMAND, "run", "toy", "--cases", "20", "--out", tmp_path / "out"],
        env=settings | {"PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert done.returncode == 0 and str(fixed) not in done.stderr, done.stderr
    assert set(fixed.rglob("*")) == before
    usual = run_study(StudyFile("toy", cases=20).study())
    np.testing.assert_allclose(read_results(tmp_path / "out")["log_lr"], usual["log_lr"], 1e-9)


def test_floatx_changes_no_result_and_is_left_as_it_was(toy):
    def results():
        patients = PymcObject(function=lambda sd: pm.Normal("x", 0.1, sd), parameters={"sd": 0.7})
        task = Task.detection(patients, KnownSignal(amounts={"x1": 0.3}))
        cases = simulate(task, system := PymcSystem(function=lambda x: pm.Normal("y", x, 0.3)), 5)
        return [
            xr.DataArray(cases.y),
            observe("intrinsic", task, None, cases.x),
            observe("bke", task, system, cases.y, cases.background),
            run_study(StudyFile("toy", cases=20).study()),
        ]

    with pytensor.config.change_flags(floatX="float32"):
        single = results()
        assert pytensor.config.floatX == pm.Normal.dist().dtype == "float32"
    for ours, usual in zip(single, results(), strict=True):
        xr.testing.assert_identical(ours, usual)


def test_output_in_cp1252_keeps_what_it_can_and_escapes_the_rest(cli):
    def narrow(*words):
        result = CliRunner(charset="cp1252").invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0
        return result.stdout_bytes.decode("cp1252")

    rows = "0,1", "0,3", "1,2", "1,4"
    Path("r.csv").write_text("\n".join(["truth,µ 読影 Ł", *rows]), "utf-8")
    assert r"µ \u8aad\u5f71 \u0141" in (said := narrow("roc", "r.csv")) and "0.75" in said
