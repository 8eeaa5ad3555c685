"""`run`, for a study file that names sets of stacks."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer

from idealobs.studies.cli.terminal import note, print_table


def _names_stacks(source: str) -> bool:
    """Without the heavy imports. Whatever cannot be read here gets its message as a study."""
    from idealobs.studies.files.text import read_text

    with suppress(ValueError, OSError):
        return "stacks" in tomllib.loads(read_text(Path(source)))
    return False


def ran_stacks(source: str, out: Path | None, overwrite: bool, **options: Any) -> bool:
    """Whether the file was of that kind. Any of the `options` that is given is an error there."""
    if not _names_stacks(source):
        return False
    from idealobs.studies.files.stack_sets import run_stacks
    from idealobs.studies.report import stack_sets as text

    for name in (name for name, value in options.items() if value is not None):
        raise ValueError(f"--{name.replace('_', '-')} does not apply to a study of [stacks]")
    folder, found = run_stacks(source, out, overwrite)
    print_table(text.auc_table(found.summary))
    print_table(text.difference_table(text.between_reconstructions(found.differences)))
    typer.echo(text.headline(found))
    note(f"Report: {folder / 'report.html'}")
    return True
