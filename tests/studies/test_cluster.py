"""A real Dask scheduler and workers on loopback, which share no folder with the client."""

import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import xarray as xr
from distributed import Client

from idealobs.models import KnownSignal, PymcObject, Task
from idealobs.studies import (
    Runner,
    Search,
    Study,
    StudyFile,
    Sweep,
    read_results,
    read_study,
    run_study,
)

DASK, LOCAL = (
    Path(sys.executable).with_name("dask"),
    ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
)
OWN_CODE = """
cases = 20
object = { model = "pymc", function = "mine:patients" }
signal = { model = "known", amounts = { x1 = 0.5 } }
systems.a = { model = "linear", matrix = [[1]], noise_sd = 1 }
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:

        def start(*words):
            words = [DASK, *words, "--no-dashboard", "--scheduler-file", "s.json", *LOCAL]
            process = stack.enter_context(
                subprocess.Popen(words, cwd=folder, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        client = stack.enter_context(Client(scheduler_file=folder / "s.json", timeout=60))
        client.wait_for_workers(2, 60)
        yield client, workers, json.loads((folder / "s.json").read_text())["address"]


@pytest.mark.slow
def test_the_command_sends_the_studys_own_code(cluster, cli):
    Path("scale.py").write_text("def spread():\n    return 0.5\n")
    Path("mine.py").write_text(
        "import pymc, scale\npatients = lambda: pymc.Gamma('x', 2, scale.spread())"
    )
    Path("s.toml").write_text(OWN_CODE)
    assert cli("run", "s.toml", "--out", "there", "--scheduler", cluster[2]).exit_code == 0
    cli("run", "s.toml", "--out", "here")
    xr.testing.assert_identical(read_results("there"), read_results("here"))
    Path("mine.py").write_text("raise SystemExit('it ran')")
    assert cli("report", "here").exit_code == 0 and "left out" in Path(
        "here/report.html"
    ).read_text("utf-8")


def test_workers_get_a_module_as_the_client_has_it(cluster, tmp_path, monkeypatch):
    (tmp_path / "wide_helper.py").write_text("SD = 1.0")
    (tmp_path / "wide.py").write_text(
        "import pymc, wide_helper\ndef patients():\n    return pymc.Normal('x', 0, wide_helper.SD)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    wide = importlib.import_module("wide")
    task = Task.detection(PymcObject(function=wide.patients), KnownSignal(amounts={"x1": 1}))
    study = Study(task=task, systems={}, cases=5, observers=["intrinsic"])
    for wide.wide_helper.SD in 1.0, 2.0:
        xr.testing.assert_identical(run_study(study, cluster[0]), run_study(study))


def test_twelve_chunks_are_spread_over_three_workers_of_eight_threads(toy, monkeypatch):
    monkeypatch.setattr("idealobs.studies.chunks.CHUNK_CASES", 64)
    monkeypatch.delenv(setting := "XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    study = toy.changed(cases=6 * 64, observers=["intrinsic"])
    layout = {"n_workers": 3, "threads_per_worker": 8, "processes": False}
    local = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with Client(**layout, **local, scheduler_kwargs={"dashboard": False}) as client:
        there = run_study(study, client)
        chunks = client.run(
            lambda dask_worker: sum(
                entry[0].startswith("_alone") and entry[1:3] == ("executing", "memory")
                for entry in dask_worker.state.log
            )
        )
    assert list(chunks.values()) == [4, 4, 4] and os.environ[setting] == "false"
    xr.testing.assert_identical(there, run_study(study))


def test_sweeps_and_searches_are_the_same(cluster, toy):
    def build(angle):
        return toy.changed(cases=300, systems={"a": toy.systems["30 deg"].changed(angle_deg=angle)})

    for job in Sweep(build, {"angle": [10, 50, 90]}), Search(build, {"angle": (30, 10, 170)}):
        xr.testing.assert_identical(job.run(cluster[0]), job.run())


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    ["lumpy", "localization", "learned-prior", "classification", "tomography", "clustered-lumpy"],
)
def test_built_in_studies_are_the_same(cluster, name):
    study = read_study(name).changed(cases=30)
    there, here = run_study(study, cluster[0]), run_study(study)
    xr.testing.assert_allclose(there["log_lr"], here["log_lr"], atol=1e-6)


@pytest.mark.slow
def test_a_worker_that_is_killed_changes_nothing(cluster):
    (client, workers, _), study = cluster, StudyFile("dual-energy", cases=40_000).study()

    def progress(done):
        if done > 0.3:
            workers[0].kill()

    xr.testing.assert_identical(
        run_study(study, Runner(client, progress=progress)), run_study(study)
    )
    assert len(client.nthreads()) == 1


@pytest.mark.long
def test_local_workers(cli):
    assert (
        cli("run", "toy", "--out", "a", "--workers", 2).stdout
        == cli("run", "toy", "--out", "b").stdout
        != ""
    )


@pytest.mark.long
def test_ctrl_c_stops_local_workers_quietly(tmp_path, hearing_ctrl_c):
    words = "run", "toy", "--cases", "5000000", "--workers", "2", "--out", tmp_path
    with subprocess.Popen(
        [Path(sys.executable).with_name("idealobs"), *words],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=hearing_ctrl_c,
    ) as process:
        while process.poll() is None and not any(tmp_path.glob(".unfinished/*.npz")):
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        said = process.stderr.read()
    assert "carries on" in said and "Traceback" not in said


def test_an_unreachable_scheduler_is_named(cli, monkeypatch):
    monkeypatch.setattr("idealobs.studies.cli.workers.CONNECT_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert (
            f"no Dask scheduler answers at {address}"
            in cli("run", "toy", "--scheduler", address).stderr
        )


@pytest.mark.long
def test_the_manuals_slurm_script_with_a_stand_in_for_sbatch(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "large-studies.md").read_text("utf-8")
    script = page.split('title="slurm.py"\n')[1].split("```")[0]
    for old, new in ("ib0", "lo"), ("jobs=20", "jobs=1"), ("1_000_000", "100"):
        script = script.replace(old, new)
    commands = {
        "sbatch": 'setsid bash -c "$(cat $1)" >/dev/null 2>&1 & echo Submitted batch job $!',
        "scancel": "kill -- -$1; true",
    }
    for name, text in commands.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)
    path = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=path, check=True, timeout=200)
    assert read_results(tmp_path / "results")["truth"].size == 200
