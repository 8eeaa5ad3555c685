"""Measures every feature, and writes each table into the manual.

uv run python benchmarks/run.py [PART ...]

A table replaces the one in the manual that has the same header row. A part with arguments is
quoted, as in "learned stacks" or "beside OTHER/.venv/bin/python".
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
USUAL = (
    "spectral",
    "lumpy",
    "design",
    "own_models",
    "own_data",
    "tasks",
    "learned",
    "scans",
    "scale",
)
TABLE = re.compile(r"^(\|.*\|)\n\|[-|]+\|\n(?:\|.*\|\n)*", re.MULTILINE)


def printed_by(part: str) -> str:
    name, *words = shlex.split(part)
    if not (script := HERE / f"{name}.py").is_file():
        sys.exit(f"no part {name}; the usual ones are {', '.join(USUAL)}")
    lines = []
    with subprocess.Popen(
        [sys.executable, script, *words], stdout=subprocess.PIPE, encoding="utf-8"
    ) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode:
        sys.exit(f"{part} failed, so none of its tables was written")
    return "".join(lines)


def write_tables(printed: str, manual: Path) -> list[str]:
    """Gives the header rows of the tables that have no place, or more than one, in the manual."""
    pages, lost = {page: page.read_text("utf-8") for page in manual.glob("*.md")}, []
    for new in TABLE.finditer(printed):
        places = [
            (page, old) for page in pages for old in TABLE.finditer(pages[page]) if old[1] == new[1]
        ]
        if len(places) != 1:
            lost.append(new[1])
            continue
        ((page, old),) = places
        pages[page] = pages[page][: old.start()] + new[0] + pages[page][old.end() :]
        page.write_text(pages[page], "utf-8")
    return lost


if __name__ == "__main__":
    lost = [
        header
        for part in sys.argv[1:] or USUAL
        for header in write_tables(printed_by(part), HERE.parent / "docs")
    ]
    if lost:
        sys.exit(
            "\n".join(["The manual needs exactly one table with each of these headers:", *lost])
        )
