"""`best.toml`: a search's start and its winner, as a study that runs as it stands."""

from pathlib import Path

import tomlkit

from idealobs.studies.files.study_file import TASK_TABLES
from idealobs.studies.study import Study

HEADER = "# The start of the search and the best system that it found:   idealobs run best.toml\n\n"


def write_best(study: Study, path: Path) -> None:
    """The population is written out as fitted, so that the file names no patient's image.

    Any Python code is named by its path from the file.
    """
    stated, resolved = (study.statement(flag, path.parent) for flag in (False, True))
    tables = stated | {key: resolved[key] for key in TASK_TABLES if key in resolved}
    path.write_text(HEADER + tomlkit.dumps(tables), "utf-8")
