"""Each layer imports only from those above it, and light commands stay light."""

import ast
import doctest
import importlib
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain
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


def test_every_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    needed = chain(project["dependencies"], *project["optional-dependencies"].values())
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in needed}
    owners = packages_distributions()
    used = {name.split(".")[0] for path in MODULES.values() for name in imports(path)}
    for name in sorted(used - {*sys.stdlib_module_names, "idealobs"}):
        assert declared & {owner.lower().replace("_", "-") for owner in owners[name]}, name


def test_no_layer_above_the_models_tests_a_models_class():
    from idealobs import models

    for module, path in MODULES.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))) if rank(module) else ():
            if isinstance(node, ast.Call) and ast.unparse(node.func) in (
                "isinstance",
                "issubclass",
            ):
                named = set(re.findall(r"\w+", ast.unparse(node.args[1])))
                assert not named & set(models.__all__) - {"Task"}, (module, node.lineno)


def test_docstring_examples():
    with_examples = [name for name, path in MODULES.items() if ">>>" in path.read_text("utf-8")]
    assert with_examples
    for name in with_examples:
        assert doctest.testmod(importlib.import_module(f"idealobs.{name}")).failed == 0
