"""Each layer imports only from those above it, and light commands stay light."""

import ast
import doctest
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["models", "inference", "observers", "studies"]
OUTER = ("studies.files", "studies.report", "studies.cli", "studies.builtin")
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for layer in LAYERS
    for path in sorted((ROOT / layer).rglob("*.py"))
}


def rank(module):
    return len(LAYERS) if module.startswith(OUTER) else LAYERS.index(module.split(".")[0])


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or "")
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_layer_imports_from_below():
    for module, path in MODULES.items():
        for name in imports(path):
            assert not name.startswith("."), module
            if name.startswith("idealobs."):
                assert rank(name.removeprefix("idealobs.")) <= rank(module), (module, name)
            elif name.split(".")[0] in {"tomllib", "tomlkit", "jinja2", "typer", "rich", "pydicom"}:
                assert module.startswith(OUTER), (module, name)


@pytest.mark.parametrize(
    "statement",
    ["import idealobs.studies.cli", "from idealobs.observers import roc, calibration_slope"],
)
def test_light_imports_load_no_heavy_library(statement):
    check = f"{statement}; import sys; print({{'pymc', 'jax', 'spekpy'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def test_docstring_examples():
    with_examples = [name for name, path in MODULES.items() if ">>>" in path.read_text("utf-8")]
    assert with_examples
    for name in with_examples:
        assert doctest.testmod(importlib.import_module(f"idealobs.{name}")).failed == 0
