"""The notebooks run from top to bottom, and so do the examples in the manual."""

import re
from importlib import import_module
from pathlib import Path

import generate
import nbformat
import pictures
import pytest
import reference_keys
from nbclient import NotebookClient
from page_runner import PAGES, ROOT, run_page, runnable
from PIL import Image

from idealobs.studies.builtin import STUDIES

SLOW_PAGES = ("protocols", "own-model", "patients")
PICTURES = [picture for page in PAGES for picture in pictures.stated(page)]


def test_the_generated_pages_are_current():
    for name, write in generate.PAGES.items():
        assert (ROOT / "docs" / name).read_text("utf-8") == write(), "run docs/generate.py"


@pytest.mark.parametrize("layer", ["models", "inference", "observers", "studies"])
def test_every_public_name_explains_itself_and_its_keys(layer):
    package = import_module(f"idealobs.{layer}")
    for name in package.__all__:
        public = getattr(package, name)
        assert public.__doc__, name
        fields = getattr(public, "model_fields", {})
        for key, field in fields.items():
            explained = reference_keys.meanings(public).keys() & {key, field.alias}
            assert explained or field.exclude or key == "model", (name, key)


NAMED_UNITS = {
    "per_mm": "1/mm|cycles a mm",
    "per_pixel": "cycles a pixel",
    "mm2": "mm²",
    "mg_ml": "mg/ml",
    "g_ml": "g/ml",
    "px": "pixels",
    "deg": "degrees",
    "rad": "radians",
    "kev": "keV",
    "kvp": "kV",
    "um": "µm",
    "ugy": "µGy",
    "mgy": "mGy",
    "nj": "nJ",
    "mas": "mAs",
    "ma": "mA",
    "kw": "kW",
    "hu": "HU",
} | {unit: unit for unit in ("mm", "cm", "ms", "ns", "seconds")}
OTHER_UNITS = (
    "units?|pixels?|mm|keV|g/ml|photons|any scale|share|fraction|ratio|multiple|mean number"
    "|label|not zero|True"
)


def test_every_key_of_the_reference_has_a_meaning_of_its_own_and_a_unit():
    faults, count = [], 0
    for heading, _, keys in reference_keys.sections():
        for name, meaning, value, _ in keys:
            count += 1
            fragment = re.match(r"Of |As for |Likewise|In \S+[.;]", meaning)
            named = [unit for end, unit in NAMED_UNITS.items() if re.search(f"(^|_){end}$", name)]
            real = re.search("(?<!whole )number|array", value)
            unit = named[0] if named else OTHER_UNITS if real else ""
            if fragment or len(meaning.split()) < 4 or not re.search(rf"\b({unit})(?!\w)", meaning):
                faults.append(f"{heading}: {name}: {meaning}")
    assert count > 400 and not faults, "\n".join(faults)


def figure_count(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return sum("image/png" in output.get("data", {}) for output in outputs)


NOTEBOOKS = [
    pytest.param(
        path,
        id=path.stem,
        marks=pytest.mark.long
        if path.stem in ("collimators", "fit-lumpy", "park-clarkson")
        else pytest.mark.slow,
    )
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
]


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_a_notebook_draws_the_figures_it_was_saved_with(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    saved = figure_count(notebook)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert figure_count(notebook) == saved > 0


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem in SLOW_PAGES))
        for page in PAGES
        if runnable(page)
    ],
)
def test_a_pages_examples_run_in_order_and_make_its_pictures(page, cli, capsys):
    run_page(page)
    assert "nan" not in capsys.readouterr().out.casefold().split()
    for picture in pictures.stated(page):
        assert picture.command or picture.taken_from(Path(picture.source)).width > 300


def test_every_picture_is_shown_is_small_and_has_one_source():
    shown = {
        (page.parent / link).resolve()
        for page in PAGES
        for link, _ in pictures.SHOWN.findall(page.read_text("utf-8"))
    }
    files = sorted(pictures.FOLDER.resolve().iterdir())
    assert shown == set(files)
    assert sorted(picture.name for picture in PICTURES) == sorted(file.stem for file in files)
    assert [file.name for file in files if file.stat().st_size > 80_000] == []
    for picture in PICTURES:
        assert picture.command[1] in STUDIES if picture.command else runnable(picture.page)


def test_the_gallery_has_each_built_in_study_and_the_command_of_each_picture():
    page = ROOT / "docs" / "gallery.md"
    commands = re.findall(r"^`(idealobs .*)`$", page.read_text("utf-8"), re.M)
    assert sorted(command.split()[2] for command in commands) == sorted(STUDIES)
    assert {picture.source for picture in pictures.stated(page)} <= set(commands)


def test_a_picture_is_taken_from_a_built_in_studys_report(cli, tmp_path):
    both = pictures.Picture("toy", ROOT, "idealobs run toy --cases 50", ["Results", "ROC curves"])
    pictures.draw(both, tmp_path, tmp_path)
    (report,) = tmp_path.glob("*/report.html")
    heights = [both._replace(words=[words]).taken_from(report).height for words in both.words]
    assert Image.open("toy.png").height == sum(heights) != 2 * heights[0]
    with pytest.raises(ValueError, match="'Spectra' is in none of"):
        both._replace(words=["Spectra"]).taken_from(report)
