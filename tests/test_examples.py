"""The notebooks run from top to bottom, and so do the examples in the manual."""

import re
import shlex
from importlib import import_module
from pathlib import Path

import generate
import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
BLOCKS = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.M | re.S)


def runnable(page):
    """Python runs, a block with a title is saved as that file, and `console` blocks are typed."""
    blocks = BLOCKS.findall(page.read_text("utf-8"))
    return [block for block in blocks if block[1] or block[0] in ("python", "console")]


SLOW_PAGES = ("protocols", "own-model", "patients")
PAGES = [page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if runnable(page)]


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
            explained = generate.meanings(public).keys() & {key, field.alias}
            assert explained or field.exclude or key == "model", (name, key)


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
        for page in sorted(PAGES)
    ],
)
def test_a_pages_examples_run_in_order(page, cli, capsys):
    names = {}
    for language, title, text in runnable(page):
        if title:
            Path(title).write_text(text, "utf-8")
        elif language == "python":
            exec(text, names)
        else:
            for command in re.findall(r"^\$ idealobs (.*)", text, re.M):
                result = cli(*shlex.split(command))
                assert result.exit_code == 0, result.stderr
                print(result.stdout)
    assert "nan" not in capsys.readouterr().out.casefold().split()
