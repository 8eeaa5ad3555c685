"""Studies of whole scans, through the command line where a user would meet them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scans import ALUMINIUM, reduced, small_task
from typer.testing import CliRunner

from idealobs.models import CtScan, Exposure, Lesion, Task, Torso, simulate
from idealobs.observers import ideal_observer
from idealobs.studies import (
    Runner,
    Search,
    Study,
    Sweep,
    differences,
    matching_dose,
    read_bowtie,
    read_results,
    read_study,
    run_study,
    summarise,
)
from idealobs.studies.cli import app

REFERENCE = Path(__file__).parents[1] / "reference" / "scan"
SMALL = """
observers = ["ideal", "bke"]
[object]
model = "cylinder"
diameter_mm = 100
texture = { sd_mg_ml = { water = 5 }, scale_mm = 5 }
[signal]
model = "lesion"
diameter_mm = 10
at_mm = [10, -6]
adds_mg_ml = { iodine = 0.5 }
[systems."<b>one</b>"]
model = "ct-scan"
views = 120
channels = 60
channel_mm = 2
exposures = [{ kvp = 100, filters_mm = { Al = 4 }, photons = 2e4 }]
"""


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def written(folder, *changes):
    text = SMALL
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (path := folder / "small.toml").write_text(text, "utf-8")
    return path


def scanner(kvp=100, photons=1e5, **settings):
    return CtScan(exposures=[Exposure(kvp=kvp, filters_mm=ALUMINIUM, photons=photons)], **settings)


@pytest.fixture(scope="module")
def torsos():
    lesion = Lesion(diameter_mm=8, places=2, adds_mg_ml={"iodine": 0.5})
    return Task.detection(Torso(patients=3, organ="liver", grid_mm=3), lesion)


@pytest.mark.parametrize("name", ["textured", "off_centre", "dead_time"])
def test_the_reference_studies(name):
    study = read_study(REFERENCE / f"{name}.toml")
    found = summarise(Sweep(lambda seed: study, {"seed": [0]}).run())
    both = pd.read_csv(REFERENCE / f"{name}.expected.csv", dtype={"system": str}).merge(
        found, on=["system", "observer"], how="outer"
    )
    assert list(both["detectability_y"]) == pytest.approx(list(both["detectability_x"]), rel=0.01)


@pytest.mark.slow
def test_a_run_writes_its_tables_and_a_report_that_can_be_drawn_again(tmp_path):
    done = command("run", written(tmp_path), "--out", out := tmp_path / "out")
    assert done.exit_code == 0, done.output
    summary, sites = (pd.read_csv(out / f"{name}.csv") for name in ("summary", "sites"))
    assert list(summary["detectability"]) == pytest.approx(list(sites["detectability"]))
    assert summary["detectability"][0] < summary["detectability"][1]
    page = (out / "report.html").read_text("utf-8")
    assert "<b>one" not in page
    for words in "Water-equivalent diameter", "mAs", "CTDIvol", "A map of d′", "another texture":
        assert words in page
    (out / "report.html").unlink()
    assert command("report", out).exit_code == 0
    assert (out / "report.html").read_text("utf-8") == page
    assert json.loads(read_results(out).attrs["study"])["signal"]["at_mm"] == [[10, -6]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("[10, -6]", "[70, 0]"), "outside the body"),
        (("channels = 60", "channels = 40"), "wider than the fan"),
        (("photons = 2e4", "mas = 5000"), "tube cannot give this dose"),
        (('"bke"', '"hotelling"'), "gives no d′ in a scan"),
        (("iodine = 0.5", "iodine = 0"), "the same under both hypotheses"),
        ((", photons = 2e4 }]", "}]\n[dose]\nenergy_imparted_nj = 1"), "ctdi_vol_mgy"),
    ],
)
def test_what_cannot_be_done_gets_a_message(tmp_path, change, message):
    done = command("run", written(tmp_path, change), "--out", tmp_path / "out")
    assert done.exit_code != 0 and message in " ".join(done.output.split())


def test_score_rates_a_file_of_sinograms_and_refuses_other_data(tmp_path):
    study = read_study(path := written(tmp_path, ("views = 120", "views = 24")))
    (system,) = study.systems.values()
    np.save(data := tmp_path / "y.npy", y := simulate(study.task, system, 2).y)
    printed = [
        float(line.split(",")[0]) for line in command("score", path, data).stdout.split()[1:]
    ]
    assert printed == pytest.approx(ideal_observer(study.task, system, y)["log_lr"].values)
    np.save(data, np.round(y / 2))
    assert "no scan of the study's patients" in " ".join(
        command("score", path, data).output.split()
    )


def test_the_matching_dose_of_a_known_background_is_the_ratio_of_the_photons(torsos):
    systems = {"faint": scanner(photons=4e4), "bright": scanner()}
    study = Study(task=torsos, systems=systems, observers=["bke"])
    match = matching_dose(study, "faint", "bright")
    assert match.factor == pytest.approx(2.5, rel=1e-3) and match.low < 2.5 < match.high


@pytest.mark.slow
def test_the_curves_are_those_of_studies_that_are_run_in_full(torsos):
    results = run_study(Study(task=torsos, systems={"a": scanner(), "b": scanner(kvp=80)}))
    curves = results["curves"].to_dataset(inherit=False).to_dataframe()
    curves = curves.set_index(["scanner", "varied", "factor"])["pooled"]
    texture = {"sd_mg_ml": {"water": 16, "iodine": 0.6}, "scale_mm": 5}
    rough = Task.detection(torsos.background.patients.changed(texture=texture), torsos.signal)
    for key, task, system in ("dose", torsos, scanner(photons=4e5)), ("texture", rough, scanner()):
        sweep = Sweep(lambda seed, t=task, s=system: Study(task=t, systems={"a": s}), {"seed": [0]})
        assert curves["a", key, 4] == pytest.approx(
            summarise(sweep.run())["detectability"][0], 0.02
        )
    (pair,) = differences(results).itertuples()
    d = summarise(results).set_index("system")["detectability"]
    assert pair.ratio == pytest.approx(d[pair.better] / d[pair.worse])
    assert pair.low < pair.ratio < pair.high


def test_a_sweep_may_change_the_sites_and_refuse_a_point():
    def build(diameter_mm, count):
        task = small_task({"at_mm": None, "places": int(count)}, diameter_mm=diameter_mm, grid_mm=4)
        return Study(task=task, systems={"one": scanner()}, observers=["bke"])

    results = Sweep(build, {"diameter_mm": [100, 200, 600], "count": [1, 3]}).run()
    summary = summarise(results)
    assert list(summary["site_count"]) == [1, 3, 1, 3]
    assert summary["detectability"][:2].min() > 1.5 * summary["detectability"][2:].max()
    assert "wider than the fan" in results["refused"].sel(diameter_mm=600, count=1).item()


@pytest.mark.slow
@pytest.mark.parametrize("worst_size", [False, True])
def test_a_search_finds_the_best_of_a_sweep(torsos, worst_size):
    def build(threshold):
        exposure = Exposure(
            kvp=100, filters_mm=ALUMINIUM, photons=1e5, thresholds_kev=[20, threshold]
        )
        return Study(task=torsos, systems={"one": CtScan(exposures=[exposure])})

    column = "worst_size" if worst_size else "detectability"
    found = summarise(results := Search(build, {"threshold": (35, 30, 90)}, worst_size).run())
    swept = summarise(Sweep(build, {"threshold": range(40, 85, 5)}).run())[column]
    assert found[column][1] >= 0.9999 * swept.max() > found[column][0]
    assert results["search"]["trial_detectability"].max() == pytest.approx(found[column][1])


@pytest.mark.slow
def test_workers_and_saved_chunks_give_the_same_results(torsos, tmp_path):
    from distributed import Client

    sweep = Sweep(
        lambda n: Study(task=torsos, systems={"a": scanner(photons=n)}), {"n": [1e4, 1e5]}
    )
    here = sweep.run(Runner(saved=tmp_path))
    saved = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert len(saved) == 3 and sweep.run(Runner(saved=tmp_path)).equals(here)
    assert saved == {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    with Client(
        processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None
    ) as client:
        assert sweep.run(client).equals(here)


@pytest.mark.parametrize(
    "text",
    [
        "# angle, materials in cm ('al', 'graphite', 'cu', 'ti')\n"
        "-0.2\t1\t0\t0\t0\n0\t0.2\t0\t0\t0\n0.2\t1\t0\t0\t0\n",
        "angle (deg),Al (mm)\r\n0,2\r\n11.459156,10\r\n",
        "Fan angle;Al_cm\n0,2;1\n0;0,2\n-0,2;1\n",
    ],
)
def test_a_bowtie_reads_from_xcist_or_from_a_table(tmp_path, text):
    (path := tmp_path / "bowtie.txt").write_text(text, "utf-8")
    bowtie = read_bowtie(path)
    assert bowtie.at_centre_mm == pytest.approx({"Al": 2})
    assert bowtie.beyond_centre_mm(np.array([-0.1, 0.3]), 595)[:, 0] == pytest.approx([4, 8])
    assert reduced(bowtie=bowtie).ray.bowtie_mm == pytest.approx({"Al": 2})


def test_a_bowtie_needs_its_materials_and_units(tmp_path):
    (path := tmp_path / "bowtie.csv").write_text("angle,Al\n0,2\n0.2,10\n", "utf-8")
    with pytest.raises(ValueError, match="material and unit"):
        read_bowtie(path)


def test_xcists_own_bowties(samples):
    for name in "small", "medium", "large":
        bowtie = read_bowtie(samples / "detectors" / f"{name}.txt")
        assert 30 < bowtie.beyond_centre_mm(np.array(0.47), 595)[0] < 36


@pytest.mark.long
def test_liver_lesion_runs_on_real_series_and_names_no_patient(samples, tmp_path):
    import pydicom

    folder = samples / "ct" / "series"
    text = command("new", "liver-lesion", "--dicom", folder).stdout
    (path := tmp_path / "own.toml").write_text(text, "utf-8")
    done = command("run", path, "--out", tmp_path / "out")
    assert done.exit_code == 0, done.output
    outputs = b"".join(file.read_bytes() for file in (tmp_path / "out").iterdir())
    for file in folder.rglob("*.dcm"):
        header = pydicom.dcmread(file, stop_before_pixels=True)
        keys = "PatientID", "PatientName", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"
        for secret in *(str(header.get(key, "")) for key in keys), file.name, str(folder):
            assert len(secret) < 8 or secret.encode() not in outputs + done.output.encode()


@pytest.mark.slow
def test_the_design_commands_on_a_study_file(tmp_path):
    two = ("photons = 2e4", "photons = { values = [1e4, 3e4] }")
    sizes = ("diameter_mm = 10\n", "diameter_mm = { values = [8, 12] }\n")
    done = command("run", written(tmp_path, two, sizes), "--out", tmp_path / "swept")
    assert done.exit_code == 0, done.output
    assert "highest at diameter_mm = 12, photons = 30000" in " ".join(done.output.split())
    assert len(pd.read_csv(tmp_path / "swept" / "sites.csv")) == 8

    varied = ("Al = 4", "Al = { start = 4, from = 1, to = 6 }")
    done = command(
        "optimize", written(tmp_path, varied), "--out", tmp_path / "best", "--worst-size"
    )
    assert done.exit_code == 0, done.output
    best = read_study(tmp_path / "best" / "best.toml")
    assert list(best.systems) == ["start", "best"] and best.scanned
    done = command("match", tmp_path / "best" / "best.toml", "--to", "best")
    assert done.exit_code == 0 and "matches best" in done.output
