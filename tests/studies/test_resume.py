"""Interrupted runs, and folders that two runs want."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from filelock import FileLock

from idealobs.studies import Runner, StudyFile, chunks, read_results, run_into

COMMAND = [sys.executable, "-c", "from idealobs.studies.cli import app; app()"]


@pytest.fixture
def rated(monkeypatch):
    """The spans that are rated, in chunks of 64 cases."""
    spans, rate = [], chunks.Rater.__call__
    monkeypatch.setattr(chunks, "CHUNK_CASES", 64)
    monkeypatch.setattr(
        chunks.Rater, "__call__", lambda self, span: spans.append(span) or rate(self, span)
    )
    return spans


def interrupted(job, folder, after, **options):
    def progress(done):
        if done >= after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_into(job, folder, client=Runner(progress=progress), **options)


@pytest.mark.parametrize(
    "varied", ["30", "{ values = [20, 40] }", "{ start = 30, from = 10, to = 170 }"]
)
def test_a_run_a_sweep_and_a_search_carry_on(cli, rated, varied):
    Path("s.toml").write_text(
        cli("new", "toy").stdout.replace("angle_deg = 30", f"angle_deg = {varied}")
    )
    file = StudyFile("s.toml", cases=150)
    job = file.search() if "start" in varied else file.job()
    run_into(job, "whole")
    needed = len(rated)
    for after in 0.2, 0.4, 0.95:
        interrupted(job, "broken", after)
    run_into(job, "broken")
    assert len(rated) == 2 * needed
    xr.testing.assert_identical(read_results("broken"), read_results("whole"))
    assert {p.name for p in Path("broken").iterdir()} == {p.name for p in Path("whole").iterdir()}


def test_a_changed_study_or_a_damaged_chunk_is_never_reused(cli, rated, toy):
    study = toy.changed(cases=150)
    interrupted(study, "a", 0.5)
    assert (
        "unfinished run of a different"
        in cli("run", "toy", "--cases", 150, "--seed", 1, "--out", "a").stderr
    )
    chunk = min(Path("a/.unfinished").glob("*.npz"))
    chunk.write_bytes(chunk.read_bytes()[:-500])
    rated.clear()
    run_into(study, "a")
    assert len(rated) == 3 + 1

    before = Path("a/results.nc").read_bytes()
    interrupted(study.changed(seed=1), "a", 0.5, overwrite=True)
    assert Path("a/results.nc").read_bytes() == before
    rated.clear()
    run_into(study.changed(seed=2), "a", overwrite=True)
    assert len(rated) == 6


def test_any_damage_to_a_chunk_is_quietly_mended(tmp_path, rated, toy):
    study = toy.changed(cases=256, observers=["intrinsic"])
    whole = Runner(saved=tmp_path).rate(study, study.pairs)
    paths = sorted(tmp_path.iterdir())
    data, arrays = [path.read_bytes() for path in paths], dict(np.load(paths[0]))
    np.savez(paths[0], **arrays | {"log_lr": arrays["log_lr"][..., :1]})
    np.savez(paths[1], other=np.zeros(3))
    paths[2].write_bytes(data[3])
    paths[3].write_bytes(bytes(len(data[3])))
    paths[4].write_bytes(data[4].replace(b"(1, 1, 64)", b"(1, 1,  1)"))
    rated.clear()
    xr.testing.assert_identical(Runner(saved=tmp_path).rate(study, study.pairs), whole)
    assert len(rated) == 5

    work, saved = chunks.Work(study, tuple(study.pairs)), Runner(saved=tmp_path)
    job = work, work.spans[0]
    path, chunk = saved._path(job), saved._load(job)
    good = path.read_bytes()
    for place in range(0, len(good), 3):
        path.write_bytes(good[:place] + bytes([good[place] ^ 1 << place % 8]) + good[place + 1 :])
        np.testing.assert_equal(saved._load(job) or chunk, chunk)


def test_a_second_run_is_turned_away(cli):
    Path("a").mkdir()
    with FileLock("a/.lock"):
        assert "another run is writing" in cli("run", "toy", "--cases", 50, "--out", "a").stderr
    assert cli("run", "toy", "--cases", 50, "--out", "a").exit_code == 0


def test_a_full_disk_loses_nothing(cli):
    """A limit on file size lets the chunks be written, and not the results."""
    limit = "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
    limit += "resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000,) * 2)\n"
    words = ["run", "toy", "--cases", "20000", "--out", "a"]
    full = subprocess.run(
        [*COMMAND[:2], limit + COMMAND[2], *words], capture_output=True, text=True
    )
    assert full.returncode == 1 and "too large" in full.stderr and "Traceback" not in full.stderr
    assert len(list(Path("a/.unfinished").glob("*.npz"))) == 4
    assert cli(*words).exit_code == 0


def test_the_report_is_drawn_again_from_the_results_alone(cli):
    cli("run", "toy", "--cases", 50, "--out", "a")
    Path("b").mkdir()
    Path("a/results.nc").rename("b/results.nc")
    assert "90 deg" in cli("report", "b").stdout
    for name in "report.html", "summary.csv":
        assert Path("b", name).read_bytes() == Path("a", name).read_bytes()
    assert "No such file" in cli("report", "a").stderr


@pytest.mark.long
@pytest.mark.parametrize(("study", "cases"), [("dual-energy", "1000000"), ("lumpy", "3000")])
def test_ten_kills_change_nothing(tmp_path, hearing_ctrl_c, study, cases):
    text = subprocess.check_output([*COMMAND, "new", study], text=True).replace(', "cio"]', "]")
    (tmp_path / "s.toml").write_text(text)
    run, rng = (
        [*COMMAND, "run", tmp_path / "s.toml", "--cases", cases, "--out"],
        np.random.default_rng(0),
    )
    start = time.monotonic()
    subprocess.run([*run, tmp_path / "whole"], check=True)
    saved, whole = {}, time.monotonic() - start
    for kill in range(10):
        with subprocess.Popen([*run, tmp_path / "broken"], preexec_fn=hearing_ctrl_c) as process:
            time.sleep(whole * rng.uniform(0.02, 0.11))
            process.send_signal(signal.SIGKILL if kill % 2 else signal.SIGINT)
        assert process.returncode != 0
        for path in tmp_path.glob("broken/.unfinished/*.npz"):
            assert saved.setdefault(path, path.stat().st_mtime_ns) == path.stat().st_mtime_ns
    subprocess.run([*run, tmp_path / "broken"], check=True)
    assert len(saved) > 3
    xr.testing.assert_identical(read_results(tmp_path / "broken"), read_results(tmp_path / "whole"))
