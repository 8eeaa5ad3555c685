"""Runs the examples on a page of the manual, for the tests and for the manual's pictures."""

import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from idealobs.studies.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.M | re.S)


def runnable(page: Path) -> list[tuple[str, str, str]]:
    """The language, title and text of each block that `run_page` uses."""
    blocks = BLOCKS.findall(page.read_text("utf-8"))
    return [block for block in blocks if block[1] or block[0] in ("python", "console")]


def run_command(words: list[str]) -> None:
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    if result.exit_code:
        raise RuntimeError(f"idealobs {shlex.join(words)}: {result.stderr}")
    print(result.stdout)


def run_page(page: Path) -> None:
    """In the current folder: Python runs, a block with a title is saved as that file, and
    `console` blocks are typed."""
    names: dict[str, object] = {}
    for language, title, text in runnable(page):
        if title:
            Path(title).write_text(text, "utf-8")
        elif language == "python":
            exec(text, names)
        else:
            for command in re.findall(r"^\$ idealobs (.*)", text, re.M):
                run_command(shlex.split(command))
